//! The integration tests: one binary, a module per feature.

mod persistent;
mod process;
