use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Which children a supervisor restarts when one of them exits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    /// That child alone.
    OneForOne,
    /// That child, and those started after it.
    RestForOne,
    OneForAll,
}

/// After which exits a child is started again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Restart {
    /// After any.
    Permanent,
    /// After a panic or a failure.
    Transient,
    /// After none.
    Temporary,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Policy {
    pub strategy: Strategy,
    pub restart: Restart,
    /// One restart more than this `within` the window fails the supervisor itself.
    pub max_restarts: usize,
    pub within: Duration,
    pub min_backoff: Duration,
    pub max_backoff: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            strategy: Strategy::OneForOne,
            restart: Restart::Permanent,
            max_restarts: 5,
            within: Duration::from_secs(30),
            min_backoff: Duration::from_millis(100),
            max_backoff: Duration::from_secs(10),
        }
    }
}

impl Policy {
    /// The wait before restarting a child that had already failed `earlier_failures` times in a row.
    pub fn backoff(&self, earlier_failures: u32) -> Duration {
        self.min_backoff.saturating_mul(2u32.saturating_pow(earlier_failures)).min(self.max_backoff)
    }
}
