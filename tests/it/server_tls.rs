//! HTTPS.

use reqwest::{Certificate, Method};

use crate::harness::*;

const CONFIG: &str = "tls = { certificate = 'tls.crt', key = 'tls.key' }";

#[tokio::test]
async fn it_serves_https_and_takes_up_a_renewed_certificate() {
    let made = Certificates::make().await;
    let builder = Server::builder().config(CONFIG).file("tls.crt", made.read("client.crt"));
    let mut server = builder.file("tls.key", made.read("client.key")).start().await;
    assert!(server.process().stdout().contains("listening on https://"));
    let url = format!("https://localhost:{}", server.address().port());
    let root = Certificate::from_pem(&made.read("ca.crt")).unwrap();
    let api = Api::with_client(&url, |client| client.tls_certs_only([root]));
    let is_served = async || Reply::try_to(api.request(Method::GET, "/healthz")).await.is_ok();
    assert!(!is_served().await, "the first certificate is for another name");

    server.write("tls.crt", made.read("server.crt")).await;
    server.write("tls.key", made.read("server.key")).await;
    eventually("the new certificate is served", is_served).await;
    let mut enqueue = server.command(&["enqueue", "q", "7", "--url", &url]);
    run(enqueue.env("SSL_CERT_FILE", made.path("ca.crt")), "").await.ok();
    assert_eq!(api.claim_one("q").await["payload"], 7);
    assert!(Reply::try_to(server.request(Method::GET, "/healthz")).await.is_err(), "plain HTTP is not served");
}

#[tokio::test]
async fn a_missing_or_mismatched_file_is_named_before_anything_starts() {
    let made = Certificates::make().await;
    let builder = || Server::builder().config(CONFIG).file("tls.crt", made.read("server.crt"));
    assert!(builder().refusal().await.contains("tls.key"));
    assert!(builder().file("tls.key", made.read("client.key")).refusal().await.contains("as the key of"));
}
