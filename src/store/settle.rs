use super::enqueue::Columns;
use super::pool::parse;
use super::{Arrival, Position, Result, Store};
use crate::api::{Enqueued, Heartbeat, Renewed};
use crate::model::{JobId, Json, Lease, Outcome, Refusal, Settlement};

/// What became of one settlement.
#[derive(Clone, Debug)]
pub struct Verdict {
    /// The lease ended as asked, now or by an earlier request.
    pub accepted: bool,
    /// Where the job is, if it went straight back to ready.
    pub ready: Option<Position>,
}

impl Store {
    pub async fn settle(&self, settlements: &[&Settlement]) -> Result<Vec<Verdict>> {
        let (ids, fences) = lease_columns(settlements.iter().map(|settlement| settlement.lease));
        let outcomes = settlements.iter().map(|settlement| &settlement.outcome);
        let (mut names, mut texts, mut all_flags, mut delays) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for outcome in outcomes {
            let (name, text, flags, delay) = match outcome {
                Outcome::Completed { result, flags } => ("completed", Some(result.text()), stored(flags), None),
                Outcome::Failed { error, retry: true, retry_in } => ("failed", Some(&**error), None, *retry_in),
                Outcome::Failed { error, retry: false, .. } => ("given_up", Some(&**error), None, None),
                Outcome::Released { delay, reason } => ("released", reason.as_deref(), None, Some(*delay)),
                Outcome::Undelivered => ("undelivered", None, None, None),
            };
            names.push(name);
            texts.push(text);
            all_flags.push(flags);
            delays.push(delay);
        }
        let names = names.iter().any(|name| *name != "completed").then_some(names);
        let (flags, delays) = (unless_all_null(all_flags), unless_all_null(delays));

        let sql = "select * from workmesh.settle($1, $2, $3, $4, $5, $6)";
        let rows = self.query(sql, &[&ids, &fences, &names, &texts, &flags, &delays]).await?;
        if rows.is_empty() {
            return Ok(vec![Verdict { accepted: true, ready: None }; ids.len()]);
        }
        let verdicts = rows.iter().zip(ids).map(|(row, id)| Verdict {
            accepted: row.get(0),
            ready: row.get::<_, Option<_>>(1).map(|queue| Position { queue, priority: row.get(2), id }),
        });
        Ok(verdicts.collect())
    }

    /// Returns the successors, or None if the lease is refused.
    pub async fn complete_with_successors(
        &self,
        lease: Lease,
        result: &Json,
        flags: &[String],
        successors: &[Arrival],
    ) -> Result<Option<Vec<Enqueued>>> {
        let Columns { queues, payloads, options } = Columns::of(successors.iter());
        let sql = "select workmesh.complete_with_successors($1, $2, $3, $4, $5, $6, $7::jsonb[])";
        let row =
            self.row(sql, &[&lease.job, &lease.fence, result, &stored(flags), &queues, &payloads, &options]).await?;
        row.get::<_, Option<_>>(0).map(parse).transpose()
    }

    pub async fn heartbeat(&self, beats: &[&(Lease, Heartbeat)]) -> Result<Vec<std::result::Result<Renewed, Refusal>>> {
        let (ids, fences) = lease_columns(beats.iter().map(|(lease, _)| *lease));
        let lease_times: Vec<_> = beats.iter().map(|(_, beat)| beat.lease_for).collect();
        let progress: Vec<_> = beats.iter().map(|(_, beat)| beat.progress.as_ref()).collect();
        let checkpoints: Vec<_> = beats.iter().map(|(_, beat)| beat.checkpoint.as_ref()).collect();
        let sql = "select * from workmesh.heartbeat($1, $2, $3, $4, $5)";
        let rows = self.query(sql, &[&ids, &fences, &lease_times, &progress, &checkpoints]).await?;
        let answers = rows.iter().map(|row| match (row.get(0), row.get(1)) {
            (Some(lease_expires_at), _) => Ok(Renewed { lease_expires_at }),
            (None, true) => Err(Refusal::Cancelled),
            (None, false) => Err(Refusal::LeaseLost),
        });
        Ok(answers.collect())
    }
}

pub(super) fn lease_columns(leases: impl Iterator<Item = Lease>) -> (Vec<JobId>, Vec<i64>) {
    leases.map(|lease| (lease.job, lease.fence)).unzip()
}

pub(super) fn stored(flags: &[String]) -> Option<Json> {
    (!flags.is_empty()).then(|| Json::of(flags))
}

fn unless_all_null<T>(column: Vec<Option<T>>) -> Option<Vec<Option<T>>> {
    column.iter().any(Option::is_some).then_some(column)
}
