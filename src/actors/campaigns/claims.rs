//! Handing fields out: a claim that finds no stock gets some, and is kept from the fields that it has answered.

use std::time::{Duration, Instant};

use crate::actors::Mesh;
use crate::actors::mesh::{Want, bounded};
use crate::actors::queue::{Parcel, Wake};
use crate::api::{Claimed, ClaimedJob};
use crate::model::{Lease, QueueName, Span, WorkerName};
use crate::store::{Prospect, Result, Slot, Voter};

/// How often in a row a claim tries for a field that it may answer. Other claims can take the ones found for it.
const TRIES: u32 = 8;
/// Others can also take a whole new stock first. But it may be a pause or a limit that holds the jobs back.
const TRIES_AT_STOCK: u32 = 4;
/// A long poll for which there is nothing rests this long before it looks again, and then twice as long, and so on.
const FIRST_REST: Duration = Duration::from_millis(250);
const LONGEST_REST: Duration = Duration::from_secs(4);

impl Mesh {
    /// As [`Self::take`], for a worker, whose leases on fields become ballots.
    pub(in crate::actors) async fn take_for_worker(&self, want: &Want<'_>) -> Result<Claimed> {
        let (&Want { queue, max, wait, ref slot, .. }, began) = (want, Instant::now());
        if !self.campaigns().feeds(queue) {
            return self.with_ballots(self.take(queue, max, wait, slot.clone()).await?, want, began).await;
        }
        let jobs = Box::pin(self.take_from_stock(queue, max, wait, slot)).await?;
        let claimed = Box::pin(self.with_ballots(jobs, want, began)).await?;
        self.count_taken(queue, claimed.jobs.len());
        Ok(claimed)
    }

    /// The reply to a claim that `began` then and has taken `jobs`, some of which may be fields.
    pub(in crate::actors) async fn with_ballots(
        &self,
        jobs: Vec<ClaimedJob>,
        want: &Want<'_>,
        began: Instant,
    ) -> Result<Claimed> {
        let &Want { queue, wait, ref slot, .. } = want;
        if !jobs.iter().any(may_be_field) {
            return Ok(Claimed { jobs, ..Claimed::default() });
        }
        let voter = Voter { worker: Some(slot.worker.clone().unwrap_or_else(WorkerName::anonymous)), address: None };
        Box::pin(self.hand_out(queue, jobs, &voter, slot, began + bounded(wait))).await
    }

    /// One field, for an application whose claims carry no name. If nothing is known of the voter, it takes no write.
    pub async fn take_field(&self, queue: &QueueName, voter: Voter) -> Result<Option<ClaimedJob>> {
        let slot = Slot::default();
        let mut jobs = self.take_from_stock(queue, 1, Span::ZERO, &slot).await?;
        if voter.worker.is_some() || voter.address.is_some() {
            jobs = Box::pin(self.hand_out(queue, jobs, &voter, &slot, Instant::now())).await?.jobs;
        }
        self.count_taken(queue, jobs.len());
        Ok(jobs.pop())
    }

    async fn take_from_stock(&self, queue: &QueueName, max: usize, wait: Span, slot: &Slot) -> Result<Vec<ClaimedJob>> {
        let mut jobs = self.take(queue, max, Span::ZERO, slot.clone()).await?;
        let mut tries_left = TRIES_AT_STOCK;
        while jobs.is_empty() && tries_left > 0 {
            let is_stocked =
                self.commit_in_time(&self.campaigns().restocks, vec![(queue.clone(), max)]).await? == [true];
            tries_left = if is_stocked { tries_left - 1 } else { 0 };
            jobs = self.take(queue, max, if tries_left > 0 { Span::ZERO } else { wait }, slot.clone()).await?;
        }
        Ok(jobs)
    }

    async fn hand_out(
        &self,
        queue: &QueueName,
        mut jobs: Vec<ClaimedJob>,
        voter: &Voter,
        slot: &Slot,
        deadline: Instant,
    ) -> Result<Claimed> {
        let (wanted, mut tries, mut rest) = (jobs.len(), 0, FIRST_REST);
        while !jobs.is_empty() {
            let (fit, unfit) = self.sort_out(jobs, voter).await?;
            let prospect = match unfit.jobs() {
                [] => Prospect::Found,
                jobs => self.store().pass_over(queue, &Vec::from_iter(jobs.iter().map(|job| job.lease)), voter).await?,
            };
            if !unfit.open().is_empty() {
                self.queues().wake(queue, Wake::Rewind);
            }
            if !fit.jobs().is_empty() {
                return Ok(Claimed { jobs: fit.open(), ..Claimed::default() });
            }
            tries += 1;
            if prospect != Prospect::Found || tries % TRIES == 0 {
                let pause = tokio::time::sleep_until(deadline.min(Instant::now() + rest).into());
                tokio::select! { () = pause => {}, () = self.closed() => break }
                if Instant::now() >= deadline {
                    return Ok(Claimed { answered_all: prospect == Prospect::Never, ..Claimed::default() });
                }
                rest = LONGEST_REST.min(rest * 2);
            }
            let wait = Span(deadline.saturating_duration_since(Instant::now()));
            jobs = self.take_from_stock(queue, wanted, wait, slot).await?;
        }
        Ok(Claimed::default())
    }

    /// Splits jobs into those that the voter may have, and the rest.
    async fn sort_out(&self, jobs: Vec<ClaimedJob>, voter: &Voter) -> Result<(Parcel, Parcel)> {
        let offers = Vec::from_iter(jobs.iter().map(|job| (job.lease, voter.clone())));
        // If the caller leaves now, nobody knows under which fence a job is, so it is given back under both.
        let ballots = jobs.iter().map(|job| ClaimedJob { lease: Lease::into_ballot(job.lease), ..job.clone() });
        let ballots = Parcel::new(self, ballots.collect(), false);
        let leases = Parcel::new(self, jobs, false);
        let verdicts = self.commit_in_time(&self.campaigns().hand_outs, offers).await?;

        let (mut fit, mut unfit) = (Vec::new(), Vec::new());
        for ((leased, ballot), verdict) in leases.open().into_iter().zip(ballots.open()).zip(verdicts) {
            match verdict {
                Some(true) => fit.push(ballot),
                Some(false) => unfit.push(leased),
                None => fit.push(leased),
            }
        }
        Ok((Parcel::new(self, fit, false), Parcel::new(self, unfit, false)))
    }
}

/// The database has the last word: anyone may enqueue a payload that begins like this.
fn may_be_field(job: &ClaimedJob) -> bool {
    job.payload.text().starts_with(r#"{"campaign":""#)
}
