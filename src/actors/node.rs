//! This server as one node among several, and the heartbeat that tells the others.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;

use super::Mesh;
use crate::model::{QueueName, WorkerName};
use crate::store::NodeId;
use crate::supervision::{Child, Periodic, Upkeep};

const MOST_WORKERS_A_BEAT: usize = 10_000;
/// In an outage the first to fail are the ones that were in flight.
const MOST_LOST_REFILLS: usize = 256;

pub struct Node {
    id: NodeId,
    name: String,
    is_listening: AtomicBool,
    has_peers: AtomicBool,
    workers_seen: Mutex<BTreeSet<(QueueName, String)>>,
    /// The fences of refills that may have committed although no answer came.
    lost_refills: Mutex<Vec<Vec<i64>>>,
}

impl Node {
    pub(super) fn new(name: String) -> Self {
        Self {
            // Small enough for any JSON reader.
            id: NodeId(rand::random_range(1..1 << 53)),
            name,
            is_listening: AtomicBool::new(false),
            has_peers: AtomicBool::new(true),
            workers_seen: Mutex::default(),
            lost_refills: Mutex::default(),
        }
    }

    pub fn id(&self) -> NodeId {
        self.id
    }

    pub fn is_listening(&self) -> bool {
        self.is_listening.load(Relaxed)
    }

    pub(super) fn set_listening(&self, is_listening: bool) {
        self.is_listening.store(is_listening, Relaxed);
    }

    /// A node that is alone spends nothing on announcing its jobs.
    pub(super) fn has_peers(&self) -> bool {
        self.has_peers.load(Relaxed)
    }

    pub(super) fn saw_peer(&self) {
        self.has_peers.store(true, Relaxed);
    }

    pub(super) fn saw_worker(&self, queue: &QueueName, worker: Option<&WorkerName>) {
        let mut seen = self.workers_seen.lock();
        if seen.len() < MOST_WORKERS_A_BEAT {
            seen.insert((queue.clone(), worker.map(WorkerName::to_string).unwrap_or_default()));
        }
    }

    pub(super) fn lost_refill(&self, fences: Vec<i64>) {
        let mut lost = self.lost_refills.lock();
        if lost.len() < MOST_LOST_REFILLS {
            lost.push(fences);
        }
    }

    pub(super) fn take_lost_refills(&self) -> Vec<Vec<i64>> {
        std::mem::take(&mut self.lost_refills.lock())
    }
}

pub struct NodeHeartbeat(Mesh);

impl NodeHeartbeat {
    pub fn child(mesh: &Mesh) -> Child {
        let mesh = mesh.clone();
        Periodic::child("heartbeat", Duration::from_secs(1), move || Self(mesh.clone()))
    }
}

impl Upkeep for NodeHeartbeat {
    async fn run_once(&mut self) -> anyhow::Result<u64> {
        let node = self.0.node();
        let workers = Vec::from_iter(std::mem::take(&mut *node.workers_seen.lock()));
        let peers = self.0.store().urgent().node_heartbeat(node.id, &node.name, node.is_listening(), &workers).await?;
        node.has_peers.store(peers > 0, Relaxed);
        Ok(peers)
    }
}
