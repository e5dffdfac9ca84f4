//! Random operations on two nodes, against a small model of the rules.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};

use crate::harness::*;

#[derive(Debug)]
struct Job {
    state: &'static str,
    priority: i64,
    group: Option<&'static str>,
    key: Option<&'static str>,
    is_delayed: bool,
    unmet: Vec<i64>,
    on_failure: &'static str,
    attempts_left: u32,
    lease: Value,
}

impl Job {
    fn is_live(&self) -> bool {
        !matches!(self.state, "completed" | "failed" | "cancelled")
    }
}

#[derive(Debug, Default)]
struct Model {
    jobs: BTreeMap<i64, Job>,
    paused: bool,
    concurrency: Option<usize>,
    group_concurrency: Option<usize>,
}

impl Model {
    fn running(&self) -> impl Iterator<Item = (&i64, &Job)> {
        self.jobs.iter().filter(|(_, job)| job.state == "running")
    }

    fn holder(&self, key: Option<&str>) -> Option<i64> {
        self.jobs.iter().find(|(_, job)| key.is_some() && job.key == key && job.is_live()).map(|(id, _)| *id)
    }

    /// The jobs of a group that may start now, the first to go first.
    fn startable(&self, group: Option<&str>) -> Vec<i64> {
        let members = || self.jobs.iter().filter(|(_, job)| job.group == group && job.is_live());
        let limit = group.and(self.group_concurrency).unwrap_or(usize::MAX);
        let considered = members().take(if limit == 1 { 1 } else { usize::MAX });
        let mut ready = Vec::from_iter(considered.filter(|(_, job)| job.state == "ready"));
        ready.sort_by_key(|(id, job)| (-job.priority, **id));
        let room = limit.saturating_sub(members().filter(|(_, job)| job.state == "running").count());
        ready.into_iter().take(room).map(|(id, _)| *id).collect()
    }

    /// Lets what has become of parents reach their children.
    fn propagate(&mut self) {
        // Parents are older than their children, so one pass in order of id reaches every generation.
        for id in Vec::from_iter(self.jobs.keys().copied()) {
            let mut job = self.jobs.remove(&id).unwrap();
            let has_failed = |parent: &i64| matches!(self.jobs[parent].state, "failed" | "cancelled");
            job.unmet.retain(|parent| {
                self.jobs[parent].state != "completed" && !(job.on_failure == "run" && has_failed(parent))
            });
            if job.state == "blocked" && job.on_failure == "cancel" && job.unmet.iter().any(has_failed) {
                job.state = "cancelled";
            } else if job.state == "blocked" && job.unmet.is_empty() {
                job.state = if job.is_delayed { "scheduled" } else { "ready" };
            }
            self.jobs.insert(id, job);
        }
    }
}

const GROUPS: [Option<&str>; 4] = [None, Some("a"), Some("b"), Some("c")];

struct Run<'a> {
    queue: String,
    model: Model,
    random: StdRng,
    node: &'a Server,
    spent_leases: Vec<Value>,
}

