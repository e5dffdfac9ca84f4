//! The one loop that claims jobs, renews their leases and settles them.
//!
//! It is generic over where jobs come from (a [`Source`]) and what runs them (a function), so `workmesh work`, a
//! Rust program and a pipeline's feeder all share it. See [`crate::client`] for an example.

mod assignment;
mod drain;
mod event_loop;
mod held;
mod outbox;
mod pace;
mod report;
mod stop;

#[cfg(test)]
mod tests;

use std::time::Duration;

use serde::Serialize;

pub use assignment::Assignment;
pub use report::Report;
pub use stop::Stop;

use crate::api::{Claim, Claimed, Problem};
use crate::model::{Span, WorkerName, limits};

/// One queue, as its workers see it.
pub trait Source: Send + Sync {
    /// Applies the claim's writes and then leases jobs. A problem that [`Problem::is_passing`] is waited out.
    fn claim(&self, claim: Claim) -> impl Future<Output = Result<Claimed, Problem>> + Send;

    /// Whether nothing is ready, running or waiting for a retry. Only a worker that drains asks.
    fn is_drained(&self) -> impl Future<Output = Result<bool, Problem>> + Send {
        async { Ok(false) }
    }
}

/// Runs a function for each job of a queue.
pub struct Worker<S> {
    source: S,
    concurrency: usize,
    prefetch: Option<usize>,
    name: Option<WorkerName>,
    lease_for: Option<Span>,
    drain: bool,
    grace: Duration,
    stop: Stop,
}

/// How a worker's attempts ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Tally {
    pub completed: u64,
    pub failed: u64,
    pub released: u64,
    /// The job was cancelled, or its lease was lost.
    pub lost: u64,
}

impl<S: Source> Worker<S> {
    /// One job at a time and none ahead, under the name `HOST:PID`, until it is stopped.
    pub fn new(source: S) -> Self {
        let host = nix::unistd::gethostname().unwrap_or_default();
        let name = format!("{}:{}", host.display(), std::process::id()).parse().ok();
        let grace = Duration::from_secs(10);
        Self {
            source,
            concurrency: 1,
            prefetch: Some(0),
            name,
            lease_for: None,
            drain: false,
            grace,
            stop: Stop::default(),
        }
    }

    /// How many jobs run at once, up to 10,000.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency: concurrency.clamp(1, limits::BATCH), ..self }
    }

    /// How many more to claim ahead, so that no slot stands idle for a round trip.
    ///
    /// `None`, which a client's worker begins with, follows the jobs: up to 30 while they take under 5 ms, given back
    /// if they have to wait. A fixed number waits behind a slow job, and spends even a last attempt if the worker is killed.
    pub fn prefetch(self, prefetch: impl Into<Option<usize>>) -> Self {
        Self { prefetch: prefetch.into(), ..self }
    }

    pub fn name(self, name: WorkerName) -> Self {
        Self { name: Some(name), ..self }
    }

    /// Instead of the queue's `lease_for`.
    pub fn lease_for(self, lease_for: impl Into<Span>) -> Self {
        Self { lease_for: Some(lease_for.into()), ..self }
    }

    /// Whether to return once the queue has nothing ready, running or waiting for a retry.
    pub fn drain(self, drain: bool) -> Self {
        Self { drain, ..self }
    }

    /// How long a handler may go on after [`Assignment::stopped`] before its future is dropped. 10 s by default.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    pub fn stop_on(self, stop: Stop) -> Self {
        Self { stop, ..self }
    }

    /// Runs `handler` for each job, as a task of its own. A handler that panics fails its attempt.
    ///
    /// # Errors
    /// Only a refusal that waiting cannot cure, such as a bad token. Outages are waited out.
    pub async fn run<F>(&self, handler: impl Fn(Assignment) -> F) -> Result<Tally, Problem>
    where
        F: Future<Output: Into<Report>> + Send + 'static,
    {
        event_loop::run(self, handler).await
    }
}
