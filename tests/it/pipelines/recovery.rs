use std::collections::BTreeSet;
use std::sync::Arc;

use super::*;

#[tokio::test]
async fn after_a_kill_a_job_resumes_at_its_checkpoint_without_waiting_out_its_lease() {
    let config = format!(
        "first = 'once'\nstages.once = {{ command = ['./once.sh'], next = 'gate' }}\n{GATED}\n\
         [queues.p]\nlease_for = '1h'\nmax_attempts = 1"
    );
    let mut server =
        with_files(&config).file("once.sh", "#!/bin/sh\necho ran >> runs; echo '{\"n\": 1}'").start().await;
    let id = upload(&server, "a", "1").await;
    reaches_gate(&server, 1).await;
    server.kill().await;
    server.write("open", "").await;
    server.restart().await;

    assert_eq!(result_of(&server, id).await["once"], json!({"n": 1}));
    assert_eq!(read(&server, "runs"), "ran\n");
}

#[tokio::test]
async fn each_acknowledged_file_ends_in_one_place_however_often_the_server_is_killed() {
    let mut server = with_files(&format!("{PASSING}\n[queues.p]\nlease_for = '1h'")).start().await;
    let mut acknowledged = BTreeSet::new();
    for (round, kill_after) in [1, 9, 30, 55].into_iter().enumerate() {
        let mut uploads = tokio::task::JoinSet::new();
        for content in (0..60).map(|n| format!("{round}-{n}")) {
            let request = server.request(Method::POST, "/v1/pipelines/p/files?name=same").body(content.clone());
            uploads.spawn(async {
                Reply::try_to(request).await.is_ok_and(|reply| reply.status == 202).then_some(content)
            });
        }
        for _ in 0..kill_after {
            acknowledged.extend(uploads.join_next().await.unwrap().unwrap());
        }
        server.kill().await;
        acknowledged.extend(uploads.join_all().await.into_iter().flatten());
        server.restart().await;
    }

    eventually("the spool empties", async || list(&server, "data/spool").is_empty()).await;
    let (sidecars, files): (Vec<_>, Vec<_>) =
        list(&server, "data/done").into_iter().partition(|name| name.ends_with(".json"));
    let contents = BTreeSet::from_iter(files.iter().map(|name| read(&server, format!("data/done/{name}"))));
    assert!(!acknowledged.is_empty() && contents.is_superset(&acknowledged));
    assert_eq!((contents.len(), sidecars.len()), (files.len(), files.len()));
    assert!(list(&server, "data/failed").is_empty());
    completes(&server, files.len()).await;
}

async fn leftovers_drain(count: usize, capacity: usize) {
    let config =
        format!("stages.pass = {{ command = ['./pass.sh'], persistent = true, workers = 32, capacity = {capacity} }}");
    let mut server = with_files(&config).stopped().await;
    fs::create_dir_all(server.dir().join("data/spool")).unwrap();
    (0..count).for_each(|n| fs::write(server.dir().join(format!("data/spool/left-{n}")), n.to_string()).unwrap());
    server.restart().await;

    // Each step has the whole patience, because a busy disk makes thousands of flushes slow.
    for step in 1..=8 {
        eventually("more are filed", async || {
            let stats = stats(&server).await;
            let stage = &stats["stages"]["pass"];
            assert!((0.0..=1.0).contains(&stage["utilization"].as_f64().unwrap()), "{stats}");
            assert!(stage["depth"].as_u64() <= Some(capacity as u64) && stage["blocked_ns"] == 0, "{stats}");
            stats["terminals"]["done/"].as_u64() >= Some((count * step / 8) as u64)
        })
        .await;
    }
    completes(&server, count).await;
    assert_eq!(["spool", "failed", "done"].map(|dir| list(&server, &format!("data/{dir}")).len()), [0, 0, 2 * count]);
    assert_eq!(read(&server, "data/done/left-7"), "7");
}

#[tokio::test]
async fn four_thousand_leftovers_drain_through_a_capacity_of_a_thousand() {
    leftovers_drain(4000, 1000).await;
}

#[tokio::test]
async fn forty_leftovers_drain_through_a_capacity_of_three() {
    leftovers_drain(40, 3).await;
}

#[tokio::test]
async fn a_node_with_another_dir_refuses_the_pipeline_and_leaves_its_jobs_alone() {
    let mut holder = with_files(GATED).start().await;
    let id = upload(&holder, "a", "1").await;
    reaches_gate(&holder, 1).await;
    holder.kill().await;

    let stranger = with_files(GATED).file("open", "").database(holder.db()).start().await;
    assert!(
        send(&stranger, "b", "2").await.problem(409, "pipeline_elsewhere").contains("not the directory that holds")
    );
    assert!(stats(&stranger).await["refused"].is_string());
    assert_eq!(stranger.job(id).await["state"], "running");

    fs::rename(stranger.dir().join("data"), stranger.dir().join("wrong")).unwrap();
    std::os::unix::fs::symlink(holder.dir().join("data"), stranger.dir().join("data")).unwrap();
    assert_eq!(result_of(&stranger, id).await["path"], "done/a");
}

#[tokio::test]
async fn a_second_node_on_the_same_dir_stands_by_until_the_first_is_gone() {
    let mut first = with_files(GATED).start().await;
    let id = upload(&first, "a", "1").await;
    reaches_gate(&first, 1).await;
    let config = format!("dir = '{}'\nmin_free_space = 0\n{GATED}", first.dir().join("data").display());
    let second = without_files(&config).file("open", "").database(first.db()).start().await;
    assert!(send(&second, "b", "2").await.problem(409, "pipeline_elsewhere").contains("locked"));
    first.kill().await;
    result_of(&second, id).await;
}

#[tokio::test]
async fn a_database_outage_refuses_uploads_and_loses_none_that_were_taken() {
    let database = Arc::new(Database::create().await);
    let proxy = Proxy::to(database.address()).await;
    let server = with_files(GATED).database_url(database.url_through(proxy.address())).start().await;
    let before = upload(&server, "before", "1").await;
    proxy.cut();
    for name in ["in doubt", "refused"] {
        send(&server, name, "2").await.problem(503, "database_unavailable");
    }
    server.write("open", "").await;
    proxy.resume();

    eventually("the spool empties", async || list(&server, "data/spool").is_empty()).await;
    result_of(&server, before).await;
    assert_eq!(list(&server, "data/done"), ["before", "before.json", "in doubt", "in doubt.json"]);
}

#[tokio::test]
async fn a_database_that_fails_as_the_dir_is_opened_is_no_reason_to_look_elsewhere() {
    let mut server = with_files(PASSING).start().await;
    result_of(&server, upload(&server, "a", "1").await).await;
    server.stop().await;
    let holder = server.db().session().await;
    holder.run("begin; lock workmesh.pipelines").await;
    server.restart().await;

    let cut_off = "select count(pg_terminate_backend(pid)) from pg_stat_activity
        where datname = current_database() and wait_event_type = 'Lock'";
    eventually("its question is cut off", async || server.db().value::<i64>(cut_off).await > 0).await;
    send(&server, "b", "2").await.problem(503, "database_unavailable");
    holder.run("commit").await;
    eventually("it takes files again", async || send(&server, "b", "2").await.status == 202).await;
}
