//! Turns the names that people give files into names that are safe to use on our disk.

use std::ffi::OsStr;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const TOKEN_LENGTH: usize = 32;
/// Leaves room, within a file system's 255 bytes, for a token or a job's id and for two `.json`.
const LONGEST_NAME: usize = 200;
const LONGEST_FOLDER: usize = 1024;

/// A file's name in `spool/`: a token, a dash, and its own name made safe. It is never a path, an option or two lines.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SpoolName(Arc<str>);

impl SpoolName {
    /// The same `key` and `name` always give the same result. Without a key, no two calls do.
    pub fn new(name: &str, key: Option<&str>) -> Self {
        let token = key.map_or_else(random_token, |key| hex::encode(&Sha256::digest(key)[..TOKEN_LENGTH / 2]));
        Self(format!("{token}-{}", file_name(name)).into())
    }

    /// The name of `path`, if it is one of ours.
    pub fn of(path: &Path) -> Option<Self> {
        path.file_name()?.to_str()?.to_owned().try_into().ok()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn token(&self) -> &str {
        &self.0[..TOKEN_LENGTH]
    }

    /// The part that came from the file's own name.
    pub fn plain(&self) -> &str {
        &self.0[TOKEN_LENGTH + 1..]
    }
}

impl TryFrom<String> for SpoolName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_token = |token: &str| token.len() == TOKEN_LENGTH && token.bytes().all(|byte| byte.is_ascii_hexdigit());
        match text.split_once('-') {
            Some((token, name)) if is_token(token) && file_name(name) == name => Ok(Self(text.into())),
            _ => Err(format!("{text:?} is not the name of a file in the spool")),
        }
    }
}

pub(super) fn random_token() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// A name or path as text, with each byte that is not UTF-8 written as `%XX`, so that different names stay different.
pub fn readable(name: impl AsRef<OsStr>) -> String {
    let mut text = String::new();
    for chunk in name.as_ref().as_encoded_bytes().utf8_chunks() {
        text.push_str(chunk.valid());
        chunk.invalid().iter().for_each(|byte| write!(text, "%{byte:02X}").expect("a string grows"));
    }
    text
}

/// The folders in `path`, as a relative path that cannot climb.
pub(super) fn folders(path: &str) -> PathBuf {
    let mut length = 0;
    let fitting = components(path).take_while(|component| {
        length += component.len() + 1;
        length <= LONGEST_FOLDER
    });
    fitting.collect()
}

fn file_name(name: &str) -> String {
    components(name).next_back().unwrap_or_else(|| "unnamed".to_owned())
}

fn components(path: &str) -> impl DoubleEndedIterator<Item = String> {
    path.split(['/', '\\']).filter(|part| !matches!(*part, "" | "." | "..")).map(|part| {
        let part = part.replace(char::is_control, "_");
        let (stem, extension) = split_extension(&part);
        format!("{}{extension}", &stem[..stem.floor_char_boundary(LONGEST_NAME - extension.len())])
    })
}

/// `("photo", ".jpg")`. A dot that begins the name, or is far from its end, starts no extension.
pub(super) fn split_extension(name: &str) -> (&str, &str) {
    name.split_at(name.rfind('.').filter(|&dot| dot > 0 && name.len() - dot <= 16).unwrap_or(name.len()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;
    use std::path::Component;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn awkward_names_stay_recognisable() {
        let long = format!("{}.jpg", "é".repeat(200));
        let cut = format!("{}.jpg", "é".repeat(98));
        let names = [("../../etc/passwd", "passwd"), ("C:\\a\\b.txt", "b.txt"), ("a\nb", "a_b"), ("..", "unnamed")];
        for (given, plain) in names.into_iter().chain([(&*long, &*cut)]) {
            assert_eq!(SpoolName::new(given, None).plain(), plain);
        }
        assert_eq!(readable(OsStr::from_bytes(b"caf\xe9.txt")), "caf%E9.txt");
    }

    #[test]
    fn a_payload_cannot_name_a_file_outside_the_spool() {
        for text in ["../secret".to_owned(), format!("{}-/../../secret", "0".repeat(32)), String::new()] {
            assert!(SpoolName::try_from(text).is_err());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_name_becomes_a_safe_one(given in "[-./\\\\\\n\\x00aé日]{0,300}|[.aé]{150,300}") {
            let name = SpoolName::new(&given, None);
            prop_assert!(name.as_str().len() <= 255 && !name.as_str().contains(['/', '\n', '\0']));
            prop_assert_eq!(SpoolName::of(Path::new(name.as_str())), Some(name));
            prop_assert!(folders(&given).components().all(|part| matches!(part, Component::Normal(_))));
        }
    }
}
