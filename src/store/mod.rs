//! PostgreSQL: where it is, how to reach it, and what is kept in it.
//!
//! The rules for jobs are SQL functions, in `migrations/`. Each method of [`Store`] is one statement, and so one
//! transaction and one round trip, and relies on nothing that a connection remembers.

mod activity;
mod campaigns;
pub mod cluster;
mod connection;
mod control;
pub mod data_dir;
mod enqueue;
mod errors;
mod files;
mod migrate;
mod notices;
mod opinions;
mod param;
mod pool;
mod queues;
mod reading;
mod refill;
pub mod runs;
mod schedules;
mod settle;
mod silence;
pub mod sqs;
mod summaries;
pub mod target;
mod tokens;
mod turns;
mod upkeep;

pub use activity::{Activity, Flow, Moved, Window};
pub use control::Action;
pub use enqueue::Arrival;
pub use files::{Binding, NewFile};
pub use migrate::Migration;
pub use notices::{Notice, Notices, Position};
pub use opinions::{Ballot, Prospect, Request, Vote, Voter};
pub use param::{Param, PgType};
pub use pool::{PoolState, Store};
pub use refill::{Leased, Outlook, Refill, Refilled, Slot, Stretch, Survey};
pub use settle::Verdict;
pub use summaries::{Failures, Group, OpenTransaction, QueueSummary, Workflow};
pub use tokens::Credentials;
pub use upkeep::{NodeId, Reaped};

pub type Result<T> = std::result::Result<T, crate::api::Problem>;
