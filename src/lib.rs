//! workmesh: a durable job server on PostgreSQL, built as a supervised mesh of actors.

pub mod actors;
pub mod api;
pub mod apps;
pub mod cli;
pub mod client;
pub mod config;
pub mod http;
pub mod logging;
pub mod model;
pub mod process;
pub mod runtimes;
pub mod server;
pub mod spool;
pub mod store;
pub mod supervision;
pub mod tls;
pub mod worker;
