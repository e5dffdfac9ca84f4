//! The jobs in hand: which run, which wait for a slot, and when their leases need renewing.

use std::collections::{HashMap, VecDeque};
use std::iter;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::outbox::Write;
use super::pace::{PATIENCE, Pace};
use super::{Assignment, Report, Stop, Worker};
use crate::api::{ClaimedJob, Heartbeat};
use crate::model::{Json, Lease, Outcome, Span, limits};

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
    tasks: JoinSet<(Lease, Report, Duration)>,
    /// Those that were claimed ahead, and when they came.
    waiting: VecDeque<(Assignment, Instant)>,
    concurrency: usize,
    pace: Pace,
    renew_at: Option<Instant>,
    stop: Stop,
    grace: Duration,
    writes: mpsc::UnboundedSender<Write>,
}

impl Held {
    pub fn new<S>(worker: &Worker<S>, writes: mpsc::UnboundedSender<Write>) -> Self {
        Self {
            leases: HashMap::new(),
            tasks: JoinSet::new(),
            waiting: VecDeque::new(),
            concurrency: worker.concurrency,
            pace: Pace::new(worker.concurrency, worker.prefetch),
            renew_at: None,
            stop: worker.stop.clone(),
            grace: worker.grace,
            writes,
        }
    }

    pub fn count(&self) -> usize {
        self.tasks.len() + self.waiting.len()
    }

    /// How many may be in hand now, running or not.
    pub fn capacity(&self) -> usize {
        self.concurrency.saturating_add(self.pace.ahead()).min(limits::BATCH)
    }

    pub fn add(&mut self, jobs: Vec<ClaimedJob>) {
        let now = Instant::now();
        for job in jobs {
            let renew_every = (job.lease_for.0 / 3).min(LONGEST_SILENCE);
            let (stop, progress) = (self.stop.abandon.child_token(), Arc::default());
            self.leases.insert(job.lease, Holding { stop: stop.clone(), progress: Arc::clone(&progress), renew_every });
            self.renew_by(now + renew_every);
            self.waiting.push_back((Assignment { job: job.into(), stop, progress, writes: self.writes.clone() }, now));
        }
    }

    /// Fills the free slots, and returns the releases of the jobs that are to wait no longer.
    pub fn advance<F>(&mut self, now: Instant, handler: impl Fn(Assignment) -> F) -> Vec<Write>
    where
        F: Future<Output: Into<Report>> + Send + 'static,
    {
        // Were the worker killed, a job that waited on its last attempt would fail without having run.
        let is_at_risk = self.pace.is_adaptive() && self.waiting.iter().any(|(job, _)| job.last_attempt);
        let is_leaving = self.stop.finish.is_cancelled();
        while !is_leaving
            && self.tasks.len() < self.concurrency
            && let Some((job, _)) = self.waiting.pop_front()
        {
            if self.leases.contains_key(&job.lease) {
                self.start(job, &handler);
            }
        }
        let is_overdue = self.give_back_at().is_some_and(|at| at <= now);
        if is_at_risk || is_leaving || is_overdue { self.give_back() } else { Vec::new() }
    }

    fn start<F>(&mut self, job: Assignment, handler: impl Fn(Assignment) -> F)
    where
        F: Future<Output: Into<Report>> + Send + 'static,
    {
        let (lease, stop, grace, began) = (job.lease, job.stop.clone(), self.grace, Instant::now());
        let attempt = handler(job).map(Into::into);
        self.tasks.spawn(async move { (lease, supervise(attempt, &stop, grace).await, began.elapsed()) });
    }

    pub fn give_back_at(&self) -> Option<Instant> {
        self.waiting.front().filter(|_| self.pace.is_adaptive()).map(|(_, since)| *since + PATIENCE)
    }

    fn give_back(&mut self) -> Vec<Write> {
        self.pace.start_over();
        let waiting = std::mem::take(&mut self.waiting).into_iter();
        waiting.filter_map(|(job, _)| self.settle(job.lease, Outcome::Undelivered.into())).collect()
    }

    /// Waits for a handler to end. Returns the settlements of all that have.
    pub async fn ended(&mut self) -> Option<Vec<Write>> {
        let first = self.tasks.join_next().await?;
        let ended: Vec<_> = iter::once(first).chain(iter::from_fn(|| self.tasks.try_join_next())).flatten().collect();
        let settlement = |(lease, report, took)| {
            self.pace.record(took);
            self.settle(lease, report)
        };
        Some(ended.into_iter().filter_map(settlement).collect())
    }

    /// None if the lease is no longer ours.
    fn settle(&mut self, lease: Lease, report: Report) -> Option<Write> {
        self.forget(lease).map(|_| Write::Settle { lease, report })
    }

    /// Stops the handler. Says whether the lease was ours.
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
