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

/// Files that were joined may have a byte order mark each or no newline between them, and a block that was pasted from YAML is indented.
fn read(file: &Path) -> anyhow::Result<Vec<u8>> {
    let bytes = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let text = encoding_rs::UTF_8.decode(&bytes).0.replace('\u{feff}', "\n");
    Ok(Vec::from_iter(text.lines().map(str::trim)).join("\n").replace("----------", "-----\n-----").into())
}

#[cfg(test)]
#[test]
fn no_certificate_of_a_chain_is_lost_to_the_way_it_was_put_together() {
    let one = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----";
    let utf16 = format!("\u{feff}{one}\r\n{one}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let joined = ["", "\n\u{feff}", "\r\n\r\n", "\n  "].map(|between| [one, between, one].concat().into_bytes());
    for bytes in joined.into_iter().chain([utf16]) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &bytes).unwrap();
        assert_eq!(certificates(file.path()).unwrap().len(), 2, "{}", bytes.escape_ascii());
    }
}
