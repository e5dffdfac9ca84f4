//! What is known of a file: the payload of its job, and the findings that its sidecar adds.

use std::fmt;

use jiff::Timestamp;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::SpoolName;

/// The sidecar's own fields. Stages' outputs stand beside them, so no stage may take one of these names.
pub const SIDECAR_FIELDS: [&str; 11] = [
    "job_id",
    "spool_name",
    "path",
    "sidecar",
    "original_name",
    "source_path",
    "folder",
    "modified_at",
    "size",
    "sha256",
    "error",
];

/// What the sender says of a file. It is recorded as given, and made safe wherever it becomes a path.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Origin {
    pub original_name: String,
    pub source_path: Option<String>,
    /// Where `keep_paths` puts the file below a terminal directory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    pub modified_at: Option<Timestamp>,
}

/// The payload of a file's job.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FileRecord {
    pub spool_name: SpoolName,
    #[serde(flatten)]
    pub origin: Origin,
    pub size: u64,
    pub sha256: String,
}

/// Each stage's output under its name, in the order that they ran and exactly as they wrote it.
#[derive(Debug, Clone, Default)]
pub struct Findings(Vec<(String, Box<RawValue>)>);

impl Findings {
    pub fn push(&mut self, stage: &str, output: Box<RawValue>) {
        self.0.push((stage.to_owned(), output));
    }

    /// About how long they are as JSON.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(stage, output)| stage.len() + output.get().len()).sum()
    }

    /// The latest output that reads as a `T`, whatever its stage is called.
    pub fn latest<'f, T: Deserialize<'f>>(&'f self) -> Option<T> {
        self.0.iter().rev().find_map(|(_, output)| serde_json::from_str(output.get()).ok())
    }
}

impl Serialize for Findings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(stage, output)| (stage, output)))
    }
}

impl<'de> Deserialize<'de> for Findings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Findings {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("outputs by stage")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut outputs: A) -> Result<Self, A::Error> {
        while let Some(entry) = outputs.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}
