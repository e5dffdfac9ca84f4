use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, Handler, Message, WrapFuture};
use tokio::sync::Notify;

use super::{Child, Mailbox, Supervised};

/// A chore that is done again and again. Each pass is bounded, and safe to run on several nodes at once.
pub trait Upkeep: 'static {
    /// A pass that handles this many items is followed by the next at once.
    const BATCH: u64 = u64::MAX;

    /// Returns how many items it handled. An error is logged and the chore goes on, so an outage costs no restart.
    fn run_once(&mut self) -> impl Future<Output = anyhow::Result<u64>>;
}

/// The one actor for all upkeep.
pub struct Periodic<U> {
    name: Arc<str>,
    every: Duration,
    upkeep: Option<Box<U>>,
    run_now: Rc<Notify>,
}

/// Starts the next pass without waiting for its time.
pub struct RunNow;

impl Message for RunNow {
    type Result = ();
}

impl<U: Upkeep> Periodic<U> {
    /// Runs a pass at once, and then rests for `every` after each.
    pub fn child(name: &str, every: Duration, upkeep: impl Fn() -> U + Send + Sync + 'static) -> Child {
        Self::child_at(name, &Mailbox::new(1), every, upkeep)
    }

    /// As [`Self::child`], for a chore that others can tell to [`RunNow`].
    pub fn child_at(
        name: &str,
        mailbox: &Mailbox<Self>,
        every: Duration,
        upkeep: impl Fn() -> U + Send + Sync + 'static,
    ) -> Child {
        let name: Arc<str> = name.into();
        Child::actor(name.clone(), mailbox, move || Self {
            name: name.clone(),
            every,
            upkeep: Some(Box::new(upkeep())),
            run_now: Rc::default(),
        })
    }
}

impl<U: Upkeep> Actor for Periodic<U> {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let mut upkeep = self.upkeep.take().expect("an actor starts once");
        let (name, every, run_now) = (self.name.clone(), self.every, self.run_now.clone());
        let passes = async move {
            loop {
                match upkeep.run_once().await {
                    Ok(handled) if handled >= U::BATCH => continue,
                    Ok(_) => {}
                    Err(error) => tracing::warn!(actor = &*name, "upkeep failed: {error:#}"),
                }
                tokio::time::timeout(every, run_now.notified()).await.ok();
            }
        };
        ctx.spawn(passes.into_actor(self));
    }
}

impl<U: Upkeep> Supervised for Periodic<U> {}

impl<U: Upkeep> Handler<RunNow> for Periodic<U> {
    type Result = ();

    fn handle(&mut self, _: RunNow, _: &mut Context<Self>) {
        self.run_now.notify_one();
    }
}
