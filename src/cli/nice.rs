use std::num::NonZeroUsize;

use super::campaigns::leaderboard;
use super::connection::Connection;
use super::output::{self, counted};
use super::table::Table;
use crate::apps::nice::{Finds, Listed, Mode, Task, search};
use crate::client::{self, Assignment, Report, Stop};
use crate::logging;
use crate::model::WorkerName;

/// Search for numbers whose square and cube use each digit once
///
/// The server needs a [nice] section in its config, as in config/nice.toml.
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Search fields, and print the nice numbers found
    Work(Work),
    /// List the nice numbers and the nearest misses
    Finds,
    /// Rank the volunteers
    Leaderboard,
}

#[derive(clap::Args)]
struct Work {
    #[arg(value_enum, default_value = "detailed")]
    mode: Mode,
    /// Who gets the credit [default: HOST:PID]
    #[arg(long, visible_alias = "username")]
    name: Option<WorkerName>,
    /// How many fields are searched at once [default: one for each core]
    #[arg(long, short = 'j', value_name = "N")]
    concurrency: Option<NonZeroUsize>,
    /// Leave once no field is left
    #[arg(long)]
    drain: bool,
}

pub async fn run(Args { action, connection }: Args) -> anyhow::Result<()> {
    let (client, json) = (connection.client()?, connection.json);
    match action {
        Action::Work(work) => work.run(client, json).await,
        Action::Leaderboard => leaderboard(client.get("/nice/leaderboard").await?, json),
        Action::Finds => {
            let Finds { finds } = client.get("/nice/finds").await?;
            let mut table = Table::new(&["base", "number", "unique digits", "nice", "found by"]);
            for find in &finds {
                table.row(&[&find.base, &find.number, &find.num_uniques, &find.is_nice, &find.username]);
            }
            if json { output::print_json(finds) } else { output::print(table) }
        }
    }
}

impl Work {
    async fn run(self, client: client::Client, json: bool) -> anyhow::Result<()> {
        logging::init(logging::Format::Text, "info")?;
        let concurrency = self.concurrency.map_or_else(std::thread::available_parallelism, Ok)?;
        let mut worker = client.queue(self.mode.queue()).worker().concurrency(concurrency.get());
        worker = worker.drain(self.drain).stop_on(Stop::on_signals()?);
        if let Some(name) = self.name {
            worker = worker.name(name);
        }
        tracing::info!(queue = %self.mode.queue(), concurrency, server = client.url(), "searching");
        let attempt = |job| {
            let searched = tokio::task::spawn_blocking(move || attempt(&job, self.mode, json));
            async { searched.await.unwrap_or_else(Report::fail) }
        };
        let tally = worker.run(attempt).await.map_err(client::Error::from)?;
        output::note(format_args!("Searched {}.", counted(tally.completed, "field")));
        Ok(())
    }
}

pub(super) fn attempt(job: &Assignment, mode: Mode, json: bool) -> Report {
    let task = match job.payload.parse().map_err(|error| error.to_string()).and_then(|field| Task::of(&field)) {
        Ok(task) => task,
        Err(fault) => return Report::give_up(fault),
    };
    let stop = job.stop_token();
    let Some(findings) = search(&task, mode, || stop.is_cancelled()) else {
        return Report::release(std::time::Duration::ZERO);
    };
    let base = task.base.get();
    for Listed { number, .. } in findings.nice_numbers.iter().filter(|listed| listed.num_uniques == base) {
        // The server hears of it whether or not anyone is reading.
        let _ = match json {
            true => output::print(format_args!(r#"{{"base":{base},"number":{number}}}"#)),
            false => output::print(format_args!("{number} is nice in base {base}")),
        };
    }
    Report::complete(&findings)
}
