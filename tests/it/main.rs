//! The integration tests: one binary, a module per feature, on a real PostgreSQL. Run them with `scripts/test`.

pub mod harness;

mod access;
mod backup;
mod bad_input;
mod campaigns;
mod cli;
mod clients;
mod database_tls;
mod deploy;
mod faults;
mod fuzz;
mod jobs;
mod keys;
mod leases;
mod limits;
mod model_based;
mod nice;
mod nodes;
mod outages;
mod overload;
mod persistent;
mod pgbouncer;
mod pipelines;
mod private_cluster;
mod process;
mod runs;
mod schedules;
mod server_tls;
mod serving;
mod sign_in;
mod single_flight;
mod source;
mod sql_enqueue;
mod sqs;
mod watchdog;
mod workflows;
