//! Taking results in. Each is verified, and then stored as an opinion in the commit that completes its job.

use std::collections::HashSet;
use std::net::IpAddr;

use futures_util::{StreamExt, TryStreamExt, stream};

use crate::actors::Mesh;
use crate::api::Problem;
use crate::model::{Json, Lease, Outcome, Settlement, WorkerName, digest};
use crate::store::{Ballot, Result, Vote};

/// How many results of one request are verified at a time.
const AT_ONCE: usize = 4;

impl Mesh {
    /// As [`Self::settle`], where some leases may be ballots. If a verifier refuses one result, nothing is stored.
    pub(in crate::actors) async fn settle_with_ballots(&self, mut settlements: Vec<Settlement>) -> Result<Vec<bool>> {
        let leases = settlements.iter().filter(|settlement| settlement.may_be_vote()).map(|each| (each.lease, None));
        let mut ballots = self.commit_in_time(&self.campaigns().ballots, leases.collect()).await?.into_iter();
        let (mut cast, mut places) = (Vec::new(), HashSet::new());
        let all = settlements.len();
        for (place, settlement) in std::mem::take(&mut settlements).into_iter().enumerate() {
            match (settlement.may_be_vote().then(|| ballots.next()).flatten().flatten(), settlement.outcome) {
                (Some(ballot), Outcome::Completed { result, flags }) => {
                    places.insert(place);
                    cast.extend((!ballot.is_cast).then_some((ballot, result, flags)));
                }
                (_, outcome) => settlements.push(Settlement { lease: settlement.lease, outcome }),
            }
        }
        let votes = stream::iter(cast).map(|(ballot, result, flags)| self.verified(ballot, result, flags));
        let votes = votes.buffered(AT_ONCE).try_collect().await?;
        self.commit_in_time(&self.campaigns().opinions, votes).await?;
        let mut others = self.settle_jobs(settlements).await?.into_iter();
        Ok((0..all).map(|place| places.contains(&place) || others.next() == Some(true)).collect())
    }

    /// With a worker, the caller vouches for the lease, and need know only the last byte of its fence.
    pub async fn find_ballot(&self, lease: Lease, worker: Option<WorkerName>) -> Result<Option<Ballot>> {
        Ok(self.commit_in_time(&self.campaigns().ballots, vec![(lease, worker)]).await?.pop().flatten())
    }

    /// Stores a result that the caller has itself verified, and put in its canonical text.
    pub async fn cast(&self, ballot: Ballot, result: Json, address: Option<IpAddr>) -> Result<()> {
        result.check("the result").map_err(Problem::too_large)?;
        let vote = Vote { ballot, address, digest: digest(result.text()), result, flags: Vec::new() };
        self.commit_in_time(&self.campaigns().opinions, vec![vote]).await.map(drop)
    }

    async fn verified(&self, ballot: Ballot, result: Json, flags: Vec<String>) -> Result<Vote> {
        let result = match &ballot.verifier {
            Some(name) => self.campaigns().verifiers.verify(name, &ballot.field, result, self.watchdog()).await?,
            None => result,
        };
        Ok(Vote { ballot, address: None, digest: digest(&result.canonical()), result, flags })
    }
}