impl Run<'_> {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    fn any_job(&mut self) -> Option<i64> {
        self.model.jobs.keys().rev().take(12).copied().choose(&mut self.random)
    }

    async fn enqueue(&mut self) {
        let parents = self.pick(&[0, 0, 0, 1, 2]);
        let job = Job {
            state: "blocked",
            priority: self.pick(&[0, 0, 1, -1]),
            group: self.pick(&GROUPS),
            key: self.pick(&[None, None, None, Some("x"), Some("y")]),
            is_delayed: self.random.random_ratio(1, 12),
            unmet: (0..parents).filter_map(|_| self.any_job()).collect(),
            on_failure: self.pick(&["wait", "cancel", "run"]),
            attempts_left: 2,
            lease: Value::Null,
        };
        let sent = json!({"payload": 0, "priority": job.priority, "group": job.group, "key": job.key, "max_attempts": 2,
            "delay": if job.is_delayed { 9_999 } else { 0 }, "after": job.unmet, "on_parent_failure": job.on_failure});
        let id = self.node.enqueue(&self.queue, sent).await;
        match self.model.holder(job.key) {
            Some(holder) => assert_eq!(id, holder),
            None => assert!(self.model.jobs.insert(id, job).is_none()),
        }
    }

    async fn claim(&mut self, complete: Value) {
        let (max, model) = (self.random.random_range(1..5), &mut self.model);
        let claimed = self.node.claim(&self.queue, json!({"max": max, "complete": complete})).await;
        let startable = GROUPS.map(|group| model.startable(group));
        let room = model.concurrency.map_or(max, |limit| limit.saturating_sub(model.running().count()));
        assert_eq!(
            claimed.len(),
            if model.paused { 0 } else { max.min(room).min(startable.concat().len()) },
            "{model:#?}"
        );

        for (group, startable) in GROUPS.iter().zip(startable) {
            let taken = Vec::from_iter(ids(&claimed).into_iter().filter(|id| model.jobs[id].group == *group));
            // News of an ungrouped job takes a moment to reach the other node's cursor, so their order is left open.
            let is_right =
                group.map_or(taken.iter().all(|id| startable.contains(id)), |_| startable.starts_with(&taken));
            assert!(is_right, "{taken:?} from {startable:?}");
        }
        for (id, claimed) in ids(&claimed).iter().zip(claimed) {
            let job = model.jobs.get_mut(id).unwrap();
            (job.state, job.lease) = ("running", claimed);
        }
    }

    async fn settle(&mut self) {
        let Some(id) = self.model.running().map(|(id, _)| *id).choose(&mut self.random) else { return };
        let (action, delay) = (self.pick(&["complete", "complete", "fail", "release"]), self.pick(&[0, 0, 0, 9_999]));
        let job = self.model.jobs.get_mut(&id).unwrap();
        job.attempts_left -= u32::from(action == "fail");
        let waits = if delay == 0 { "ready" } else { "scheduled" };
        let (state, body) = match action {
            "complete" => ("completed", json!({})),
            "fail" => (if job.attempts_left == 0 { "failed" } else { waits }, json!({"retry_in": delay})),
            _ => (waits, json!({"delay": delay})),
        };
        job.state = state;
        if action == "complete" && delay == 0 {
            // In a claim's own request, where it must free its slot and its children before that claim is served.
            let complete = json!([{"lease": job.lease["lease"]}]);
            self.model.propagate();
            return self.claim(complete).await;
        }
        self.node.settle(&job.lease, action, body).await.ok();
        self.spent_leases.extend((action != "complete").then(|| job.lease.clone()));
    }

    async fn operate(&mut self) {
        let Some(id) = self.any_job() else { return };
        let (action, key_is_free) =
            (self.pick(&["cancel", "retry", "retry"]), self.model.holder(self.model.jobs[&id].key).is_none());
        let job = self.model.jobs.get_mut(&id).unwrap();
        let becomes = match (action, job.state) {
            ("cancel", "completed" | "failed") => None,
            ("cancel", _) => Some("cancelled"),
            (_, "scheduled") => Some("ready"),
            (_, "failed" | "cancelled") if key_is_free => {
                (job.attempts_left, job.is_delayed) = (2, false);
                Some("blocked")
            }
            _ => None,
        };
        assert_eq!(self.node.act(id, action).await.status, if becomes.is_some() { 200 } else { 409 });
        self.spent_leases.extend((job.state == "running" && becomes.is_some()).then(|| job.lease.clone()));
        job.state = becomes.unwrap_or(job.state);
    }

    async fn configure(&mut self) {
        self.model.paused = self.random.random_ratio(1, 8);
        self.model.concurrency = self.pick(&[None, None, Some(2), Some(5)]);
        self.model.group_concurrency = self.pick(&[None, Some(1), Some(2)]);
        let Model { paused, concurrency, group_concurrency, .. } = self.model;
        let settings = json!({"lease_for": "1h", "paused": paused, "concurrency": concurrency, "group_concurrency": group_concurrency});
        self.node.configure(&self.queue, settings).await;
    }

    async fn use_spent_lease(&mut self) {
        if let Some(lease) = self.spent_leases.choose(&mut self.random) {
            self.node.settle(lease, "complete", json!({})).await.problem(409, "lease_lost");
        }
    }

    async fn compare(&mut self) {
        self.model.propagate();
        let (db, queue) = (self.node.db(), &self.queue);
        let states =
            "select id || ' ' || state from workmesh.all_jobs where queue = '$q' order by id".replace("$q", queue);
        let expected = Vec::from_iter(self.model.jobs.iter().map(|(id, job)| format!("{id} {}", job.state)));
        // A child that is to be cancelled for a parent which had already failed is left to the upkeep.
        if db.column::<String>(&states).await != expected {
            let is_checked = "select not exists (select from workmesh.unchecked_parents)";
            eventually("parents are checked", async || db.value::<bool>(is_checked).await).await;
            assert_eq!(db.column::<String>(&states).await, expected);
        }
        let misplaced = "select count(*) from workmesh.jobs where lane <> workmesh.lane(state, \"group\")";
        assert_eq!(db.value::<i64>(misplaced).await, 0);
        let mut counts = BTreeMap::<_, u32>::new();
        self.model.jobs.values().for_each(|job| *counts.entry(job.state).or_default() += 1);
        assert_eq!(self.node.counts(queue).await, json!(counts));
    }
}

#[tokio::test]
async fn two_nodes_follow_the_model() {
    let first = Server::start().await;
    let nodes = [Server::builder().database(first.db()).start().await, first];
    let nodes = &nodes;
    let runs = (0..4).map(async |seed| {
        let (queue, random) = (format!("seed-{seed}"), StdRng::seed_from_u64(seed));
        let mut run = Run { queue, model: Model::default(), random, node: &nodes[0], spent_leases: Vec::new() };
        run.configure().await;
        for _ in 0..250 {
            run.node = &nodes[run.random.random_range(0..2)];
            match run.random.random_range(0..20) {
                0..6 => run.enqueue().await,
                6..10 => run.claim(json!([])).await,
                10..15 => run.settle().await,
                15..18 => run.operate().await,
                18 => run.use_spent_lease().await,
                _ => run.configure().await,
            }
            run.compare().await;
        }
    });
    futures_util::future::join_all(runs).await;
}
