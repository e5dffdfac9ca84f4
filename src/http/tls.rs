//! HTTPS, with a certificate that can be renewed under a running server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::{config, tls};

const REREAD_AFTER: Duration = Duration::from_secs(5);

pub fn server_config(files: &config::Tls) -> anyhow::Result<ServerConfig> {
    let resolver = Renewing { current: Mutex::new((read(files)?, Instant::now())), files: files.clone() };
    let builder = ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_no_client_auth().with_cert_resolver(Arc::new(resolver)))
}

fn read(config::Tls { certificate, key }: &config::Tls) -> anyhow::Result<Arc<CertifiedKey>> {
    let pair = CertifiedKey::from_der(tls::certificates(certificate)?, tls::key(key)?, &tls::provider());
    pair.map(Arc::new).with_context(|| format!("cannot use {} as the key of {}", key.display(), certificate.display()))
}

#[derive(Debug)]
struct Renewing {
    files: config::Tls,
    /// And when the files were last read.
    current: Mutex<(Arc<CertifiedKey>, Instant)>,
}

impl ResolvesServerCert for Renewing {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (certificate, read_at) = &mut *self.current.lock();
        if read_at.elapsed() > REREAD_AFTER {
            *read_at = Instant::now();
            match read(&self.files) {
                Ok(renewed) => *certificate = renewed,
                // The two files are not replaced at the same moment.
                Err(error) => tracing::warn!("keeping the TLS certificate in use: {error:#}"),
            }
        }
        Some(certificate.clone())
    }
}
