//! Connecting to one of several hosts. tokio-postgres tries them in turn, and waits for ever on one that takes the
//! connection and then says nothing, as a frozen primary does.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::select_ok;
use tokio_postgres::config::Host;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Error, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::Target;

/// How long each host has to itself before the next is tried as well.
const HEAD_START: Duration = Duration::from_millis(250);

/// Carries a [`Client`]'s messages, for as long as it is polled.
pub type Driver = tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

impl Target {
    /// A connection outside the pool.
    pub async fn connect(&self) -> Result<(Client, Driver), Error> {
        self.first_to_answer(|config, tls| async move { config.connect(tls).await }).await
    }

    /// Begins with the host that answered last, so that an old primary that comes back is not preferred.
    pub async fn first_to_answer<T, F: Future<Output = Result<T, Error>>>(
        &self,
        connect: impl Fn(Config, MakeRustlsConnect) -> F,
    ) -> Result<T, Error> {
        let hosts = self.config.get_hosts().len();
        let first = self.last_host.load(Relaxed);
        let attempt = async |turn: usize| {
            if turn > 0 {
                tokio::time::sleep(HEAD_START * turn as u32).await;
            }
            let host = (first + turn) % hosts;
            let connected = connect(only_host(&self.config, host), self.tls.clone()).await?;
            self.last_host.store(host, Relaxed);
            Ok(connected)
        };
        select_ok((0..hosts).map(|turn| Box::pin(attempt(turn)))).await.map(|(connected, _)| connected)
    }
}

/// A `Config` can only gain hosts, so everything else is copied.
fn only_host(all: &Config, index: usize) -> Config {
    let mut one = Config::new();
    match &all.get_hosts()[index] {
        Host::Tcp(name) => one.host(name),
        Host::Unix(directory) => one.host_path(directory),
    };
    all.get_hostaddrs().get(index).map(|address| one.hostaddr(*address));
    all.get_ports().get(index).or(all.get_ports().first()).map(|port| one.port(*port));
    all.get_user().map(|user| one.user(user));
    all.get_password().map(|password| one.password(password));
    all.get_dbname().map(|name| one.dbname(name));
    all.get_options().map(|options| one.options(options));
    all.get_application_name().map(|name| one.application_name(name));
    all.get_connect_timeout().map(|timeout| one.connect_timeout(*timeout));
    all.get_tcp_user_timeout().map(|timeout| one.tcp_user_timeout(*timeout));
    all.get_keepalives_interval().map(|interval| one.keepalives_interval(interval));
    all.get_keepalives_retries().map(|retries| one.keepalives_retries(retries));
    one.keepalives(all.get_keepalives())
        .keepalives_idle(all.get_keepalives_idle())
        .ssl_mode(all.get_ssl_mode())
        .ssl_negotiation(all.get_ssl_negotiation())
        .channel_binding(all.get_channel_binding())
        .target_session_attrs(all.get_target_session_attrs())
        .load_balance_hosts(all.get_load_balance_hosts());
    one
}

#[cfg(test)]
#[test]
fn one_host_of_several_keeps_every_setting() {
    let settings = "options=-cx%3D1&sslmode=require&sslnegotiation=direct&channel_binding=require&keepalives=0\
                    &target_session_attrs=read-write&load_balance_hosts=random";
    let config = |hosts| Target::parse(&format!("postgres://me:secret@{hosts}/jobs?{settings}")).unwrap().config;
    assert_eq!(only_host(&config("a:1,b:2"), 1), config("b:2"));
}
