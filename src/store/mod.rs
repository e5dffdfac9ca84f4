//! PostgreSQL: where it is, how to reach it, and what is kept in it.

pub mod cluster;
pub mod data_dir;
pub mod target;
