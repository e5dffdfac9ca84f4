//! The queue actor: it holds the waiting claims and the buffer, and is the only one to start a refill.

mod buffer;
mod cursor;
mod demand;
mod directory;
mod parcel;
mod refill;
mod riders;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, Message, SpawnHandle};

use self::buffer::Buffer;
use self::cursor::Cursor;
use self::demand::Demand;
pub use self::demand::Waiter;
use self::directory::Address;
pub use self::directory::Directory;
pub use self::parcel::Parcel;
pub use self::riders::{MOST_RIDING_BYTES, MOST_RIDING_RESULTS, Riders};
use super::Mesh;
use super::writer::Submit;
use super::writes::{Enqueue, Settle};
use crate::api::Problem;
use crate::model::{JobId, QueueName, QueueSettings, WorkerName};
use crate::supervision::{Exit, MailboxError, Supervised};

const MOST_WAITERS: usize = 20_000;
/// An actor without a buffer retires after this long without a claim.
const IDLE: Duration = Duration::from_secs(30);
/// How often a worker that keeps asking is reported as seen, and the longest that the timer sleeps.
const REVIEW: Duration = Duration::from_secs(10);
/// Deadlines this close together are handled as one, since each review visits every waiting claim.
const TIMER_GRAIN: Duration = Duration::from_millis(10);

pub struct Queue {
    name: QueueName,
    mesh: Mesh,
    address: Address,
    /// None until read, and again after they have changed.
    settings: Option<QueueSettings>,
    demand: Demand,
    /// What the waiting claims have finished. It goes with the next refill, or else to the writer.
    results: Vec<Submit<Settle>>,
    buffer: Buffer,
    /// While a refill is in flight it has the cursor, and this collects what happens meanwhile.
    cursor: Cursor,
    search: refill::Search,
    timer: Option<(Instant, SpawnHandle)>,
    last_claim: Instant,
    workers_reported: HashMap<Option<WorkerName>, Instant>,
    is_stopping: bool,
}

/// A claim, and the results that are to be committed before it is served.
pub struct Ask(pub Waiter, pub Option<Submit<Settle>>);

impl Message for Ask {
    type Result = ();
}

/// Jobs for a queue whose claims are starving. If they still are, one commit both stores and leases them.
pub struct Offer(pub Submit<Enqueue>);

impl Message for Offer {
    type Result = ();
}

/// News that may let a claim be served.
#[derive(Clone)]
pub enum Wake {
    Ready {
        priority: i32,
        id: JobId,
    },
    /// A job may be ready anywhere.
    Rewind,
    SlotFreed,
    SettingsChanged,
    /// These jobs, sorted, were cancelled or deleted.
    Gone(Arc<[JobId]>),
}

impl Message for Wake {
    type Result = ();
}

impl Queue {
    fn new(name: QueueName, mesh: Mesh, address: Address) -> Self {
        Self {
            name,
            buffer: Buffer::new(mesh.clone()),
            mesh,
            address,
            settings: None,
            demand: Demand::default(),
            results: Vec::new(),
            cursor: Cursor::START,
            search: refill::Search::new(),
            timer: None,
            last_claim: Instant::now(),
            workers_reported: HashMap::new(),
            is_stopping: false,
        }
    }

    /// Does whatever the state now calls for. Every event ends here.
    fn proceed(&mut self, ctx: &mut Context<Self>) {
        self.serve_from_buffer();
        if self.is_stopping {
            while let Some(waiter) = self.demand.next() {
                waiter.answer(Err(MailboxError::Down.into()));
            }
            if !self.search.is_in_flight {
                ctx.stop();
            }
        } else {
            self.refill_if_needed(ctx);
        }
        if !self.search.is_in_flight || self.demand.is_empty() {
            self.results.drain(..).for_each(|results| self.mesh.settle_apart(results));
        }
        self.publish();
    }

    /// Also called before claims are answered, so that `/status` never lags behind a reply.
    fn publish(&self) {
        let gauges = &self.address.gauges;
        gauges.buffered.store(self.buffer.depth(), Relaxed);
        gauges.waiting.store(self.demand.len(), Relaxed);
        gauges.hungry.store(self.is_hungry(), Relaxed);
    }

