//! The writes that the server has not confirmed yet. All of them are safe to repeat.

use std::collections::VecDeque;

use tokio::sync::oneshot;

use super::Report;
use crate::api::{Claim, Heartbeat, Problem};
use crate::model::{Json, Lease, Outcome, Settlement, limits};

/// A request takes no more writes once it is this large, which keeps it well inside the limit on a body.
const REQUEST_BYTES: usize = limits::BODY_BYTES / 8;

#[derive(Debug)]
pub(super) enum Write {
    Settle { lease: Lease, report: Report },
    Checkpoint { lease: Lease, checkpoint: Json, reply: oneshot::Sender<Result<(), Problem>> },
}

impl Write {
    pub fn lease(&self) -> Lease {
        match self {
            Self::Settle { lease, .. } | Self::Checkpoint { lease, .. } => *lease,
        }
    }

    pub fn add_to(&self, claim: &mut Claim) {
        match self {
            Self::Settle { lease, report } => {
                claim.settle(Settlement { lease: *lease, outcome: report.outcome.clone() });
                if let (Outcome::Completed { .. }, Some(complete)) = (&report.outcome, claim.complete.last_mut()) {
                    complete.enqueue.clone_from(&report.successors);
                }
            }
            Self::Checkpoint { lease, checkpoint, .. } => claim.heartbeat.push(Heartbeat {
                lease: Some(*lease),
                checkpoint: Some(checkpoint.clone()),
                ..Heartbeat::default()
            }),
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Settle { report: Report { outcome: Outcome::Completed { result, .. }, successors }, .. } => {
                result.text().len() + successors.iter().map(|job| job.payload.text().len()).sum::<usize>()
            }
            Self::Settle { report: Report { outcome: Outcome::Failed { error, .. }, .. }, .. } => error.len(),
            Self::Settle { .. } => 0,
            Self::Checkpoint { checkpoint, .. } => checkpoint.text().len(),
        }
    }
}

/// The writes of one request.
#[derive(Default)]
pub(super) struct Parcel {
    pub writes: Vec<Write>,
    /// It travels with nothing else, so a refusal of the request is about this write.
    pub is_suspect: bool,
}

#[derive(Default)]
pub(super) struct Outbox {
    waiting: VecDeque<Write>,
    /// Those of a request that was refused as a whole. Each is sent alone, so that one bad result spoils no other.
    suspects: VecDeque<Write>,
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.suspects.is_empty()
    }

    pub fn extend(&mut self, writes: impl IntoIterator<Item = Write>) {
        self.waiting.extend(writes);
    }

    pub fn take_suspect(&mut self) -> Option<Parcel> {
        self.suspects.pop_front().map(|write| Parcel { writes: vec![write], is_suspect: true })
    }

    pub fn take(&mut self, most: usize) -> Parcel {
        let mut bytes = 0;
        let fits = |write: &&Write| {
            let has_room = bytes < REQUEST_BYTES;
            bytes += write.bytes();
            has_room
        };
        let count = self.waiting.iter().take(most).take_while(fits).count();
        Parcel { writes: self.waiting.drain(..count).collect(), is_suspect: false }
    }

    /// The request got no answer that counts.
    pub fn send_again(&mut self, parcel: Parcel) {
        if parcel.is_suspect { &mut self.suspects } else { &mut self.waiting }.extend(parcel.writes);
    }

    /// The request was refused as a whole.
    pub fn refused(&mut self, mut parcel: Parcel, problem: &Problem) {
        if !parcel.is_suspect {
            return self.suspects.extend(parcel.writes);
        }
        match parcel.writes.pop() {
            Some(Write::Checkpoint { reply, .. }) => drop(reply.send(Err(problem.clone()))),
            Some(Write::Settle { lease, report }) => {
                let what = if matches!(report.outcome, Outcome::Completed { .. }) { "result" } else { "report" };
                let failure = Report::fail(format_args!("the server refused this attempt's {what}: {problem}"));
                tracing::warn!(job = %lease.job, %problem, "the server refused an attempt's {what}");
                // If it refuses even to be told so, the lease is left to expire.
                if failure != report {
                    self.suspects.push_back(Write::Settle { lease, report: failure });
                }
            }
            None => {}
        }
    }
}
