//! Text: whether a file is text, in which encoding, of what type, and what it says.

mod code;
mod encoding;
mod enrich;
mod structure;

use std::fs::File;
use std::io;
use std::time::Instant;

use serde::{Deserialize, Serialize};

pub use encoding::{Encoding, looks_like_text};
pub use enrich::{Enriched, enrich};

/// How much of a file its type and language are judged by.
const SAMPLE: usize = 16 * 1024;

#[derive(Debug, Serialize, Deserialize)]
pub struct Sniffed {
    pub encoding: Encoding,
    pub mime: String,
}

/// The encoding and type of `file`, or `None` if it is not text.
pub fn sniff(file: &File, deadline: Instant) -> io::Result<Option<Sniffed>> {
    let Some(encoding) = Encoding::detect(file, deadline)? else { return Ok(None) };
    let (sample, whole) = encoding.sample(file, SAMPLE)?;
    Ok(Some(Sniffed { encoding, mime: structure::mime(&sample, whole).to_owned() }))
}
