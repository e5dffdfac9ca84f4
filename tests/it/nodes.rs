//! Several nodes on one database.

use std::sync::Arc;

use futures_util::future::join_all;

use crate::harness::*;

async fn nodes(count: usize) -> Vec<Server> {
    let database = Arc::new(Database::create().await);
    join_all((0..count).map(|_| Server::builder().database(&database).start())).await
}

async fn listed(node: &Server) -> Vec<Value> {
    node.get("/v1/nodes").await.ok()["nodes"].as_array().unwrap().clone()
}

#[tokio::test]
async fn nodes_that_start_together_share_jobs_leases_and_settings() {
    let [a, b, c] = &nodes(3).await[..] else { unreachable!() };
    let all_listen = async || listed(a).await.iter().filter(|node| node["listening"] == true).count() == 3;
    eventually("all three are listed, and listen", all_listen).await;

    let poll = b.park("q").await;
    let id = a.enqueue("q", json!({"payload": 1})).await;
    let claimed = poll.await.unwrap().remove(0);
    a.settle(&claimed, "heartbeat", json!({})).await.ok();
    c.complete(&claimed, json!("done")).await;
    assert_eq!(b.get(&format!("/v1/jobs/{id}?wait=60")).await.ok()["result"], "done");

    pausing_reaches_a_buffer(a, b).await;
}

/// The one place where a node acts on settings without asking the database.
pub async fn pausing_reaches_a_buffer(here: &Server, there: &Server) {
    here.fill("buffered", 20).await;
    there.configure("buffered", json!({"lease_for": "10m", "buffer": {"threshold": 5, "amount": 20}})).await;
    eventually("the buffer fills", async || there.queue_status("buffered").await["buffered"] == 20).await;
    here.configure("buffered", json!({"paused": true})).await;
    eventually("the jobs go back", async || here.counts("buffered").await == json!({"ready": 20})).await;
    let poll = there.park("buffered").await;
    here.configure("buffered", json!({"paused": false, "buffer": null})).await;
    assert_eq!(poll.await.unwrap()[0]["attempt"], 1);
}

#[tokio::test]
async fn nodes_can_be_rolled_and_scaled_down_under_a_lease() {
    let mut nodes = nodes(2).await;
    nodes[0].configure("q", json!({"concurrency": 1, "lease_for": "10m"})).await;
    nodes[0].fill("q", 3).await;
    for (rolled, other) in [(0, 1), (1, 0)] {
        let claimed = nodes[rolled].claim_one("q").await;
        nodes[rolled].stop().await.ok();
        nodes[other].complete(&claimed, json!(rolled)).await;
        nodes[rolled].restart().await;
    }
    eventually("a node that left is not listed", async || listed(&nodes[0]).await.len() == 2).await;

    let claimed = nodes[1].claim("q", json!({"wait": 60, "lease_for": 1})).await.remove(0);
    nodes[1].kill().await;
    assert_eq!(nodes[0].claim_one("q").await["id"], claimed["id"]);
    let dead = async || listed(&nodes[0]).await.iter().filter(|node| node["alive"] == false).count() == 1;
    eventually("the killed node shows as dead", dead).await;
}

#[tokio::test]
async fn a_role_that_owns_only_the_schema_is_enough() {
    let postgres = Postgres::start().await;
    let setup = "create role app login; revoke all on database postgres from public;
        grant connect on database postgres to app; create schema workmesh authorization app";
    postgres.session().await.run(setup).await;
    let url = postgres.url().replace("workmesh@", "app@");
    let server = Server::builder().database_url(url).token("t").start().await;
    let id = server.enqueue("q", json!({"payload": 1, "key": "k", "group": "g"})).await;
    server.complete(&server.claim_one("q").await, json!(2)).await;
    assert_eq!(server.job(id).await["result"], 2);
    server.cli(&["tokens", "create", "r", "--scope", "read"]).await.ok();
    assert!(!server.logs().contains("permission"), "{}", server.logs());
}
