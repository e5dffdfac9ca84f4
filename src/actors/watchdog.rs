//! Owns the commands that run for jobs, so that none outlives its caller, its time limit or the actor.

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, WrapFuture};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::process::{self, Finished, Invocation, RunError};
use crate::supervision::{Child, Mailbox, MailboxError, Reply, Supervised};

const CAPACITY: usize = 1024;

#[derive(Default)]
pub struct Watchdog {
    /// Tasks, not futures of the context, which polls all that it has at each wake. Dropping one kills its group.
    commands: JoinSet<()>,
    shutdown: CancellationToken,
}

/// Runs a command. `stop` ends it gently, and dropping the other end of `reply` kills it.
pub struct Run {
    pub invocation: Invocation,
    pub stop: CancellationToken,
    pub reply: Reply<Result<Finished, RunError>>,
}

impl Message for Run {
    type Result = ();
}

impl Watchdog {
    pub fn mailbox() -> Mailbox<Self> {
        Mailbox::new(CAPACITY)
    }

    pub fn child(mailbox: &Mailbox<Self>) -> Child {
        Child::actor("watchdog", mailbox, Self::default)
    }
}

impl Mailbox<Watchdog> {
    /// Sends [`Run`] and waits for the command's end. The outer error means that a restart of the watchdog killed it.
    pub async fn run(
        &self,
        invocation: Invocation,
        stop: CancellationToken,
    ) -> Result<Result<Finished, RunError>, MailboxError> {
        let (reply, finished) = oneshot::channel();
        self.send(Run { invocation, stop, reply }).await;
        finished.await.or(Err(MailboxError::Down))
    }
}

impl Actor for Watchdog {
    type Context = Context<Self>;
}

impl Supervised for Watchdog {
    fn accepts_mail(&self) -> bool {
        !self.shutdown.is_cancelled()
    }

    fn shut_down(&mut self, ctx: &mut Context<Self>) {
        self.shutdown.cancel();
        let commands = std::mem::take(&mut self.commands).join_all();
        ctx.spawn(commands.into_actor(self).map(|_, _, ctx| ctx.stop()));
    }
}

impl Handler<Run> for Watchdog {
    type Result = ();

    fn handle(&mut self, Run { invocation, stop, mut reply }: Run, _: &mut Context<Self>) {
        while self.commands.try_join_next().is_some() {}
        let shutdown = self.shutdown.clone();
        self.commands.spawn(async move {
            let stop = async {
                tokio::select! { () = stop.cancelled() => {}, () = shutdown.cancelled() => {} }
            };
            tokio::select! {
                biased;
                () = reply.closed() => {}
                finished = process::run(invocation, stop) => drop(reply.send(finished)),
            }
        });
    }
}
