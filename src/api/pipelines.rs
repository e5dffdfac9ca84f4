//! Files on their way into a pipeline, and how its stages are doing.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::model::{JobId, JobState};

/// What the sender says of an uploaded file.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Upload {
    /// The file's name. In a multipart body each part has its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Where the file came from. It is only recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_path: Option<String>,
    /// Where `keep_paths` puts the file below a terminal directory. By default, the folders in its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modified_at: Option<Timestamp>,
    /// A pipeline takes one file per key and name, within its `remember_for`. A repeat returns the first one's job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

/// The file and its job are both on disk.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Accepted {
    /// Of a multipart body, the first file's job.
    pub id: JobId,
    pub duplicate: bool,
    /// Of a multipart body, the job of every file in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ids: Vec<JobId>,
}

/// Asks which files a pipeline has already taken, so that they need not be sent.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FindFiles {
    /// At most 1,000.
    pub files: Vec<FileKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FileKey {
    pub name: String,
    pub key: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FoundFiles {
    /// For each file that was asked about, its job, or null if it is new.
    pub files: Vec<Option<FoundFile>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct FoundFile {
    pub id: JobId,
    /// Null once the job is no longer kept.
    pub state: Option<JobState>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Room {
    /// The size of the file, in bytes.
    #[serde(default)]
    pub size: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DuplicatesQuery {
    /// The `next_cursor` of the page before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

/// Files with equal content, a hundred groups to a page.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Duplicates {
    pub groups: Vec<EqualFiles>,
    pub next_cursor: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EqualFiles {
    pub sha256: String,
    pub size: u64,
    pub count: u64,
    /// The first hundred.
    pub files: Vec<TakenFile>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TakenFile {
    pub id: JobId,
    /// Its source path, or else its original name.
    pub source: String,
    /// Where it was filed, for as long as its job is kept.
    pub path: Option<String>,
}

/// This node's pipelines. The counts run from its start.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Stats {
    pub pipelines: BTreeMap<String, PipelineStats>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PipelineStats {
    /// Why this node is not running the pipeline, if it is not.
    pub refused: Option<String>,
    pub first: String,
    /// Files in `spool/`. Null for a pipeline without files.
    pub spooled: Option<u64>,
    /// How many files have reached each terminal directory, which is named with its slash.
    pub terminals: BTreeMap<String, u64>,
    pub stages: BTreeMap<String, StageStats>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StageStats {
    /// Jobs in the stage's mailbox.
    pub depth: usize,
    pub capacity: usize,
    pub workers: usize,
    /// Jobs that the stage passed on.
    pub processed: u64,
    pub failed: u64,
    /// Time spent working, summed over the workers.
    pub busy_ns: u64,
    /// Time spent waiting for room in the next mailbox, summed over the workers.
    pub blocked_ns: u64,
    /// The share of the workers' time that they have spent working lately, from 0 to 1.
    pub utilization: f64,
    /// A stage, or with a slash a terminal directory.
    pub next: String,
    pub routes: BTreeMap<String, String>,
}
