//! The writes that are committed in groups. Each also passes on the news of what it changed, since its callers may
//! have left by then.

use std::time::Duration;

use super::Mesh;
use super::queue::Wake;
use super::writer::Write;
use crate::api::{Enqueued, Heartbeat, Renewed};
use crate::model::{Json, Lease, Outcome, Refusal, Settlement};
use crate::store::{Arrival, Position, Result, Store};

#[derive(Clone)]
pub struct Enqueue(pub Mesh);

impl Write for Enqueue {
    type Item = Arrival;
    type Answer = Enqueued;

    fn bytes(arrival: &Arrival) -> usize {
        arrival.bytes()
    }

    fn patience(&self) -> Duration {
        self.0.store().patience()
    }

    async fn commit(&self, requests: &[&Vec<Arrival>]) -> Result<Vec<Enqueued>> {
        let enqueued = store_for::<Self>(&self.0, requests).enqueue(requests).await?;
        self.0.announce(requests.iter().copied().flatten().zip(&enqueued));
        Ok(enqueued)
    }
}

#[derive(Clone)]
pub struct Settle(pub Mesh);

impl Write for Settle {
    type Item = Settlement;
    /// Whether it was accepted.
    type Answer = bool;

    fn bytes(settlement: &Settlement) -> usize {
        match &settlement.outcome {
            Outcome::Completed { result, .. } => result.text().len(),
            Outcome::Failed { error, .. } => error.len(),
            Outcome::Released { .. } | Outcome::Undelivered => 0,
        }
    }

    fn patience(&self) -> Duration {
        self.0.store().patience()
    }

    async fn commit(&self, requests: &[&Vec<Settlement>]) -> Result<Vec<bool>> {
        let settlements = Vec::from_iter(requests.iter().copied().flatten());
        let verdicts = store_for::<Self>(&self.0, requests).urgent().settle(&settlements).await?;
        self.0.watchers().wake(settlements.iter().map(|settlement| settlement.lease.job));
        // The database tells every node as well, but the caller's next claim could come before that.
        for Position { queue, priority, id } in Position::earliest(
            verdicts
                .iter()
                .filter_map(|verdict| verdict.ready.as_ref().map(|ready| (&ready.queue, ready.priority, ready.id))),
        ) {
            self.0.queues().wake(&queue, Wake::Ready { priority, id });
        }
        Ok(verdicts.iter().map(|verdict| verdict.accepted).collect())
    }
}

#[derive(Clone)]
pub struct Renew(pub Mesh);

impl Write for Renew {
    type Item = (Lease, Heartbeat);
    type Answer = std::result::Result<Renewed, Refusal>;

    fn bytes((_, beat): &Self::Item) -> usize {
        beat.progress.iter().chain(&beat.checkpoint).map(Json::text).map(str::len).sum()
    }

    fn patience(&self) -> Duration {
        self.0.store().patience()
    }

    async fn commit(&self, requests: &[&Vec<Self::Item>]) -> Result<Vec<Self::Answer>> {
        store_for::<Self>(&self.0, requests)
            .urgent()
            .heartbeat(&Vec::from_iter(requests.iter().copied().flatten()))
            .await
    }
}

pub(super) fn store_for<W: Write>(mesh: &Mesh, requests: &[&Vec<W::Item>]) -> Store {
    mesh.store().more_patient(time_to_write::<W>(requests.iter().copied().flatten()))
}

/// What a large request may take beyond the usual: a millisecond a row, and a second a megabyte.
pub(super) fn time_to_write<'a, W: Write>(items: impl IntoIterator<Item = &'a W::Item>) -> Duration {
    Duration::from_micros(items.into_iter().map(|item| 1_000 + W::bytes(item) as u64).sum())
}
