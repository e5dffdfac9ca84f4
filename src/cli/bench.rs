use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use futures_util::future::try_join_all;
use indicatif::HumanCount;
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

use super::connection::Connection;
use super::enqueue::BATCH_BYTES;
use super::output;
use super::table::Table;
use crate::api::{Claim, Complete};
use crate::client::QueueClient;
use crate::model::{Json, NewJob, Span, limits};

/// Batches get more jobs, or they would be over too soon to time.
const BATCH_FACTOR: usize = 5;
const BATCH_CONNECTIONS: usize = 4;
const LATENCY_SAMPLES: usize = 200;

/// Measure a running server and its database
///
/// Enqueues, claims and completes real jobs in a queue of its own, and deletes that queue afterwards.
#[derive(clap::Args)]
pub struct Args {
    /// How many jobs go through one at a time; five times as many go through in batches
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1..))]
    jobs: u32,
    /// How many single requests are in flight at once
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    connections: u16,
    /// Jobs in a batch; fewer if they would pass 16 MiB
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = clap::value_parser!(u16).range(1..=limits::BATCH as i64))]
    batch: u16,
    /// The size of each payload
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(2..=limits::JSON_BYTES as i64))]
    payload_bytes: u32,
    #[command(flatten)]
    connection: Connection,
}

/// One row of the report. The times are those of a request, or from enqueue to a waiting worker.
#[derive(Serialize)]
struct Measurement {
    name: String,
    jobs: usize,
    jobs_per_second: Option<u64>,
    median_ms: f64,
    p99_ms: f64,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let name = format!("bench-{:08x}", rand::random::<u32>());
    let queue = args.connection.client()?.queue(name.parse().map_err(anyhow::Error::msg)?);
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Creating the queue first also finds out that we may delete it.
    queue.patch(&serde_json::json!({"max_attempts": 1})).await?;
    let measured = tokio::select! {
        measured = measure(&queue, &args) => measured,
        _ = interrupt.recv() => Err(anyhow!("interrupted")),
        _ = terminate.recv() => Err(anyhow!("interrupted")),
    };
    let deleted = queue.delete(true).await.with_context(|| format!("cannot delete the queue {name}"));
    let measurements = measured?;
    if args.connection.json { output::print_json(&measurements) } else { output::print(table(&measurements)) }?;
    deleted
}

async fn measure(queue: &QueueClient, args: &Args) -> anyhow::Result<Vec<Measurement>> {
    let job = NewJob::new(Json::of(&"x".repeat(args.payload_bytes as usize - 2)));
    let singles = Load { jobs: args.jobs as usize, batch: 1, connections: args.connections.into() };
    let batch = usize::from(args.batch).min(BATCH_BYTES / args.payload_bytes as usize);
    let batches = Load { jobs: singles.jobs * BATCH_FACTOR, batch, connections: BATCH_CONNECTIONS };
    let mut measurements = Vec::new();
    for load in [singles, batches] {
        let jobs = vec![job.clone(); load.batch];
        let enqueue = async |count: usize, (): &mut ()| match count {
            0 => Ok(()),
            _ => Ok(queue.enqueue_all(&jobs[..count]).await.map(drop)?),
        };
        measurements.push(load.run("enqueue", enqueue).await?);
        measurements
            .push(load.run("claim and complete", async |count, done| exchange(queue, count, done).await).await?);
    }
    measurements.push(latency(queue, &job, singles.jobs.min(LATENCY_SAMPLES)).await?);
    Ok(measurements)
}

/// Completes what the last request claimed, and claims `count` more.
async fn exchange(queue: &QueueClient, mut count: usize, done: &mut Vec<Complete>) -> anyhow::Result<()> {
    while count > 0 || !done.is_empty() {
        let claim = Claim { max: count, wait: Span::secs(10), complete: std::mem::take(done), ..Claim::default() };
        let claimed = queue.claim(&claim).await?;
        ensure!(claimed.refused.is_empty(), "the server refused a result");
        ensure!(count == 0 || !claimed.jobs.is_empty(), "a job that was enqueued never came");
        count -= claimed.jobs.len();
        done.extend(claimed.jobs.iter().map(|job| Complete { lease: Some(job.lease), ..Complete::default() }));
        if count == 0 {
            break;
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Load {
    jobs: usize,
    batch: usize,
    connections: usize,
}

impl Load {
    /// Each connection calls `request` with a number of jobs and its own state until none are left, and lastly with 0.
    async fn run<State: Default>(
        self,
        doing: &'static str,
        request: impl AsyncFn(usize, &mut State) -> anyhow::Result<()>,
    ) -> anyhow::Result<Measurement> {
        let (left, times) = (Cell::new(self.jobs), RefCell::new(Vec::new()));
        let progress = output::progress(doing, Some(self.jobs));
        let connection = async || {
            let mut state = State::default();
            while let count @ 1.. = left.get().min(self.batch) {
                left.set(left.get() - count);
                let sent = Instant::now();
                request(count, &mut state).await?;
                times.borrow_mut().push(sent.elapsed());
                progress.inc(count as u64);
            }
            request(0, &mut state).await
        };
        let began = Instant::now();
        try_join_all((0..self.connections).map(|_| connection())).await?;
        let rate = self.jobs as f64 / began.elapsed().as_secs_f64();
        let name = format!("{doing}, {} a request, {}", self.batch, output::counted(self.connections, "connection"));
        Ok(Measurement { jobs_per_second: Some(rate as u64), ..Measurement::of(name, self.jobs, times.into_inner()) })
    }
}

async fn latency(queue: &QueueClient, job: &NewJob, samples: usize) -> anyhow::Result<Measurement> {
    let mut times = Vec::new();
    for _ in 0..samples {
        let mut done = Vec::new();
        let receive = async { exchange(queue, 1, &mut done).await.map(|()| Instant::now()) };
        let send = async {
            // Time for the claim to start waiting.
            tokio::time::sleep(Duration::from_millis(3)).await;
            let sent = Instant::now();
            queue.enqueue(job.clone()).await?;
            Ok(sent)
        };
        let (received, sent) = tokio::try_join!(receive, send)?;
        times.push(received - sent);
        exchange(queue, 0, &mut done).await?;
    }
    Ok(Measurement::of("enqueue to a waiting worker".into(), samples, times))
}

impl Measurement {
    fn of(name: String, jobs: usize, mut times: Vec<Duration>) -> Self {
        times.sort_unstable();
        let percentile = |percent: usize| times[times.len() * percent / 100].as_micros() as f64 / 1000.0;
        Self { name, jobs, jobs_per_second: None, median_ms: percentile(50), p99_ms: percentile(99) }
    }
}

fn table(measurements: &[Measurement]) -> Table {
    let mut table = Table::new(&["load", "jobs/s", "median", "99th percentile"]);
    for Measurement { name, jobs_per_second, median_ms, p99_ms, .. } in measurements {
        let rate = jobs_per_second.map(|rate| HumanCount(rate).to_string()).unwrap_or_default();
        table.row(&[name, &rate, &format_args!("{median_ms:.2} ms"), &format_args!("{p99_ms:.2} ms")]);
    }
    table
}
