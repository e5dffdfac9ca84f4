//! Plain queues, each of which shows something else.

use anyhow::{Context, ensure};
use rand::seq::IndexedRandom;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::traffic::{self, is_prime, job, pace, produce, work};
use crate::client::{Assignment, Client, Json, NewJob, Parent, Report};

pub async fn run(client: &Client) -> anyhow::Result<()> {
    let queue = async |name, mut settings: Value| {
        let queue = traffic::queue(client, name);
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
        work(&reports, &["analyst-1"], add_up),
    )?;
    Ok(())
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
    for done in 0..10 {
        job.set_progress(Json::of(&json!({"done": done, "total": 10})));
        primes += (from + done * 100..from + (done + 1) * 100).filter(|&n| is_prime(n)).count();
        pace(160).await;
    }
    Ok(json!({"primes": primes}))
}

/// A workflow: three regions, then their sum, then two jobs that wait for the sum.
fn report() -> Vec<NewJob> {
    let step = |step: &str, sales: u32, after: &[&str]| NewJob {
        name: Some(step.to_owned()),
        after: after.iter().map(|parent| Parent::Name(parent.to_string())).collect(),
        ..job(if sales > 0 { json!({step: sales}) } else { json!(step) })
    };
    let regions = ["north", "south", "west"];
    let later = [step("sum", 0, &regions), step("publish", 0, &["sum"]), step("notify", 0, &["sum"])];
    regions.map(|region| step(region, rand::random_range(100..900), &[])).into_iter().chain(later).collect()
}

/// The schedule's job plans the workflow, and each other job adds its own sales to its parents'.
async fn add_up(job: Assignment) -> Report {
    pace(1_500).await;
    let payload: Value = job.payload.parse().unwrap_or_default();
    if payload == "plan" {
        return Report::complete(&"planned").then_enqueue(report());
    }
    let parents = json!(job.parents);
    let own = payload.as_object().into_iter().flat_map(|sales| sales.values());
    let inherited = parents.as_array().into_iter().flatten().map(|parent| &parent["result"]);
    Report::complete(&own.chain(inherited).filter_map(Value::as_u64).fold(0, u64::saturating_add))
}
