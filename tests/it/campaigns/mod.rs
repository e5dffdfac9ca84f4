mod control;
mod coverage;
mod plans;
mod quorum;
mod verifiers;

use serde_json::{Value, json};

use crate::harness::*;

/// Creates the campaign `c`, of so many fields of ten numbers. `pass` may leave out its queue, `q`.
async fn create(api: &Api, fields: u64, mut pass: Value) {
    pass["queue"] = "q".into();
    let campaign = json!({"start": 0, "end": fields * 10, "field_size": 10, "passes": [pass]});
    api.put("/v1/campaigns/c", campaign).await.expect(201);
}

async fn claim_as(api: &Api, queue: &str, worker: &str, max: usize) -> Vec<Value> {
    api.claim(queue, json!({"worker": worker, "max": max})).await
}

/// Has the worker answer the next field of `q`, and returns where that starts.
async fn answer(api: &Api, worker: &str, result: Value) -> u64 {
    let jobs = claim_as(api, "q", worker, 1).await;
    api.complete(jobs.first().unwrap_or_else(|| panic!("no field for {worker}")), result).await;
    start(&jobs[0])
}

/// Answers each job with where it starts.
async fn answer_all(api: &Api, queue: &str, jobs: &[Value]) {
    let complete = Vec::from_iter(jobs.iter().map(|job| json!({"lease": job["lease"], "result": start(job)})));
    let reply = api.post(&format!("/v1/queues/{queue}/claim"), json!({"max": 0, "complete": complete})).await;
    assert_eq!(reply.ok()["refused"], json!([]));
}

/// Answers fields until there is none left for the worker, and returns where they started.
async fn drain(api: &Api, queue: &str, worker: &str) -> Vec<u64> {
    let mut starts = Vec::new();
    loop {
        let jobs = claim_as(api, queue, worker, 50).await;
        if jobs.is_empty() {
            return starts;
        }
        answer_all(api, queue, &jobs).await;
        starts.extend(jobs.iter().map(start));
    }
}

fn start(job: &Value) -> u64 {
    job["payload"]["start"].as_str().unwrap().parse().unwrap()
}

fn starts(jobs: &[Value]) -> Vec<u64> {
    jobs.iter().map(start).collect()
}

/// The state of `c`, and how many fields of its first pass are settled and disputed.
async fn progress(api: &Api) -> Value {
    let campaign = api.get("/v1/campaigns/c").await.ok();
    json!([campaign["state"], campaign["passes"][0]["settled"], campaign["passes"][0]["disputed"]])
}

async fn results(api: &Api, query: &str) -> Vec<Value> {
    let reply = api.get(&format!("/v1/campaigns/c/results{query}")).await;
    assert_eq!(reply.status, 200, "{}", reply.text);
    reply.text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Each worker of `c`, and how many opinions it has given.
async fn credits(api: &Api) -> Value {
    let leaderboard = api.get("/v1/campaigns/c/leaderboard").await.ok();
    leaderboard["workers"].as_array().unwrap().iter().map(|row| json!([row["worker"], row["fields"]])).collect()
}
