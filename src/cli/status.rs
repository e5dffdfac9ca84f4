use anyhow::Context;
use serde_json::json;

use super::connection::Connection;
use super::output::{self, counted};
use super::queues;
use super::table::Table;
use crate::api::{ActorReport, ActorState, Actors, Status};

/// Show whether the server is well, and what its queues hold
///
/// Fails if the server or its database cannot be reached.
#[derive(clap::Args)]
pub struct Args {
    /// Show the whole supervision tree, not only the actors that have restarted or are down
    #[arg(long)]
    actors: bool,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    // A client that has never been answered does not wait out an outage, which is what we are here to report.
    let client = || args.connection.client();
    let status: Status = client()?.get("/status").await?;
    let Actors { actors } = client()?.get("/v1/actors").await?;
    let queues = client()?.queues().await.context("the server is up, but cannot read its queues")?;
    if args.connection.json {
        return output::print_json([json!({"node": status, "queues": queues, "actors": actors})]);
    }

    let (url, actor_count) = (client()?.url().to_owned(), counted(actors.len(), "actor"));
    let mut sections = vec![format!("workmesh {} at {url}: {}, {actor_count}", status.version, status.status)];
    if !status.listening {
        sections.push("This node hears no notifications from PostgreSQL, so it polls.".into());
    }
    sections.push(if queues.is_empty() { "No queues yet.".into() } else { queues::table(&queues).to_string() });
    let is_notable = |actor: &&ActorReport| args.actors || actor.restarts > 0 || actor.state != ActorState::Running;
    let notable: Vec<_> = actors.iter().filter(is_notable).collect();
    if !notable.is_empty() {
        sections.push(actor_table(&notable).to_string());
    }
    output::print(sections.join("\n\n"))
}

/// An actor is indented under its supervisor, if that is listed too.
fn actor_table(actors: &[&ActorReport]) -> Table {
    let parent = |actor: &&ActorReport| actors.iter().copied().find(|other| Some(&other.name) == actor.parent.as_ref());
    let mut table = Table::new(&["actor", "state", "restarts", "mailbox", "handled", "last exit"]);
    for actor in actors {
        let name = "  ".repeat(std::iter::successors(parent(actor), parent).count()) + &actor.name;
        let state = format!("{:?}", actor.state).to_lowercase();
        let (mailbox, last_exit) = (actor.mailbox, actor.last_exit.as_deref().unwrap_or_default());
        let depth = format!("{}/{}", mailbox.depth, mailbox.capacity);
        table.row(&[&name, &state, &actor.restarts, &depth, &mailbox.handled, &last_exit]);
    }
    table
}
