//! A database URL, read the way libpq reads it.

mod hosts;
mod tls;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

pub use self::hosts::Driver;
use self::tls::TlsOptions;

/// Put before the URL's own parameters, which therefore win. The kernel's defaults would take from 15 minutes to
/// two hours to notice that the other end is gone.
const DEFAULTS: &str = "application_name=workmesh&connect_timeout=2&tcp_user_timeout=10000\
                        &keepalives_idle=5&keepalives_interval=1&keepalives_retries=5";

/// All that is needed to open a connection.
#[derive(Clone)]
pub struct Target {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    last_host: Arc<AtomicUsize>,
}

impl Target {
    /// Reads a `postgresql://` URL and the certificates that it names. No error quotes the password.
    pub fn parse(url: &str) -> anyhow::Result<Self> {
        Self::read(url.trim()).context("invalid database URL")
    }

    fn read(url: &str) -> anyhow::Result<Self> {
        ensure!(
            url.starts_with("postgresql://") || url.starts_with("postgres://"),
            "expected postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
        );
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        // Otherwise part of a password could be taken for a host or a parameter, and be shown as one.
        ensure!(
            base.matches('@').count() <= 1 && !query.contains('@'),
            "in a user name, password or parameter, write `@` as %40 and `?` as %3F"
        );

        let (mut tls, mut passed_on) = (TlsOptions::default(), vec![DEFAULTS.to_owned()]);
        let (base, mut hosts, mut ports) = take_hosts(base);
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, encoded) = parameter.split_once('=').context("a parameter has no value")?;
            let value = percent_decode_str(encoded).decode_utf8_lossy().into_owned();
            match (name, value.as_str()) {
                ("host", _) => hosts = encoded.split(',').collect(),
                ("port", _) => ports = encoded.split(',').collect(),
                ("ssl", "true") => tls.mode = Some(tls::Mode::Require),
                ("sslmode", _) => tls.mode = Some(value.parse()?),
                ("sslrootcert", _) => tls.root_certificate = Some(value.into()),
                ("sslcert", _) => tls.certificate = Some(value.into()),
                ("sslkey", _) => tls.key = Some(value.into()),
                // tokio-postgres knows these by other names.
                ("keepalives_count", _) => passed_on.push(format!("keepalives_retries={encoded}")),
                ("target_session_attrs", "primary") => passed_on.push(format!("{name}=read-write")),
                // So it is anyway.
                ("gssencmode", "disable" | "prefer") | ("client_encoding", "UTF8" | "utf8" | "UTF-8" | "utf-8") => {}
                _ => passed_on.push(parameter.to_owned()),
            }
        }
        ensure!(ports.len() <= 1 || ports.len() == hosts.len(), "there must be one port, or one for each host");
        passed_on.extend(
            hosts.iter().filter(|&&host| hosts.len() > 1 || !host.is_empty()).map(|host| format!("host={host}")),
        );
        passed_on.push(format!("port={}", ports.join(",")));

        let mut config: Config = format!("{base}?{}", passed_on.join("&")).parse()?;
        if config.get_hosts().is_empty() {
            match config.get_hostaddrs() {
                [] => config.host_path("/var/run/postgresql").host_path("/tmp"),
                [address] => config.host(address.to_string()),
                _ => bail!("several `hostaddr` values need a `host` each"),
            };
        } else if config.get_hosts().len() > 1 && !query.contains("target_session_attrs=") {
            // Of a primary and its standbys, only the primary is of any use to a job server.
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        let is_local = config.get_hosts().iter().all(|host| matches!(host, Host::Unix(_)));
        config.ssl_mode(if is_local { SslMode::Disable } else { tls.negotiation() });
        Ok(Self { config, tls: MakeRustlsConnect::new(tls.client_config()?), last_host: Arc::default() })
    }
}

