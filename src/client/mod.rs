//! A client for a workmesh server: enqueue jobs, wait for their results, and work on them.
//!
//! ```no_run
//! use workmesh::client::{Assignment, Client, Json, NewJob, Stop};
//!
//! # async fn example() -> anyhow::Result<()> {
//! let client = Client::from_env()?;
//! let squares = client.queue("squares".parse().unwrap());
//!
//! // A producer.
//! let enqueued = squares.enqueue(NewJob { priority: Some(5), ..NewJob::new(Json::of(&12)) }).await?;
//! println!("{:?}", client.wait(enqueued.id).await?.result);
//!
//! // A worker: the same loop as `workmesh work`.
//! let square = async |job: Assignment| job.payload.parse::<i64>().map(|n| n * n);
//! squares.worker().concurrency(8).stop_on(Stop::on_signals()?).run(square).await?;
//! # Ok(())
//! # }
//! ```
//!
//! Once the server has answered a [`Client`], that client waits out a restart or an overload for up to a minute. It
//! repeats a request only where that cannot do anything twice, so an enqueue whose answer was lost is repeated only
//! if every job has a `key`.

mod error;
mod jobs;
mod queue;
mod transport;

pub use error::Error;
pub use queue::QueueClient;
pub use transport::{Client, DEFAULT_URL, Repeat};

pub use crate::model::{JobId, JobState, Json, NewJob, Parent, QueueName, Span};
pub use crate::worker::{Assignment, Report, Stop, Tally, Worker};
