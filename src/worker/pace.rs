//! How many jobs to claim ahead of those that run.

use std::time::Duration;

/// The work that may wait behind each slot.
const HORIZON: Duration = Duration::from_millis(5);
/// With the job that runs, that is few enough results for the server to commit together with the next claim.
const MOST_AHEAD: usize = 30;
/// A job that has waited this long goes back, since another worker may be idle.
pub(super) const PATIENCE: Duration = Duration::from_millis(50);
const WARM_UP: usize = 16;
/// About how many jobs the mean looks back.
const MEMORY: usize = 64;

/// Follows the time that jobs take, unless `fixed` says how many to claim ahead.
pub(super) struct Pace {
    concurrency: usize,
    fixed: Option<usize>,
    timed: usize,
    mean_secs: f64,
}

impl Pace {
    pub fn new(concurrency: usize, fixed: Option<usize>) -> Self {
        Self { concurrency, fixed, timed: 0, mean_secs: 0.0 }
    }

    pub fn is_adaptive(&self) -> bool {
        self.fixed.is_none()
    }

    pub fn record(&mut self, took: Duration) {
        self.timed = self.timed.saturating_add(1);
        self.mean_secs += (took.as_secs_f64() - self.mean_secs) / self.timed.min(MEMORY) as f64;
    }

    pub fn start_over(&mut self) {
        self.timed = 0;
    }

    pub fn ahead(&self) -> usize {
        let earned = self.timed.saturating_sub(self.concurrency + WARM_UP);
        let fitting = self.concurrency.saturating_mul((HORIZON.as_secs_f64() / self.mean_secs) as usize);
        self.fixed.unwrap_or(earned.min(fitting).min(MOST_AHEAD))
    }
}
