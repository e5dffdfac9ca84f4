//! How many of a stage's workers have been busy lately, those in the middle of a job included.

use std::time::{Duration, Instant};

/// What happened this long ago counts for about a third of what happens now.
const MEMORY: Duration = Duration::from_secs(10);

pub struct Load {
    busy: u32,
    average: f64,
    as_of: Instant,
}

impl Load {
    pub fn new(now: Instant) -> Self {
        Self { busy: 0, average: 0.0, as_of: now }
    }

    pub fn average(&self, now: Instant) -> f64 {
        let (busy, passed) = (f64::from(self.busy), now.saturating_duration_since(self.as_of));
        busy + (self.average - busy) * (-passed.div_duration_f64(MEMORY)).exp()
    }

    /// Notes that `workers` more are busy from `now` on.
    pub fn add(&mut self, workers: i32, now: Instant) {
        *self = Self { busy: self.busy.saturating_add_signed(workers), average: self.average(now), as_of: now };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_the_last_minute_however_long_the_stage_has_run() {
        let start = Instant::now();
        let (mut load, at) = (Load::new(start), |seconds: u64| start + Duration::from_secs(86_400 + seconds));
        load.add(2, at(0));
        assert_eq!(load.average(at(0)), 0.0);
        assert!((1.99..=2.0).contains(&load.average(at(60))));
        load.add(-2, at(60));
        assert!((0.7..0.8).contains(&load.average(at(70))) && load.average(at(120)) < 0.01);
    }
}
