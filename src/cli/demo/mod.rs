//! A throwaway server, with work to look at.

mod apps;
#[cfg(feature = "triage")]
mod files;
mod queues;
mod traffic;

use std::net::TcpListener;
use std::time::Duration;

use anyhow::Context;

use super::output;
use crate::client::Client;
use crate::logging;
use crate::server::{Plan, stop_signal};

/// Start a throwaway server that is busy with example work, and print its dashboard's address
///
/// It has a database of its own in a temporary directory, which goes when it stops. It reads no config file and no
/// WORKMESH_* setting, so it cannot touch a real server's jobs.
#[derive(clap::Args)]
pub struct Args {
    /// Where to listen, on loopback. Port 0 takes a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0")]
    listen: String,
}

pub async fn run(Args { listen }: Args) -> anyhow::Result<()> {
    logging::init(logging::Format::Text, "error")?;
    let home = tempfile::Builder::new().prefix("workmesh-demo-").tempdir()?;
    let config = home.path().join("workmesh.toml");
    let text = include_str!("workmesh.toml");
    #[cfg(feature = "triage")]
    let text = [text, files::CONFIG].concat();
    std::fs::write(&config, text)?;
    let mut plan = Plan::load(Some(&config))?;
    plan.config.listen = listen;
    let wanted = plan.address()?;
    let address = TcpListener::bind(wanted).with_context(|| format!("cannot listen on {wanted}"))?.local_addr()?;
    plan.config.listen = address.to_string();

    let client = Client::new(&format!("http://{address}"))?;
    let work = async {
        while client.get::<serde_json::Value>("/readyz").await.is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        output::note(format_args!(
            "\nThe dashboard is at http://{address}/\nFor other commands: export WORKMESH_URL=http://{address}\n\
             Ctrl-C stops the demo and removes its data."
        ));
        // The visitor may pause, limit or delete anything, and the server must still shut down in order.
        #[cfg(feature = "triage")]
        actix::spawn(files::run(client.clone()));
        if let Err(error) = tokio::try_join!(queues::run(&client), apps::run(&client)) {
            output::note(format_args!("the example work has stopped: {error:#}"));
        }
        std::future::pending().await
    };
    let signal = stop_signal()?;
    let stop = async {
        tokio::select! {
            () = signal => apps::let_runs_end(&client).await,
            never = work => never,
        }
    };
    plan.serve_until(stop).await
}
