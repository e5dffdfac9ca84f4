use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use tokio_postgres::Row;

use super::settle::{lease_columns, stored};
use super::{Param, Result, Store};
use crate::model::{Field, JobId, Json, Lease, Natural, QueueName, WorkerName};

/// Who is to give an opinion, as far as that is known. An address is given on public routes only.
#[derive(Clone, Debug, Default)]
pub struct Voter {
    pub worker: Option<WorkerName>,
    pub address: Option<IpAddr>,
}

/// What a job asks for: an opinion on one field, for one pass.
#[derive(Clone, Debug)]
pub struct Request {
    pub pass: i32,
    /// The field's number.
    pub index: Natural,
    pub field: Field,
    pub verifier: Option<String>,
}

/// The right to give an opinion on a field. It outlives its lease.
#[derive(Clone, Debug)]
pub struct Ballot {
    pub lease: Lease,
    pub request: Request,
    pub worker: WorkerName,
    /// Its opinion is known to be stored already.
    pub is_cast: bool,
}

/// A ballot with a result that has been verified.
#[derive(Debug)]
pub struct Vote {
    pub ballot: Ballot,
    pub address: Option<IpAddr>,
    pub digest: [u8; 32],
    pub result: Json,
    pub flags: Vec<String>,
}

/// Whether a queue has a field for a worker that could not be given the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prospect {
    Found,
    /// Perhaps, once other workers have answered.
    Later,
    Never,
}

impl Store {
    /// Turns leases into ballots. Says of each whether its voter may have the job, or None if no campaign asked for it.
    pub async fn hand_out(&self, offers: &[&(Lease, Voter)]) -> Result<Vec<Option<bool>>> {
        let (jobs, fences) = lease_columns(offers.iter().map(|(lease, _)| *lease));
        let new_fences = Vec::from_iter(offers.iter().map(|(lease, _)| lease.into_ballot().fence));
        let workers = Vec::from_iter(offers.iter().map(|(_, voter)| voter.worker.as_ref()));
        let addresses = Vec::from_iter(offers.iter().map(|(_, voter)| text(voter.address)));
        let sql = "select * from workmesh.hand_out($1, $2, $3, $4, $5)";
        self.column(sql, &[&jobs, &fences, &new_fences, &workers, &addresses]).await
    }

    /// Gives jobs back, and puts at the head of the queue as many that the voter may answer.
    pub async fn pass_over(&self, queue: &QueueName, leases: &[Lease], voter: &Voter) -> Result<Prospect> {
        let (jobs, fences) = lease_columns(leases.iter().copied());
        let sql = "select workmesh.pass_over($1, $2, $3, $4, $5)";
        Ok(match self.row(sql, &[queue, &jobs, &fences, &voter.worker, &text(voter.address)]).await?.get(0) {
            "found" => Prospect::Found,
            "later" => Prospect::Later,
            _ => Prospect::Never,
        })
    }

    /// The ballot of each lease that has one. The caller vouches for a lease that it gives with a worker's name.
    pub async fn find_ballots(&self, leases: &[&(Lease, Option<WorkerName>)]) -> Result<Vec<Option<Ballot>>> {
        let (jobs, fences) = lease_columns(leases.iter().map(|(lease, _)| *lease));
        let workers = Vec::from_iter(leases.iter().map(|(_, worker)| worker.as_ref()));
        let rows = self.query("select * from workmesh.find_ballots($1, $2, $3)", &[&jobs, &fences, &workers]).await?;
        let ballots = rows.iter().zip(leases).map(|(row, (lease, _))| {
            let (request, worker) = (request(row)?, row.get::<_, Option<_>>(6)?);
            Some(Ballot { lease: *lease, request, worker, is_cast: row.get(7) })
        });
        Ok(ballots.collect())
    }

    /// The open requests among the next so many job ids.
    pub async fn requests_after(&self, job: JobId, jobs: usize) -> Result<Vec<(JobId, Request)>> {
        let rows = self.query("select * from workmesh.requests_after($1, $2)", &[&job, &(jobs as i32)]).await?;
        Ok(rows.iter().filter_map(|row| Some((row.get(6), request(row)?))).collect())
    }

    pub async fn void_ballots(&self, leases: Vec<Lease>) -> Result<()> {
        let (jobs, fences) = lease_columns(leases.into_iter());
        self.run("select workmesh.void_ballots($1, $2)", &[&jobs, &fences]).await
    }

    /// Returns the jobs of earlier passes that are no longer wanted.
    pub async fn record_opinions(&self, votes: &[&Vote], level: usize) -> Result<Vec<JobId>> {
        let mut leases = HashSet::new();
        let votes = Vec::from_iter(votes.iter().copied().filter(|vote| leases.insert(vote.ballot.lease)));
        let mut answers = HashMap::new();
        let turns = Vec::from_iter(votes.iter().map(|Vote { ballot: Ballot { request, .. }, .. }| {
            *answers.entry((request.pass, &request.index)).and_modify(|turn| *turn += 1).or_insert(0)
        }));
        let (jobs, fences) = lease_columns(votes.iter().map(|vote| vote.ballot.lease));
        let params: [&dyn Param; _] = [
            &jobs,
            &fences,
            &Vec::from_iter(votes.iter().map(|vote| vote.ballot.request.pass)),
            &Vec::from_iter(votes.iter().map(|vote| &vote.ballot.request.index)),
            &Vec::from_iter(votes.iter().map(|vote| &vote.ballot.worker)),
            &Vec::from_iter(votes.iter().map(|vote| text(vote.address))),
            &Vec::from_iter(votes.iter().map(|vote| &vote.digest[..])),
            &Vec::from_iter(votes.iter().map(|vote| &vote.result)),
            &Vec::from_iter(votes.iter().map(|vote| stored(&vote.flags))),
            &turns,
            &(level as i32),
        ];
        let sql = "select workmesh.record_opinions($1, $2, $3, $4::numeric[], $5, $6, $7, $8, $9, $10, $11)";
        Ok(self.value::<Option<_>>(sql, &params).await?.unwrap_or_default())
    }
}

/// From the columns of `describe_request`, which come first.
fn request(row: &Row) -> Option<Request> {
    Some(Request {
        pass: row.get::<_, Option<_>>(0)?,
        index: row.get(1),
        field: Field { campaign: row.get(2), start: row.get(3), end: row.get(4) },
        verifier: row.get(5),
    })
}

fn text(address: Option<IpAddr>) -> Option<String> {
    address.map(|address| address.to_string())
}
