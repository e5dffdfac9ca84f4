//! Pipelines, with small scripts for stages.

mod files;
mod inbox;
mod ingest;
mod recovery;
mod stages;
#[cfg(feature = "triage")]
mod triage;
mod uploads;

use std::fs;
use std::path::Path;

use reqwest::Method;

use crate::harness::*;

/// Says that it has started, and ends once the file `open` exists.
const GATE: &str = "#!/bin/sh\necho $WORKMESH_JOB_ID >> at-gate\nuntil [ -e open ]; do sleep 0.02; done\n";
/// A persistent stage that passes everything.
const PASS: &str = "#!/bin/sh\nwhile read -r line; do echo '{}'; done\n";
const PASSING: &str = "stages.pass = { command = ['./pass.sh'], persistent = true, workers = 4 }";
const GATED: &str = "stages.gate.command = ['./gate.sh']";

/// A server with the pipeline `p`, which keeps its files in `data/`.
fn with_files(settings: &str) -> ServerBuilder {
    without_files(&format!("dir = 'data'\nmin_free_space = 0\n{settings}"))
}

fn without_files(settings: &str) -> ServerBuilder {
    Server::builder().config(format!("[pipelines.p]\n{settings}")).file("gate.sh", GATE).file("pass.sh", PASS)
}

async fn send(server: &Server, name: &str, content: impl Into<reqwest::Body>) -> Reply {
    Reply::to(server.request(Method::POST, "/v1/pipelines/p/files").query(&[("name", name)]).body(content)).await
}

async fn upload(server: &Server, name: &str, content: impl Into<reqwest::Body>) -> i64 {
    send(server, name, content).await.expect(202)["id"].as_i64().unwrap()
}

async fn result_of(server: &Server, id: i64) -> Value {
    server.job_in(id, "completed").await["result"].take()
}

async fn stats(server: &Server) -> Value {
    server.get("/stats").await.ok()["pipelines"]["p"].take()
}

/// Every file below `folder`, hidden ones too, by its path from there.
fn list(server: &Server, folder: &str) -> Vec<String> {
    let folder = server.dir().join(folder);
    let files = walkdir::WalkDir::new(&folder).sort_by_file_name().into_iter().flatten();
    let files = files.filter(|entry| !entry.file_type().is_dir());
    files.map(|entry| entry.path().strip_prefix(&folder).unwrap().to_string_lossy().into_owned()).collect()
}

fn read(server: &Server, path: impl AsRef<Path>) -> String {
    fs::read_to_string(server.dir().join(path)).unwrap_or_default()
}

fn filed(server: &Server, result: &Value, field: &str) -> String {
    read(server, Path::new("data").join(result[field].as_str().unwrap()))
}

async fn reaches_gate(server: &Server, times: usize) {
    eventually("jobs reach the gate", async || read(server, "at-gate").lines().count() >= times).await;
}

async fn completes(server: &Server, jobs: usize) {
    eventually("the jobs complete", async || server.get("/v1/queues/p").await.body["counts"]["completed"] == jobs)
        .await;
}
