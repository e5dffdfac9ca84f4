//! Keeps each campaign's queue a little ahead of its claims.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use parking_lot::RwLock;

use crate::actors::Mesh;
use crate::model::{QueueName, limits};
use crate::store::Result;
use crate::supervision::{Child, Periodic, RunNow, Upkeep};

/// How many ready jobs a quiet queue has.
pub(super) const LEAST_LEVEL: usize = 256;
/// A busy one has as many as it hands out in this time.
const LEAD: Duration = Duration::from_millis(200);
/// How often every queue is looked at, for what other nodes and the sweeper have done.
const ROUND: Duration = Duration::from_millis(500);

/// The queues that campaigns feed, and what this node has taken from each.
#[derive(Default)]
pub(super) struct Shelves(RwLock<HashMap<QueueName, Shelf>>);

struct Shelf {
    level: usize,
    taken: usize,
    since: Instant,
}

impl Shelf {
    fn new() -> Self {
        Self { level: LEAST_LEVEL, taken: 0, since: Instant::now() }
    }

    fn is_low(&self) -> bool {
        self.taken >= self.level / 4
    }

    /// Sets the level by the rate since the last time. It moves by steps, so that one burst does not set it.
    fn next_level(&mut self) -> usize {
        let needed = self.taken as f64 * LEAD.div_duration_f64(self.since.elapsed().max(Duration::from_millis(1)));
        let level = (needed as usize).clamp(self.level * 3 / 4, self.level * 2).clamp(LEAST_LEVEL, limits::BATCH);
        *self = Self { level, ..Self::new() };
        level
    }
}

impl Shelves {
    pub fn is_fed(&self, queue: &QueueName) -> bool {
        self.0.read().contains_key(queue)
    }

    fn keep(&self, queues: impl Iterator<Item = QueueName>) {
        let mut shelves = self.0.write();
        let kept = queues.map(|queue| shelves.remove_entry(&queue).unwrap_or((queue, Shelf::new())));
        *shelves = kept.collect();
    }

    fn levels(&self, is_due: impl Fn(&QueueName, &Shelf) -> bool) -> Vec<(QueueName, usize)> {
        let mut shelves = self.0.write();
        let due = shelves.iter_mut().filter(|(queue, shelf)| is_due(queue, shelf));
        due.map(|(queue, shelf)| (queue.clone(), shelf.next_level())).collect()
    }
}

impl Mesh {
    /// Called last in a claim, so that the stocking which it may start does not compete with it.
    pub(super) fn count_taken(&self, queue: &QueueName, jobs: usize) {
        if let Some(shelf) = self.campaigns().shelves.0.write().get_mut(queue) {
            let was_low = shelf.is_low();
            shelf.taken += jobs;
            if shelf.is_low() && !was_low {
                self.campaigns().stocker.tell(RunNow).ok();
            }
        }
    }

    /// Learns which queues are fed, and stocks those that are short or busy. Returns how many ready jobs those have.
    pub async fn stock_all(&self) -> Result<u64> {
        let fed = self.store().fed_queues(LEAST_LEVEL).await?;
        self.campaigns().shelves.keep(fed.iter().map(|(queue, _)| queue.clone()));
        let short = HashSet::<_>::from_iter(fed.into_iter().filter_map(|(queue, is_short)| is_short.then_some(queue)));
        self.stock_those(|queue, shelf| short.contains(queue) || shelf.is_low() || shelf.level > LEAST_LEVEL).await
    }

    async fn stock_those(&self, is_due: impl Fn(&QueueName, &Shelf) -> bool) -> Result<u64> {
        let mut ready = 0;
        for (queue, level) in self.campaigns().shelves.levels(is_due) {
            ready += self.store().stock(&queue, level).await?;
        }
        Ok(ready)
    }
}

pub(super) struct Stocker {
    mesh: Mesh,
    next_round: Instant,
}

impl Stocker {
    pub fn child(mesh: &Mesh) -> Child {
        let own = mesh.clone();
        let stocker = move || Self { mesh: own.clone(), next_round: Instant::now() };
        Periodic::child_at("campaigns/stocker", &mesh.campaigns().stocker, ROUND, stocker)
    }
}

impl Upkeep for Stocker {
    async fn run_once(&mut self) -> anyhow::Result<u64> {
        if Instant::now() < self.next_round {
            return Ok(self.mesh.stock_those(|_, shelf| shelf.is_low()).await?);
        }
        self.next_round = Instant::now() + ROUND;
        Ok(self.mesh.stock_all().await?)
    }
}
