//! The sizes beyond which a request is refused.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

const MIB: usize = 1024 * 1024;

/// One payload, result or checkpoint.
pub const JSON_BYTES: usize = MIB;
/// Arrays and objects inside one another, in a payload, result or checkpoint.
pub const JSON_DEPTH: usize = 100;
pub const KEY_BYTES: usize = 1024;
pub const GROUP_BYTES: usize = 256;
/// Jobs enqueued, claimed or settled by one request.
pub const BATCH: usize = 10_000;
/// One request body.
pub const BODY_BYTES: usize = 64 * MIB;
/// What is kept of an attempt's error. A longer one loses its middle.
pub const ERROR_BYTES: usize = 16 * 1024;
/// Jobs on one page of a list.
pub const PAGE: usize = 1_000;
/// The longest that one request waits, in seconds. A longer `wait` is cut to this.
pub const WAIT_SECS: u64 = 300;
/// The parents of one job.
pub const PARENTS: usize = 250_000;

/// How the error of [`batch`] and [`parents`] begins.
pub const TOO_MANY: &str = "the array has more entries than the limit of";

/// Reads an array, and stops at the limit: a body of tiny entries would otherwise take many times its size in memory.
pub fn batch<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    deserializer.deserialize_seq(AtMost(BATCH, PhantomData))
}

pub fn parents<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    deserializer.deserialize_seq(AtMost(PARENTS, PhantomData))
}

struct AtMost<T>(usize, PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for AtMost<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Vec<T>, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = array.next_element()? {
            if entries.len() == self.0 {
                return Err(A::Error::custom(format_args!("{TOO_MANY} {}", self.0)));
            }
            entries.push(entry);
        }
        Ok(entries)
    }
}
