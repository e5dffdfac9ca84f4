//! Runs as detached processes.

use nix::sys::signal::kill;
use nix::unistd::Pid;

use super::*;

fn config(settings: &str) -> String {
    format!("[runtimes.search]\nkind = 'local'\nresults = 'results'\ncommand = ['./shard.sh']\n{settings}")
}

async fn serve(settings: &str, shard: &str) -> Server {
    Server::builder().config(config(settings)).file("shard.sh", shard).start().await
}

async fn submit(server: &Server) -> i64 {
    server.enqueue("search", json!({"payload": {"n": 1}})).await
}

fn parent_of(pid: i32) -> Pid {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    Pid::from_raw(status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim().parse().unwrap())
}

async fn all_end(pids: &[i32]) {
    eventually("the commands have ended", async || !pids.iter().any(|&pid| is_alive(pid))).await;
}

async fn cleaned_up(server: &Server) {
    let records = server.data_dir().join("runs/search");
    eventually("the run's records are gone", async || std::fs::read_dir(&records).unwrap().count() == 0).await;
}

#[tokio::test]
async fn shards_and_finalizer_run_to_the_end_with_no_sweep_and_no_read() {
    let finalize = r#"finalize = ['sh', '-c', 'cat "$WORKMESH_INPUT_DIR"/*/payload.json > "$WORKMESH_OUTPUT_DIR/all $0"', '{payload.n}']"#;
    let server = serve(&format!("{NO_SWEEP}\nshards = 2\n{finalize}"), GATED_SHARD).await;
    let id = server.enqueue("search", json!({"payload": {"n": 1}, "run": {"shards": 3}})).await;

    let shards = eventually("every shard reports", async || {
        let reply = server.get(&format!("/v1/jobs/{id}/shards")).await;
        reply.body["shards"].as_array().filter(|all| all.iter().all(|shard| shard["progress"] == 0.5)).cloned()
    });
    assert_eq!(shards.await.iter().map(|shard| &shard["state"]).collect::<Vec<_>>(), ["running"; 3]);
    assert_eq!(file(&server, id, "logs/shard_02.log").await.text, "shard 2 of 3 waits\n");

    server.write("go", "").await;
    let job = unread_job_in(&server, id, "completed").await;
    let day = job["created_at"].as_str().unwrap()[..10].replace('-', "/");
    assert_eq!(job["run"]["results_prefix"], format!("{day}/{id}"));
    assert_eq!(job["result"]["runtime_id"], job["run"]["runtime_id"]);
    assert_eq!(recoveries(&job), 0);
    assert!(run_dir(&server, &job).join("metadata/SUCCESS.txt").exists());
    assert_eq!(file(&server, id, "all%201").await.text, "{\"n\":1}\n".repeat(3));
    cleaned_up(&server).await;
}

#[tokio::test]
async fn a_run_outlives_the_server_and_is_not_started_twice() {
    let mut server = serve("shards = 2", GATED_SHARD).await;
    let id = submit(&server).await;
    let pids = starts(&server, 2).await;
    server.kill().await;
    // As if the crash had come between starting the shards and recording it.
    server.db().run("UPDATE workmesh.runs SET phase = 'launching'").await;
    server.restart().await;
    eventually("the run is found again", async || server.job(id).await["run"]["phase"] == "running").await;

    server.stop().await;
    assert!(pids.iter().all(|&pid| is_alive(pid)));
    server.write("go", "").await;
    all_end(&pids).await;
    server.restart().await;
    assert_eq!(unread_job_in(&server, id, "completed").await["attempt"], 1);
    assert_eq!(starts_now(&server), pids);
}

#[tokio::test]
async fn a_crash_before_any_shard_started_loses_nothing() {
    // The first leaves a leased job with no run, and the second a run that the runtime never heard of.
    for crash in ["DELETE FROM workmesh.runs", "UPDATE workmesh.runs SET phase = 'launching'"] {
        let mut server = serve("shards = 2", GATED_SHARD).await;
        let id = submit(&server).await;
        let pids = starts(&server, 2).await;
        server.kill().await;
        pids.iter().for_each(|&pid| kill(parent_of(pid), Signal::SIGKILL).unwrap());
        all_end(&pids).await;
        std::fs::remove_dir_all(server.data_dir().join("runs/search")).unwrap();
        server.db().run(crash).await;

        server.write("go", "").await;
        server.restart().await;
        assert_eq!(unread_job_in(&server, id, "completed").await["attempt"], 1);
        assert_eq!(starts_now(&server).len(), 4);
    }
}

