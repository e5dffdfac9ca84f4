use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;
use tokio::process::Command;

use super::{run, scratch};

/// Certificates made by `openssl`, each in `NAME.crt` with its key in `NAME.key`.
pub struct Certificates(TempDir);

impl Certificates {
    const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes";

    /// `ca`, and signed by it `server` (for `localhost`), `client` (for the role `workmesh`) and `v1`, which has no
    /// extensions. `self-signed`, for `localhost`, stands apart.
    pub async fn make() -> Self {
        let certificates = Self(scratch());
        let (key, localhost) = (Self::NEW_KEY, "-subj /CN=localhost -addext subjectAltName=DNS:localhost");
        let signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE";
        for arguments in [
            format!("req -x509 {key} -keyout ca.key -out ca.crt -subj /CN=authority"),
            format!("req -x509 {key} -keyout self-signed.key -out self-signed.crt {localhost}"),
            format!("req -x509 {key} -keyout server.key -out server.crt {localhost} {signed}"),
            format!("req -x509 {key} -keyout client.key -out client.crt -subj /CN=workmesh {signed}"),
            format!("req -new {key} -keyout v1.key -out v1.csr -subj /CN=localhost"),
            "x509 -req -in v1.csr -out v1.crt -CA ca.crt -CAkey ca.key".to_owned(),
        ] {
            run(Command::new("openssl").args(arguments.split(' ')).current_dir(certificates.0.path()), "").await.ok();
        }
        certificates
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.path(file)).unwrap()
    }
}
