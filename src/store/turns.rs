//! The line for the pool. It leaves some connections to the statements that end work or keep it alive, which skip it,
//! and it turns newcomers away once it has stopped moving.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

pub(super) struct Turns {
    free: Semaphore,
    line: Mutex<Line>,
}

struct Line {
    length: usize,
    /// About when the one at its head arrived.
    head_arrived: Instant,
    waited: Duration,
    refused: u64,
}

/// Leaves the line when dropped, however the wait ended.
struct Place<'a> {
    line: &'a Mutex<Line>,
    arrived: Instant,
}

impl Turns {
    pub fn new(pool_size: u32) -> Self {
        let kept_back = (pool_size / 3).min(3);
        let line = Mutex::new(Line { length: 0, head_arrived: Instant::now(), waited: Duration::ZERO, refused: 0 });
        Self { free: Semaphore::new((pool_size - kept_back) as usize), line }
    }

    /// None at once if those ahead have waited half of `patience`, and otherwise after all of it.
    pub async fn take(&self, patience: Duration) -> Option<SemaphorePermit<'_>> {
        if let Ok(turn) = self.free.try_acquire() {
            return Some(turn);
        }
        let wait = async {
            let _place = self.join(patience / 2)?;
            tokio::time::timeout(patience, self.free.acquire()).await.ok()?.ok()
        };
        let turn = wait.await;
        self.line.lock().refused += u64::from(turn.is_none());
        turn
    }

    /// All the time spent in the line, and how many got no turn.
    pub fn waited_and_refused(&self) -> (Duration, u64) {
        let line = self.line.lock();
        (line.waited, line.refused)
    }

    fn join(&self, longest_wait: Duration) -> Option<Place<'_>> {
        let (mut line, arrived) = (self.line.lock(), Instant::now());
        if line.length == 0 {
            line.head_arrived = arrived;
        } else if arrived - line.head_arrived > longest_wait {
            return None;
        }
        line.length += 1;
        Some(Place { line: &self.line, arrived })
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut line = self.line.lock();
        line.length -= 1;
        line.waited += self.arrived.elapsed();
        line.head_arrived = line.head_arrived.max(self.arrived);
    }
}

#[cfg(test)]
#[tokio::test]
async fn a_line_that_has_stopped_turns_newcomers_away_until_it_moves() {
    use futures_util::FutureExt;

    let (turns, ages) = (Turns::new(1), Duration::from_secs(3600));
    let held = turns.take(ages).await;
    let mut waiting = Box::pin(turns.take(ages));
    assert!((&mut waiting).now_or_never().is_none());
    assert!(turns.take(ages).now_or_never().is_none(), "a patient newcomer joins");
    turns.line.lock().head_arrived -= Duration::from_secs(3);
    assert!(turns.take(Duration::from_secs(5)).now_or_never().is_some_and(|turn| turn.is_none()));
    drop(held);
    drop(waiting.await.unwrap());
    assert!(turns.take(Duration::from_secs(5)).await.is_some());
}
