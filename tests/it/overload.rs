//! More than the server can take: what is refused, and what still gets through.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;

/// Makes each statement that inserts a job wait until the session commits.
async fn stall_inserts(server: &Server) -> Sql {
    let session = server.db().session().await;
    let stall = "create function stall() returns trigger language plpgsql set lock_timeout = 0 as $$
            begin perform pg_advisory_xact_lock_shared(7); return new; end $$;
        create trigger stall before insert on workmesh.jobs for each row execute function stall();";
    session.run(stall).await;
    session.run("begin; select pg_advisory_xact_lock(7)").await;
    session
}

/// Promises a body of `declared` bytes, and sends only `sent` of them.
async fn slow_client(server: &Server, declared: usize, sent: usize) -> TcpStream {
    let mut stream = TcpStream::connect(server.address()).await.unwrap();
    let head = format!("POST /v1/queues/q/jobs HTTP/1.1\r\nhost: localhost\r\ncontent-length: {declared}\r\n\r\n");
    stream.write_all((head + &" ".repeat(sent)).as_bytes()).await.unwrap();
    stream
}

#[tokio::test]
async fn a_flood_of_new_jobs_is_refused_and_leaves_the_pool_room_for_results() {
    let server = Server::with_config("[database]\npool_size = 3\ncheckout_timeout = '10m'").await;
    server.fill("q", 1).await;
    let claimed = server.claim("q", json!({"lease_for": "10m"})).await.remove(0);
    let _stall = stall_inserts(&server).await;

    let batch = json!(vec![json!({"payload": 0}); 10_000]).to_string();
    let mut flood = FuturesUnordered::from_iter((0..12).map(|_| server.post_raw("/v1/queues/q/jobs", batch.clone())));
    let refusal = flood.next().await.unwrap();
    assert_eq!(refusal.header("retry-after"), Some("1"));
    refusal.problem(429, "overloaded");

    server.get("/healthz").await.ok();
    server.settle(&claimed, "heartbeat", json!({})).await.ok();
    server.complete(&claimed, json!("in time")).await;
}

#[tokio::test]
async fn slow_clients_hold_up_no_result_and_are_cut_off() {
    const MIB: usize = 1024 * 1024;
    let server = Server::start().await;
    let large = json!("x".repeat(MIB / 2));
    let mut slow = Vec::new();
    for _ in 0..200 {
        slow.push(slow_client(&server, 64 * MIB, 1).await);
    }
    server.enqueue("q", json!({"payload": large})).await;

    slow.extend([slow_client(&server, 64 * MIB, 20_000).await, slow_client(&server, 16 * MIB, 20_000).await]);
    server.complete(&server.claim_one("q").await, large.clone()).await;
    for mut client in slow {
        let mut status = [0; 12];
        within_patience("a slow client is answered", client.read_exact(&mut status)).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 400");
    }
    server.enqueue("q", json!({"payload": large})).await;
}

#[tokio::test]
async fn replies_that_nobody_reads_are_bounded_and_hold_up_no_work() {
    let server = Server::start().await;
    for _ in 0..15 {
        server.enqueue("q", json!({"payload": "x".repeat(1_000_000)})).await;
    }
    let mut deaf = Vec::new();
    loop {
        let (mut client, mut status) = (TcpStream::connect(server.address()).await.unwrap(), [0; 12]);
        client.write_all(b"GET /v1/jobs?queue=q HTTP/1.1\r\nhost: localhost\r\n\r\n").await.unwrap();
        within_patience("the reply begins", client.read_exact(&mut status)).await.unwrap();
        if &status == b"HTTP/1.1 429" {
            break;
        }
        deaf.push(client);
        assert!(deaf.len() < 30, "450 MB of replies wait");
    }
    server.complete(&server.claim_one("q").await, json!("served")).await;
    drop(deaf);
    eventually("large replies are served again", async || server.get("/v1/jobs?queue=q").await.status == 200).await;
}

#[tokio::test]
async fn a_queue_at_its_depth_refuses_jobs_until_one_is_taken() {
    let server = Server::with_config("[queues.q]\nmax_depth = 2").await;
    server.fill("q", 2).await;
    let refusal = server.post("/v1/queues/q/jobs", json!({"payload": 2})).await;
    assert_eq!(refusal.header("retry-after"), Some("1"));
    refusal.problem(429, "queue_full");
    server.claim_one("q").await;
    server.fill("q", 1).await;
}
