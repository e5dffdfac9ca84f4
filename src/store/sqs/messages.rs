use jiff::Timestamp;
use serde::Deserialize;

use crate::api::ClaimedJob;
use crate::model::{JobId, Json, Lease, QueueName, Span};
use crate::store::settle::lease_columns;
use crate::store::{Result, Store};

/// As much of a leased job as a message needs.
#[derive(Debug)]
pub struct Delivery {
    pub lease: Lease,
    pub attempt: i32,
    pub payload: Json,
    pub group: Option<String>,
    pub attributes: Option<Json>,
    /// None until read, where the lease alone does not tell.
    pub times: Option<Times>,
}

#[derive(Clone, Copy, Debug)]
pub struct Times {
    pub sent_at: Timestamp,
    pub first_received_at: Timestamp,
}

/// What has become of the message that a receipt handle stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Held,
    /// The visibility timeout is over, and nobody has received the message since.
    Lapsed,
    /// A later receive holds it.
    TakenOver,
    /// A later receive has held it, and no longer does.
    Visible,
    Gone,
    /// It is held, but not for as much longer as was asked.
    TooLong,
}

impl From<ClaimedJob> for Delivery {
    fn from(job: ClaimedJob) -> Self {
        let ClaimedJob { lease, attempt, payload, group, attributes, enqueued_at, .. } = job;
        // A timeout may have cut the lease short, and then its end does not say when it began.
        let leased_at = job.lease_expires_at.checked_sub(job.lease_for.0).ok().filter(|_| job.timeout.is_none());
        let times = enqueued_at.zip(leased_at.filter(|_| attempt == 1));
        let times = times.map(|(sent_at, first_received_at)| Times { sent_at, first_received_at });
        Self { lease, attempt, payload, group, attributes, times }
    }
}

impl Store {
    /// Frees those of the keys whose jobs were enqueued longer than `window` ago.
    pub async fn sqs_free_keys(&self, queue: &QueueName, keys: &[&str], window: Span) -> Result<()> {
        self.run("select workmesh.sqs_free_keys($1, $2, $3)", &[queue, &keys, &window]).await
    }

    /// Does now what the upkeep would do in a moment, and returns whether that made a message visible.
    pub async fn sqs_catch_up(&self, queue: &QueueName) -> Result<bool> {
        self.value("select workmesh.sqs_catch_up($1)", &[queue]).await
    }

    pub async fn sqs_standings(&self, queue: &QueueName, leases: &[Lease]) -> Result<Vec<Standing>> {
        let (ids, fences) = lease_columns(leases.iter().copied());
        let sql = "select to_json(workmesh.sqs_standing($1, id, fence))::text from unnest($2, $3) as lease (id, fence)";
        self.urgent().parsed(sql, &[queue, &ids, &fences]).await
    }

    /// Answers each change with what prevented it, if anything. With `is_strict`, a lease that has lapsed stays so.
    pub async fn sqs_change_visibility(
        &self,
        queue: &QueueName,
        changes: &[(Lease, Span)],
        is_strict: bool,
    ) -> Result<Vec<Option<Standing>>> {
        let (ids, fences) = lease_columns(changes.iter().map(|(lease, _)| *lease));
        let timeouts = Vec::from_iter(changes.iter().map(|(_, timeout)| *timeout));
        let sql = "select to_json(workmesh.sqs_change_visibility($1, $2, $3, $4, $5))::text";
        self.urgent().parsed(sql, &[queue, &ids, &fences, &timeouts, &is_strict]).await
    }

    pub async fn sqs_times(&self, ids: &[JobId]) -> Result<Vec<Times>> {
        let rows = self.query("select * from workmesh.sqs_times($1)", &[&ids]).await?;
        Ok(rows.iter().map(|row| Times { sent_at: row.get(0), first_received_at: row.get(1) }).collect())
    }

    pub async fn sqs_record_receive(&self, queue: &QueueName, attempt_id: &str, ids: &[JobId]) -> Result<()> {
        self.run("select workmesh.sqs_record_receive($1, $2, $3)", &[queue, &attempt_id, &ids]).await
    }

    /// The messages of an earlier receive, hidden anew, if nothing has happened to any of them.
    pub async fn sqs_repeat_receive(
        &self,
        queue: &QueueName,
        attempt_id: &str,
        timeout: Span,
    ) -> Result<Vec<Delivery>> {
        let sql = "select * from workmesh.sqs_repeat_receive($1, $2, $3)";
        let rows = self.query(sql, &[queue, &attempt_id, &timeout]).await?;
        let deliveries = rows.iter().map(|row| Delivery {
            lease: Lease { job: row.get(0), fence: row.get(1) },
            attempt: row.get(2),
            payload: row.get(3),
            group: row.get(4),
            attributes: row.get(5),
            times: None,
        });
        Ok(deliveries.collect())
    }

    /// Moves failed jobs to their dead-letter queues, and gives each move task its turn.
    pub async fn sqs_redrive(&self, limit: u64) -> Result<u64> {
        self.count("select workmesh.sqs_dead_letter_all($1) + workmesh.sqs_run_moves($1)", &[&(limit as i32)]).await
    }

    pub async fn sqs_expire(&self, limit: u64) -> Result<u64> {
        self.count("select workmesh.sqs_expire($1)", &[&(limit as i32)]).await
    }
}
