//! Runs: work that outlives the server, and the names of what it leaves in storage.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Json;

pub const MAX_SHARDS: u32 = 1000;
const MAX_INPUTS: usize = 100;
/// Leaves room for a run's own names within the 1,024 bytes that S3 and Azure allow.
const MAX_PATH_BYTES: usize = 900;
/// The longest file name that most file systems take.
const MAX_SEGMENT_BYTES: usize = 255;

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

/// Names one attempt of a run, both in the runtime and in storage.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(example = "job-0123456789abcdef0123456789abcdef")]
pub struct RuntimeId(String);

impl RuntimeId {
    pub fn random() -> Self {
        Self(format!("job-{:032x}", rand::random::<u128>()))
    }
}

impl TryFrom<String> for RuntimeId {
    type Error = InvalidRun;

    fn try_from(text: String) -> Result<Self, InvalidRun> {
        let is_hex =
            |digits: &str| digits.len() == 32 && digits.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
        if text.strip_prefix("job-").is_some_and(is_hex) { Ok(Self(text)) } else { Err(InvalidRun::RuntimeId(text)) }
    }
}

/// A path that cannot leave the results root. It has no slash at either end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(example = "2026/07/14/42")]
pub struct ResultsPath(String);

impl ResultsPath {
    pub fn join(&self, rest: &Self) -> Self {
        Self(format!("{self}/{rest}"))
    }

    /// The directory of the run `id` under this prefix.
    pub fn run_dir(&self, id: &RuntimeId) -> Self {
        Self(format!("{self}/{id}"))
    }

    pub fn file_name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or(&self.0)
    }

    /// What follows this directory in `path`. Whole segments match, so `abc2/x` is not under `abc`.
    pub fn strip_from<'a>(&self, path: &'a str) -> Option<&'a str> {
        path.strip_prefix(&self.0)?.strip_prefix('/')
    }
}

impl TryFrom<String> for ResultsPath {
    type Error = InvalidRun;

    fn try_from(text: String) -> Result<Self, InvalidRun> {
        let path = text.strip_suffix('/').unwrap_or(&text);
        let any_segment = |test: fn(&str) -> bool| path.split('/').any(test);
        let problem = if text.starts_with('/') || text.contains("://") {
            "it must be relative"
        } else if any_segment(|segment| matches!(segment, "" | "." | "..")) {
            "it has an empty, `.` or `..` segment"
        } else if path.chars().any(|c| c == '\\' || c.is_control()) {
            "it has a backslash or a control character"
        } else if path.len() > MAX_PATH_BYTES || any_segment(|segment| segment.len() > MAX_SEGMENT_BYTES) {
            "it is longer than 900 bytes, or one segment is longer than 255"
        } else {
            return Ok(Self(path.to_owned()));
        };
        Err(InvalidRun::Path(text.chars().take(200).collect(), problem))
    }
}

macro_rules! checked_text {
    ($($name:ty),*) => {$(
        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = InvalidRun;

            fn from_str(text: &str) -> Result<Self, InvalidRun> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    )*};
}
checked_text!(RuntimeId, ResultsPath);

/// The runtime ids that `paths` show as direct children of `prefix`.
///
/// The id is found relative to the prefix and never at a fixed position, so the depth of the prefix does not matter.
pub fn runtime_ids<'a>(prefix: &ResultsPath, paths: impl IntoIterator<Item = &'a str>) -> BTreeSet<RuntimeId> {
    paths.into_iter().filter_map(|path| prefix.strip_from(path)?.split('/').next()?.parse().ok()).collect()
}

/// Where under the results root a new job's runs go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    /// `YYYY/MM/DD/JOB`, by the day of submission in UTC.
    #[default]
    Dated,
    /// `JOB`.
    Flat,
}

impl Layout {
    pub fn prefix(self, job: impl fmt::Display, submitted_at: Timestamp) -> ResultsPath {
        ResultsPath(match self {
            Self::Dated => format!("{}/{job}", submitted_at.strftime("%Y/%m/%d")),
            Self::Flat => job.to_string(),
        })
    }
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
    use proptest::prelude::*;

    use super::*;

    const ID: &str = "job-0123456789abcdef0123456789abcdef";

    fn found(prefix: &str, paths: &[String]) -> Vec<String> {
        runtime_ids(&prefix.parse().unwrap(), paths.iter().map(String::as_str))
            .iter()
            .map(|id| id.to_string())
            .collect()
    }

    #[test]
    fn the_id_is_found_under_a_prefix_of_any_depth() {
        for prefix in ["42", "2026/07/14/42", "a/b/c/d/e/f", "job-ffffffffffffffffffffffffffffffff/42"] {
            let paths = [format!("{prefix}/{ID}/metadata/SUCCESS.txt"), format!("{prefix}/{ID}")];
            assert_eq!(found(prefix, &paths), [ID], "{prefix}");
            assert_eq!(found(&format!("{prefix}/"), &paths), [ID], "{prefix}/");
        }
    }

    #[test]
    fn only_a_direct_child_with_an_exact_name_is_an_id() {
        let paths = [
            format!("abc2/{ID}/x"),
            format!("abc/deeper/{ID}/x"),
            format!("abc/{ID}0/x"),
            format!("abc/{ID}.bak"),
            format!("abc/{}/x", ID.to_uppercase()),
            "abc/job-1/x".into(),
            "abc".into(),
        ];
        assert_eq!(found("abc", &paths), [""; 0]);
    }

    #[test]
    fn paths_that_leave_the_root_are_refused() {
        let long = "x".repeat(256);
        for path in ["", "/", "/etc", "..", "../x", "a/../../x", "a/./b", "a//b", "a\\..\\b", "a\0", "s3://b/x", &long]
        {
            assert!(path.parse::<ResultsPath>().is_err(), "{path:?}");
        }
        assert_eq!("a b/é..x/".parse::<ResultsPath>().unwrap().as_str(), "a b/é..x");
    }

    #[test]
    fn a_dated_prefix_takes_the_day_in_utc() {
        let submitted_at = "2026-07-13T23:30:00-02:00".parse().unwrap();
        assert_eq!(Layout::Dated.prefix(42, submitted_at).as_str(), "2026/07/14/42");
        assert_eq!(Layout::Flat.prefix(42, submitted_at).as_str(), "42");
    }

    #[test]
    fn options_that_contradict_themselves_are_refused() {
        let check = |json: &str| serde_json::from_str::<RunOptions>(json).unwrap().check();
        assert_eq!(check(r#"{"shards": 0}"#), Err(InvalidRun::Shards(0)));
        assert_eq!(check(r#"{"shards": 1001}"#), Err(InvalidRun::Shards(1001)));
        assert!(check(&format!(r#"{{"runtime_id": "{ID}"}}"#)).is_err());
        assert!(check(r#"{"inputs": ["a/q.fa", "b/q.fa"]}"#).is_err());
        assert_eq!(check(r#"{"shards": 1000, "inputs": ["a/q.fa", "a/r.fa"]}"#), Ok(()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(5), ..Default::default() })]

        #[test]
        fn an_accepted_path_only_descends(text in r"[a./\\]{0,8}") {
            if let Ok(path) = text.parse::<ResultsPath>() {
                let descends = |part| matches!(part, std::path::Component::Normal(_));
                prop_assert!(std::path::Path::new(path.as_str()).components().all(descends));
            }
        }
    }
}
