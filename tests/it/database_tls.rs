//! `sslmode` and the certificate parameters, against a PostgreSQL that speaks TLS.

use crate::harness::*;

struct Fixture {
    postgres: Postgres,
    certificates: Certificates,
}

impl Fixture {
    async fn new() -> Self {
        Self { postgres: Postgres::create(), certificates: Certificates::make().await }
    }

    async fn serve(&mut self, certificate: &str) {
        self.postgres.add_file("server.crt", &self.certificates.read(&format!("{certificate}.crt")));
        self.postgres.add_file("server.key", &self.certificates.read(&format!("{certificate}.key")));
        self.postgres.configure("ssl = on");
        self.postgres.restart().await;
    }

    /// Whether the connection is encrypted. In `query`, `$` stands for the certificates' directory.
    async fn connect(&self, host: &str, query: &str) -> Result<bool, String> {
        let query = query.replace('$', self.certificates.path("").to_str().unwrap());
        let port = self.postgres.address().port();
        let url = format!("postgresql://workmesh:hunter2@{host}:{port}/postgres?hostaddr=127.0.0.1&{query}");
        let sql = Sql::try_connect(&url).await.map_err(|error| format!("{error:#}"))?;
        Ok(sql.value("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()").await)
    }

    async fn assert_refused(&self, host: &str, query: &str, cause: &str) {
        let error = self.connect(host, query).await.expect_err(query);
        assert!(error.contains(cause) && !error.contains("hunter2"), "{query}: {error}");
    }
}

#[tokio::test]
async fn each_sslmode_checks_what_libpq_checks() {
    let mut db = Fixture::new().await;
    db.postgres.restart().await;
    assert_eq!(db.connect("localhost", "").await, Ok(false));
    db.assert_refused("localhost", "sslmode=require", "does not support TLS").await;

    db.serve("server").await;
    assert_eq!(db.connect("localhost", "sslmode=disable").await, Ok(false));
    for query in ["", "sslmode=allow", "sslmode=prefer", "sslmode=require", "sslmode=verify-ca&sslrootcert=$ca.crt"] {
        assert_eq!(db.connect("127.0.0.1", query).await, Ok(true), "{query}");
    }
    assert_eq!(db.connect("localhost", "sslmode=verify-full&sslrootcert=$ca.crt").await, Ok(true));
    db.assert_refused("127.0.0.1", "sslmode=verify-full&sslrootcert=$ca.crt", "not valid for name").await;
    for mode in ["require", "verify-ca", "verify-full"] {
        db.assert_refused("localhost", &format!("sslmode={mode}&sslrootcert=$self-signed.crt"), "UnknownIssuer").await;
    }
    db.assert_refused("localhost", "sslmode=verify-full", "certificate").await;
}

#[tokio::test]
async fn the_certificates_that_postgresqls_manual_makes_are_accepted() {
    let mut db = Fixture::new().await;
    db.serve("self-signed").await;
    assert_eq!(db.connect("localhost", "sslmode=verify-full&sslrootcert=$self-signed.crt").await, Ok(true));
    db.assert_refused("localhost", "sslmode=verify-ca&sslrootcert=$ca.crt", "certificate").await;

    db.serve("v1").await;
    assert_eq!(db.connect("localhost", "sslmode=require").await, Ok(true));
}

#[tokio::test]
async fn a_client_certificate_signs_in() {
    let mut db = Fixture::new().await;
    db.postgres.add_file("ca.crt", &db.certificates.read("ca.crt"));
    db.postgres.add_file("pg_hba.conf", b"hostssl all all 127.0.0.1/32 cert");
    db.postgres.configure("ssl_ca_file = 'ca.crt'");
    db.serve("server").await;
    db.assert_refused("localhost", "sslmode=require", "client certificate").await;
    assert_eq!(db.connect("localhost", "sslcert=$client.crt&sslkey=$client.key").await, Ok(true));
}
