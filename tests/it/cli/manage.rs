use super::*;

#[tokio::test]
async fn one_command_retries_the_failed_jobs_that_match() {
    let server = Server::start().await;
    pipe(&server, "enqueue q --lines --max-attempts 1", "outage\nbug\noutage\n").await.ok();
    worker(&server, "--drain", "cat >&2; exit 1").wait().await.ok();
    assert_eq!(cli(&server, "jobs retry --queue q --error outage").await.ok(), "Retried 2 jobs.\n");
    assert_eq!(column(&jobs(&server).await, "state"), json!(["ready", "failed", "ready"]));
    assert_eq!(cli(&server, "jobs cancel --state ready --json").await.json_lines(), [json!({"count": 2})]);
    assert_eq!(cli(&server, "jobs delete --state cancelled").await.ok(), "Deleted 2 jobs.\n");

    assert!(cli(&server, "jobs delete --json").await.failed().contains("filter"));
    let id = &jobs(&server).await[0]["id"];
    assert!(cli(&server, &format!("jobs delete 999999 {id}")).await.failed().contains("job 999999"));
    assert!(jobs(&server).await.is_empty());
}

#[tokio::test]
async fn a_list_pages_through_everything_and_says_why_jobs_wait() {
    let server = Server::start().await;
    pipe(&server, "enqueue q", json!((0..1100).collect::<Vec<_>>()).to_string()).await.ok();
    assert_eq!(column(&jobs(&server).await, "payload"), json!((0..1100).collect::<Vec<_>>()));
    server.post_raw("/v1/queues/q/jobs", "{\"payload\": [\n\"\u{9b}2J\"\n]}").await.ok();
    let newest = cli(&server, "jobs list --newest --limit 2 --json").await.json_lines();
    assert_eq!(column(&newest, "payload"), json!([["\u{9b}2J"], 1099]));
    let table = cli(&server, "jobs list --newest --limit 1").await.ok();
    assert!(table.lines().count() == 2 && table.contains("no workers") && !table.contains('\u{9b}'), "{table}");
}

#[tokio::test]
async fn every_setting_can_be_set_and_reset() {
    let server = Server::with_config("[queues.fixed]\nmax_attempts = 2").await;
    let flags = "--lease-for 30s --max-attempts 3 --backoff 2s..1m --timeout 5m --retention 1d --concurrency 4 \
                 --rate 100/m --group-concurrency 1 --key-window 1h --max-depth 9";
    let settings = cli(&server, &format!("queues set q {flags} --json")).await.json_lines()[0]["settings"].clone();
    let expected = json!({
        "lease_for": 30, "max_attempts": 3, "backoff": {"min": 2, "max": 60}, "timeout": 300, "retention": 86_400,
        "concurrency": 4, "rate": {"limit": 100, "per": 60}, "group_concurrency": 1, "key_window": 3600, "max_depth": 9,
        "buffer": null, "paused": false,
    });
    assert_eq!(settings, expected);

    let shown = cli(&server, "queues set q --reset rate,concurrency,group-concurrency --buffer 50/200").await.ok();
    assert!(shown.contains("50/200") && shown.contains("2s..1m") && !shown.contains("100/1m"), "{shown}");
    assert!(cli(&server, "queues set q --rate 0/s").await.failed().contains("rate.limit"));
    assert!(cli(&server, "queues set q --reset speed").await.failed().contains("speed"));
    assert!(cli(&server, "queues set fixed --max-attempts 5").await.failed().contains("config"));
}

#[tokio::test]
async fn a_queue_is_paused_resumed_and_deleted() {
    let server = Server::start().await;
    cli(&server, "enqueue q 1").await.ok();
    assert!(cli(&server, "queues pause misspelt").await.failed().contains("misspelt"));
    cli(&server, "queues pause q").await.ok();
    assert!(cli(&server, "status").await.ok().contains("q (paused)"));
    assert!(server.claim("q", json!({})).await.is_empty());
    cli(&server, "queues resume q").await.ok();
    server.claim_one("q").await;
    assert_eq!(cli(&server, "queues list --json").await.json_lines()[0]["counts"]["running"], 1);
    assert!(cli(&server, "queues delete q").await.failed().contains("--force"));
    cli(&server, "queues delete q --force").await.ok();
    assert_eq!(cli(&server, "queues --json").await.ok(), "");
}

#[tokio::test]
async fn status_shows_the_tree_and_fails_without_a_server() {
    let mut server = Server::start().await;
    assert!(cli(&server, "status --actors").await.ok().contains("  watchdog"));
    assert_eq!(cli(&server, "status --json").await.json_lines()[0]["node"]["version"], env!("CARGO_PKG_VERSION"));
    server.stop().await;
    assert!(cli(&server, "status").await.failed().contains("cannot reach"));
}

#[tokio::test]
async fn bench_measures_each_load_and_leaves_nothing() {
    let server = Server::start().await;
    let rows = cli(&server, "bench --jobs 30 --connections 4 --batch 40 --json").await.json_lines();
    assert_eq!(column(&rows, "jobs"), json!([30, 30, 150, 150, 30]));
    assert!(rows.iter().all(|row| row["median_ms"].as_f64() > Some(0.0)));
    assert_eq!(cli(&server, "queues --json").await.ok(), "");
}

#[tokio::test]
async fn completions_are_a_script_that_bash_accepts() {
    let script = run(&mut workmesh(&["completions", "bash"]), "").await.ok();
    assert!(script.contains("--json-output"));
    run(tokio::process::Command::new("bash").arg("-n"), script).await.ok();
}

#[tokio::test]
async fn init_writes_configs_that_pass_the_check_and_overwrites_nothing() {
    let dir = scratch();
    let here = async |line: &str| run(workmesh(&words(line, &[])).current_dir(dir.path()), "").await;
    let written = || std::fs::read_to_string(dir.path().join("workmesh.toml")).unwrap();
    here("init").await.ok();
    assert!(here("init nice").await.failed().contains("--force"));
    assert_eq!(written(), here("init --output -").await.ok());
    for application in ["nice", "triage", "blast"] {
        here(&format!("init {application} --force")).await.ok();
        here("check --config workmesh.toml").await.ok();
        assert!(written().contains(application) && !written().contains("../") && !written().contains("config/"));
    }
}
