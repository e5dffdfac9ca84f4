//! A database that refuses is noticed at once. One that says nothing costs a timeout to notice, and this sees to it
//! that only the first requests pay that: the rest are refused until a probe gets an answer.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Result;
use super::errors::unavailable;

/// Probes overlap, since one that was sent into the silence may never be answered.
const PROBE_EVERY: Duration = Duration::from_millis(500);
/// Where only the old connections were silent, the first probe comes back within this.
const BENEFIT_OF_DOUBT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Silence {
    answers: AtomicU64,
    is_silent: watch::Sender<bool>,
}

/// A moment, to ask later whether anything has been heard since.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Mark(u64);

impl Silence {
    pub fn heard(&self) {
        self.answers.fetch_add(1, Relaxed);
    }

    pub fn mark(&self) -> Mark {
        Mark(self.answers.load(Relaxed))
    }

    pub async fn check(&self) -> Result<()> {
        if *self.is_silent.borrow() {
            let mut state = self.is_silent.subscribe();
            let ended = timeout(BENEFIT_OF_DOUBT, state.wait_for(|is_silent| !is_silent)).await.is_ok();
            return ended.then_some(()).ok_or_else(|| unavailable("it does not answer"));
        }
        Ok(())
    }

    /// Returns true if this starts a silence, which the caller must then [`Self::wait_out`].
    pub fn suspect(&self, since: Mark) -> bool {
        self.mark() == since && !self.is_silent.send_replace(true)
    }

    /// Ends the silence once a probe returns true.
    pub async fn wait_out<F: Future<Output = bool> + Send + 'static>(&self, probe: impl Fn() -> F) {
        let mut probes = JoinSet::new();
        loop {
            probes.spawn(probe());
            let answered = async {
                while let Some(outcome) = probes.join_next().await {
                    if matches!(outcome, Ok(true)) {
                        return true;
                    }
                }
                false
            };
            tokio::select! {
                true = answered => break,
                () = sleep(PROBE_EVERY) => {}
            }
        }
        self.heard();
        self.is_silent.send_replace(false);
    }
}
