//! What is refused, with what words, and what comes through unchanged.

use futures_util::future::join_all;

use crate::harness::*;

#[tokio::test]
async fn payloads_and_results_come_back_exactly_as_sent() {
    let server = Server::start().await;
    let value = r#"{"id": 9007199254740993, "x": 1.10, "big": 18446744073709551616, "e": 1e999999, "s": "\u0000 😀 \ud800", "id": 1}"#;
    for options in ["", r#", "key": "k""#] {
        let id = server
            .post_raw("/v1/queues/q/jobs", format!("\u{feff}\r\n{{\"payload\": {value}{options}}}\r\n"))
            .await
            .ok()["id"]
            .clone();
        let claim = server.post_raw("/v1/queues/q/claim", "").await.text;
        assert!(claim.contains(value), "{claim}");
        let lease = claim.split("\"lease\":\"").nth(1).unwrap().split('"').next().unwrap();
        server.post_raw(&format!("/v1/leases/{lease}/heartbeat"), format!(r#"{{"checkpoint": {value}}}"#)).await.ok();
        server.post_raw(&format!("/v1/leases/{lease}/complete"), format!(r#"{{"result": {value}}}"#)).await.ok();
        assert_eq!(server.get(&format!("/v1/jobs/{id}")).await.text.matches(value).count(), 3);
    }
}

#[tokio::test]
async fn each_error_names_the_place_and_the_cause() {
    let server = Server::start().await;
    for (path, body, code, named) in [
        ("queues/q/jobs", "{\"payload\":\n [1,}", "malformed_json", "line 2 column"),
        ("queues/q/jobs", r#"{"payload": 1} x"#, "malformed_json", "trailing"),
        ("queues/q/jobs", "", "invalid_request", "missing field `payload`"),
        ("queues/q/jobs", "7", "invalid_request", "expected a job"),
        (
            "queues/q/jobs",
            r#"[{"payload": 1}, {"payload": 2, "dealy": 5}]"#,
            "invalid_request",
            "[1].dealy: unknown field",
        ),
        ("queues/q/jobs", r#"{"payload": 1, "delay": "soon"}"#, "invalid_request", "delay: \"soon\" is not a duration"),
        ("queues/q/jobs", r#"{"payload": 1, "run_at": "2030-01-01 10:00"}"#, "invalid_request", "run_at: "),
        ("queues/q/jobs", r#"{"payload": 1, "priority": 1e10}"#, "invalid_request", "priority: "),
        ("queues/q/jobs", r#"{"payload": 1, "key": "\u0000"}"#, "invalid_request", "\\u0000"),
        ("queues/a%20b/jobs", r#"{"payload": 1}"#, "invalid_request", "\"a b\" is not a queue name"),
        ("queues/q/claim", r#"{"max": 10001}"#, "invalid_request", "max is at most 10000"),
        ("queues/q/claim", r#"{"lease_for": 0}"#, "invalid_request", "lease_for"),
        ("queues/q/claim", r#"{"worker": "\u0000"}"#, "invalid_request", "worker: "),
        ("queues/q/claim", r#"{"complete": [{"result": 1}]}"#, "invalid_request", "needs its lease"),
        ("leases/nonsense/complete", "{}", "invalid_request", "is not a lease"),
        ("jobs/seven/cancel", "", "invalid_request", "seven"),
    ] {
        let reply = server.post_raw(&format!("/v1/{path}"), body).await;
        assert_eq!(reply.header("content-type"), Some("application/problem+json"));
        let detail = reply.problem(400, code);
        assert!(detail.contains(named), "{body}: {detail}");
    }
    assert!(server.get("/v1/jobs?state=done").await.problem(400, "invalid_request").contains("state: unknown variant"));
    assert!(server.get("/v1/jobs?qeue=q").await.problem(400, "invalid_request").contains("`qeue`"));
    server.post("/v1/leases/1-00/complete", json!({})).await.problem(409, "lease_lost");
    server.get("/v1/nothing").await.problem(404, "not_found");
    server.get("/v1/queues/q/claim").await.problem(405, "method_not_allowed");
    assert_eq!(server.db().value::<i64>("select count(*) from workmesh.jobs").await, 0);
}

#[tokio::test]
async fn the_limits_are_exact() {
    let server = Server::start().await;
    let of_size = |bytes: usize| json!("x".repeat(bytes - 2));
    server.post("/v1/queues/q/jobs", json!({"payload": of_size((1 << 20) + 1)})).await.problem(413, "too_large");
    server.post("/v1/queues/q/jobs", json!(vec![json!({"payload": 0}); 10_001])).await.problem(413, "too_large");
    server.enqueue("q", json!({"payload": of_size(1 << 20)})).await;

    let job = server.claim_one("q").await;
    server.settle(&job, "complete", json!({"result": of_size((1 << 20) + 1)})).await.problem(413, "too_large");
    server.settle(&job, "fail", json!({"error": format!("first{}last", "é".repeat(100_000))})).await.ok();
    let error = server.job(1).await["error"].as_str().unwrap().to_owned();
    assert!(error.len() < 17_000 && error.starts_with("first") && error.ends_with("last"));
}

#[tokio::test]
async fn a_body_past_the_limit_is_refused_before_it_is_sent() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let server = Server::start().await;
    let mut socket = tokio::net::TcpStream::connect(server.address()).await.unwrap();
    let head =
        format!("POST /v1/queues/q/jobs HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n", (64 << 20) + 1);
    socket.write_all(head.as_bytes()).await.unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");
}

#[tokio::test]
async fn large_jobs_come_a_few_at_a_time_and_none_is_skipped() {
    let server = Server::with_config("[database]\ncheckout_timeout = '80s'").await;
    let enqueued = server.enqueue_all("q", vec![json!({"payload": "x".repeat(1_000_000)}); 20]).await;
    let page = server.get("/v1/jobs").await.ok();
    assert_eq!((page["jobs"].as_array().unwrap().len(), &page["next_cursor"]), (17, &json!(17)));
    let (first, second) = (server.take("q", 20).await, server.take("q", 20).await);
    assert_eq!((ids(&first), ids(&second)), (enqueued[..17].to_vec(), enqueued[17..].to_vec()));
}

#[tokio::test]
async fn a_bad_request_does_not_fail_those_that_share_its_commit() {
    let server = Server::start().await;
    let post = async |attempts: i32| {
        server.post("/v1/queues/q/jobs", json!({"payload": 0, "max_attempts": attempts})).await.status
    };
    assert_eq!(join_all([1, 1, 0].repeat(30).into_iter().map(post)).await, [201, 201, 400].repeat(30));
    assert_eq!(server.counts("q").await, json!({"ready": 60}));
}
