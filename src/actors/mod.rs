//! The actors, one to a file.

pub mod database;
pub mod watchdog;
