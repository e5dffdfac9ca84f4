use std::fmt;
use std::ops::Not;
use std::str::FromStr;

use jiff::Timestamp;
use serde::de::{IntoDeserializer, value};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Json, QueueName, Span, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct JobId(pub i64);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for JobId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse().map(Self).map_err(|_| format!("{text:?} is not a job id, which is an integer"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Scheduled,
    Blocked,
    Ready,
    Running,
    Completed,
    Failed,
    Cancelled,
}

impl JobState {
    pub const ALL: [Self; 7] =
        [Self::Scheduled, Self::Blocked, Self::Ready, Self::Running, Self::Completed, Self::Failed, Self::Cancelled];

    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Scheduled | Self::Blocked | Self::Ready)
    }

    pub fn is_finished(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for JobState {
    type Err = value::Error;

    fn from_str(text: &str) -> Result<Self, value::Error> {
        Self::deserialize(text.into_deserializer())
    }
}

/// A job to enqueue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a job, such as {\"payload\": ...}")]
pub struct NewJob {
    pub payload: Json,
    /// The job's queue, where it is not the one that the request names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<QueueName>,
    /// Higher goes first. 0 by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_attempts: Option<i32>,
    /// The longest that one attempt may run, heartbeats or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
    /// A queue has one live job per key. A repeat returns that job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// For how long after it has finished the job still holds its key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_window: Option<Span>,
    /// Overwrite the waiting job that holds the key, instead of leaving it as it is.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub replace: bool,
    /// A tenant or an entity. Claims take turns among groups.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// What other jobs of the same array call this one in `after`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The job is blocked until these have completed.
    #[serde(default, skip_serializing_if = "Vec::is_empty", deserialize_with = "limits::parents")]
    pub after: Vec<Parent>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_parent_failure: Option<OnParentFailure>,
    /// An object that travels beside the payload, such as a trace id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attributes: Option<Json>,
    /// For a runtime's queue: `{shards, inputs}`, or `{results_prefix, runtime_id}` to adopt a run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Json>,
}

impl NewJob {
    pub fn new(payload: Json) -> Self {
        Self { payload, ..Self::default() }
    }

    /// Whether anything is set besides the payload and the queue.
    pub fn has_options(&self) -> bool {
        matches!(
            self,
            Self {
                payload: _,
                queue: _,
                priority: None | Some(0),
                delay: None,
                run_at: None,
                max_attempts: None,
                timeout: None,
                key: None,
                key_window: None,
                replace: false,
                group: None,
                name: None,
                after,
                on_parent_failure: None,
                attributes: None,
                run: None,
            } if after.is_empty()
        )
        .not()
    }
}

/// A job's id, or the `name` of a job in the same array.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "a parent is a job's id, or the name of a job in the same array")]
pub enum Parent {
    Id(JobId),
    Name(String),
}

/// What becomes of a blocked job when a parent fails or is cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum OnParentFailure {
    /// Stay blocked until the parent is retried and completes. The default.
    Wait,
    Cancel,
    Run,
}
