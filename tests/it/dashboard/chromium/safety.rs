use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::dashboard::browser::{Browser, ENTER};
use crate::dashboard::failed;
use crate::harness::*;

pub const MARKUP: &str = r#"</pre></title>"'><img id=planted src=x><b id=planted>"#;

#[tokio::test]
async fn markup_stays_text_on_every_page() {
    let server = Server::start().await;
    let job =
        json!({"payload": {MARKUP: MARKUP}, "group": MARKUP, "key": MARKUP, "attributes": {"a": MARKUP}, "name": "a"});
    server.enqueue_all("mail", [job, json!({"payload": MARKUP, "group": MARKUP, "after": ["a"]})]).await;
    let claimed = server.claim("mail", json!({"wait": 60, "worker": MARKUP})).await.remove(0);
    server.settle(&claimed, "heartbeat", json!({"progress": MARKUP, "checkpoint": MARKUP})).await.ok();
    server.give_up(&claimed, MARKUP).await;

    let browser = Browser::at(&server, "/queues/mail").await;
    browser.sees("#workers", MARKUP).await;
    let query = String::from_iter(url::form_urlencoded::byte_serialize(MARKUP.as_bytes()));
    let searches = [format!("/jobs?group={query}&error={query}"), format!("/jobs?state={query}")];
    for path in ["/queues/mail", "/jobs", "/jobs/1", "/failures", &searches[0], &searches[1]] {
        browser.open(path).await;
        browser.sees("main", "<img id=planted src=x>").await;
        assert_eq!(browser.count("#planted").await, 0, "{path}");
        let policy = server.get(path).await.header("content-security-policy").unwrap().to_owned();
        assert!(policy.starts_with("default-src 'none'; script-src 'self';") && !policy.contains("unsafe"), "{policy}");
    }
}

#[tokio::test]
async fn another_site_can_link_to_a_page_and_cannot_act() {
    let server = Server::start().await;
    let id = failed(&server, "mail", "no").await;
    let url = server.url();
    let page = format!(
        "HTTP/1.1 200 OK\r\ncontent-type: text/html\r\nconnection: close\r\n\r\n<p><a href={url}/jobs/{id}>look</a>\
         <form method=post action={url}/v1/jobs/{id}/retry><button>act</button></form>"
    );
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let elsewhere = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut visitor, _)) = listener.accept().await {
            let page = page.clone();
            tokio::spawn(
                async move { visitor.read(&mut [0; 8192]).await.and(visitor.write_all(page.as_bytes()).await) },
            );
        }
    });

    let browser = Browser::at(&server, "/").await;
    browser.open_url(&elsewhere).await;
    browser.press("form", "act").await;
    browser.sees("body", "another site's page is refused").await;
    browser.open_url(&elsewhere).await;
    browser.press("p", "look").await;
    browser.sees("h1", "Job 1 failed").await;
}

#[tokio::test]
async fn signing_in_leads_to_the_page_and_shows_only_the_buttons_that_work() {
    let server = Server::builder().token("the-admin-token-of-this-test").start().await;
    failed(&server, "mail", "no").await;
    let reader = server.post("/v1/tokens", json!({"name": "reader", "scopes": ["read"]})).await.ok();
    let browser = Browser::at(&server, "/jobs/1").await;
    browser.fill("[name=token]", &format!("wrong{ENTER}")).await;
    browser.sees(".refusal", "not valid").await;
    browser.fill("[name=token]", &format!("{}{ENTER}", reader["token"].as_str().unwrap())).await;
    browser.sees("h1", "Job 1").await;
    assert_eq!(browser.text(".heading .actions").await, "");

    server.delete("/v1/tokens/reader").await.ok();
    browser.sees("#away", "signed out").await;
    browser.open("/jobs/1").await;
    browser.fill("[name=token]", &format!("{}{ENTER}", server.token().unwrap())).await;
    browser.press(".heading", "Retry").await;
    browser.confirm("Retry job 1?", "Retried job 1").await;
    browser.press(".top", "Sign out").await;
    browser.sees("main", "Sign in").await;
}
