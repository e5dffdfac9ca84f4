//! Writes that ride along with a refill, so that two trips to the database and two flushes become one.

use std::iter;

use crate::actors::Mesh;
use crate::actors::writer::Submit;
use crate::actors::writes::{Enqueue, Settle};
use crate::api::{Enqueued, Problem};
use crate::model::{Json, Outcome, Settlement};
use crate::store::{Along, Summary};

/// More results than this are better written beside the refill, on a connection of their own.
const MOST_RESULTS: usize = 32;
/// A rider must not make the claims that share its refill wait.
pub const MOST_RIDING_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub struct Riders {
    /// A job for a starving claim.
    pub offer: Option<Submit<Enqueue>>,
    /// What the waiting claims have finished.
    pub results: Vec<Submit<Settle>>,
}

impl Riders {
    /// Whether a claim's settlements are a few plain results.
    pub fn can_take(settlements: &[Settlement]) -> bool {
        let bytes: Option<usize> =
            settlements.iter().map(|settlement| Some(plain_result(settlement)?.text().len())).sum();
        (1..=MOST_RESULTS).contains(&settlements.len()) && bytes.is_some_and(|bytes| bytes <= MOST_RIDING_BYTES)
    }

    pub fn is_empty(&self) -> bool {
        self.offer.is_none() && self.results.is_empty()
    }

    pub fn along(&self) -> Along<'_> {
        let settlements = self.results.iter().flat_map(|submit| &submit.request);
        Along {
            new: self.offer.iter().flat_map(|offer| &offer.request).map(|job| &job.payload).collect(),
            done: settlements.filter_map(|settlement| Some((settlement.lease, plain_result(settlement)?))).collect(),
        }
    }

    /// Answers the riders of a refill that has committed. A new job that it did not take is announced.
    pub fn arrived(self, summary: &Summary, is_offer_taken: bool, mesh: &Mesh) {
        let mut accepted = summary.accepted.iter().flatten().copied().chain(iter::repeat(true));
        mesh.watchers().wake(self.results.iter().flat_map(|submit| &submit.request).map(|done| done.lease.job));
        for submit in self.results {
            let own = accepted.by_ref().take(submit.request.len()).collect();
            submit.answer(Ok(own));
        }
        if let Some(offer) = self.offer {
            let enqueued =
                Vec::from_iter(summary.added.iter().flatten().map(|id| Enqueued { id: *id, duplicate: false }));
            if !is_offer_taken {
                mesh.announce(offer.request.iter().zip(&enqueued));
            }
            offer.answer(Ok(enqueued));
        }
    }

    pub fn refuse(self, problem: &Problem) {
        self.offer.into_iter().for_each(|offer| offer.answer(Err(problem.clone())));
        self.results.into_iter().for_each(|submit| submit.answer(Err(problem.clone())));
    }
}

fn plain_result(settlement: &Settlement) -> Option<&Json> {
    match &settlement.outcome {
        Outcome::Completed { result, flags } if flags.is_empty() => Some(result),
        _ => None,
    }
}
