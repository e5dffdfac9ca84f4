use std::collections::VecDeque;
use std::time::Instant;

use crate::actors::Mesh;
use crate::api::ClaimedJob;
use crate::model::JobId;

/// Jobs leased ahead of demand, oldest first. What is left when it is dropped goes back, even in a panic.
pub struct Buffer {
    mesh: Mesh,
    /// Each with the end of its hold, after which a worker would no longer get a whole lease.
    jobs: VecDeque<(ClaimedJob, Instant)>,
}

impl Buffer {
    pub fn new(mesh: Mesh) -> Self {
        Self { mesh, jobs: VecDeque::new() }
    }

    pub fn depth(&self) -> usize {
        self.jobs.len()
    }

    pub fn next_expiry(&self) -> Option<Instant> {
        self.jobs.front().map(|(_, held_until)| *held_until)
    }

    pub fn fill(&mut self, jobs: impl Iterator<Item = ClaimedJob>, held_until: Instant) {
        self.jobs.extend(jobs.map(|job| (job, held_until)));
    }

    pub fn take(&mut self, max: usize) -> Vec<ClaimedJob> {
        self.jobs.drain(..max.min(self.jobs.len())).map(|(job, _)| job).collect()
    }

    /// `ids` is sorted.
    pub fn forget(&mut self, ids: &[JobId]) {
        self.jobs.retain(|(job, _)| ids.binary_search(&job.id).is_err());
    }

    /// Returns whether there were any.
    pub fn give_back_expired(&mut self, now: Instant) -> bool {
        let expired = self.jobs.iter().take_while(|(_, held_until)| *held_until <= now).count();
        self.give_back(expired);
        expired > 0
    }

    pub fn give_back_all(&mut self) {
        self.give_back(self.jobs.len());
    }

    fn give_back(&mut self, count: usize) {
        self.mesh.give_back(self.jobs.drain(..count).map(|(job, _)| job));
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.give_back_all();
    }
}
