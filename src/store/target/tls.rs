//! libpq's `sslmode` and certificate parameters, as a rustls configuration.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{bail, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use x509_cert::der::{Decode, Encode};

use crate::tls;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl FromStr for Mode {
    type Err = anyhow::Error;

    fn from_str(mode: &str) -> anyhow::Result<Self> {
        Ok(match mode {
            "disable" => Self::Disable,
            // The two differ only in which they try first.
            "allow" | "prefer" => Self::Prefer,
            "require" => Self::Require,
            "verify-ca" => Self::VerifyCa,
            "verify-full" => Self::VerifyFull,
            _ => bail!("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
        })
    }
}

#[derive(Default)]
pub struct TlsOptions {
    pub mode: Option<Mode>,
    pub root_certificate: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl TlsOptions {
    pub fn negotiation(&self) -> SslMode {
        match self.mode() {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => SslMode::Require,
        }
    }

    pub fn client_config(&self) -> anyhow::Result<ClientConfig> {
        let provider = tls::provider();
        let verifier = Verifier {
            trusted: self.trusted()?,
            checks_name: self.mode() == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match (&self.certificate, &self.key) {
            (Some(chain), Some(key)) => builder.with_client_auth_cert(tls::certificates(chain)?, tls::key(key)?)?,
            (None, None) => builder.with_no_client_auth(),
            _ => bail!("sslcert and sslkey go together"),
        };
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(config)
    }

    fn mode(&self) -> Mode {
        self.mode.unwrap_or(if self.names_system_roots() { Mode::VerifyFull } else { Mode::Prefer })
    }

    fn names_system_roots(&self) -> bool {
        self.root_certificate.as_deref() == Some(Path::new("system"))
    }

    /// What the server's certificate must lead back to, or `None` if it is not checked.
    fn trusted(&self) -> anyhow::Result<Option<Trusted>> {
        let certificates = match (self.mode(), &self.root_certificate) {
            (Mode::Disable, _) | (Mode::Prefer | Mode::Require, None) => return Ok(None),
            (_, Some(file)) if !self.names_system_roots() => tls::certificates(file)?,
            (mode, _) => {
                // Anyone can get a public authority's signature, so without the name it proves nothing.
                ensure!(mode == Mode::VerifyFull, "name a file in sslrootcert, or use sslmode=verify-full");
                rustls_native_certs::load_native_certs().certs
            }
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        ensure!(!roots.is_empty(), "found no root certificate to trust: name a file of them in sslrootcert");
        Ok(Some(Trusted { roots, certificates }))
    }
}

#[derive(Debug)]
struct Trusted {
    roots: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

#[derive(Debug)]
struct Verifier {
    trusted: Option<Trusted>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(Trusted { roots, certificates }) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(certificate)?;
        match verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, self.algorithms.all) {
            // A self-signed certificate that is its own root, as PostgreSQL's manual makes one. rustls objects,
            // after checking the dates, that it is marked as an authority.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if certificates.contains(certificate) => {}
            outcome => outcome?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    /// Takes the key out itself, because rustls cannot read the version 1 certificates that `openssl x509 -req`
    /// makes, and the modes that check no certificate must work with them.
    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = x509_cert::Certificate::from_der(certificate)
            .and_then(|parsed| parsed.tbs_certificate.subject_public_key_info.to_der())
            .map_err(|_| CertificateError::BadEncoding)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
