use super::{output, serve};
use crate::store::Store;
use crate::store::target::Target;

/// Check the config, and the database if it names one, without starting or changing anything
#[derive(clap::Args)]
#[group(id = "check")]
pub struct Args {
    #[command(flatten)]
    serve: serve::Args,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let plan = args.serve.plan()?;
    output::print(format_args!("the config is valid, and the server would listen on {}", plan.address()?))?;
    let database = &plan.config.database;
    match &database.url {
        Some(url) => {
            let pending = Store::new(Target::parse(url)?, database).pending_migrations(&plan.migrations()).await?;
            output::print(format_args!("the database answers, and needs {pending} migrations"))
        }
        None => output::print(format_args!("it would run a private PostgreSQL in {}", plan.config.data_dir.display())),
    }
}
