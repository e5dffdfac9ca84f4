use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{JobState, QueueName, QueueSettings};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Queue {
    pub name: QueueName,
    pub settings: QueueSettings,
    /// The settings that the config file sets, which cannot be patched.
    pub fixed: Vec<String>,
    pub counts: Counts,
    /// Whether any scheduled job waits for a retry, as opposed to its first attempt.
    pub retrying: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Queues {
    pub queues: Vec<Queue>,
}

/// Jobs by state. Those in a buffer count as running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Counts {
    pub scheduled: i64,
    pub blocked: i64,
    pub ready: i64,
    pub running: i64,
    pub completed: i64,
    pub failed: i64,
    pub cancelled: i64,
}

impl Counts {
    pub fn of(&self, state: JobState) -> i64 {
        match state {
            JobState::Scheduled => self.scheduled,
            JobState::Blocked => self.blocked,
            JobState::Ready => self.ready,
            JobState::Running => self.running,
            JobState::Completed => self.completed,
            JobState::Failed => self.failed,
            JobState::Cancelled => self.cancelled,
        }
    }
}

/// What one node holds in memory. Applications add fields of their own.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub status: String,
    pub version: String,
    /// Whether this node hears notifications. If not, it polls.
    pub listening: bool,
    /// The queues that have an actor on this node.
    pub queues: BTreeMap<QueueName, QueueStatus>,
    #[serde(flatten)]
    #[schema(ignore)]
    pub apps: serde_json::Map<String, serde_json::Value>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct QueueStatus {
    /// Jobs leased ahead of demand.
    pub buffered: usize,
    /// Refills that brought jobs.
    pub refills: u64,
    /// Claims that wait for a job.
    pub waiting: usize,
}
