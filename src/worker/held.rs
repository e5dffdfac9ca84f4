//! The jobs in hand, and when their leases need renewing.

use std::collections::HashMap;
use std::iter;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::outbox::Write;
use super::{Assignment, Report, Stop, Worker};
use crate::api::{ClaimedJob, Heartbeat};
use crate::model::{Json, Lease, Outcome, Span};

/// Even a long lease is renewed this often, since the reply is how a worker hears that a job was cancelled.
const LONGEST_SILENCE: Duration = Duration::from_secs(2);

struct Holding {
    stop: CancellationToken,
    progress: Arc<Mutex<Option<Json>>>,
    renew_every: Duration,
}

pub(super) struct Held {
    /// Those that are still ours. A handler whose lease was lost keeps its task, and so its slot, until it ends.
    leases: HashMap<Lease, Holding>,
    tasks: JoinSet<(Lease, Report)>,
    renew_at: Option<Instant>,
    /// A job that was claimed ahead waits here for its turn.
    turns: Arc<Semaphore>,
    stop: Stop,
    grace: Duration,
    writes: mpsc::UnboundedSender<Write>,
}

impl Held {
    pub fn new<S>(worker: &Worker<S>, writes: mpsc::UnboundedSender<Write>) -> Self {
        let (turns, stop) = (Arc::new(Semaphore::new(worker.concurrency)), worker.stop.clone());
        Self { leases: HashMap::new(), tasks: JoinSet::new(), renew_at: None, turns, stop, grace: worker.grace, writes }
    }

    pub fn count(&self) -> usize {
        self.tasks.len()
    }

    pub fn start<F>(&mut self, job: ClaimedJob, handler: impl Fn(Assignment) -> F)
    where
        F: Future<Output: Into<Report>> + Send + 'static,
    {
        let (lease, grace) = (job.lease, self.grace);
        let renew_every = (job.lease_for.0 / 3).min(LONGEST_SILENCE);
        let (stop, progress) = (self.stop.abandon.child_token(), Arc::default());
        self.leases.insert(lease, Holding { stop: stop.clone(), progress: Arc::clone(&progress), renew_every });
        self.renew_by(Instant::now() + renew_every);

        let attempt =
            handler(Assignment { job: job.into(), stop: stop.clone(), progress, writes: self.writes.clone() });
        let (turns, finish) = (self.turns.clone(), self.stop.finish.clone());
        self.tasks.spawn(async move {
            let report = tokio::select! {
                biased;
                () = stop.cancelled() => Outcome::Undelivered.into(),
                _turn = turns.acquire() => supervise(attempt.map(Into::into), &stop, grace).await,
                () = finish.cancelled() => Outcome::Undelivered.into(),
            };
            (lease, report)
        });
    }

    /// Waits for a handler to end. Returns the settlements of all that have, except where the lease is no longer ours.
    pub async fn ended(&mut self) -> Option<Vec<Write>> {
        let first = self.tasks.join_next().await?;
        let ended: Vec<_> = iter::once(first).chain(iter::from_fn(|| self.tasks.try_join_next())).flatten().collect();
        let settlement = |(lease, report)| self.forget(lease).map(|_| Write::Settle { lease, report });
        Some(ended.into_iter().filter_map(settlement).collect())
    }

    /// Stops the handler. Says whether there was one.
    pub fn lose(&mut self, lease: Lease) -> bool {
        self.forget(lease).map(|holding| holding.stop.cancel()).is_some()
    }

    fn forget(&mut self, lease: Lease) -> Option<Holding> {
        let holding = self.leases.remove(&lease);
        if self.leases.is_empty() {
            self.renew_at = None;
        }
        holding
    }

    pub fn renew_at(&self) -> Option<Instant> {
        self.renew_at
    }

    pub fn renew_by(&mut self, deadline: Instant) {
        if !self.leases.is_empty() {
            self.renew_at = Some(self.renew_at.map_or(deadline, |at| at.min(deadline)));
        }
    }

    /// A heartbeat for every lease, once any is due.
    pub fn heartbeats(&mut self, now: Instant) -> Vec<Heartbeat> {
        if self.renew_at.is_none_or(|at| now < at) {
            return Vec::new();
        }
        self.renew_at = self.leases.values().map(|holding| now + holding.renew_every).min();
        let heartbeat = |(lease, holding): (&Lease, &Holding)| Heartbeat {
            lease: Some(*lease),
            progress: holding.progress.lock().clone(),
            ..Heartbeat::default()
        };
        self.leases.iter().map(heartbeat).collect()
    }

    /// The server refused a request of heartbeats, and only their progress can have been at fault.
    pub fn drop_progress(&mut self) {
        self.leases.values().for_each(|holding| *holding.progress.lock() = None);
    }
}

async fn supervise(attempt: impl Future<Output = Report>, stop: &CancellationToken, grace: Duration) -> Report {
    let overdue = async {
        stop.cancelled().await;
        tokio::time::sleep(grace).await;
    };
    let report = tokio::select! {
        biased;
        ended = AssertUnwindSafe(attempt).catch_unwind() => ended.unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
            Report::fail(format_args!("the handler panicked: {}", message.unwrap_or("with no message")))
        }),
        () = overdue => Report::release(Span::ZERO),
    };
    match report.outcome {
        // Being interrupted is not the job's fault.
        Outcome::Failed { .. } if stop.is_cancelled() => Report::release(Span::ZERO),
        _ => report,
    }
}
