//! The work that does not go through the test's own workers: a pipeline, a campaign and local runs.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use reqwest::Method;

use super::clients::Clients;
use crate::harness::*;

pub const CONFIG: &str = r#"
    [pipelines.files]
    dir = '$SHARED/files'
    min_free_space = 0
    stages.look = { command = ['sh', '-c', 'sleep 0.1'], workers = 2 }

    [queues.files]
    lease_for = '3s'
    max_attempts = 1000
    backoff = { min = '10ms', max = '10ms' }

    [runtimes.runs]
    kind = 'local'
    results = '$SHARED/results'
    shards = 2
    command = ['sh', '-c', 'echo "$WORKMESH_JOB_ID $WORKMESH_SHARD" >> "$SHARED/starts"; sleep 1']
    sweep = '1s'
"#;

const FIELDS_A_ROUND: u64 = 3;

/// What has been acknowledged.
#[derive(Default)]
pub struct Runners {
    files: Vec<(i64, String)>,
    runs: Vec<i64>,
    campaigns: u64,
}

impl Runners {
    pub async fn feed(&mut self, clients: &Clients) {
        let round = self.campaigns;
        for content in ["a", "b", "c"].map(|name| format!("{name}{round}")) {
            let path = format!("/v1/pipelines/files/files?name={content}");
            let answer = clients.insist(|node| node.request(Method::POST, &path).body(content.clone())).await;
            self.files.push((answer["id"].as_i64().unwrap(), content));
        }

        let run = json!({"payload": round, "key": round.to_string(), "key_window": "1h"});
        let answer = clients.insist(|node| node.request(Method::POST, "/v1/queues/runs/jobs").json(&run)).await;
        self.runs.push(answer["id"].as_i64().unwrap());

        let passes = json!([{"queue": "fields", "quorum": 2}]);
        let campaign = json!({"start": 0, "end": 10 * FIELDS_A_ROUND, "field_size": 10, "passes": passes});
        clients.insist(|node| node.request(Method::PUT, &format!("/v1/campaigns/c{round}")).json(&campaign)).await;
        self.campaigns += 1;
    }

    pub async fn are_done(&self, node: &Api) -> bool {
        let Reply { status: 200, body, .. } = node.get("/v1/campaigns").await else { return false };
        let is_settled = |campaign: &Value| campaign["passes"][0]["settled"] == FIELDS_A_ROUND;
        body["campaigns"].as_array().unwrap().iter().all(is_settled)
    }

    pub async fn check(&self, node: &Api, shared: &Path) {
        let dir = shared.join("files");
        for (id, content) in &self.files {
            let path = node.job_in(*id, "completed").await["result"]["path"].take();
            assert_eq!(fs::read_to_string(dir.join(path.as_str().unwrap())).unwrap(), *content);
        }
        let files_in = |folder| {
            let entries = walkdir::WalkDir::new(dir.join(folder)).into_iter().flatten();
            entries.filter(|entry| entry.file_type().is_file()).count()
        };
        // An upload whose answer was lost is sent again, so there may be more jobs. Each has a file and a sidecar.
        let is_all_filed = async || node.counts("files").await == json!({"completed": files_in("done") / 2});
        eventually("the spool is empty, and each file has its job", async || {
            files_in("spool") == 0 && is_all_filed().await
        })
        .await;

        let starts = fs::read_to_string(shared.join("starts")).unwrap();
        for id in &self.runs {
            let job = node.job(*id).await;
            assert_eq!(job["state"], "completed", "{job}");
        }
        assert_eq!(starts.lines().count(), 2 * self.runs.len(), "each shard starts once");
        assert_eq!(HashSet::<&str>::from_iter(starts.lines()).len(), 2 * self.runs.len());

        for campaign in 0..self.campaigns {
            let results = node.get(&format!("/v1/campaigns/c{campaign}/results")).await.text;
            let results = Vec::from_iter(results.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
            assert_eq!(results.len() as u64, FIELDS_A_ROUND);
            assert!(results.iter().all(|field| field["result"]["start"] == field["start"]), "{results:?}");
        }
    }

    pub fn summary(&self) -> String {
        format!("{} files, {} runs, {} fields", self.files.len(), self.runs.len(), self.campaigns * FIELDS_A_ROUND)
    }
}
