//! The actors, one to a file.

pub mod database;
