use anyhow::{Context, ensure};
use serde_json::{Map, Value, json};

use super::connection::Connection;
use super::output;
use super::table::Table;
use crate::api::{Counts, Queue};
use crate::client::QueueClient;
use crate::model::{Backoff, Buffer, QueueName, QueueSettings, Rate, Span};

/// List, inspect, configure, pause and delete queues
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the queues with their counts (the default)
    #[command(visible_alias = "ls")]
    List,
    /// Show a queue's counts and settings
    #[command(visible_alias = "get")]
    Show { queue: QueueName },
    /// Change a queue's settings, which then survive restarts
    Set {
        queue: QueueName,
        #[command(flatten)]
        changes: Box<Changes>,
    },
    /// Hand out no more jobs; those that run go on
    Pause { queue: QueueName },
    /// Hand out jobs again
    Resume { queue: QueueName },
    /// Delete a queue and its settings
    Delete {
        queue: QueueName,
        /// Even if it holds jobs, which are deleted with it
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
struct Changes {
    /// How long a job stays with a worker that sends no heartbeat
    #[arg(long, value_name = "DURATION")]
    lease_for: Option<Span>,
    /// After this many attempts a job fails
    #[arg(long, value_name = "N")]
    max_attempts: Option<i32>,
    /// The first and the longest wait before a retry, such as 1s..1h; one duration keeps it constant
    #[arg(long, value_name = "MIN..MAX", value_parser = parse_backoff)]
    backoff: Option<Backoff>,
    /// The longest that one attempt may run
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// How long completed and cancelled jobs are kept
    #[arg(long, value_name = "DURATION")]
    retention: Option<Span>,
    /// Lease AMOUNT jobs ahead of demand once no more than THRESHOLD are left in memory, such as 50/200
    #[arg(long, value_name = "THRESHOLD/AMOUNT", value_parser = parse_buffer)]
    buffer: Option<Buffer>,
    /// The most jobs that run at once, across all workers
    #[arg(long, value_name = "N")]
    concurrency: Option<i32>,
    /// The most jobs that start within any such period, such as 100/m or 5/30s
    #[arg(long, value_name = "LIMIT/PER", value_parser = parse_rate)]
    rate: Option<Rate>,
    /// The most jobs of one group that run at once; 1 also gives strict order
    #[arg(long, value_name = "N")]
    group_concurrency: Option<i32>,
    /// For how long a finished job still holds its key
    #[arg(long, value_name = "DURATION")]
    key_window: Option<Span>,
    /// Refuse new jobs while this many wait
    #[arg(long, value_name = "N")]
    max_depth: Option<i64>,
    /// Put these back to their defaults, such as rate,concurrency
    #[arg(long, value_name = "SETTING,...", value_delimiter = ',')]
    reset: Vec<String>,
}

pub async fn run(Args { action, connection }: Args) -> anyhow::Result<()> {
    let (client, json) = (connection.client()?, connection.json);
    let print = |queue: Queue| if json { output::print_json([queue]) } else { output::print(details(&queue)) };
    let pause =
        async |queue: QueueClient, paused: bool, done: &str| match queue.patch(&json!({"paused": paused})).await? {
            queue if json => print(queue),
            queue => output::print(format_args!("{done} {}.", queue.name)),
        };
    match action.unwrap_or(Action::List) {
        Action::List if json => output::print_json(client.queues().await?),
        Action::List => output::print(table(&client.queues().await?)),
        Action::Show { queue } => print(client.queue(queue).describe().await?),
        Action::Set { queue, changes } => print(client.queue(queue).patch(&changes.into_patch()?).await?),
        Action::Pause { queue } => pause(existing(client.queue(queue)).await?, true, "Paused").await,
        Action::Resume { queue } => pause(existing(client.queue(queue)).await?, false, "Resumed").await,
        Action::Delete { queue, force } => {
            client.queue(queue.clone()).delete(force).await?;
            if json {
                output::print_json([json!({"deleted": queue})])
            } else {
                output::print(format_args!("Deleted {queue}."))
            }
        }
    }
}

/// A patch creates its queue, so a misspelt name would be "paused" while the real queue ran on.
async fn existing(queue: QueueClient) -> anyhow::Result<QueueClient> {
    queue.describe().await?;
    Ok(queue)
}

impl Changes {
    fn into_patch(self) -> anyhow::Result<Map<String, Value>> {
        let settings = QueueSettings {
            lease_for: self.lease_for,
            max_attempts: self.max_attempts,
            backoff: self.backoff,
            timeout: self.timeout,
            retention: self.retention,
            buffer: self.buffer,
            paused: None,
            concurrency: self.concurrency,
            rate: self.rate,
            group_concurrency: self.group_concurrency,
            key_window: self.key_window,
            max_depth: self.max_depth,
        };
        let mut patch: Map<String, Value> = serde_json::from_value(serde_json::to_value(settings)?)?;
        patch.retain(|_, value| !value.is_null());
        for name in self.reset {
            ensure!(patch.insert(name.replace('-', "_"), Value::Null).is_none(), "{name} is named twice");
        }
        ensure!(!patch.is_empty(), "name a setting to change; `workmesh queues set --help` lists them");
        Ok(patch)
    }
}

fn parse_backoff(text: &str) -> Result<Backoff, String> {
    let (min, max) = text.split_once("..").unwrap_or((text, text));
    Ok(Backoff { min: Some(min.parse()?), max: Some(max.parse()?) })
}

fn parse_buffer(text: &str) -> anyhow::Result<Buffer> {
    let (threshold, amount) = text.split_once('/').context("write it as in 50/200")?;
    Ok(Buffer { threshold: threshold.trim().parse()?, amount: amount.trim().parse()? })
}

fn parse_rate(text: &str) -> anyhow::Result<Rate> {
    let (limit, per) =
        text.split_once('/').filter(|(_, per)| !per.trim().is_empty()).context("write it as in 100/m or 5/30s")?;
    let per = per.parse().or_else(|error| format!("1{}", per.trim()).parse().map_err(|_| anyhow::Error::msg(error)))?;
    Ok(Rate { limit: limit.trim().parse()?, per })
}

pub fn table(queues: &[Queue]) -> Table {
    let mut table =
        Table::new(&["queue", "scheduled", "blocked", "ready", "running", "completed", "failed", "cancelled"]);
    for Queue { name, settings, counts, .. } in queues {
        let name = format!("{name}{}", if settings.paused == Some(true) { " (paused)" } else { "" });
        let Counts { scheduled, blocked, ready, running, completed, failed, cancelled } = counts;
        table.row(&[&name, scheduled, blocked, ready, running, completed, failed, cancelled]);
    }
    table
}

/// Each value is written as `queues set` takes it.
fn details(queue: &Queue) -> String {
    fn text(value: Option<impl ToString>) -> Option<String> {
        value.map(|value| value.to_string())
    }
    let set = &queue.settings;
    let settings = [
        ("lease_for", text(set.lease_for)),
        (
            "max_attempts",
            set.max_attempts.map(|most| if most == i32::MAX { "no limit".into() } else { most.to_string() }),
        ),
        ("backoff", set.backoff.and_then(|Backoff { min, max }| Some(format!("{}..{}", min?, max?)))),
        ("timeout", text(set.timeout)),
        ("retention", text(set.retention)),
        ("buffer", set.buffer.map(|Buffer { threshold, amount }| format!("{threshold}/{amount}"))),
        ("paused", text(set.paused)),
        ("concurrency", text(set.concurrency)),
        ("rate", set.rate.map(|Rate { limit, per }| format!("{limit}/{per}"))),
        ("group_concurrency", text(set.group_concurrency)),
        ("key_window", text(set.key_window)),
        ("max_depth", text(set.max_depth)),
    ];
    let mut rows = Table::new(&["setting", "value"]);
    for (name, value) in settings {
        let origin = if queue.fixed.iter().any(|fixed| fixed == name) { "(set by the config file)" } else { "" };
        rows.row(&[&name, &value.as_deref().unwrap_or("none"), &origin]);
    }
    format!("{}\n\n{rows}", table(std::slice::from_ref(queue)))
}

#[cfg(test)]
#[test]
fn a_rate_may_leave_out_the_one() {
    for text in ["100/m", "100/1m", "100 / minute", "100/60"] {
        assert_eq!(parse_rate(text).unwrap(), Rate { limit: 100, per: Span::secs(60) }, "{text}");
    }
    for text in ["100", "100/", "100/often", "many/s"] {
        assert!(parse_rate(text).is_err(), "{text}");
    }
}
