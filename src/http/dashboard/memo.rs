//! Lets every open dashboard share one reading per tick.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

/// How often a page asks for news.
pub const TICK: Duration = Duration::from_secs(2);
/// Beyond this a reading is made for its asker alone.
const MOST_KEPT: usize = 128;

pub struct Memo<K, T> {
    /// Ticks are counted from here, so they do not drift with the readers' timing.
    origin: Instant,
    readings: Mutex<HashMap<K, Reading<T>>>,
}

struct Reading<T> {
    tick: u128,
    value: Arc<OnceCell<T>>,
}

impl<K, T> Default for Memo<K, T> {
    fn default() -> Self {
        Self { origin: Instant::now(), readings: Mutex::default() }
    }
}

impl<K: Hash + Eq, T: Clone> Memo<K, T> {
    /// This tick's reading, or one that is still being made, or else the outcome of `read`.
    pub async fn get(&self, key: K, read: impl Future<Output = T>) -> T {
        let tick = self.origin.elapsed().as_millis() / TICK.as_millis();
        let value = {
            let mut readings = self.readings.lock();
            let is_being_made = |value: &Arc<OnceCell<T>>| !value.initialized() && Arc::strong_count(value) > 1;
            readings.retain(|_, reading| reading.tick == tick || is_being_made(&reading.value));
            if readings.len() >= MOST_KEPT && !readings.contains_key(&key) {
                Arc::default()
            } else {
                readings.entry(key).or_insert_with(|| Reading { tick, value: Arc::default() }).value.clone()
            }
        };
        value.get_or_init(|| read).await.clone()
    }

    pub fn forget(&self) {
        self.readings.lock().clear();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::future::join_all;

    use super::*;

    /// How many readings `readers` cause in ten ticks, when each takes `time`.
    async fn readings(readers: u32, time: Duration) -> u32 {
        let (memo, count, end) = (Memo::default(), Cell::new(0), Instant::now() + TICK * 10);
        let reader = async |place| {
            tokio::time::sleep(TICK * place / readers).await;
            let mut ticks = tokio::time::interval(TICK);
            while ticks.tick().await.max(Instant::now()) < end {
                let read = async {
                    count.set(count.get() + 1);
                    tokio::time::sleep(time).await;
                };
                memo.get((), read).await;
            }
        };
        join_all((0..readers).map(reader)).await;
        count.get()
    }

    #[tokio::test(start_paused = true)]
    async fn ten_readers_cause_as_many_readings_as_one() {
        for time in [Duration::from_millis(30), TICK * 3] {
            assert_eq!(readings(10, time).await, readings(1, time).await, "{time:?}");
        }
    }
}
