//! An actor with a fixed number of workers. Stages, the intake and the filer are each one of these.

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, WrapFuture};

use crate::supervision::{Mailbox, Supervised};

pub trait Worker: Unpin + 'static {
    type Task: Send + Unpin + 'static;

    /// Whether shutting down waits for the batches in hand.
    const FINISHES: bool;

    /// Whether a batch, which is never empty, should take no more. None waits to fill: it is what is there.
    fn is_full(&self, batch: &[Self::Task]) -> bool;

    fn prepare(&mut self) -> impl Future<Output = ()> {
        async {}
    }

    fn work(&mut self, batch: Vec<Self::Task>) -> impl Future<Output = ()>;
}

/// Reads its mailbox only while a worker is idle, so the mailbox's bound is the whole backlog.
pub struct Crew<W: Worker> {
    mailbox: Mailbox<Self>,
    idle: Vec<W>,
    busy: usize,
    batch: Vec<W::Task>,
    leaving: bool,
}

pub struct Take<T>(pub T);

impl<T> Message for Take<T> {
    type Result = ();
}

impl<W: Worker> Crew<W> {
    pub fn new(mailbox: Mailbox<Self>, workers: Vec<W>) -> Self {
        Self { mailbox, idle: workers, busy: 0, batch: Vec::new(), leaving: false }
    }

    fn dispatch(&mut self, ctx: &mut Context<Self>) {
        let batch = std::mem::take(&mut self.batch);
        let mut worker = self.idle.pop().expect("mail is read only while a worker is idle");
        let work = async move {
            worker.work(batch).await;
            worker
        };
        self.occupy(work, ctx);
    }

    fn occupy(&mut self, work: impl Future<Output = W> + 'static, ctx: &mut Context<Self>) {
        self.busy += 1;
        ctx.spawn(work.into_actor(self).map(|worker, crew, ctx| {
            crew.busy -= 1;
            crew.idle.push(worker);
            if crew.leaving && crew.busy == 0 {
                ctx.stop();
            }
            crew.mailbox.resume();
        }));
    }
}

impl<W: Worker> Actor for Crew<W> {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        for mut worker in std::mem::take(&mut self.idle) {
            let preparation = async move {
                worker.prepare().await;
                worker
            };
            self.occupy(preparation, ctx);
        }
    }
}

impl<W: Worker> Supervised for Crew<W> {
    fn accepts_mail(&self) -> bool {
        !self.idle.is_empty() && !self.leaving
    }

    fn mail_read(&mut self, ctx: &mut Context<Self>) {
        if !self.batch.is_empty() {
            self.dispatch(ctx);
        }
    }

    fn shut_down(&mut self, ctx: &mut Context<Self>) {
        self.leaving = true;
        if self.busy == 0 || !W::FINISHES {
            ctx.stop();
        }
    }
}

impl<W: Worker> Handler<Take<W::Task>> for Crew<W> {
    type Result = ();

    fn handle(&mut self, Take(task): Take<W::Task>, ctx: &mut Context<Self>) {
        self.batch.push(task);
        if self.idle.last().is_some_and(|worker| worker.is_full(&self.batch)) {
            self.dispatch(ctx);
        }
    }
}
