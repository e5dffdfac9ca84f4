use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::run::{Phase, ResultsPath, RuntimeId, StepStatus};

/// The latest attempt of a job that a runtime serves.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Run {
    /// Relative to the runtime's `results`. The run's files are under `PREFIX/RUNTIME_ID/`.
    pub results_prefix: ResultsPath,
    /// Null until the run begins, or until an adopted run has been found.
    pub runtime_id: Option<RuntimeId>,
    pub phase: Phase,
    pub shards: Option<u32>,
    /// Launched by something else, and only followed.
    pub adopted: bool,
    /// Why the run is not moving.
    pub note: Option<String>,
}

/// Sets the id of an adopted run, unless it has another than the one that this `replaces`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SetRuntimeId {
    pub runtime_id: RuntimeId,
    pub replaces: Option<RuntimeId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RunSteps {
    pub shards: Vec<RunStep>,
    pub finalizer: RunStep,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RunStep {
    /// `shard_NN` or `finalizer`.
    pub name: String,
    /// The path of its log among the run's files.
    pub log: String,
    #[serde(flatten)]
    pub status: StepStatus,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct RunFiles {
    /// By path.
    pub files: Vec<RunFile>,
    /// Null on the last page.
    pub next_cursor: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RunFile {
    /// Relative to the run's directory.
    pub path: String,
    pub size: u64,
    pub modified_at: Timestamp,
}
