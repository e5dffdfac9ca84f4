//! Runtimes, the reconciler and the blast application.

mod adopted;
mod blast;
#[cfg(feature = "cloud-storage")]
mod buckets;
#[cfg(feature = "cloud-storage")]
mod cloud;
#[cfg(feature = "kubernetes")]
pub mod cluster;
#[cfg(feature = "kubernetes")]
mod kubelet;
#[cfg(all(feature = "kubernetes", feature = "cloud-storage"))]
mod kubernetes;
mod local;

use std::io::Write;
use std::path::PathBuf;

use workmesh::runtimes::results::{Patience, Results};

use crate::harness::*;

const ID: &str = "job-0123456789abcdef0123456789abcdef";
const OTHER_ID: &str = "job-ffffffffffffffffffffffffffffffff";
const RECOVERED: &str = "reconcile_results_recovered";
/// With these a read always brings a run up to date, and nothing else does but the runtime's own events.
const NO_SWEEP: &str = "sweep = '1h'\nread_wait = '80s'";

/// A shard that records each start in `starts`, and then waits for the file `go`. It leaves when its test has.
const GATED_SHARD: &str = r#"#!/bin/sh
echo "$WORKMESH_JOB_ID $WORKMESH_SHARD $$" >> starts
echo "shard $WORKMESH_SHARD of $WORKMESH_SHARDS waits"
echo 0.5 > "$WORKMESH_PROGRESS_FILE"
while [ ! -e go ]; do [ -e starts ] || exit 1; sleep 0.05; done
cat > "$WORKMESH_OUTPUT_DIR/payload.json"
"#;

/// The process id of each shard command started so far, once there are `count`.
async fn starts(server: &Server, count: usize) -> Vec<i32> {
    eventually(&format!("{count} shards have started"), async || {
        Some(starts_now(server)).filter(|pids| pids.len() >= count)
    })
    .await
}

fn starts_now(server: &Server) -> Vec<i32> {
    let text = std::fs::read_to_string(server.dir().join("starts")).unwrap_or_default();
    text.lines().map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
}

fn directory(server: &Server) -> Results {
    let root = server.dir().join("results").display().to_string();
    Results::open(&root.try_into().unwrap(), &Default::default(), Patience::Brief).unwrap()
}

async fn put(results: &Results, path: &str, bytes: impl Into<Vec<u8>>) {
    results.write(&path.parse().unwrap(), bytes.into()).await.unwrap();
}

/// Leaves what a finished search leaves: 100 hits, and the marker.
async fn put_finished_search(results: &Results, prefix: &str) {
    let mut hits = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    for hit in 0..100 {
        writeln!(hits, "q{}\ts{}\t99.0\t100\t1\t0\t1\t100\t1\t100\t1e-40\t180", hit / 25, hit % 10).unwrap();
    }
    put(results, &format!("{prefix}/{ID}/merged_results.out.gz"), hits.finish().unwrap()).await;
    put(results, &format!("{prefix}/{ID}/metadata/SUCCESS.txt"), "").await;
}

async fn adopt(server: &Server, prefix: &str) -> i64 {
    server.enqueue("search", json!({"payload": null, "run": {"results_prefix": prefix}})).await
}

/// Waits through the list, which unlike a read of the job repairs nothing.
async fn unread_job_in(server: &Server, id: i64, state: &str) -> Value {
    eventually(&format!("job {id} is {state} without being read"), async || {
        let page = server.get(&format!("/v1/jobs?state={state}")).await.ok();
        page["jobs"].as_array().unwrap().iter().find(|job| job["id"] == id).cloned()
    })
    .await
}

async fn job_noting(server: &Server, id: i64, text: &str) -> Value {
    let notes = |job: &Value| job["run"]["note"].as_str().is_some_and(|note| note.contains(text));
    eventually(&format!("job {id} notes {text:?}"), async || Some(server.job(id).await).filter(notes)).await
}

fn recoveries(job: &Value) -> usize {
    job["history"].as_array().unwrap().iter().filter(|event| event["event"] == RECOVERED).count()
}

fn run_path(job: &Value) -> String {
    format!("{}/{}", job["run"]["results_prefix"].as_str().unwrap(), job["run"]["runtime_id"].as_str().unwrap())
}

fn run_dir(server: &Server, job: &Value) -> PathBuf {
    server.dir().join("results").join(run_path(job))
}

async fn file(server: &Server, id: i64, path: &str) -> Reply {
    server.get(&format!("/v1/jobs/{id}/files/{path}")).await
}

/// The fault that all this exists to rule out: a dated prefix, no stored id, nothing left in the runtime, and the
/// marker present. It is played once for a read and once for the sweep.
async fn the_incident(server: &mut Server, results: &Results, config: impl Fn(&str) -> String) {
    for (prefix, by_read) in [("2026/07/14/read", true), ("2026/07/14/swept", false)] {
        server.set_config(&config(if by_read { NO_SWEEP } else { "sweep = '100ms'" }));
        server.restart().await;
        let id = adopt(server, prefix).await;
        let waiting = job_noting(server, id, "").await;
        assert_eq!((&waiting["state"], &waiting["run"]["runtime_id"]), (&json!("running"), &Value::Null));

        put_finished_search(results, prefix).await;
        let job = if by_read { server.job(id).await } else { unread_job_in(server, id, "completed").await };
        assert_eq!((&job["state"], &job["run"]["phase"]), (&json!("completed"), &json!("completed")), "{job}");
        assert_eq!(run_path(&job), format!("{prefix}/{ID}"));
        assert_eq!(recoveries(&server.job(id).await), 1);
        let analytics = server.get(&format!("/v1/jobs/{id}/analytics")).await.ok();
        assert_eq!([&analytics["hits"], &analytics["distinct_queries"], &analytics["distinct_subjects"]], [100, 4, 10]);
    }
}
