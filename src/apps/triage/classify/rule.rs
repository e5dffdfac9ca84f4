//! Signatures from the config, as `workmesh discover` proposes them.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::{fmt, io};

use serde::{Deserialize, Deserializer, de};

/// Files that hold `bytes` at `offset` have the type `mime`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    pub mime: String,
    #[serde(default)]
    pub offset: u32,
    #[serde(rename = "hex", deserialize_with = "from_hex")]
    pub bytes: Vec<u8>,
}

impl Rule {
    pub(super) fn matches(&self, head: &[u8], file: &File) -> io::Result<bool> {
        let start = self.offset as usize;
        if let Some(found) = head.get(start..start + self.bytes.len()) {
            return Ok(found == self.bytes);
        }
        let mut found = vec![0; self.bytes.len()];
        Ok(file.read_at(&mut found, self.offset.into())? == found.len() && found == self.bytes)
    }
}

/// The rule as it is written in the config.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { mime, offset, bytes } = self;
        write!(f, "[[triage.rules]]\nmime = \"{mime}\"\noffset = {offset}\nhex = \"{}\"", hex::encode(bytes))
    }
}

fn from_hex<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    let text = String::deserialize(deserializer)?;
    match hex::decode(text.replace(' ', "")) {
        Ok(bytes) if !bytes.is_empty() => Ok(bytes),
        _ => Err(de::Error::custom(format!("{text:?} is not a run of bytes in hex, such as \"41 43 4d 45\""))),
    }
}
