//! Turns this node's counters into rates, by remembering what they were when last shown.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A rate covers between one and two of these, while somebody is looking.
const STEP: Duration = Duration::from_secs(5);
const FORGET_AFTER: Duration = Duration::from_secs(300);

pub struct Meter {
    started: Instant,
    /// The older and the newer sample of each counter.
    samples: Mutex<HashMap<String, [Sample; 2]>>,
}

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    total: u64,
}

impl Default for Meter {
    fn default() -> Self {
        Self { started: Instant::now(), samples: Mutex::default() }
    }
}

impl Meter {
    /// How fast the counter grows, a second. At first sight that is its mean since the node started.
    pub fn rate(&self, counter: String, total: u64) -> f64 {
        self.rate_at(counter, Sample { at: Instant::now(), total })
    }

    /// For a counter of nanoseconds: seconds a second.
    pub fn share(&self, counter: String, nanos: u64) -> f64 {
        self.rate(counter, nanos) / 1e9
    }

    fn rate_at(&self, counter: String, now: Sample) -> f64 {
        let mut samples = self.samples.lock();
        if samples.len() == samples.capacity() {
            samples.retain(|_, [_, newer]| now.at - newer.at < FORGET_AFTER);
        }
        let [older, newer] = samples.entry(counter).or_insert([Sample { at: self.started, total: 0 }, now]);
        let is_outdated = now.at - older.at > 3 * STEP && now.at - newer.at > Duration::from_secs(1);
        if now.at - newer.at >= STEP || is_outdated {
            (*older, *newer) = (*newer, now);
        }
        // A counter that has fallen belongs to a new actor of the same name.
        let grown = now.total.checked_sub(older.total).unwrap_or(now.total);
        grown as f64 / (now.at - older.at).as_secs_f64().max(0.1)
    }
}

#[cfg(test)]
#[test]
fn a_rate_follows_the_last_few_seconds() {
    let meter = Meter::default();
    let rate = |secs, total| meter.rate_at("a".into(), Sample { at: meter.started + Duration::from_secs(secs), total });
    assert_eq!(rate(100, 1_000), 10.0);
    assert_eq!(rate(102, 1_200), 100.0);
    assert_eq!(rate(108, 1_200), 0.0);
    assert_eq!(rate(112, 50), 5.0);
}
