//! The integration tests: one binary, a module per feature, on a real PostgreSQL. Run them with `scripts/test`.

pub mod harness;

mod access;
mod cli;
mod database_tls;
mod jobs;
mod leases;
mod persistent;
mod private_cluster;
mod process;
mod server_tls;
mod sign_in;
mod single_flight;
mod watchdog;
