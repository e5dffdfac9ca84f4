//! The queues that this node has lately looked up, so that sending a message costs no more than enqueueing a job.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;

use crate::actors::Mesh;
use crate::model::QueueName;
use crate::store::Result;
use crate::store::sqs::SqsQueue;

/// How long a change may go unseen if its notice is lost. AWS allows itself a minute.
const FRESH: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Catalog(RwLock<HashMap<QueueName, Entry>>);

struct Entry {
    queue: Arc<SqsQueue>,
    asked_at: Instant,
    /// How many changes of settings, to any queue, the node had heard of by then.
    changes: u64,
}

impl Catalog {
    pub async fn find(&self, mesh: &Mesh, name: &QueueName) -> Result<Option<Arc<SqsQueue>>> {
        let (now, changes) = (Instant::now(), mesh.queues().settings_changes());
        let is_fresh = |entry: &Entry| entry.changes >= changes && now - entry.asked_at < FRESH;
        if let Some(entry) = self.0.read().get(name).filter(|entry| is_fresh(entry)) {
            return Ok(Some(entry.queue.clone()));
        }
        let Some(queue) = mesh.store().sqs_queue(name).await?.map(Arc::new) else { return Ok(None) };
        let mut entries = self.0.write();
        if entries.len() == entries.capacity() {
            entries.retain(|_, entry| is_fresh(entry));
        }
        entries.insert(name.clone(), Entry { queue: queue.clone(), asked_at: now, changes });
        Ok(Some(queue))
    }
}
