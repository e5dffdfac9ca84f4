//! Keeps the private PostgreSQL running. The actor lives exactly as long as the postmaster does.

use std::time::Duration;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, WrapFuture};
use tokio_util::sync::CancellationToken;

use crate::model::Restart;
use crate::store::cluster::Cluster;
use crate::supervision::{Child, Exit, Mailbox, Supervised};

pub fn child(cluster: Cluster) -> Child {
    let mailbox = Mailbox::new(1);
    let own = mailbox.clone();
    let factory = move || Database { cluster: cluster.clone(), mailbox: own.clone(), stop: CancellationToken::new() };
    Child::actor("database", &mailbox, factory).with_restart(Restart::Permanent)
}

struct Database {
    cluster: Cluster,
    mailbox: Mailbox<Self>,
    stop: CancellationToken,
}

impl Actor for Database {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let life = run(self.cluster.clone(), self.stop.clone()).into_actor(self);
        ctx.spawn(life.map(|outcome, database, ctx| {
            let exit = outcome.map_or_else(|error| Exit::Failed(format!("{error:#}")), |()| Exit::Stopped);
            database.mailbox.exit(exit, ctx);
        }));
    }
}

impl Supervised for Database {
    /// Its last checkpoint writes out every changed page.
    const SHUTDOWN: Duration = Duration::from_secs(60);

    fn shut_down(&mut self, _: &mut Context<Self>) {
        self.stop.cancel();
    }
}

async fn run(cluster: Cluster, stop: CancellationToken) -> anyhow::Result<()> {
    let Some(started) = stop.run_until_cancelled(cluster.start(&[])).await else { return Ok(()) };
    let mut postmaster = started?;
    tracing::info!(url = cluster.url(), "the private PostgreSQL is ready");
    if let Some(error) = stop.run_until_cancelled(postmaster.exited()).await {
        return Err(error);
    }
    postmaster.stop().await;
    Ok(())
}
