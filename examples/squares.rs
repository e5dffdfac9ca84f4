//! A producer and a worker in Rust. With a server running: `cargo run --example squares`.

use workmesh::client::{Assignment, Client, Json, NewJob};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    println!("12² = {}", square_remotely(&Client::from_env()?, 12).await?);
    Ok(())
}

pub async fn square_remotely(client: &Client, number: i64) -> anyhow::Result<i64> {
    let queue = client.queue("squares".parse().map_err(anyhow::Error::msg)?);
    let enqueued = queue.enqueue(NewJob::new(Json::of(&number))).await?;

    // `Ok` completes the job, and `Err` fails the attempt.
    let square = async |job: Assignment| job.payload.parse::<i64>().map(|n| n * n);
    queue.worker().concurrency(8).drain(true).run(square).await?;

    Ok(client.wait(enqueued.id).await?.result.unwrap_or_default().parse()?)
}
