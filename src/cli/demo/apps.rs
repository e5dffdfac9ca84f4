//! Work for the three applications, and for a campaign with a careless volunteer.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::traffic::{is_prime, job, pace, queue, work};
use crate::apps::nice::Mode;
use crate::cli::{nice, output};
use crate::client::{Assignment, Client, Report};
use crate::model::Field;
use crate::process::CommandLine;

pub async fn run(client: &Client) -> anyhow::Result<()> {
    let [niceonly, detailed] = [Mode::Niceonly, Mode::Detailed].map(|mode| client.queue(mode.queue()));
    let twins = queue(client, "twin-primes");
    tokio::try_join!(
        work(&niceonly, &["volunteer-1"], |job| search(job, Mode::Niceonly)),
        work(&detailed, &["volunteer-2", "volunteer-3"], |job| search(job, Mode::Detailed)),
        work(&twins, &["careful-1", "careful-2"], |job| count_twins(job, 0.0)),
        work(&twins, &["careless"], |job| count_twins(job, 0.05)),
        start_searches(client),
    )?;
    Ok(())
}

async fn search(job: Assignment, mode: Mode) -> Report {
    pace(2_500).await;
    tokio::task::spawn_blocking(move || nice::attempt(&job, mode, false)).await.unwrap_or_else(Report::fail)
}

async fn count_twins(job: Assignment, chance_of_a_slip: f64) -> anyhow::Result<Value> {
    let Field { start, end, .. } = job.payload.parse()?;
    let (start, end): (u32, u32) = (start.to_string().parse()?, end.to_string().parse()?);
    pace(2_000).await;
    let twins = (start.into()..end.into()).filter(|&n| is_prime(n) && is_prime(n + 2)).count();
    Ok(json!({"twins": twins + usize::from(rand::random_bool(chance_of_a_slip))}))
}

/// Every third search has no sequence in its query, and fails.
async fn start_searches(client: &Client) -> anyhow::Result<()> {
    if CommandLine::new("blastn").check_installed().is_err() {
        output::note("The demo starts no BLAST runs, since NCBI BLAST+ is not installed (Debian: ncbi-blast+).");
        return Ok(());
    }
    let blast = queue(client, "blast");
    for payload in [json!({}), json!({"query": ""}), json!({"evalue": 1e-20})].into_iter().cycle().take(100) {
        blast.enqueue(job(payload)).await.ok();
        sleep(Duration::from_secs(25)).await;
    }
    Ok(())
}

/// A run outlives the server, and would write to the demo's directory after that has been removed.
pub async fn let_runs_end(client: &Client) {
    let blast = queue(client, "blast");
    let ended = async {
        blast.patch(&json!({"paused": true})).await.ok();
        while blast.describe().await.is_ok_and(|queue| queue.counts.running > 0) {
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(Duration::from_secs(60), ended).await.ok();
}
