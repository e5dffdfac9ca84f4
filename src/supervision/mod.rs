//! Supervisors and bounded mailboxes for actix actors. Knows nothing of jobs.
//!
//! actix's own supervisor does not survive a panic and has neither backoff nor budget, and its mailboxes are not
//! bounded. Every actor here is a [`Child`] of a [`Supervisor`] and is reached through a [`Mailbox`], which outlives
//! the actor's restarts.

mod bell;
mod child;
mod mailbox;
mod periodic;
mod supervisor;
mod tree;
mod vitals;

#[cfg(test)]
mod tests;

pub use child::{Child, Exit, Supervised};
pub use mailbox::{Mailbox, MailboxError, Reply};
pub use periodic::{Periodic, RunNow, Upkeep};
pub use supervisor::Supervisor;
pub use vitals::Vitals;
