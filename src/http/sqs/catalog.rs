//! The queues that this node has lately looked up, so that sending a message costs no more than enqueueing a job.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;

use crate::actors::Mesh;
use crate::actors::queue::Wake;
use crate::model::QueueName;
use crate::store::sqs::SqsQueue;
use crate::store::{Result, Store};

/// How long a change made elsewhere may go unseen. AWS allows itself a minute.
const FRESH: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Catalog(RwLock<Known>);

#[derive(Default)]
struct Known {
    /// Each with when it was asked for.
    queues: HashMap<QueueName, (Arc<SqsQueue>, Instant)>,
    /// What was asked for before this may already be out of date when it comes.
    changed_at: Option<Instant>,
}

impl Catalog {
    pub async fn find(&self, store: &Store, name: &QueueName) -> Result<Option<Arc<SqsQueue>>> {
        let now = Instant::now();
        if let Some((queue, _)) = self.0.read().queues.get(name).filter(|(_, asked_at)| now - *asked_at < FRESH) {
            return Ok(Some(queue.clone()));
        }
        let Some(queue) = store.sqs_queue(name).await?.map(Arc::new) else { return Ok(None) };
        let Known { queues, changed_at } = &mut *self.0.write();
        if queues.len() == queues.capacity() {
            queues.retain(|_, (_, asked_at)| now - *asked_at < FRESH);
        }
        if changed_at.is_none_or(|changed_at| changed_at < now) {
            queues.insert(name.clone(), (queue.clone(), now));
        }
        Ok(Some(queue))
    }

    /// Makes this node's next request see a change that has been committed.
    pub fn changed(&self, mesh: &Mesh, name: &QueueName) {
        let mut known = self.0.write();
        known.queues.remove(name);
        known.changed_at = Some(Instant::now());
        mesh.queues().wake(name, Wake::SettingsChanged);
    }
}
