//! `[pipelines.NAME]`, as written. `actors::pipeline::Plan` checks the graph and fills in the defaults.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytesize::ByteSize;
use serde::Deserialize;

use crate::model::Span;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PipelineConfig {
    /// Holds `spool/` and the terminal directories. A pipeline without one runs jobs that have no file.
    pub dir: Option<PathBuf>,
    pub inbox: Option<PathBuf>,
    /// How long a file in the inbox must stay unchanged before it is taken.
    pub inbox_settle: Option<Span>,
    pub keep_paths: bool,
    /// How long a file is known for taken, from the last time that it was offered.
    pub remember_for: Option<Span>,
    pub max_file_size: Option<ByteSize>,
    pub max_spool_files: Option<u64>,
    /// Files are refused that would leave less than this on the disk.
    pub min_free_space: Option<ByteSize>,
    /// Stages that an application supplies. `stages` adds to them, and overrides them setting by setting.
    pub preset: Option<String>,
    pub first: Option<String>,
    pub stages: BTreeMap<String, StageConfig>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StageConfig {
    pub builtin: Option<String>,
    pub command: Option<Vec<String>>,
    /// Keeps the command alive, and exchanges a JSON line with it for each job.
    pub persistent: bool,
    /// Gives a command for each job the whole request on standard input, as a persistent one gets it.
    pub envelope: bool,
    pub workers: Option<usize>,
    pub capacity: Option<usize>,
    pub timeout: Option<Span>,
    pub max_memory: Option<ByteSize>,
    /// A stage, or with a trailing slash a terminal directory.
    pub next: Option<String>,
    pub routes: BTreeMap<String, String>,
}

impl StageConfig {
    /// This stage, with what it leaves unsaid taken from a preset's stage of the same name.
    pub fn over(mut self, mut preset: Self) -> Self {
        if self.builtin.is_none() && self.command.is_none() {
            (self.builtin, self.command) = (preset.builtin, preset.command);
        }
        preset.routes.append(&mut self.routes);
        Self {
            workers: self.workers.or(preset.workers),
            capacity: self.capacity.or(preset.capacity),
            timeout: self.timeout.or(preset.timeout),
            max_memory: self.max_memory.or(preset.max_memory),
            next: self.next.or(preset.next),
            routes: preset.routes,
            ..self
        }
    }
}
