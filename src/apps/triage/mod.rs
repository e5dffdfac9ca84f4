//! The triage application: built-in stages that identify, describe and sort files.

pub mod classify;
pub mod discover;
pub mod metadata;
#[cfg(test)]
mod samples;
pub mod text;
