//! Sessions for browsers, and the rate limit on what anyone may call.

use reqwest::{Method, RequestBuilder};

use crate::access::{ADMIN, closed_server, holder};
use crate::harness::*;

fn form(server: &Server, query: &str, token: &str) -> RequestBuilder {
    let request = server.with_token(None).request(Method::POST, &format!("/sign-in{query}"));
    request.header("content-type", "application/x-www-form-urlencoded").body(format!("token={token}"))
}

async fn cookie(server: &Server, token: &str) -> String {
    let reply = Reply::to(form(server, "", token)).await;
    let line = reply.header("set-cookie").unwrap();
    assert!(line.contains("HttpOnly") && line.contains("SameSite=Lax") && !line.contains(token), "{line}");
    line.split(';').next().unwrap().to_owned()
}

async fn status(server: &Server, cookie: &str, method: Method, path: &str, site: &str) -> u16 {
    let request = server.with_token(None).request(method, path).header("cookie", format!("theme=dark; {cookie}"));
    Reply::to(request.header("sec-fetch-site", site)).await.status
}

#[tokio::test]
async fn a_browser_is_asked_to_sign_in_and_is_then_sent_only_to_this_site() {
    let server = closed_server().await;
    let page = server.with_token(None).request(Method::GET, "/v1/jobs?queue=a'b").header("accept", "text/html");
    let page = Reply::to(page).await;
    assert_eq!(page.status, 401);
    assert!(page.text.contains(r#"action="/sign-in?next=%2Fv1%2Fjobs%3Fqueue%3Da"#), "{}", page.text);

    for (next, to) in [("/v1/queues", "/v1/queues"), ("//other.example", "/"), ("/%5Cother", "/"), ("/%09/other", "/")]
    {
        assert_eq!(Reply::to(form(&server, &format!("?next={next}"), ADMIN)).await.header("location"), Some(to));
    }
    let worker = holder(&server, json!({"name": "w", "scopes": ["work"]})).await;
    for (token, complaint) in [("wrong", "not valid"), (worker.token().unwrap(), "neither the scope")] {
        let refusal = Reply::to(form(&server, "", token)).await;
        assert!(refusal.status == 401 && refusal.text.contains(complaint) && refusal.header("set-cookie").is_none());
    }
    assert_eq!(Reply::to(form(&server, "", ADMIN).header("origin", "http://other.example")).await.status, 403);
}

#[tokio::test]
async fn a_session_has_its_tokens_rights_on_every_node_and_ends_with_it() {
    let server = closed_server().await;
    let mut other = Server::builder().token(ADMIN).database(server.db()).start().await;
    let reader = holder(&server, json!({"name": "r", "scopes": ["read"]})).await;
    let (admin, reader) = (cookie(&server, ADMIN).await, cookie(&server, reader.token().unwrap()).await);

    assert_eq!(status(&other, &reader, Method::GET, "/status", "same-origin").await, 200);
    assert_eq!(status(&other, &reader, Method::PATCH, "/v1/queues/q", "same-origin").await, 403);
    assert_eq!(status(&other, &admin, Method::PATCH, "/v1/queues/q", "same-origin").await, 200);
    assert_eq!(status(&other, &admin, Method::PATCH, "/v1/queues/q", "same-site").await, 403);
    other.stop().await;

    let rotated = Server::builder().token("another").database(server.db()).start().await;
    assert_eq!(status(&rotated, &admin, Method::GET, "/status", "none").await, 401);
    server.delete("/v1/tokens/r").await.ok();
    assert_eq!(status(&server, &reader, Method::GET, "/status", "none").await, 401);
    assert_eq!(status(&server, &admin, Method::POST, "/sign-out", "same-origin").await, 303);
    assert_eq!(status(&server, &admin, Method::GET, "/status", "none").await, 401);
}

#[tokio::test]
async fn strangers_are_limited_by_the_address_that_a_trusted_proxy_saw() {
    for (proxies, expected) in [("[]", [401, 401, 429, 429]), ("['127.0.0.1']", [401, 401, 429, 401])] {
        let config = format!("public_rate = {{ limit = 2, per = '1h' }}\ntrusted_proxies = {proxies}");
        let server = Server::builder().token(ADMIN).config(config).start().await;
        for (from, status) in ["2001:db8::1", "2001:db8::2", "2001:db8::3", "192.0.2.1"].into_iter().zip(expected) {
            let reply = Reply::to(form(&server, "", "wrong").header("x-forwarded-for", from)).await;
            assert_eq!((reply.status, reply.header("retry-after").is_some()), (status, status == 429), "{from}");
        }
    }
}
