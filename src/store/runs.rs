//! The state of runs. Every write names what was read, and says whether that still held.

use jiff::Timestamp;
use serde::Deserialize;

use super::{Result, Store};
use crate::model::run::{Phase, ResultsPath, RunOptions, RuntimeId};
use crate::model::{JobId, JobState, Json, Lease, QueueName, Span};

/// A job, as the reconciler sees it.
#[derive(Debug, Deserialize)]
pub struct RunFacts {
    pub job: JobId,
    pub queue: QueueName,
    pub state: JobState,
    fence: Option<i64>,
    pub created_at: Timestamp,
    options: Option<Json>,
    pub prefix: Option<ResultsPath>,
    /// The runs that have failed this job, whose markers say nothing of a later attempt.
    pub failed_ids: Vec<RuntimeId>,
    pub run: Option<RunRow>,
}

#[derive(Debug, Deserialize)]
pub struct RunRow {
    id: i64,
    fence: i64,
    pub runtime_id: Option<RuntimeId>,
    pub shards: u32,
    pub adopted: bool,
    pub machine: Option<String>,
    pub phase: Phase,
    pub note: Option<String>,
    pub timeout: Option<Span>,
    pub age: Span,
    pub quiet_for: Option<Span>,
    /// Since its machine last looked at it.
    pub unseen_for: Span,
    pub is_due: bool,
    lease_stands: bool,
}

impl RunFacts {
    /// A job that came in through SQL has had no check of these yet.
    pub fn options(&self) -> std::result::Result<RunOptions, String> {
        self.options.as_ref().map_or(Ok(RunOptions::default()), RunOptions::parse)
    }

    /// The job's lease, if no run has been begun for it.
    pub fn lease_without_run(&self) -> Option<Lease> {
        let fence = self.fence.filter(|_| self.state == JobState::Running)?;
        self.run.as_ref().is_none_or(|run| run.fence != fence).then_some(Lease { job: self.job, fence })
    }
}

impl RunRow {
    /// Whether evidence can still change anything.
    pub fn is_open(&self) -> bool {
        self.lease_stands && (self.phase.is_active() || self.phase.awaits_late_marker())
    }
}

pub struct NewRun<'a> {
    pub runtime_id: Option<RuntimeId>,
    pub shards: u32,
    pub adopted: bool,
    pub machine: Option<&'a str>,
}

/// What a look at a run that goes on has found.
pub struct Advance {
    pub phase: Phase,
    pub note: Option<String>,
    /// The runtime has nothing left, so the grace is running.
    pub is_quiet: bool,
    /// The look was made on the run's own machine.
    pub is_seen: bool,
    pub check_in: Option<Span>,
}

pub struct RunEnding {
    pub phase: Phase,
    /// The job's result or error.
    pub text: String,
    pub recovered: bool,
    pub check_in: Option<Span>,
}

/// A run that has ended, and may have left something in its runtime.
#[derive(Debug, Deserialize)]
pub struct Leftover {
    id: i64,
    cleanups_owed: i32,
    pub job: JobId,
    pub prefix: ResultsPath,
    pub runtime_id: RuntimeId,
    pub shards: u32,
}

impl Store {
    /// Leaves out the jobs that do not exist.
    pub async fn run_facts(&self, jobs: &[JobId]) -> Result<Vec<RunFacts>> {
        self.parsed("select workmesh.run_facts($1)", &[&jobs]).await
    }

    /// A job that has begun a run keeps the prefix that it has.
    pub async fn store_prefixes(&self, prefixes: &[(JobId, ResultsPath)]) -> Result<()> {
        let (jobs, prefixes): (Vec<_>, Vec<_>) = prefixes.iter().map(|(job, prefix)| (*job, prefix.as_str())).unzip();
        let sql = "insert into workmesh.run_prefixes select distinct * from unnest($1, $2) order by 1
            on conflict (job_id) do update set prefix = excluded.prefix
            where not exists (select from workmesh.runs where job_id = excluded.job_id)";
        self.run(sql, &[&jobs, &prefixes]).await
    }

    pub async fn begin_run(&self, lease: Lease, run: NewRun<'_>) -> Result<()> {
        let (sql, shards) = ("select workmesh.begin_run($1, $2, $3, $4, $5, $6)", run.shards.cast_signed());
        self.run(sql, &[&lease.job, &lease.fence, &run.runtime_id, &shards, &run.adopted, &run.machine]).await
    }

    /// Compare and set, so that another writer's id is never overwritten.
    pub async fn set_runtime_id(&self, run: &RunRow, was: Option<&RuntimeId>, id: &RuntimeId) -> Result<bool> {
        let sql = "update workmesh.runs set runtime_id = $4, note = null, quiet_since = null
            where id = $1 and phase = $2::workmesh.phase and runtime_id is not distinct from $3 returning id";
        Ok(!self.query(sql, &[&run.id, &run.phase.to_string(), &was, id]).await?.is_empty())
    }

    pub async fn advance_run(&self, run: &RunRow, advance: Advance) -> Result<bool> {
        let Advance { phase, note, is_quiet, is_seen, check_in } = advance;
        let (was, phase, note) = (run.phase.to_string(), phase.to_string(), note.as_deref().map(storable));
        let sql = "select workmesh.advance_run($1, $2::workmesh.phase, $3, $4::workmesh.phase, $5, $6, $7, $8)";
        self.value(sql, &[&run.id, &was, &run.runtime_id, &phase, &note, &is_quiet, &is_seen, &check_in]).await
    }

    pub async fn end_run(&self, run: &RunRow, ending: RunEnding) -> Result<bool> {
        let RunEnding { phase, text, recovered, check_in } = ending;
        let (was, phase) = (run.phase.to_string(), phase.to_string());
        let sql = "select workmesh.end_run($1, $2::workmesh.phase, $3, $4::workmesh.phase, $5, $6, $7)";
        self.value(sql, &[&run.id, &was, &run.runtime_id, &phase, &storable(&text), &recovered, &check_in]).await
    }

    /// For a launch that the run's end overtook. Nothing is owed for a run that is still active.
    pub async fn owe_cleanup(&self, run: &RunRow) -> Result<()> {
        let sql = "update workmesh.runs set cleanups_owed = cleanups_owed + 1 where id = $1 and phase >= 'completed'";
        self.run(sql, &[&run.id]).await
    }

    pub async fn due_runs(&self, queue: &QueueName, machine: Option<&str>, limit: i32) -> Result<Vec<JobId>> {
        self.value("select workmesh.due_runs($1, $2, $3)", &[queue, &machine, &limit]).await
    }

    pub async fn runs_to_remove(&self, queue: &QueueName, machine: Option<&str>) -> Result<Vec<Leftover>> {
        self.parsed("select workmesh.runs_to_remove($1, $2)", &[queue, &machine]).await
    }

    pub async fn run_removed(&self, run: &Leftover) -> Result<()> {
        let sql = "update workmesh.runs set cleanups_owed = 0 where id = $1 and cleanups_owed = $2";
        self.run(sql, &[&run.id, &run.cleanups_owed]).await
    }

    /// Returns where to go on from.
    pub async fn forget_runs(&self, after: Option<JobId>, limit: i32) -> Result<Option<JobId>> {
        self.value("select workmesh.forget_runs(coalesce($1, 0), $2)", &[&after, &limit]).await
    }
}

/// Notes and errors quote other systems, and PostgreSQL's text cannot hold NUL.
fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}
