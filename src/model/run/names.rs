//! What a run is called, and where it lies in storage.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::InvalidRun;

/// Leaves room for a run's own names within the 1,024 bytes that S3 and Azure allow.
const MAX_PATH_BYTES: usize = 900;
/// The longest file name that most file systems take.
const MAX_SEGMENT_BYTES: usize = 255;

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
