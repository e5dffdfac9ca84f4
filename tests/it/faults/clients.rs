//! Producers and workers that go to any node, and write down what they are told.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use reqwest::{Method, RequestBuilder};
use tokio::time::sleep;

use super::ledger::{Held, Ledger};
use crate::harness::*;

pub const LEASE: Duration = Duration::from_secs(3);
/// A paused node would hold a request for as long as it is paused.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const BETWEEN_TRIES: Duration = Duration::from_millis(50);

pub struct Clients {
    nodes: Vec<Api>,
    pub ledger: RefCell<Ledger>,
    dice: RefCell<StdRng>,
    next_serial: Cell<u64>,
}

impl Clients {
    pub fn new(nodes: Vec<Api>, seed: u64) -> Self {
        Self { nodes, ledger: RefCell::default(), dice: StdRng::seed_from_u64(seed).into(), next_serial: Cell::new(0) }
    }

    fn roll(&self, sides: usize) -> usize {
        self.dice.borrow_mut().random_range(..sides)
    }

    /// `None` where the outcome is in doubt. No other failure is a right answer to these requests.
    async fn try_once(&self, request: impl Fn(&Api) -> RequestBuilder) -> Option<Value> {
        match Reply::try_to(request(&self.nodes[self.roll(self.nodes.len())]).timeout(REQUEST_TIMEOUT)).await {
            Ok(reply) if !matches!(reply.status, 429 | 503) && reply.body["code"] != "pipeline_elsewhere" => {
                return Some(reply.ok());
            }
            _ => sleep(BETWEEN_TRIES).await,
        }
        None
    }

    pub async fn insist(&self, request: impl Fn(&Api) -> RequestBuilder) -> Value {
        eventually("some node answers", async || self.try_once(&request).await).await
    }

    /// Jobs with keys are sent until they are acknowledged. Those without are sent once, as a repeat could copy them.
    pub async fn produce(&self, queue: &str, count: u64, has_keys: bool) {
        let first = self.next_serial.replace(self.next_serial.get() + count);
        let job = |serial: u64| match has_keys {
            true => format!(r#"{{"payload":{serial},"key":"{serial}","key_window":"1h"}}"#),
            false => format!(r#"{{"payload":{serial}}}"#),
        };
        let body = format!("[{}]", Vec::from_iter((first..first + count).map(job)).join(","));
        let request = |node: &Api| node.request(Method::POST, &format!("/v1/queues/{queue}/jobs")).body(body.clone());
        let answer = if has_keys { Some(self.insist(request).await) } else { self.try_once(request).await };
        let id = |place: u64| answer.as_ref().map(|answer| answer[place as usize]["id"].as_i64().unwrap());
        self.ledger.borrow_mut().sent.extend((0..count).map(|place| (first + place, id(place))));
    }

    /// One round of a worker, which now and then dies with its jobs, or wakes up after their leases have run out.
    pub async fn work(&self, queue: &'static str, max: usize) {
        let mut held = self.claim(queue, max).await;
        match self.roll(if max > 10 { 30 } else { 60 }) {
            _ if held.is_empty() => {}
            0 => {}
            roll => {
                sleep(if roll == 1 { 2 * LEASE } else { Duration::from_millis(20) }).await;
                self.complete(&mut held).await;
            }
        }
        self.ledger.borrow_mut().leases.append(&mut held);
    }

    pub async fn claim(&self, queue: &'static str, max: usize) -> Vec<Held> {
        let (asked, body) = (Instant::now(), json!({"max": max, "wait": 0.5, "lease_for": LEASE.as_secs()}));
        let answer = self.try_once(|node| claim_request(node, queue, &body)).await.unwrap_or(json!({"jobs": []}));
        let held = |job: &Value| Held {
            queue,
            job: job["id"].as_i64().unwrap(),
            lease: job["lease"].as_str().unwrap().to_owned(),
            attempt: job["attempt"].as_u64().unwrap(),
            from: Instant::now(),
            until: asked + LEASE,
            accepted: None,
        };
        answer["jobs"].as_array().unwrap().iter().map(held).collect()
    }

    /// A repeat must get the same answer as the first, so it is sent until there is one.
    pub async fn complete(&self, held: &mut [Held]) {
        let results = Vec::from_iter(held.iter().map(|held| json!({"lease": held.lease, "result": held.lease})));
        let (sent, body) = (Instant::now(), json!({"max": 0, "complete": results}));
        let answer = self.insist(|node| claim_request(node, held[0].queue, &body)).await;
        let refused = answer["refused"].as_array().unwrap();
        for held in held {
            held.until = held.until.min(sent);
            held.accepted = Some(refused.iter().all(|refusal| refusal["lease"] != held.lease));
        }
    }
}

fn claim_request(node: &Api, queue: &str, body: &Value) -> RequestBuilder {
    node.request(Method::POST, &format!("/v1/queues/{queue}/claim")).json(body)
}
