//! Turns the ticks of schedules into jobs. Every node runs one, and none needs to lead.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::Mesh;
use crate::api::Code;
use crate::store::Store;
use crate::supervision::{Child, Periodic, Upkeep};

/// A tick this fresh is not a missed one to a node that has just started: another may have been about to take it.
const FRESH: SignedDuration = SignedDuration::from_secs(1);
/// Passes further apart than this, as after a suspend, count as an outage.
const GAP: SignedDuration = SignedDuration::from_secs(60);

pub struct Scheduler {
    store: Store,
    /// The last pass, and since when passes have been unbroken.
    serving: Option<(Timestamp, Timestamp)>,
}

impl Scheduler {
    pub fn child(mesh: &Mesh) -> Child {
        let store = mesh.store().clone();
        Periodic::child("scheduler", Duration::from_millis(200), move || Self { store: store.clone(), serving: None })
    }
}

impl Upkeep for Scheduler {
    const BATCH: u64 = 1_000;

    async fn run_once(&mut self) -> anyhow::Result<u64> {
        let serving = self.serving.take();
        let (now, due) = self.store.due_schedules().await?;
        let since = serving.filter(|(last, _)| now.duration_since(*last) < GAP).map_or(now - FRESH, |(_, since)| since);
        let mut enqueued = 0;
        for schedule in &due {
            match self.store.fire_schedule(schedule, since, now).await {
                Ok(jobs) => enqueued += jobs,
                Err(problem) if problem.code == Code::DatabaseUnavailable => return Err(problem.into()),
                // Such as a full queue. Its ticks stay due, and the other schedules go on.
                Err(problem) => tracing::warn!(schedule = %schedule.name, "cannot enqueue: {problem}"),
            }
        }
        self.serving = Some((now, since));
        Ok(enqueued)
    }
}