#[tokio::test]
async fn a_reused_pid_is_neither_taken_for_the_run_nor_signalled() {
    let mut server = serve("grace = '0s'\nsweep = '100ms'", GATED_SHARD).await;
    let id = submit(&server).await;
    let pids = starts(&server, 1).await;
    server.kill().await;
    let wrapper = parent_of(pids[0]);
    kill(wrapper, Signal::SIGKILL).unwrap();
    all_end(&pids).await;

    let mut stranger = Process::spawn(tokio::process::Command::new("sleep").arg("600"));
    let records = std::fs::read_dir(server.data_dir().join("runs/search")).unwrap().next().unwrap().unwrap().path();
    let record = std::fs::read_to_string(records.join("shard_00")).unwrap();
    assert!(record.contains(&wrapper.to_string()));
    std::fs::write(records.join("shard_00"), record.replace(&wrapper.to_string(), &stranger.pid().to_string()))
        .unwrap();

    server.restart().await;
    assert_eq!(server.job_in(id, "failed").await["run"]["phase"], "lost");
    cleaned_up(&server).await;
    assert!(!stranger.has_exited());
}

#[tokio::test]
async fn cancelling_stops_the_work_and_frees_the_slot() {
    let deaf = GATED_SHARD.replace("#!/bin/sh\n", "#!/bin/sh\ntrap '' TERM\n");
    let server = serve(&format!("{NO_SWEEP}\nshards = 2\nconcurrency = 1"), &deaf).await;
    let (first, second) = (submit(&server).await, submit(&server).await);
    let pids = starts(&server, 2).await;
    let waiting = server.job(second).await;
    assert_eq!((&waiting["state"], &waiting["run"]["phase"]), (&json!("ready"), &json!("pending")));

    server.post(&format!("/v1/jobs/{first}/cancel"), json!({})).await.ok();
    all_end(&pids).await;
    assert_eq!(server.job(first).await["run"]["phase"], "cancelled");
    server.write("go", "").await;
    assert_eq!(server.job_in(second, "completed").await["run"]["results_prefix"], waiting["run"]["results_prefix"]);
    cleaned_up(&server).await;
}

#[tokio::test]
async fn a_run_is_stopped_at_its_timeout() {
    let mut server = serve("timeout = '1h'\nsweep = '100ms'", GATED_SHARD).await;
    let id = submit(&server).await;
    let pids = starts(&server, 1).await;
    server.stop().await;
    server.db().run("UPDATE workmesh.runs SET started_at = started_at - interval '1h'").await;
    server.restart().await;
    let job = unread_job_in(&server, id, "failed").await;
    assert_eq!((&job["run"]["phase"], &job["error"]), (&json!("timed_out"), &json!("the run timed out after 1h")));
    all_end(&pids).await;
}

#[tokio::test]
async fn a_failed_shard_fails_the_run_by_name_and_stops_the_others() {
    let shard = GATED_SHARD.replace("while", "[ $WORKMESH_SHARD = 1 ] && echo 'no such database' >&2 && exit 3\nwhile");
    let server = serve(&format!("{NO_SWEEP}\nshards = 2"), &shard).await;
    let id = submit(&server).await;
    let job = unread_job_in(&server, id, "failed").await;
    assert_eq!(
        (&job["error"], &job["attempt"]),
        (&json!("shard_01 failed: exit status 3: no such database"), &json!(1))
    );
    assert_eq!(file(&server, id, "metadata/FAILURE.txt").await.text.trim(), job["error"]);
    file(&server, id, "metadata/SUCCESS.txt").await.problem(404, "not_found");
    cleaned_up(&server).await;
    all_end(&starts_now(&server)).await;
}

#[tokio::test]
async fn a_shard_that_succeeds_on_its_retry_leaves_no_failure_marker() {
    let server = serve("shard_retries = 1", "#!/bin/sh\n[ -e tried ] && exit\ntouch tried\necho flaky\nexit 1\n").await;
    let id = submit(&server).await;
    assert_eq!(server.job_in(id, "completed").await["attempt"], 1);
    file(&server, id, "metadata/FAILURE.txt").await.problem(404, "not_found");
    assert_eq!(
        file(&server, id, "logs/shard_00.log").await.text,
        "flaky\n[workmesh: exit status 1]\n[workmesh: try 2]\n"
    );
}

#[tokio::test]
async fn a_new_attempt_has_a_new_id_under_the_same_prefix_and_ignores_the_old_marker() {
    let mut server = serve("layout = 'flat'", "#!/bin/sh\n[ -e mended ]\n").await;
    let id = submit(&server).await;
    let first = server.job_in(id, "failed").await;
    server.write("mended", "").await;
    server.set_config(&config("layout = 'dated'"));
    server.restart().await;
    server.post(&format!("/v1/jobs/{id}/retry"), json!({})).await.ok();

    let second = server.job_in(id, "completed").await;
    assert_eq!(second["run"]["results_prefix"], id.to_string());
    assert_ne!(second["run"]["runtime_id"], first["run"]["runtime_id"]);
    let earlier = format!("metadata/FAILURE.txt?runtime_id={}", first["run"]["runtime_id"].as_str().unwrap());
    assert_eq!(file(&server, id, &earlier).await.text, "shard_00 failed: exit status 1\n");
}

