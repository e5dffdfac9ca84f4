//! Behind PgBouncer in transaction mode, where a connection keeps no state and LISTEN hears nothing.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use futures_util::future::{join, join_all};
use tokio::process::Command;

use crate::harness::*;

#[tokio::test]
async fn nodes_notice_say_so_and_poll() {
    let postgres = Postgres::start().await;
    let (port, dir) = (Port::reserve(), scratch());
    let config = format!(
        "[databases]\npostgres = host=127.0.0.1 port={} user=workmesh\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
         listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 4\n",
        postgres.address().port()
    );
    fs::write(dir.path().join("pgbouncer.ini"), config).unwrap();
    fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = Command::new("pgbouncer");
    if nix::unistd::geteuid().is_root() {
        command.uid(nix::unistd::User::from_name("nobody").unwrap().unwrap().uid.as_raw());
    }
    let mut pooler = Process::spawn(command.arg(dir.path().join("pgbouncer.ini")));
    pooler.wait_for("listening on").await;

    let node = || Server::builder().token("t").database_url(format!("postgresql://workmesh@127.0.0.1:{port}/postgres"));
    let (mut a, b) = join(node().start(), node().start()).await;
    a.process().wait_for("LISTEN hears nothing, as happens behind a pooler").await;
    assert_eq!(a.get("/status").await.ok()["listening"], false);

    let poll = b.park("q").await;
    a.enqueue("q", json!({"payload": "woken"})).await;
    a.complete(&poll.await.unwrap()[0], json!(null)).await;

    let producers = join_all((0..100).map(|n| a.enqueue("q", json!({"payload": n, "key": n.to_string()}))));
    let workers = join_all((0..100).map(async |_| a.complete(&b.claim_one("q").await, json!(null)).await));
    join(producers, workers).await;
    assert_eq!(a.counts("q").await, json!({"completed": 101}));

    crate::nodes::pausing_reaches_a_buffer(&a, &b).await;
    let token = crate::access::holder(&a, json!({"name": "r", "scopes": ["read"]})).await;
    let there = b.with_token(token.token());
    there.get("/status").await.ok();
    a.delete("/v1/tokens/r").await.ok();
    eventually("the other node refuses the token", async || there.get("/status").await.status == 401).await;
}
