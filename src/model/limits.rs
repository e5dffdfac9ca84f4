//! The sizes beyond which a request is refused.

const MIB: usize = 1024 * 1024;

/// One payload, result or checkpoint.
pub const JSON_BYTES: usize = MIB;
/// Arrays and objects inside one another, in a payload, result or checkpoint.
pub const JSON_DEPTH: usize = 100;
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
