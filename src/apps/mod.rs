#[cfg(feature = "triage")]
pub mod triage;