    fn serve_from_buffer(&mut self) {
        if self.buffer.depth() > 0 && self.buffer.give_back_expired(Instant::now()) {
            self.search.waits_for_demand = true;
        }
        while self.buffer.depth() > 0
            && let Some(waiter) = self.demand.next()
        {
            let parcel = Parcel::new(&self.mesh, self.buffer.take(waiter.max), true);
            self.publish();
            waiter.answer(Ok(parcel));
        }
    }

    /// One timer serves every deadline, because each wake of an actor polls all of its timers.
    fn review_by(&mut self, at: Instant, ctx: &mut Context<Self>) {
        if self.timer.is_some_and(|(set_for, _)| set_for <= at + TIMER_GRAIN) {
            return;
        }
        let delay = at.saturating_duration_since(Instant::now()).max(TIMER_GRAIN);
        if let Some((_, earlier)) = self.timer.replace((at, ctx.run_later(delay, Self::review))) {
            ctx.cancel_future(earlier);
        }
    }

    fn review(&mut self, ctx: &mut Context<Self>) {
        let now = Instant::now();
        self.timer = None;
        let next_deadline = self.demand.review(now);
        if self.search.retry_at.take_if(|at| *at <= now).is_some() {
            self.search.may_find = true;
        }
        self.workers_reported.retain(|_, at| now - *at < REVIEW);
        for worker in Vec::from_iter(self.demand.iter().map(|waiter| waiter.slot.worker.clone())) {
            self.report_worker(&worker, now);
        }
        self.proceed(ctx);

        let has_buffer = self.settings.as_ref().is_some_and(|settings| settings.buffer.is_some());
        let is_idle = self.demand.is_empty() && !self.search.is_in_flight && now - self.last_claim > IDLE;
        if is_idle && !has_buffer && self.mesh.queues().retire(&self.name) {
            return self.address.mailbox.exit(Exit::Retired, ctx);
        }
        let events = [next_deadline, self.buffer.next_expiry(), self.search.retry_at];
        self.review_by(events.into_iter().flatten().fold(now + REVIEW, Instant::min), ctx);
    }

    fn report_worker(&mut self, worker: &Option<WorkerName>, now: Instant) {
        if self.workers_reported.len() < MOST_WAITERS && !self.workers_reported.contains_key(worker) {
            self.workers_reported.insert(worker.clone(), now);
            self.mesh.node().saw_worker(&self.name, worker.as_ref());
        }
    }
}

impl Actor for Queue {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.review(ctx);
    }
}

impl Supervised for Queue {
    /// Claims that came together share one refill.
    fn mail_read(&mut self, ctx: &mut Context<Self>) {
        self.proceed(ctx);
    }

    /// Waits for the refill in flight, so that what it brings goes back with the buffer.
    fn shut_down(&mut self, ctx: &mut Context<Self>) {
        self.is_stopping = true;
        self.proceed(ctx);
    }
}

impl Handler<Ask> for Queue {
    type Result = ();

    fn handle(&mut self, Ask(waiter, results): Ask, ctx: &mut Context<Self>) {
        self.results.extend(results);
        if self.demand.len() >= MOST_WAITERS {
            return waiter.answer(Err(Problem::from(MailboxError::Full)));
        }
        self.last_claim = waiter.arrived;
        self.search.waits_for_demand = false;
        // This claim's own settlements may have freed a slot.
        self.search.may_find |= self.search.is_gated;
        self.report_worker(&waiter.slot.worker, waiter.arrived);
        if waiter.deadline > waiter.arrived {
            self.review_by(waiter.deadline, ctx);
        }
        self.demand.add(waiter);
    }
}

impl Handler<Offer> for Queue {
    type Result = ();

    fn handle(&mut self, Offer(submit): Offer, ctx: &mut Context<Self>) {
        if self.is_hungry() && !self.demand.is_empty() && self.cursor == Cursor::END && !self.is_stopping {
            self.refill(Some(submit), ctx);
        } else {
            self.mesh.hand_to_writer(submit);
        }
    }
}

impl Handler<Wake> for Queue {
    type Result = ();

    fn handle(&mut self, news: Wake, _: &mut Context<Self>) {
        match news {
            Wake::Ready { priority, id } => self.cursor.include(priority, id),
            Wake::Rewind => self.cursor = Cursor::START,
            Wake::SlotFreed => {}
            Wake::SettingsChanged => {
                (self.settings, self.cursor, self.search.is_gated) = (None, Cursor::START, false);
                self.buffer.give_back_all();
            }
            Wake::Gone(ids) => self.buffer.forget(&ids),
        }
        self.search.may_find = true;
    }
}
