//! The campaigns' statements that requests share.

use std::time::Duration;

use super::stocker::LEAST_LEVEL;
use crate::actors::Mesh;
use crate::actors::queue::Wake;
use crate::actors::writer::Write;
use crate::actors::writes::store_for;
use crate::model::{Lease, WorkerName};
use crate::store::{Ballot, Result, Vote, Voter};

#[derive(Clone)]
pub struct HandOut(pub Mesh);

impl Write for HandOut {
    type Item = (Lease, Voter);
    /// Whether the voter may have the job, if it is a campaign's.
    type Answer = Option<bool>;

    fn bytes(_: &Self::Item) -> usize {
        0
    }

    fn patience(&self) -> Duration {
        self.0.store().patience()
    }

    async fn commit(&self, requests: &[&Vec<Self::Item>]) -> Result<Vec<Self::Answer>> {
        store_for::<Self>(&self.0, requests).hand_out(&Vec::from_iter(requests.iter().copied().flatten())).await
    }
}

/// It only reads, but gains as much from sharing a statement.
#[derive(Clone)]
pub struct FindBallots(pub Mesh);

impl Write for FindBallots {
    type Item = (Lease, Option<WorkerName>);
    type Answer = Option<Ballot>;

    fn bytes(_: &Self::Item) -> usize {
        0
    }

    fn patience(&self) -> Duration {
        self.0.store().patience()
    }

    async fn commit(&self, requests: &[&Vec<Self::Item>]) -> Result<Vec<Self::Answer>> {
        store_for::<Self>(&self.0, requests)
            .urgent()
            .find_ballots(&Vec::from_iter(requests.iter().copied().flatten()))
            .await
    }
}

#[derive(Clone)]
pub struct Record(pub Mesh);

impl Write for Record {
    type Item = Vote;
    type Answer = ();

    fn bytes(vote: &Vote) -> usize {
        vote.result.text().len()
    }

    fn patience(&self) -> Duration {
        self.0.store().patience()
    }

    async fn commit(&self, requests: &[&Vec<Vote>]) -> Result<Vec<()>> {
        let votes = Vec::from_iter(requests.iter().copied().flatten());
        // The database tells every node as well, but the caller's next claim could come before that.
        for queue in store_for::<Self>(&self.0, requests).urgent().record_opinions(&votes, LEAST_LEVEL).await? {
            self.0.queues().wake(&queue, Wake::SettingsChanged);
        }
        self.0.watchers().wake(votes.iter().map(|vote| vote.ballot.lease.job));
        Ok(vec![(); votes.len()])
    }
}
