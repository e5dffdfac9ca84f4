//! A worker whose server, job or own life is cut short.

use std::fs;

use super::*;

/// Starts a grandchild, says so in the file `started`, and ends once the file `go` exists.
const HELD: &str = "sleep 600 & echo $$ $! > new; mv new started; until [ -e go ]; do sleep 0.02; done; echo done";

/// The ids of the command's shell and of its child.
async fn started(server: &Server) -> Vec<i32> {
    let path = server.dir().join("started");
    let pids = eventually("the command starts", async || fs::read_to_string(&path).ok()).await;
    fs::remove_file(path).unwrap();
    pids.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

async fn all_die(pids: &[i32]) {
    eventually("the command's processes end", async || !pids.iter().any(|pid| is_alive(*pid))).await;
}

async fn one_job() -> (Server, i64) {
    let server = Server::start().await;
    let id = server.enqueue("q", json!({"payload": 1})).await;
    (server, id)
}

#[tokio::test]
async fn a_long_job_has_its_lease_renewed() {
    let (server, id) = one_job().await;
    let _worker = worker(&server, "", HELD);
    started(&server).await;
    for _ in 0..2 {
        let deadline = server.job(id).await["lease_expires_at"].clone();
        eventually("a heartbeat", async || server.job(id).await["lease_expires_at"] != deadline).await;
    }
    server.write("go", "").await;
    assert_eq!(server.job_in(id, "completed").await["attempt"], 1);
}

#[tokio::test]
async fn a_result_is_delivered_after_the_server_comes_back() {
    let (mut server, id) = one_job().await;
    let mut worker = worker(&server, "--drain", HELD);
    let pids = started(&server).await;
    server.kill().await;
    server.write("go", "").await;
    all_die(&pids).await;
    worker.wait_for("trying again").await;
    server.restart().await;
    worker.wait().await.ok();
    let job = server.job(id).await;
    assert_eq!((&job["result"], &job["attempt"]), (&json!("done\n"), &json!(1)));
}

#[tokio::test]
async fn cancelling_a_job_stops_its_command_and_the_worker_goes_on() {
    let (server, id) = one_job().await;
    let _worker = worker(&server, "", HELD);
    let pids = started(&server).await;
    cli(&server, &format!("jobs cancel {id}")).await.ok();
    all_die(&pids).await;
    server.write("go", "").await;
    assert_eq!(cli(&server, "enqueue q 2 --wait").await.ok(), "done\n");
    assert_eq!(server.job(id).await["state"], "cancelled");
}

#[tokio::test]
async fn a_lost_lease_stops_its_command() {
    let (server, id) = one_job().await;
    let worker = worker(&server, "--lease-for 2s", HELD);
    let pids = started(&server).await;
    worker.signal(Signal::SIGSTOP);
    let taken = server.claim_one("q").await;
    worker.signal(Signal::SIGCONT);
    all_die(&pids).await;
    server.settle(&taken, "complete", json!({"result": "the other's"})).await.ok();
    assert_eq!(server.job(id).await["result"], "the other's");
}

#[tokio::test]
async fn the_first_signal_finishes_the_job_in_hand_and_claims_no_more() {
    let (server, _) = one_job().await;
    server.enqueue("q", json!({"payload": 2})).await;
    let mut worker = worker(&server, "", HELD);
    started(&server).await;
    worker.signal(Signal::SIGTERM);
    worker.wait_for("finishing").await;
    server.write("go", "").await;
    worker.wait().await.ok();
    assert_eq!(column(&jobs(&server).await, "state"), json!(["completed", "ready"]));
}

#[tokio::test]
async fn the_second_signal_gives_the_job_back() {
    let (server, id) = one_job().await;
    let mut worker = worker(&server, "-j 2", HELD);
    let pids = started(&server).await;
    worker.signal(Signal::SIGINT);
    worker.wait_for("finishing").await;
    worker.end(Signal::SIGINT).await.ok();
    all_die(&pids).await;
    server.job_in(id, "ready").await;
    assert_eq!(server.claim_one("q").await["attempt"], 1);
}

#[tokio::test]
async fn no_process_survives_kill_9_of_the_worker() {
    let (server, _) = one_job().await;
    // Input arrives only once the command is on the guardian's list.
    let mut worker = worker(&server, "", &format!("trap '' TERM HUP; cat; {HELD}"));
    let pids = started(&server).await;
    worker.end(Signal::SIGKILL).await;
    all_die(&pids).await;
}
