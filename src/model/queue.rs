use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::name::{check_name, checked_text};
use super::{Span, limits};

/// 1 to 128 letters, digits, `_`, `-`, `.` or `:`, not beginning with `.` or `:`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(value_type = String, pattern = "^[A-Za-z0-9_-][A-Za-z0-9_.:-]{0,127}$")]
pub struct QueueName(Arc<str>);

checked_text!(QueueName, |name| check_name("queue", name));

/// A queue's settings. In the config file and in a patch, those left out keep their value; a patch resets one to
/// its default with `null`. In a reply the defaults are filled in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct QueueSettings {
    /// How long a job stays with a worker that sends no heartbeat. 60 s by default.
    pub lease_for: Option<Span>,
    /// 10 by default.
    pub max_attempts: Option<i32>,
    pub backoff: Option<Backoff>,
    /// The longest that one attempt may run, heartbeats or not.
    pub timeout: Option<Span>,
    /// How long completed and cancelled jobs are kept. 7 days by default.
    pub retention: Option<Span>,
    pub buffer: Option<Buffer>,
    pub paused: Option<bool>,
    /// The most jobs that run at once, across all nodes.
    pub concurrency: Option<i32>,
    pub rate: Option<Rate>,
    /// The most jobs of one group that run at once. 1 also gives strict order.
    pub group_concurrency: Option<i32>,
    /// For how long after it has finished a job still holds its key.
    pub key_window: Option<Span>,
    /// Enqueueing is refused while this many jobs wait.
    pub max_depth: Option<i64>,
}

/// The wait before a retry doubles from `min` (1 s by default) up to `max` (1 h), with jitter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Backoff {
    pub min: Option<Span>,
    pub max: Option<Span>,
}

/// Lease `amount` jobs ahead of demand once no more than `threshold` are left in memory.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Buffer {
    pub threshold: usize,
    pub amount: usize,
}

/// No more than `limit` jobs start within any span of length `per`, across all nodes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rate {
    pub limit: i32,
    pub per: Span,
}

impl QueueSettings {
    /// Names the first setting whose value makes no sense.
    pub fn check(&self) -> Result<(), String> {
        let counts = [
            ("max_attempts", self.max_attempts.map(i64::from)),
            ("concurrency", self.concurrency.map(i64::from)),
            ("group_concurrency", self.group_concurrency.map(i64::from)),
            ("rate.limit", self.rate.map(|rate| rate.limit.into())),
            ("max_depth", self.max_depth),
        ];
        if let Some((name, _)) = counts.iter().find(|(_, count)| count.is_some_and(|count| count < 1)) {
            return Err(format!("{name} must be at least 1"));
        }
        let spans = [("lease_for", self.lease_for), ("timeout", self.timeout), ("rate.per", self.rate.map(|r| r.per))];
        if let Some((name, _)) = spans.iter().find(|(_, span)| *span == Some(Span::ZERO)) {
            return Err(format!("{name} must be longer than 0"));
        }
        if let Some(Backoff { min: Some(min), max: Some(max) }) = self.backoff
            && min > max
        {
            return Err(format!("backoff.min ({min}) is longer than backoff.max ({max})"));
        }
        if let Some(Buffer { threshold, amount }) = self.buffer
            && (amount == 0 || amount.max(threshold) > limits::BATCH)
        {
            return Err(format!(
                "buffer.amount must be at least 1, and it and buffer.threshold at most {}",
                limits::BATCH
            ));
        }
        Ok(())
    }

    /// How long a buffered job waits for a claim before it goes back.
    pub fn hold(&self) -> Duration {
        self.lease_for.unwrap_or_default().0.clamp(Duration::from_secs(1), Duration::from_secs(600))
    }
}
