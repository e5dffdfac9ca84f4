//! Producers and workers. Their work is real, and paced by waits so that it costs little CPU.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use serde_json::Value;
use tokio::time::sleep;

use crate::client::{Assignment, Client, Json, NewJob, QueueClient, Report};

pub fn queue(client: &Client, name: &'static str) -> QueueClient {
    client.queue(name.parse().expect("a valid name"))
}

/// Enqueues about `per_second` times a second, in waves. A queue that is full misses its turn.
pub async fn produce(queue: &QueueClient, per_second: f64, next: fn() -> Vec<NewJob>) -> anyhow::Result<()> {
    let (began, mut owed) = (Instant::now(), 1.0);
    loop {
        let wave = 1.0 + 0.5 * (began.elapsed().as_secs_f64() / 14.0).sin();
        owed += per_second * wave * rand::random_range(0.0..1.0);
        let jobs = Vec::from_iter((0..owed as usize).flat_map(|_| next()));
        owed = owed.fract();
        if !jobs.is_empty() {
            queue.enqueue_all(&jobs).await.ok();
        }
        sleep(Duration::from_millis(500)).await;
    }
}

pub async fn work<F>(queue: &QueueClient, names: &[&str], handler: fn(Assignment) -> F) -> anyhow::Result<()>
where
    F: Future<Output: Into<Report>> + Send + 'static,
{
    let worker = async |name: &&str| {
        let name = name.parse().map_err(anyhow::Error::msg)?;
        anyhow::Ok(queue.worker().name(name).concurrency(3).run(handler).await?)
    };
    try_join_all(names.iter().map(worker)).await.map(drop)
}

pub fn job(payload: Value) -> NewJob {
    NewJob::new(Json::of(&payload))
}

pub async fn pace(millis: u64) {
    sleep(Duration::from_millis(rand::random_range(millis / 2..millis * 3 / 2))).await;
}

pub fn is_prime(n: u64) -> bool {
    n > 1 && (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor))
}
