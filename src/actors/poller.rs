//! Asks the database for what no notice has told: a stop to buffering, and the end of watched jobs.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::Mesh;
use super::queue::Wake;
use crate::supervision::{Child, Periodic, Upkeep};

const TICK: Duration = Duration::from_millis(100);
const BUFFERS_EVERY: Duration = Duration::from_secs(1);

pub struct Poller {
    mesh: Mesh,
    looked_at_buffers: Instant,
}

impl Poller {
    pub fn child(mesh: &Mesh) -> Child {
        let mesh = mesh.clone();
        Periodic::child("poller", TICK, move || Self { mesh: mesh.clone(), looked_at_buffers: Instant::now() })
    }

    /// A refill learns of new settings by itself, but claims that are served from a buffer make none.
    async fn look_at_buffers(&mut self) -> anyhow::Result<()> {
        if self.looked_at_buffers.elapsed() < BUFFERS_EVERY {
            return Ok(());
        }
        self.looked_at_buffers = Instant::now();
        let holding = self.mesh.queues().holding_jobs();
        if !holding.is_empty() {
            let changed = self.mesh.store().no_longer_buffered(&holding).await?;
            changed.iter().for_each(|queue| self.mesh.queues().wake(queue, Wake::SettingsChanged));
        }
        Ok(())
    }

    async fn look_for_ends(&self) -> anyhow::Result<usize> {
        let mut ended = self.mesh.watchers().watched();
        if !ended.is_empty() {
            let live: HashSet<_> = self.mesh.store().live_ids(&ended).await?.into_iter().collect();
            ended.retain(|id| !live.contains(id));
            self.mesh.watchers().wake(ended.iter().copied());
        }
        Ok(ended.len())
    }
}

impl Upkeep for Poller {
    async fn run_once(&mut self) -> anyhow::Result<u64> {
        self.look_at_buffers().await?;
        Ok(self.look_for_ends().await? as u64)
    }
}