/// The URL without its hosts and ports, and those. A parameter replaces them, where tokio-postgres would add to them.
fn take_hosts(url: &str) -> (String, Vec<&str>, Vec<&str>) {
    let start = url.find('@').map_or_else(|| url.find("//").map_or(0, |at| at + 2), |at| at + 1);
    let end = url[start..].find('/').map_or(url.len(), |length| start + length);
    let (hosts, ports) = (url[start..end].split(','))
        .map(|address| match address.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((ipv6, port)) => (ipv6, port.strip_prefix(':').unwrap_or(port)),
            None => address.split_once(':').unwrap_or((address, "")),
        })
        .unzip();
    (format!("{}{}", &url[..start], &url[end..]), hosts, ports)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn config(url: &str) -> Config {
        Target::parse(url).unwrap().config
    }

    fn error(url: &str) -> String {
        format!("{:#}", Target::parse(url).err().expect(url))
    }

    #[test]
    fn a_dead_peer_is_noticed_in_seconds_unless_the_url_says_otherwise() {
        let defaults = config("postgres://db/jobs");
        assert_eq!(defaults.get_keepalives_idle(), Duration::from_secs(5));
        assert_eq!(defaults.get_tcp_user_timeout(), Some(&Duration::from_secs(10)));
        let own = config("postgres://db/jobs?keepalives_idle=60&application_name=mine");
        assert_eq!(own.get_keepalives_idle(), Duration::from_secs(60));
        assert_eq!(own.get_application_name(), Some("mine"));
    }

    #[test]
    fn several_hosts_mean_the_one_that_takes_writes() {
        assert_eq!(config("postgres://a,b:5433/jobs").get_target_session_attrs(), TargetSessionAttrs::ReadWrite);
        assert_eq!(config("postgres://a/jobs").get_target_session_attrs(), TargetSessionAttrs::Any);
    }

    #[test]
    fn a_parameter_replaces_the_host_or_port_and_has_the_name_that_libpq_gives_it() {
        for (url, means) in [
            ("postgres://db/jobs?port=5433", "postgres://db:5433/jobs"),
            ("postgres://me@localhost/jobs?host=/run/pg", "postgres://me@%2Frun%2Fpg/jobs"),
            ("postgres:///jobs?host=a,::1&port=1,2", "postgres://a:1,[::1]:2/jobs"),
            ("postgres://me@:5433/jobs", "postgres://me@/jobs?port=5433"),
            ("postgres://db?ssl=true&gssencmode=disable", "postgres://db?sslmode=require"),
            ("postgres://db?keepalives_count=9", "postgres://db?keepalives_retries=9"),
            ("postgres://db?target_session_attrs=primary", "postgres://db?target_session_attrs=read-write"),
        ] {
            assert_eq!(config(url), config(means), "{url}");
        }
        let listed = config("postgres://a,[::1]:2/jobs");
        assert_eq!(
            (listed.get_hosts(), listed.get_ports()),
            (&["a", "::1"].map(|name| Host::Tcp(name.into()))[..], &[5432, 2][..])
        );
        assert!(error("postgres://a,b,c/jobs?port=1,2").contains("one for each host"));
    }

    #[test]
    fn a_unix_socket_ignores_sslmode() {
        assert_eq!(config("postgres://%2Frun%2Fpg/jobs?sslmode=require").get_ssl_mode(), SslMode::Disable);
        assert_eq!(config("postgres://db/jobs?sslmode=require").get_ssl_mode(), SslMode::Require);
    }

    #[test]
    fn errors_name_the_cause() {
        assert!(error("mysql://db/jobs").contains("expected postgresql://"));
        assert!(error("postgres://db/jobs?sslmode=yes").contains("verify-full"));
        assert!(error("postgres://db/jobs?colour=red").contains("colour"));
        assert!(error("postgres://db:port/jobs").contains("port"));
        assert!(error("postgres://db/jobs?sslmode=verify-ca&sslrootcert=/no/such.pem").contains("/no/such.pem"));
        assert!(error("postgres://db/jobs?sslmode=require&sslrootcert=system").contains("verify-full"));
        assert!(error("postgres://db/jobs?sslcert=client.pem").contains("sslkey"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_error_shows_any_part_of_the_password(password in "(hunter|[@?&=/:%#,\\[ ]){1,8}", rest in "[a-z:/?=&]{0,12}") {
            match Target::parse(&format!("postgres://me:{password}@db{rest}")) {
                Ok(target) => prop_assert!(!format!("{:?}", target.config).contains("hunter"), "taken for a host"),
                Err(error) => prop_assert!(!format!("{error:?}").contains("hunter"), "{error:?}"),
            }
        }
    }
}
