//! Runs: work that outlives the server.

mod names;

use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::names::{Layout, ResultsPath, RuntimeId, runtime_ids};
use super::Json;

pub const MAX_SHARDS: u32 = 1000;
const MAX_INPUTS: usize = 100;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidRun {
    #[error("{0:?} is not a runtime id, which is `job-` and 32 lower-case hex digits")]
    RuntimeId(String),
    #[error("{0:?} is not a path inside the results root: {1}")]
    Path(String, &'static str),
    #[error("shards must be from 1 to {MAX_SHARDS}, not {0}")]
    Shards(u32),
    #[error("{0}")]
    Options(String),
}

/// The `run` option of a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RunOptions {
    /// In place of the runtime's own number of shards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shards: Option<u32>,
    /// Files under the results root, which every shard finds by name in `WORKMESH_INPUT_DIR`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<ResultsPath>,
    /// Adopts the run that something else launched under this prefix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub results_prefix: Option<ResultsPath>,
    /// Which run under `results_prefix`. Left out, it is found in storage.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime_id: Option<RuntimeId>,
}

impl RunOptions {
    pub fn parse(json: &Json) -> Result<Self, String> {
        let options = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json.text()));
        let options: Self = options.map_err(|error| format!("run: {error}"))?;
        options.check().map_err(|error| format!("run: {error}"))?;
        Ok(options)
    }

    fn check(&self) -> Result<(), InvalidRun> {
        self.shards.map(check_shards).transpose()?;
        let names: BTreeSet<_> = self.inputs.iter().map(ResultsPath::file_name).collect();
        let problem = if self.inputs.len() > MAX_INPUTS {
            format!("a run takes at most {MAX_INPUTS} inputs")
        } else if names.len() < self.inputs.len() {
            "two inputs have the same file name".into()
        } else if self.runtime_id.is_some() && self.results_prefix.is_none() {
            "runtime_id names a run to adopt, so it needs results_prefix".into()
        } else {
            return Ok(());
        };
        Err(InvalidRun::Options(problem))
    }
}

pub fn check_shards(shards: u32) -> Result<(), InvalidRun> {
    if (1..=MAX_SHARDS).contains(&shards) { Ok(()) } else { Err(InvalidRun::Shards(shards)) }
}

/// One process or pod of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    Shard(u32),
    Finalizer,
}

impl Step {
    /// The shards in order, and then the finalizer.
    pub fn all(shards: u32) -> impl Iterator<Item = Self> {
        (0..shards).map(Self::Shard).chain([Self::Finalizer])
    }
}

/// The step's name in storage and in errors.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shard(index) => write!(f, "shard_{index:02}"),
            Self::Finalizer => f.write_str("finalizer"),
        }
    }
}

/// What a step last said about itself. It is for people to read: no verdict rests on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StepStatus {
    pub state: StepState,
    /// From 0 to 1, as the command last wrote it to `WORKMESH_PROGRESS_FILE`.
    pub progress: Option<f64>,
    pub tries: u32,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepState {
    #[default]
    Pending,
    Running,
    Completed,
    Failed,
    Stopped,
}

/// How far one attempt of a run has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// The job has not had its turn yet.
    Pending,
    /// The run's identity is committed, and the runtime may or may not have heard of it.
    Launching,
    Running,
    Finalizing,
    Completed,
    Failed,
    /// The runtime has nothing left and no marker came. One that comes later still counts.
    Lost,
    /// Stopped at its timeout. A marker that comes later still counts.
    TimedOut,
    Cancelled,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Phase {
    pub fn is_active(self) -> bool {
        matches!(self, Self::Launching | Self::Running | Self::Finalizing)
    }

    /// Whether the run ended for want of a marker, so that a late one repairs it.
    pub fn awaits_late_marker(self) -> bool {
        matches!(self, Self::Lost | Self::TimedOut)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "job-0123456789abcdef0123456789abcdef";

    #[test]
    fn options_that_contradict_themselves_are_refused() {
        let check = |json: &str| serde_json::from_str::<RunOptions>(json).unwrap().check();
        assert_eq!(check(r#"{"shards": 0}"#), Err(InvalidRun::Shards(0)));
        assert_eq!(check(r#"{"shards": 1001}"#), Err(InvalidRun::Shards(1001)));
        assert!(check(&format!(r#"{{"runtime_id": "{ID}"}}"#)).is_err());
        assert!(check(r#"{"inputs": ["a/q.fa", "b/q.fa"]}"#).is_err());
        assert_eq!(check(r#"{"shards": 1000, "inputs": ["a/q.fa", "a/r.fa"]}"#), Ok(()));
    }
}
