//! The command line: one file per command, each with its `Args` and a `run`.

mod bench;
mod campaigns;
mod check;
mod completions;
mod connection;
mod demo;
#[cfg(feature = "triage")]
mod discover;
mod duplicates;
mod enqueue;
mod ingest;
mod init;
mod jobs;
mod nice;
mod output;
mod queues;
mod schedules;
mod serve;
mod status;
mod table;
mod tokens;
mod work;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// A durable job server on PostgreSQL.
#[derive(Parser)]
#[command(name = "workmesh", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Args),
    Init(init::Args),
    Check(check::Args),
    Enqueue(Box<enqueue::Args>),
    Work(work::Args),
    Ingest(ingest::Args),
    Duplicates(duplicates::Args),
    #[cfg(feature = "triage")]
    Discover(discover::Args),
    #[cfg(feature = "triage")]
    #[command(name = crate::apps::triage::describer::READER_COMMAND, hide = true)]
    ReadMetadata,
    Jobs(jobs::Args),
    Queues(queues::Args),
    Campaigns(campaigns::Args),
    Nice(nice::Args),
    Tokens(tokens::Args),
    Schedules(schedules::Args),
    Status(status::Args),
    Bench(bench::Args),
    Demo(demo::Args),
    /// Sharded sequence search with NCBI BLAST+
    #[command(subcommand)]
    Blast(crate::apps::blast::BlastCommand),
    /// Run one shard, or the finalizer, of a run; runtimes start this themselves
    Shard(crate::runtimes::shard::ShardArgs),
    Completions(completions::Args),
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Serve(args) => serve::run(args).await,
            Self::Init(args) => init::run(args),
            Self::Check(args) => check::run(args).await,
            Self::Enqueue(args) => enqueue::run(*args).await,
            Self::Work(args) => work::run(args).await,
            Self::Ingest(args) => ingest::run(args).await,
            Self::Duplicates(args) => duplicates::run(args).await,
            #[cfg(feature = "triage")]
            Self::Discover(args) => discover::run(args),
            #[cfg(feature = "triage")]
            Self::ReadMetadata => Ok(crate::apps::triage::describer::serve()?),
            Self::Jobs(args) => jobs::run(args).await,
            Self::Queues(args) => queues::run(args).await,
            Self::Campaigns(args) => campaigns::run(args).await,
            Self::Nice(args) => nice::run(args).await,
            Self::Tokens(args) => tokens::run(args).await,
            Self::Schedules(args) => schedules::run(args).await,
            Self::Status(args) => status::run(args).await,
            Self::Bench(args) => bench::run(args).await,
            Self::Blast(command) => command.run(),
            Self::Shard(args) => args.run().await,
            Self::Demo(args) => demo::run(args).await,
            Self::Completions(args) => completions::run(args),
        }
    }
}

/// Exits with 0 on success, 1 on failure and 2 on wrong usage.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let outcome = actix::System::new().block_on(command.run());
    crate::logging::flush();
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<output::ReaderLeft>() => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("error: {error:#}"));
            if let Some(hint) = error.downcast_ref().and_then(connection::hint) {
                output::note(format_args!("hint: {hint}"));
            }
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
#[test]
fn the_commands_are_consistent() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}
