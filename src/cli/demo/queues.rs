//! Plain queues, each of which shows something else. The work is real, and paced by waits so that it costs little CPU.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use rand::seq::IndexedRandom;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::sleep;

use crate::client::{Assignment, Client, Json, NewJob, Parent, QueueClient, Report};

pub async fn run(client: &Client) -> anyhow::Result<()> {
    let queue = async |name: &str, mut settings: Value| {
        let queue = client.queue(name.parse().map_err(anyhow::Error::msg)?);
        settings["retention"] = json!("1h");
        queue.patch(&settings).await?;
        anyhow::Ok(queue)
    };
    let checksums = queue("checksums", json!({"buffer": {"threshold": 10, "amount": 20}, "max_depth": 10_000})).await?;
    let orders =
        json!({"group_concurrency": 2, "max_attempts": 3, "backoff": {"min": 1, "max": 4}, "max_depth": 10_000});
    let orders = queue("orders", orders).await?;
    let primes = queue("primes", json!({"concurrency": 2, "max_depth": 2_000})).await?;
    let reports = queue("reports", json!({"max_depth": 1_000})).await?;
    // Nobody works on this one.
    queue("archive", json!({}))
        .await?
        .enqueue_all(&Vec::from_iter((1..=12).map(|month| job(json!({"month": month})))))
        .await?;
    primes.enqueue_all(&Vec::from_iter((0..60).flat_map(|_| range_to_search()))).await?;

    tokio::try_join!(
        produce(&checksums, 30.0, || vec![job(json!({"text": format!("block {}", rand::random::<u32>())}))]),
        work(&checksums, &["hasher-1", "hasher-2", "hasher-3"], checksum),
        produce(&orders, 8.0, order),
        work(&orders, &["billing-1", "billing-2"], total),
        produce(&primes, 1.6, range_to_search),
        work(&primes, &["sieve-1"], count_primes),
        produce(&reports, 0.15, report),
        work(&reports, &["analyst-1"], add_up),
    )?;
    Ok(())
}

/// Enqueues about `per_second` times a second, in waves. A queue that is full misses its turn.
async fn produce(queue: &QueueClient, per_second: f64, next: fn() -> Vec<NewJob>) -> anyhow::Result<()> {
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

async fn work<F>(queue: &QueueClient, names: &[&str], handler: fn(Assignment) -> F) -> anyhow::Result<()>
where
    F: Future<Output: Into<Report>> + Send + 'static,
{
    let worker = async |name: &&str| {
        let name = name.parse().map_err(anyhow::Error::msg)?;
        anyhow::Ok(queue.worker().name(name).concurrency(4).run(handler).await?)
    };
    try_join_all(names.iter().map(worker)).await.map(drop)
}

fn job(payload: Value) -> NewJob {
    NewJob::new(Json::of(&payload))
}

async fn pace(millis: u64) {
    sleep(Duration::from_millis(rand::random_range(millis / 2..millis * 3 / 2))).await;
}

async fn checksum(job: Assignment) -> anyhow::Result<Value> {
    pace(120).await;
    Ok(json!({"sha256": hex::encode(Sha256::digest(job.payload.text()))}))
}

/// Now and then one that cannot be billed.
fn order() -> Vec<NewJob> {
    let rarely = |odd: Value, usual: Value| if rand::random_ratio(1, 70) { odd } else { usual };
    let payload = json!({
        "order": rand::random_range(100_000..1_000_000),
        "currency": rarely(json!("XTS"), json!("EUR")),
        "quantity": rarely(json!("two"), json!(rand::random_range(1..9))),
        "cents": rand::random_range(99..20_000),
    });
    let shop = ["shop-north", "shop-south", "shop-east", "shop-west"].choose(&mut rand::rng());
    vec![NewJob { group: shop.map(|shop| shop.to_string()), ..job(payload) }]
}

async fn total(job: Assignment) -> anyhow::Result<Value> {
    let order: Value = job.payload.parse()?;
    pace(250).await;
    let number =
        |field: &str| order[field].as_u64().with_context(|| format!("{field} must be a number, not {}", order[field]));
    ensure!(order["currency"] == "EUR", "order {}: no exchange rate for {}", order["order"], order["currency"]);
    Ok(json!({"total_cents": number("quantity")?.saturating_mul(number("cents")?)}))
}

fn range_to_search() -> Vec<NewJob> {
    vec![job(json!({"from": rand::random_range(1..1_000) * 1_000}))]
}

/// It is slower than its producer, and so the bottleneck.
async fn count_primes(job: Assignment) -> anyhow::Result<Value> {
    #[derive(Deserialize)]
    struct Range {
        from: u32,
    }
    let (from, mut primes) = (u64::from(job.payload.parse::<Range>()?.from), 0);
    let is_prime = |n: &u64| *n > 1 && (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
    for done in 0..10 {
        job.set_progress(Json::of(&json!({"done": done, "total": 10})));
        primes += (from + done * 100..from + (done + 1) * 100).filter(is_prime).count();
        pace(160).await;
    }
    Ok(json!({"primes": primes}))
}

/// A workflow: three regions, then their sum, then two jobs that wait for the sum.
fn report() -> Vec<NewJob> {
    let id = rand::random::<u32>();
    let step = |step: &str, sales: u32, after: &[&str]| NewJob {
        name: Some(format!("{id} {step}")),
        after: after.iter().map(|parent| Parent::Name(format!("{id} {parent}"))).collect(),
        ..job(if sales > 0 { json!({step: sales}) } else { json!(step) })
    };
    let regions = ["north", "south", "west"];
    let later = [step("sum", 0, &regions), step("publish", 0, &["sum"]), step("notify", 0, &["sum"])];
    regions.map(|region| step(region, rand::random_range(100..900), &[])).into_iter().chain(later).collect()
}

async fn add_up(job: Assignment) -> anyhow::Result<u64> {
    pace(1_500).await;
    let payload: Value = job.payload.parse()?;
    let parents = json!(job.parents);
    let own = payload.as_object().into_iter().flat_map(|sales| sales.values());
    let inherited = parents.as_array().into_iter().flatten().map(|parent| &parent["result"]);
    Ok(own.chain(inherited).filter_map(Value::as_u64).fold(0, u64::saturating_add))
}