#[tokio::test]
async fn shard_output_that_was_cut_in_storage_fails_the_finalizer_by_name() {
    let mut server = serve("shards = 2\nfinalize = ['true']", GATED_SHARD).await;
    let id = submit(&server).await;
    starts(&server, 2).await;
    let dir = run_dir(&server, &server.job(id).await);
    server.stop().await;
    server.write("go", "").await;
    eventually("the shard is done", async || dir.join("metadata/steps/shard_01.done").exists()).await;
    std::fs::write(dir.join("shard_01/payload.json"), "{").unwrap();

    server.restart().await;
    let error = server.job_in(id, "failed").await["error"].to_string();
    assert!(error.contains("finalizer failed: shard_01/payload.json is cut off"), "{error}");
    assert!(!dir.join("metadata/SUCCESS.txt").exists());
}

#[tokio::test]
async fn a_flood_of_output_keeps_its_end_and_secrets_stay_out_of_the_command() {
    let shard = "#!/bin/sh\nhead -c 3000000 /dev/zero\necho \"end$WORKMESH_TOKEN$WORKMESH_STORAGE\"\n";
    let server =
        Server::builder().config(config("")).token("a-token-of-some-length").file("shard.sh", shard).start().await;
    let id = submit(&server).await;
    server.job_in(id, "completed").await;
    let log = file(&server, id, "logs/shard_00.log").await.text;
    assert!(
        log.starts_with("[workmesh: earlier output was dropped]") && log.ends_with("\0end\n") && log.len() < 1_100_000
    );
}

#[tokio::test]
async fn another_node_leaves_a_run_to_the_machine_that_has_it() {
    let mut owner = serve("grace = '0s'", GATED_SHARD).await;
    let id = submit(&owner).await;
    starts(&owner, 1).await;
    owner.stop().await;
    let shared = config("grace = '0s'").replace("'results'", &format!("{:?}", owner.dir().join("results")));
    let other = Server::builder().config(shared).database(owner.db()).start().await;
    other.db().run("UPDATE workmesh.runs SET seen_at = now() - interval '1h'").await;
    assert_eq!(job_noting(&other, id, "has not been heard from").await["state"], "running");

    owner.write("go", "").await;
    owner.restart().await;
    other.job_in(id, "completed").await;
}

#[tokio::test]
async fn a_bad_runtime_is_refused_before_anything_starts() {
    for (settings, cause) in [
        ("shards = 0", "shards must be from 1"),
        ("swep = '1s'", "swep"),
        ("finalize = ['sh', '-c', 'echo {}']", "run as code"),
        ("storage.region = 'x'", "`results` is a directory"),
        ("[pipelines.search]\npreset = 'triage'", "a pipeline serves that queue"),
        ("concurrency = 0", "concurrency must be at least 1"),
    ] {
        let refusal = Server::builder().config(config(settings)).refusal().await;
        assert!(refusal.contains(cause) && refusal.contains("search"), "{refusal}");
    }
}

#[tokio::test]
async fn shards_take_turns_within_the_parallelism_and_across_a_restart() {
    let shard = GATED_SHARD.replace("[ ! -e go ]", "[ ! -e go -a ! -e go$WORKMESH_SHARD ]");
    let mut server = serve(&format!("{NO_SWEEP}\nshards = 7\nparallelism = 2"), &shard).await;
    let id = submit(&server).await;
    let started = async |server: &Server, count: usize| {
        starts(server, count).await;
        server.job(id).await;
        let records = std::fs::read_dir(server.data_dir().join("runs/search")).unwrap().next().unwrap().unwrap();
        assert!(!records.path().join(format!("shard_{count:02}")).exists(), "more than {count} have started");
    };
    started(&server, 2).await;
    server.write("go1", "").await;
    started(&server, 3).await;

    server.kill().await;
    server.write("go", "").await;
    server.restart().await;
    unread_job_in(&server, id, "completed").await;
    assert_eq!(starts_now(&server).len(), 7);
}

#[tokio::test]
async fn a_run_waits_for_a_program_that_is_missing() {
    let server = serve("finalize = ['./merge.sh']", GATED_SHARD).await;
    let id = submit(&server).await;
    assert_eq!(job_noting(&server, id, "cannot run `./merge.sh`").await["run"]["phase"], "launching");
    assert!(starts_now(&server).is_empty());

    server.write("go", "").await;
    server.write("merge.sh", "#!/bin/sh\n").await;
    assert_eq!(server.job_in(id, "completed").await["attempt"], 1);
}
