use reqwest::Method;
use serde_json::json;

use super::connection::Connection;
use super::output;
use super::table::Table;
use crate::api::{Schedule, Schedules};
use crate::model::schedule::{Missed, Overlap, ScheduleDefinition, ScheduleName};
use crate::model::{Json, QueueName, Span};

/// List, set, pause and delete schedules
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the schedules with their next ticks (the default)
    #[command(visible_alias = "ls")]
    List,
    /// Show a schedule and its next five ticks
    #[command(visible_alias = "get")]
    Show { name: ScheduleName },
    /// Create or replace a schedule
    #[command(visible_alias = "create")]
    Set {
        name: ScheduleName,
        #[command(flatten)]
        definition: Box<Definition>,
    },
    /// Make no more jobs
    Pause { name: ScheduleName },
    /// Make jobs again, from the next tick on
    Resume { name: ScheduleName },
    /// Delete a schedule; its jobs stay
    Delete { name: ScheduleName },
}

#[derive(clap::Args)]
struct Definition {
    #[arg(long)]
    queue: QueueName,
    /// Such as '30 2 * * *' or @daily
    #[arg(long, value_name = "LINE", required_unless_present = "every", conflicts_with = "every")]
    cron: Option<String>,
    /// The zone that --cron is read in, such as Europe/Paris [default: UTC]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// An interval, such as 5m
    #[arg(long, value_name = "DURATION")]
    every: Option<Span>,
    /// What becomes of the ticks that pass while no node runs
    #[arg(long, value_name = "POLICY", default_value = "once")]
    missed: Missed,
    /// Whether a tick makes a job while the last one has not finished
    #[arg(long, value_name = "POLICY", default_value = "allow")]
    overlap: Overlap,
    #[arg(long, value_name = "JSON", default_value = "null")]
    payload: Json,
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    #[arg(long, value_name = "N")]
    max_attempts: Option<i32>,
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    #[arg(long)]
    group: Option<String>,
    /// For a runtime's queue, such as '{"shards": 8}'
    #[arg(long, value_name = "JSON")]
    run: Option<Json>,
}

impl From<Definition> for ScheduleDefinition {
    fn from(flags: Definition) -> Self {
        let Definition {
            queue,
            cron,
            timezone,
            every,
            missed,
            overlap,
            payload,
            priority,
            max_attempts,
            timeout,
            group,
            run,
        } = flags;
        Self { queue, cron, timezone, every, missed, overlap, payload, priority, max_attempts, timeout, group, run }
    }
}

pub async fn run(Args { action, connection }: Args) -> anyhow::Result<()> {
    let (client, json) = (connection.client()?, connection.json);
    let path = |name: &ScheduleName, action: &str| format!("/v1/schedules/{name}{action}");
    let post = async |path: String| client.write(Method::POST, &path, &json!({})).await;
    let schedule: Schedule = match action.unwrap_or(Action::List) {
        Action::List => {
            let Schedules { schedules } = client.get("/v1/schedules").await?;
            return if json { output::print_json(schedules) } else { output::print(table(&schedules)) };
        }
        Action::Delete { name } => {
            client.delete(&path(&name, "")).await?;
            return match json {
                true => output::print_json([json!({"deleted": name})]),
                false => output::print(format_args!("Deleted {name}.")),
            };
        }
        Action::Show { name } => client.get(&path(&name, "")).await?,
        Action::Set { name, definition } => {
            client.write(Method::PUT, &path(&name, ""), &ScheduleDefinition::from(*definition)).await?
        }
        Action::Pause { name } => post(path(&name, "/pause")).await?,
        Action::Resume { name } => post(path(&name, "/resume")).await?,
    };
    if json { output::print_json([schedule]) } else { output::print(details(&schedule)) }
}

fn table(schedules: &[Schedule]) -> Table {
    let mut table = Table::new(&["schedule", "queue", "when", "next"]);
    for schedule in schedules {
        table.row(&[&schedule.name, &schedule.definition.queue, &schedule.definition.when(), &next(schedule, 1)]);
    }
    table
}

fn details(schedule: &Schedule) -> Table {
    let definition = &schedule.definition;
    let mut table = Table::default();
    table.field("schedule", Some(&schedule.name));
    table.field("queue", Some(&definition.queue));
    table.field("when", Some(definition.when()));
    table.field("payload", Some(&definition.payload));
    table.field("missed", json!(definition.missed).as_str());
    table.field("overlap", json!(definition.overlap).as_str());
    table.field("set by", schedule.fixed.then_some("the config file"));
    table.field("last", schedule.last_at.zip(schedule.last_job).map(|(at, job)| format!("{at:.0}, job {job}")));
    table.field("next", Some(next(schedule, usize::MAX)));
    table
}

fn next(schedule: &Schedule, most: usize) -> String {
    match &schedule.next[..] {
        [] if schedule.paused => "paused".to_owned(),
        [] => "never".to_owned(),
        ticks => Vec::from_iter(ticks.iter().take(most).map(|tick| format!("{tick:.0}"))).join(", "),
    }
}
