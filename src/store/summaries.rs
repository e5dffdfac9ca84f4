//! Bounded summaries for an operator: of failures, groups, workers, workflows and the database itself.

use jiff::Timestamp;
use serde::Deserialize;

use super::pool::parse;
use super::{Result, Store};
use crate::api::Counts;
use crate::model::{JobId, JobState, QueueName, QueueSettings};

/// What can be told of a queue without reading any of its jobs.
#[derive(Debug, Deserialize)]
pub struct QueueSummary {
    pub name: QueueName,
    pub settings: QueueSettings,
    pub fixed: Vec<String>,
    pub counts: Counts,
}

/// A queue's failed jobs whose errors are of one kind.
#[derive(Debug, Deserialize)]
pub struct Failures {
    pub queue: QueueName,
    /// What `JobFilter::error_kind` takes.
    pub kind: String,
    pub jobs: i64,
    pub first_at: Timestamp,
    pub last_at: Timestamp,
    pub latest: JobId,
    /// The latest one's.
    pub error: String,
}

#[derive(Debug, Deserialize)]
pub struct Group {
    pub name: String,
    /// Waiting or running.
    pub jobs: i64,
    pub running: i64,
    /// The oldest of them, and when it was enqueued.
    pub head: JobId,
    pub since: Timestamp,
}

#[derive(Debug, Deserialize)]
pub struct Workflow {
    pub jobs: Vec<WorkflowJob>,
    /// There are more jobs than these.
    pub is_cut: bool,
}

#[derive(Debug, Deserialize)]
pub struct WorkflowJob {
    pub id: JobId,
    pub queue: QueueName,
    pub state: JobState,
    /// Its beginning.
    pub payload: String,
    pub after: Vec<JobId>,
}

/// A transaction that holds a snapshot. What the database hides from this role is `None`.
#[derive(Clone, Debug, Deserialize)]
pub struct OpenTransaction {
    pub pid: i32,
    pub role: String,
    pub application: Option<String>,
    pub state: Option<String>,
    pub seconds: Option<f64>,
    pub transactions_since: i64,
}

impl Store {
    /// Of one queue, or of all by name.
    pub async fn queue_summaries(&self, only: Option<&QueueName>) -> Result<Vec<QueueSummary>> {
        self.parsed("select workmesh.describe_queues($1, false)::text", &[&only]).await
    }

    pub async fn queue_names(&self, most: i64) -> Result<Vec<QueueName>> {
        self.column("select name from workmesh.queues order by name limit $1", &[&most]).await
    }

    /// In one queue, or in all together.
    pub async fn counts(&self, only: Option<&QueueName>) -> Result<Counts> {
        let sql = "select coalesce(json_object_agg(state, jobs), '{}')::text from (
            select state, sum(jobs) as jobs from workmesh.counts where $1 is null or queue = $1 group by state) as total";
        parse(self.row(sql, &[&only]).await?.get(0))
    }

    /// The hundred commonest kinds among the newest `most_jobs` failed jobs.
    pub async fn failures(&self, queue: Option<&QueueName>, most_jobs: i32) -> Result<Vec<Failures>> {
        self.parsed("select workmesh.describe_failures($1, $2)", &[&queue, &most_jobs]).await
    }

    /// The first groups by name, each with its jobs counted up to `most_jobs`.
    pub async fn groups(&self, queue: &QueueName, most_groups: i32, most_jobs: i32) -> Result<Vec<Group>> {
        self.parsed("select workmesh.describe_groups($1, $2, $3)", &[queue, &most_groups, &most_jobs]).await
    }

    /// Who has asked the queue for work in the last hour, by name, and when last.
    pub async fn workers(&self, queue: &QueueName, most: i64) -> Result<Vec<(String, Timestamp)>> {
        let sql = "select * from (
                select name, seen_at from workmesh.workers where queue = $1 order by seen_at desc limit $2
            ) as latest order by name";
        Ok(self.query(sql, &[queue, &most]).await?.iter().map(|row| (row.get(0), row.get(1))).collect())
    }

    pub async fn workflow(&self, id: JobId, most_jobs: i32) -> Result<Workflow> {
        parse(self.row("select workmesh.describe_workflow($1, $2)", &[&id, &most_jobs]).await?.get(0))
    }

    pub async fn oldest_transaction(&self) -> Result<Option<OpenTransaction>> {
        Ok(self.parsed("select workmesh.oldest_transaction()", &[]).await?.pop())
    }
}
