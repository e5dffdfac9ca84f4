//! Asks the database for what no notice has told: work for hungry queues, a stop to buffering, and the end of watched jobs.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::Mesh;
use super::queue::Wake;
use crate::supervision::{Child, Periodic, Upkeep};

const TICK: Duration = Duration::from_millis(100);
/// While notices arrive, polling for work only covers the rare one that is lost.
const WHILE_LISTENING: Duration = Duration::from_secs(1);

pub struct Poller {
    mesh: Mesh,
    look_for_work_at: Instant,
    looked_at_buffers: Instant,
}

impl Poller {
    pub fn child(mesh: &Mesh) -> Child {
        let mesh = mesh.clone();
        Periodic::child("poller", TICK, move || Self {
            mesh: mesh.clone(),
            look_for_work_at: Instant::now(),
            looked_at_buffers: Instant::now(),
        })
    }

    async fn look_for_work(&mut self) -> anyhow::Result<usize> {
        let began = Instant::now();
        let hungry = if began >= self.look_for_work_at { self.mesh.queues().hungry() } else { Vec::new() };
        if hungry.is_empty() {
            return Ok(0);
        }
        let with_work = self.mesh.store().queues_with_work(&hungry).await?;
        with_work.iter().for_each(|queue| self.mesh.queues().wake(queue, Wake::Rewind));
        // With very many queues, or an old snapshot held open, a look is slow. It then keeps to a share of the time.
        let rest = match self.mesh.node().is_listening() {
            true => (began.elapsed() * 100).clamp(WHILE_LISTENING, Duration::from_secs(5)),
            false => (began.elapsed() * 5).min(WHILE_LISTENING),
        };
        self.look_for_work_at = Instant::now() + rest;
        Ok(with_work.len())
    }

    /// A refill learns of new settings by itself, but claims that are served from a buffer make none.
    async fn look_at_buffers(&mut self) -> anyhow::Result<()> {
        if self.looked_at_buffers.elapsed() < WHILE_LISTENING {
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
        Ok((self.look_for_work().await? + self.look_for_ends().await?) as u64)
    }
}
