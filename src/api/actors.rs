use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{Restart, Strategy};

/// The supervision tree, each supervisor before its children.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Actors {
    pub actors: Vec<ActorReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ActorReport {
    pub name: String,
    pub parent: Option<String>,
    pub state: ActorState,
    pub restart: Restart,
    /// Only a supervisor has one.
    pub strategy: Option<Strategy>,
    pub restarts: u64,
    pub last_exit: Option<String>,
    pub last_exit_at: Option<Timestamp>,
    pub mailbox: MailboxReport,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ActorState {
    Starting,
    Running,
    Restarting,
    Stopped,
}

/// The counts run from the actor's first start, across restarts.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct MailboxReport {
    pub depth: usize,
    pub capacity: usize,
    pub handled: u64,
    /// Messages turned away because the mailbox was full or the actor was down.
    pub refused: u64,
    /// Time that messages spent in the mailbox.
    pub wait_ns: u64,
    /// Time that the actor spent working.
    pub busy_ns: u64,
    /// Time that the actor spent waiting for room in another's mailbox.
    pub blocked_ns: u64,
    pub uptime_ns: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RestartActor {
    pub name: String,
}
