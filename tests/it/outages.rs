//! The database restarts, fails over, turns read-only or goes silent. How soon service returns is measured in `benches/`.

use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::harness::*;

/// An outage must spend none of the restart budget.
async fn server_on(url: String) -> Server {
    Server::builder().config("[supervision]\nmax_restarts = 0").database_url(url).start().await
}

async fn try_enqueue(server: &Server) -> Reply {
    server.post("/v1/queues/other/jobs", json!({"payload": 0})).await
}

async fn until_it_serves(server: &Server) {
    eventually("service returns", async || try_enqueue(server).await.status == 201).await;
}

/// Leaves three acknowledged jobs, and returns the claim on the one that is running.
async fn begin_work(server: &Server) -> Value {
    server.fill("q", 3).await;
    server.complete(&server.claim_one("q").await, json!("kept")).await;
    server.claim("q", json!({"lease_for": "10m"})).await.remove(0)
}

async fn assert_nothing_was_lost(server: &Server, running: &Value) {
    until_it_serves(server).await;
    assert_eq!(server.counts("q").await, json!({"completed": 1, "running": 1, "ready": 1}));
    assert_eq!(server.job(1).await["result"], "kept");
    server.complete(running, json!(null)).await;
    assert_eq!(server.claim_one("q").await["attempt"], 1);
}

#[tokio::test]
async fn a_killed_postgresql_loses_nothing_even_if_it_defaults_to_asynchronous_commits() {
    let mut postgres = Postgres::create();
    postgres.configure("synchronous_commit = off\nwal_writer_delay = 10s");
    postgres.restart().await;
    let server = server_on(postgres.url()).await;
    let running = begin_work(&server).await;

    postgres.kill().await;
    let refusal = try_enqueue(&server).await;
    assert_eq!(refusal.header("retry-after"), Some("1"));
    refusal.problem(503, "database_unavailable");
    server.get("/healthz").await.ok();
    postgres.restart().await;
    assert_nothing_was_lost(&server, &running).await;
    eventually("it listens again", async || server.get("/status").await.ok()["listening"] == true).await;
}

#[tokio::test]
async fn a_frozen_primary_is_left_for_its_promoted_synchronous_standby() {
    let mut primary = Postgres::start().await;
    let standby = primary.standby().await;
    primary.configure("synchronous_standby_names = '*'");
    primary.restart().await;
    let sql = primary.session().await;
    let is_synchronous = "select exists (select from pg_stat_replication where sync_state = 'sync')";
    eventually("the standby is synchronous", async || sql.value::<bool>(is_synchronous).await).await;
    let server = server_on(Postgres::url_of_primary(&[&primary, &standby])).await;
    let running = begin_work(&server).await;

    // It still accepts connections, which a killed one would not.
    primary.signal(Signal::SIGSTOP);
    assert_eq!(try_enqueue(&server).await.status, 503);
    assert!(standby.session().await.value::<bool>("select pg_promote()").await);
    assert_nothing_was_lost(&server, &running).await;
}

#[tokio::test]
async fn once_silence_is_noticed_requests_are_refused_without_waiting_for_it() {
    let database = Database::create().await;
    let proxy = Proxy::to(database.address()).await;
    let server = server_on(database.url_through(proxy.address())).await;
    let running = begin_work(&server).await;

    proxy.stall();
    // A request that was sent, and timed out, says "did not answer".
    let is_refused_unsent = async || try_enqueue(&server).await.text.contains("it does not answer");
    eventually("requests are refused unsent", is_refused_unsent).await;
    server.get("/readyz").await.expect(503);
    server.get("/healthz").await.ok();
    proxy.forget();
    proxy.resume();
    assert_nothing_was_lost(&server, &running).await;
}

#[tokio::test]
async fn a_read_only_database_fails_readiness_with_a_few_log_lines() {
    let postgres = Postgres::start().await;
    let (server, sql) = (server_on(postgres.url()).await, postgres.session().await);
    let running = begin_work(&server).await;
    let set_read_only = async |value: &str| {
        sql.run(&format!("alter system set default_transaction_read_only = {value}")).await;
        sql.run("select pg_reload_conf()").await;
    };

    set_read_only("on").await;
    eventually("it is not ready", async || server.get("/readyz").await.text.contains("read-only")).await;
    for _ in 0..100 {
        assert_eq!(try_enqueue(&server).await.status, 503);
    }
    assert_eq!(server.job(1).await["result"], "kept");
    assert!(server.logs().lines().count() < 30, "{}", server.logs());
    set_read_only("off").await;
    server.until_ready().await;
    assert_nothing_was_lost(&server, &running).await;
}

#[tokio::test]
async fn the_private_cluster_is_restarted_and_dies_with_its_server() {
    let mut server = Server::builder().private_cluster().start().await;
    let pid_file = server.data_dir().join("postgres/data/postmaster.pid");
    let postmaster = || std::fs::read_to_string(&pid_file).ok()?.lines().next()?.parse::<i32>().ok();
    let running = begin_work(&server).await;
    let mut second = workmesh(&["serve", "--listen", "127.0.0.1:0", "--data-dir"]);
    assert!(run(second.arg(server.data_dir()), "").await.failed().contains("another workmesh server"));

    let first = postmaster().unwrap();
    kill(Pid::from_raw(first), Signal::SIGKILL).unwrap();
    let next = eventually("it is started again", async || postmaster().filter(|pid| *pid != first)).await;
    until_it_serves(&server).await;
    server.kill().await;
    eventually("it follows the server", async || !is_alive(next)).await;
    server.restart().await;
    assert_nothing_was_lost(&server, &running).await;
    server.stop().await.ok();
    assert_eq!(postmaster(), None);
}
