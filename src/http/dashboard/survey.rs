//! One look at every queue, every node and the database. The overview and the metrics start from it.

use crate::actors::Mesh;
use crate::api::{Campaign, Counts, Node, Pass, Problem, QueueStatus};
use crate::http::Result;
use crate::model::{JobState, QueueName};
use crate::store::{Flow, OpenTransaction, QueueSummary};

/// A wait shorter than this is no backlog.
const BACKLOG_SECONDS: f64 = 5.0;

pub struct Survey {
    /// By name.
    pub queues: Vec<Surveyed>,
    pub campaigns: Vec<Campaign>,
    pub nodes: Vec<Node>,
    pub oldest_transaction: Option<OpenTransaction>,
}

pub struct Surveyed {
    pub queue: QueueSummary,
    pub flow: Flow,
    /// On this node.
    pub here: QueueStatus,
    /// About how many of its running jobs are only in buffers, if every node holds as many as this one.
    buffered: i64,
}

impl Survey {
    pub async fn take(mesh: &Mesh) -> Result<Self> {
        let store = mesh.store();
        let nodes = store.nodes().await?;
        Ok(Self {
            queues: Surveyed::read(mesh, None, &nodes).await?,
            campaigns: store.campaigns().await?,
            nodes,
            oldest_transaction: store.oldest_transaction().await?,
        })
    }

    pub fn passes_of<'a>(&'a self, queue: &'a QueueName) -> impl Iterator<Item = (&'a Campaign, &'a Pass)> {
        let passes =
            self.campaigns.iter().flat_map(|campaign| campaign.passes.iter().map(move |pass| (campaign, pass)));
        passes.filter(move |(_, pass)| pass.queue == *queue)
    }

    /// The queue with the oldest backlog. A campaign keeps its queues stocked on purpose, so those have none.
    pub fn bottleneck(&self) -> Option<&Surveyed> {
        let backlogs = self.queues.iter().filter_map(|queue| Some((queue, queue.backlog()?)));
        let unplanned = backlogs.filter(|(queue, _)| self.passes_of(queue.name()).next().is_none());
        unplanned.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(queue, _)| queue)
    }

    /// A node that has come back under the same name is missed no longer.
    pub fn silent_nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(|node| !self.nodes.iter().any(|other| other.alive && other.name == node.name))
    }

    pub fn count(&self, state: JobState) -> i64 {
        self.queues.iter().map(|found| found.queue.counts.of(state)).sum()
    }
}

impl Surveyed {
    /// One queue, at the cost of one.
    pub async fn alone(mesh: &Mesh, name: &QueueName) -> Result<Self> {
        let found = Self::read(mesh, Some(name), &mesh.store().nodes().await?).await?.pop();
        found.ok_or_else(|| Problem::not_found(format_args!("queue {name}")))
    }

    async fn read(mesh: &Mesh, only: Option<&QueueName>, nodes: &[Node]) -> Result<Vec<Self>> {
        let queues = mesh.store().queue_summaries(only).await?;
        let mut with_work = Vec::from_iter(queues.iter().filter(|queue| queue.counts.ready > 0));
        with_work.sort_by_key(|queue| -queue.counts.ready);
        let mut flows = mesh.store().flows(only, &Vec::from_iter(with_work.iter().map(|queue| &queue.name))).await?;
        let (mut statuses, alive) = (mesh.queues().status(), nodes.iter().filter(|node| node.alive).count().max(1));
        let surveyed = |queue: QueueSummary| {
            let here = statuses.remove(&queue.name).unwrap_or_default();
            let buffered = queue.counts.running.min((here.buffered * alive) as i64);
            Self { flow: flows.remove(&queue.name).unwrap_or_default(), queue, here, buffered }
        };
        Ok(queues.into_iter().map(surveyed).collect())
    }

    pub fn name(&self) -> &QueueName {
        &self.queue.name
    }

    pub fn counts(&self) -> &Counts {
        &self.queue.counts
    }

    pub fn is_paused(&self) -> bool {
        self.queue.settings.paused == Some(true)
    }

    /// A queue with long jobs hears no claims while they run.
    pub fn is_served(&self) -> bool {
        self.flow.workers > 0 || self.counts().running > self.buffered || self.flow.recent.completed > 0.0
    }

    /// The jobs that a claim could get.
    pub fn claimable(&self) -> i64 {
        self.counts().ready + self.buffered
    }

    pub fn lacks_workers(&self) -> bool {
        self.claimable() > 0 && !self.is_paused() && !self.is_served()
    }

    /// For how long work has been waiting, if it is being worked on and yet piles up.
    pub fn backlog(&self) -> Option<f64> {
        self.flow.oldest.filter(|oldest| *oldest >= BACKLOG_SECONDS && self.is_served() && !self.is_paused())
    }

    /// Jobs completed a second.
    pub fn throughput(&self) -> f64 {
        self.flow.recent.rate(self.flow.recent.completed)
    }
}
