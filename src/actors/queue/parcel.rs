use std::mem;

use crate::actors::Mesh;
use crate::api::ClaimedJob;

/// Leased jobs on their way to a claim. One that is dropped unopened gives them back, with no attempt spent, so a
/// caller that leaves at any moment takes no job with it.
#[derive(Default)]
pub struct Parcel {
    jobs: Vec<ClaimedJob>,
    sender: Option<Mesh>,
    /// The jobs were leased before the claim came, so not on its terms.
    pub is_from_buffer: bool,
}

impl Parcel {
    pub fn new(mesh: &Mesh, jobs: Vec<ClaimedJob>, is_from_buffer: bool) -> Self {
        Self { jobs, sender: Some(mesh.clone()), is_from_buffer }
    }

    pub fn jobs(&self) -> &[ClaimedJob] {
        &self.jobs
    }

    pub fn open(mut self) -> Vec<ClaimedJob> {
        mem::take(&mut self.jobs)
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        if let Some(mesh) = &self.sender {
            mesh.give_back(self.jobs.drain(..));
        }
    }
}
