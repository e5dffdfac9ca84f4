use std::time::Duration;

use serde::Deserialize;
use tokio_postgres::Row;

use super::errors::internal;
use super::pool::parse;
use super::settle::lease_columns;
use super::{NodeId, Param, Result, Store};
use crate::api::ClaimedJob;
use crate::model::{JobId, Json, Lease, QueueName, QueueSettings, Span, WorkerName};

/// One job that a claim asks for.
#[derive(Clone, Debug, Default)]
pub struct Slot {
    pub worker: Option<WorkerName>,
    /// [`Span::MAX`] takes a lease that never expires.
    pub lease_for: Option<Span>,
}

#[derive(Debug)]
pub struct Refill {
    pub queue: QueueName,
    pub node: NodeId,
    pub demand: Vec<Slot>,
    /// One for each job wanted. Those beyond the demand are for the buffer.
    pub fences: Vec<i64>,
    pub hold: Duration,
    /// Where to look first: at each of these priorities, highest first, from its id.
    pub marks: Vec<(i32, JobId)>,
    /// And then at every priority under this.
    pub below: i64,
    /// Search from the start before coming up short.
    pub thorough: bool,
    /// The demand is one claim's, and it takes several jobs from each ordered group.
    pub in_runs: bool,
}

#[derive(Debug)]
pub struct Refilled {
    /// In the order of the slots.
    pub jobs: Vec<Leased>,
    pub summary: Summary,
}

#[derive(Debug)]
pub struct Leased {
    pub job: ClaimedJob,
    pub priority: i32,
}

#[derive(Debug, Deserialize)]
pub struct Summary {
    pub settings: QueueSettings,
    /// Asking again at once would bring nothing.
    pub short: bool,
    /// Nothing is left beyond the cursor. A refill can also be short because of a limit or a pause.
    pub exhausted: bool,
    /// The search went by groups, so the cursor played no part.
    pub grouped: bool,
    /// A limit, a pause or groups decide what may start.
    pub gated: bool,
    /// The search went back to the start.
    pub rewound: bool,
    /// Seconds until the rate lets another job start.
    pub retry_in: Option<f64>,
    /// The ids of the new jobs that came along.
    pub added: Option<Vec<JobId>>,
    /// Whether each result that came along was accepted, unless all were.
    pub accepted: Option<Vec<bool>>,
}

/// Writes that share a refill's commit, and come before it.
#[derive(Default)]
pub struct Along<'a> {
    /// The payloads of new jobs without options.
    pub new: Vec<&'a Json>,
    /// Results without flags.
    pub done: Vec<(Lease, &'a Json)>,
}

impl Store {
    pub async fn refill(&self, refill: &Refill, along: Along<'_>) -> Result<Refilled> {
        let Refill { queue, node, demand, fences, hold, marks, below, thorough, in_runs } = refill;
        let never_or_secs = |span: Span| if span == Span::MAX { f64::INFINITY } else { span.as_secs_f64() };
        let workers: Vec<_> = demand.iter().map(|slot| slot.worker.as_ref()).collect();
        let lease_times: Vec<_> = demand.iter().map(|slot| slot.lease_for.map(never_or_secs)).collect();
        let (priorities, from): (Vec<i32>, Vec<JobId>) = marks.iter().copied().unzip();
        let (demand, hold, patience) = (demand.len() as i32, Span(*hold), Span(self.patience()));
        let (done_ids, done_fences) = lease_columns(along.done.iter().map(|(lease, _)| *lease));
        let results = Vec::from_iter(along.done.iter().map(|(_, result)| *result));
        let (new, done_ids) =
            (Some(along.new).filter(|new| !new.is_empty()), Some(done_ids).filter(|ids| !ids.is_empty()));
        let params: [&dyn Param; _] = [
            queue,
            &node.0,
            fences,
            &workers,
            &lease_times,
            &demand,
            &hold,
            &priorities,
            &from,
            below,
            thorough,
            &patience,
            in_runs,
            &new,
            &done_ids,
            &done_fences,
            &results,
        ];
        let sql =
            "select * from workmesh.refill($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17)";
        let mut rows = self.query(sql, &params).await?;
        let last = rows.pop().ok_or_else(|| internal("a refill without a summary"))?;
        Ok(Refilled { jobs: rows.iter().map(leased).collect::<Result<_>>()?, summary: parse(last.get(12))? })
    }

    pub async fn undo_refill(&self, fences: &[i64]) -> Result<()> {
        self.run("select workmesh.undo_refill($1)", &[&fences]).await
    }

    pub async fn queues_with_work(&self, queues: &[QueueName]) -> Result<Vec<QueueName>> {
        self.column("select workmesh.queues_with_work($1)", &[&queues]).await
    }
}

fn leased(row: &Row) -> Result<Leased> {
    let id = row.get(0);
    let job = ClaimedJob {
        id,
        lease: Lease { job: id, fence: row.get(1) },
        attempt: row.get(3),
        payload: row.try_get(4).map_err(internal)?,
        checkpoint: row.try_get(5).map_err(internal)?,
        lease_expires_at: row.get(6),
        lease_for: Span::try_from_secs(row.get(7)).unwrap_or(Span::MAX),
        timeout: row.get(8),
        group: row.get(9),
        attributes: row.get(10),
        parents: row.get::<_, Option<_>>(11).map(parse).transpose()?,
    };
    Ok(Leased { job, priority: row.get(2) })
}
