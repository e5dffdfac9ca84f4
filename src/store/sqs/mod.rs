//! What Amazon SQS has beyond jobs and queues.

mod messages;
mod moves;
mod queues;

pub use messages::{Delivery, Standing, Times};
pub use moves::MoveTask;
pub use queues::{Listing, Patch, SqsQueue};
