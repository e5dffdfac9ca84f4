use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::model::{JobId, JobState, Json, QueueName, Span, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Enqueued {
    pub id: JobId,
    /// The key was taken, and `id` is the job that holds it.
    pub duplicate: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub id: JobId,
    pub queue: QueueName,
    pub state: JobState,
    pub priority: i32,
    /// How many attempts have started.
    pub attempt: i32,
    /// The attempt after which the job fails.
    pub max_attempts: i64,
    pub payload: Json,
    pub result: Option<Json>,
    /// What a reader should know about the result, such as `truncated` or `not_utf8`.
    pub flags: Vec<String>,
    /// Why the last attempt failed, until one completes.
    pub error: Option<String>,
    /// Why a waiting job is not running.
    pub waiting_for: Option<String>,
    pub progress: Option<Json>,
    pub checkpoint: Option<Json>,
    pub key: Option<String>,
    pub group: Option<String>,
    /// The first 1,000 parents.
    pub after: Vec<JobId>,
    pub attributes: Option<Json>,
    pub timeout: Option<Span>,
    pub worker: Option<String>,
    pub created_at: Timestamp,
    /// When the job became, or becomes, ready.
    pub run_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub lease_expires_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    /// Oldest first. Past 100 events the oldest are dropped.
    pub history: Vec<Event>,
    /// For a job of a runtime.
    pub run: Option<super::Run>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub at: Timestamp,
    /// Such as `enqueued`, `claimed`, `completed`, `failed`, `expired`, `released`, `cancelled` or `retried`.
    pub event: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

/// Picks the jobs that meet every condition given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct JobFilter {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<JobState>,
    /// Text that the error contains.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// A kind of error, as the dashboard's failures page groups them and names them in its links.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_kind: Option<String>,
    /// Text that the payload, result or error contains.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The jobs that this one comes after.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parents_of: Option<JobId>,
    /// The jobs that come after this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub children_of: Option<JobId>,
}

impl JobFilter {
    /// Whether it asks for nothing else, so that an index alone answers it.
    pub fn is_by_queue_and_state(&self) -> bool {
        *self == Self { queue: self.queue.clone(), state: self.state, ..Self::default() }
    }
}

/// Which page of a list to read. In a query string it stands beside a [`JobFilter`].
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct JobQuery {
    /// The `next_cursor` of the page before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<JobId>,
    /// 100 by default, and at most 1,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<usize>,
    #[serde(default)]
    #[param(inline, required = false)]
    pub order: Order,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    #[default]
    Oldest,
    Newest,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JobPage {
    pub jobs: Vec<Job>,
    /// Null on the last page. A page before it may be short, or even empty, when jobs are large or matches rare.
    pub next_cursor: Option<JobId>,
}

/// How many jobs a bulk action changed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Affected {
    pub count: u64,
}

/// Waits until at least one of some jobs has finished.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitForJobs {
    /// At most 1,000.
    #[serde(deserialize_with = "limits::batch")]
    pub ids: Vec<JobId>,
    #[serde(default)]
    pub wait: Span,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Finished {
    /// Those that have finished, by id, as far as they fit in 16 MiB.
    pub jobs: Vec<Job>,
    /// Those that do not exist, or no longer do.
    pub missing: Vec<JobId>,
}
