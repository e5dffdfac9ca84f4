//! Real object storage on loopback: MinIO for S3 and Azurite for Azure Blob, each with one empty bucket.

use std::net::SocketAddr;

use reqwest::Method;
use tempfile::TempDir;
use tokio::process::Command;
use workmesh::config::storage::Provider;
use workmesh::runtimes::results::{Patience, Results};

use crate::harness::*;

pub const S3_SECRET: &str = "testsecret";
pub const AZURE_KEY: &str = "dGVzdGtleQ==";
/// Every right in `testacct` until 2099, signed with `AZURE_KEY`.
pub const AZURE_SAS: &str = "sv=2019-12-12&ss=b&srt=sco&sp=rwdlac&se=2099-01-01T00%3A00%3A00Z\
                             &sig=aroVpjm0wDbgFQRHtf3lXY6X7TlfibvQ74UH84nOIPk%3D";

pub struct Bucket {
    provider: Provider,
    port: Port,
    _process: Process,
    _dir: TempDir,
}

impl Bucket {
    pub async fn minio() -> Self {
        let (port, dir) = (Port::reserve(), scratch());
        std::fs::create_dir_all(dir.path().join("data/results")).unwrap();
        let mut minio = Command::new("minio");
        minio.args(["server", "data", "--certs-dir", "certs", "--address", &port.address().to_string()]);
        minio.envs([("MINIO_ROOT_USER", "testkey"), ("MINIO_ROOT_PASSWORD", S3_SECRET)]);
        minio.envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")));
        let process = Process::spawn(minio.current_dir(dir.path()));
        let bucket = Self { provider: Provider::S3, port, _process: process, _dir: dir };
        let (results, probe) = (bucket.results(), "probe".parse().unwrap());
        eventually("MinIO takes a write", async || results.write(&probe, "").await.is_ok()).await;
        bucket
    }

    pub async fn azurite() -> Self {
        let (port, dir) = (Port::reserve(), scratch());
        let mut azurite = Command::new("azurite-blob");
        azurite.args(["--blobHost", "127.0.0.1", "--blobPort", &port.to_string(), "--location", ".", "--silent"]);
        azurite.args(["--disableTelemetry", "--skipApiVersionCheck"]).current_dir(dir.path());
        let mut process = Process::spawn(azurite.env("AZURITE_ACCOUNTS", format!("testacct:{AZURE_KEY}")));
        process.wait_for("successfully listens").await;
        let create = format!("/testacct/results?restype=container&{AZURE_SAS}");
        Reply::to(Api::new(format!("http://{}", port.address())).request(Method::PUT, &create).body("")).await.ok();
        Self { provider: Provider::Azure, port, _process: process, _dir: dir }
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The `results` and `storage` lines of a runtime.
    pub fn settings(&self) -> String {
        self.settings_through(self.address())
    }

    pub fn settings_through(&self, address: SocketAddr) -> String {
        format!("results = '{}'\nstorage = {{ {} }}\n", self.root(), self.storage(address).join(", "))
    }

    /// For a test to put files in and take them out.
    pub fn results(&self) -> Results {
        let storage = toml::from_str(&self.storage(self.address()).join("\n")).unwrap();
        Results::open(&self.root().to_owned().try_into().unwrap(), &storage, Patience::Brief).unwrap()
    }

    fn root(&self) -> &str {
        match self.provider {
            Provider::S3 => "s3://results/runs",
            Provider::Azure => "az://results/runs",
        }
    }

    fn storage(&self, address: SocketAddr) -> [String; 3] {
        match self.provider {
            Provider::S3 => [
                format!("endpoint = 'http://{address}'"),
                "access_key_id = 'testkey'".into(),
                format!("secret_access_key = '{S3_SECRET}'"),
            ],
            Provider::Azure => [
                format!("endpoint = 'http://{address}/testacct'"),
                "account = 'testacct'".into(),
                format!("account_key = '{AZURE_KEY}'"),
            ],
        }
    }
}
