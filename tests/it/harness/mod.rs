//! What the tests share: databases, servers, and ways to break both.

mod certificates;
mod database;
mod http;
mod jobs;
mod port;
mod postgres;
mod process;
mod proxy;
mod server;

use std::time::Duration;

pub use certificates::Certificates;
pub use database::{Database, Sql};
pub use http::{Api, Reply};
pub use jobs::{events, ids, payloads, time};
pub use nix::sys::signal::Signal;
pub use port::Port;
pub use postgres::Postgres;
pub use process::{Output, Process, is_alive, run, workmesh};
pub use proxy::Proxy;
pub use serde_json::{Value, json};
pub use server::{Server, ServerBuilder};

/// How long anything may take. It only bounds a failure, so it suits the slowest, busiest machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Asks until the answer is `true` or `Some`, and returns what it held.
pub async fn eventually<A: Answer>(what: &str, mut ask: impl AsyncFnMut() -> A) -> A::Found {
    let poll = async {
        let mut pause = Duration::from_millis(5);
        loop {
            if let Some(found) = ask().await.found() {
                return found;
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 3 / 2).min(Duration::from_millis(100));
        }
    };
    within_patience(what, poll).await
}

pub async fn within_patience<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting: {what}"))
}

pub trait Answer {
    type Found;
    fn found(self) -> Option<Self::Found>;
}

impl Answer for bool {
    type Found = ();
    fn found(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Answer for Option<T> {
    type Found = T;
    fn found(self) -> Option<T> {
        self
    }
}

/// An empty directory that is removed when dropped.
pub fn scratch() -> tempfile::TempDir {
    tempfile::Builder::new().prefix("workmesh-").tempdir().unwrap()
}
