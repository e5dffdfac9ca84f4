//! What every use of TLS shares: the cryptography, and certificates and keys from PEM files.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// Makes ring the process's provider, as HTTP clients expect to find one, and returns it.
pub fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "it lacks post-quantum key exchange; the alternative adds a long C build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    CryptoProvider::get_default().expect("installed above").clone()
}

pub fn certificates(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(&read(file)?)
        .collect::<Result<_, _>>()
        .with_context(|| format!("{} is not a PEM file", file.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no PEM certificate", file.display());
    Ok(certificates)
}

pub fn key(file: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    // The parser's own error may quote a line of the key.
    PrivateKeyDer::from_pem_slice(&read(file)?)
        .ok()
        .with_context(|| format!("{} holds no unencrypted PEM private key", file.display()))
}

fn read(file: &Path) -> anyhow::Result<Vec<u8>> {
    let bytes = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}
