//! The dashboard: `chromium` drives its pages in a browser, and the rest checks what they are made from.

mod browser;
mod chromium;
mod figures;
mod metrics;

use crate::harness::*;

/// Enqueues a job and fails it for good.
async fn failed(server: &Server, queue: &str, error: &str) -> i64 {
    let id = server.enqueue(queue, json!({"payload": "doomed"})).await;
    server.give_up(&server.claim_one(queue).await, error).await;
    id
}
