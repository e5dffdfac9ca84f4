use super::safety::MARKUP;
use crate::dashboard::browser::Browser;
use crate::harness::*;

#[tokio::test]
async fn a_file_is_uploaded_and_followed_through_its_stages_to_its_sidecar() {
    let config = r#"
        [pipelines.scans]
        dir = "data"
        first = "weigh"
        stages.weigh = { command = ["echo", '{"grams": 9007199254740993}'], next = "done/" }
    "#;
    let server = Server::with_config(config).await;
    let name = "<img id=planted src=x>.txt";
    let file = server.write(name, "hello").await;
    let browser = Browser::at(&server, "/pipelines").await;
    browser.sees("main", "workmesh ingest scans").await;
    browser.press(".heading", "Upload files").await;
    browser.fill("[type=file]", file.to_str().unwrap()).await;
    browser.press("#upload", "Upload").await;
    browser.sees("#recent-files", &format!("completed {name} 5 B done/")).await;
    browser.sees("#flow", "1 file").await;
    browser.sees("#stage-weigh", "% 1 0").await;
    assert_eq!(browser.count("#planted").await, 0);
    browser.check_page().await;

    browser.click("#recent-files .summary a").await;
    browser.sees("#sidecar", r#""grams": 9007199254740993"#).await;
    browser.open("/").await;
    browser.sees("#flow", "weigh").await;
}

#[tokio::test]
async fn a_run_is_started_and_shows_its_shards_logs_and_files() {
    let script = "#!/bin/sh\necho \"<b id=planted>shard $WORKMESH_SHARD\"\necho '<script>' > \"$WORKMESH_OUTPUT_DIR/a #1.html\"\n";
    let config = "[runtimes.sweep]\nkind = 'local'\nresults = 'results'\nshards = 1\ncommand = ['./shard.sh']";
    let server = Server::builder().config(config).file("shard.sh", script).start().await;
    let browser = Browser::at(&server, "/runs").await;
    browser.press(".heading", "Start a run").await;
    browser.fill("[name='run.shards']", "2").await;
    browser.press("#enqueue", "Enqueue").await;
    browser.sees("h1", "Job 1 completed").await;
    browser.sees("#step-shard_01", "completed 100%").await;
    browser.press("#step-shard_01", "log").await;
    browser.sees("#log", "<b id=planted>shard 1").await;
    browser.check_page().await;

    let links = browser.eval("[...document.querySelectorAll('#files td a')].map(it => it.pathname)").await;
    let mut texts = Vec::new();
    for link in links.as_array().unwrap() {
        let file = server.get(link.as_str().unwrap()).await;
        assert_eq!((file.status, file.header("content-disposition")), (200, Some("attachment")), "{link}");
        texts.push(file.text);
    }
    assert!(texts.contains(&"<script>\n".to_owned()));
    browser.press(".top", "Runs").await;
    browser.sees("#job-1", "completed 2").await;
    browser.check_page().await;
}

#[tokio::test]
async fn a_campaign_shows_its_coverage_leaders_and_disputes() {
    let server = Server::start().await;
    let browser = Browser::at(&server, "/pipelines").await;
    for (section, advice) in [("Pipelines", "[pipelines."), ("Runs", "[runtimes."), ("Campaigns", "[campaigns.")] {
        browser.press(".top", section).await;
        browser.sees(".empty", advice).await;
    }
    let (start, end) = ("340282366920938463463374607431768211450", "340282366920938463463374607431768211455");
    let passes = json!([{"queue": "sums", "quorum": 2, "max_opinions": 2}]);
    server.put("/v1/campaigns/big", json!({"start": start, "end": end, "field_size": 5, "passes": passes})).await.ok();
    for worker in ["honest", MARKUP] {
        let claim = async || server.claim("sums", json!({"wait": 5, "worker": worker})).await.pop();
        server.complete(&eventually("a field is offered", claim).await, json!(worker)).await;
    }
    browser.sees("#all-campaigns", "disputed").await;
    browser.check_page().await;

    browser.press("#all-campaigns", "big").await;
    browser.sees(".about", "up to 340,282,366,920,938,463,463,374,607,431,768,211,455").await;
    browser.sees("#disputes", r#""honest""#).await;
    browser.sees("#leaderboard", MARKUP).await;
    assert_eq!((browser.count("#coverage rect.bad").await, browser.count("#planted").await), (1, 0));
    browser.check_page().await;
    browser.press("#worker-honest", "Disqualify").await;
    browser.confirm("Disqualify honest?", "Disqualified honest").await;
    browser.press("#worker-honest", "Reinstate").await;
    browser.sees("#toast", "Reinstated honest").await;
    browser.press(".heading", "Pause").await;
    browser.sees("#toast", "Paused big").await;
    browser.press(".heading", "Delete").await;
    browser.confirm("Delete the campaign big", "Deleted big").await;
    server.get("/v1/campaigns/big").await.expect(404);
}

#[cfg(feature = "triage")]
#[tokio::test]
async fn the_demo_runs_queues_triage_nice_and_blast_and_leaves_nothing_behind() {
    use std::os::unix::fs::PermissionsExt;

    use crate::dashboard::metrics::checked_scrape;

    let temporary = scratch();
    std::fs::set_permissions(temporary.path(), std::fs::Permissions::from_mode(0o755)).unwrap();
    let mut demo =
        Process::spawn(workmesh(&["demo"]).env("TMPDIR", temporary.path()).env("WORKMESH_DATABASE_URL", "unused"));
    demo.wait_for("The dashboard is at").await;
    let api = Api::new(demo.stdout().lines().next().unwrap().strip_prefix("listening on ").unwrap());
    let first = async |queue: &str, state: &str| {
        let path = format!("/v1/jobs?queue={queue}&state={state}&limit=1");
        eventually(&path, async || api.get(&path).await.body["jobs"][0]["id"].as_i64()).await
    };
    for queue in ["checksums", "orders", "primes", "reports", "files", "nice-niceonly", "twin-primes"] {
        first(queue, "completed").await;
    }
    first("orders", "failed").await;

    let browser = Browser::at(&api, &format!("/jobs/{}", first("blast", "completed").await)).await;
    browser.sees("#top-subjects", "genome_").await;
    browser.check_page().await;
    browser.open("/campaigns/nice-10").await;
    browser.sees("#finds", "69 nice").await;
    browser.open("/").await;
    browser.sees("#needs-attention", "archive has work and no workers").await;
    browser.check_page().await;
    assert!(
        checked_scrape(&api).await.contains(r#"workmesh_stage_processed_total{pipeline="files",stage="classify"}"#)
    );

    drop(browser);
    demo.end(Signal::SIGINT).await.ok();
    assert_eq!(std::fs::read_dir(temporary.path()).unwrap().count(), 0);
}
