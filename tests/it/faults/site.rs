//! Three nodes, two worker processes and a PostgreSQL, and the harm that can be done to them.

use std::fs;
use std::time::Duration;

use futures_util::future::join_all;
use tempfile::TempDir;
use tokio::time::sleep;

use crate::harness::*;

/// Two workers under different names, since the campaign needs two opinions of each field.
const WORKERS: [&str; 2] = ["first", "second"];

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillNode,
    PauseNode,
    StopNode,
    CutOffNode,
    StallNode,
    ForgetConnections,
    KillWorker,
    PauseWorker,
    KillPostgres,
    PausePostgres,
}

impl Fault {
    pub const ALL: [Self; 10] = [
        Self::KillNode,
        Self::PauseNode,
        Self::StopNode,
        Self::CutOffNode,
        Self::StallNode,
        Self::ForgetConnections,
        Self::KillWorker,
        Self::PauseWorker,
        Self::KillPostgres,
        Self::PausePostgres,
    ];
}

pub struct Site {
    workers: Vec<Process>,
    pub nodes: Vec<Server>,
    /// Between each node and the database.
    links: Vec<Proxy>,
    pub postgres: Postgres,
    /// The storage that the nodes share.
    pub shared: TempDir,
}

impl Site {
    /// In `config`, `$SHARED` stands for the shared directory.
    pub async fn start(config: &str) -> Self {
        let (postgres, shared) = (Postgres::start().await, scratch());
        let config = config.replace("$SHARED", shared.path().to_str().unwrap());
        let links = join_all((0..3).map(|_| Proxy::to(postgres.address()))).await;
        let node = |link: &Proxy| {
            let url = format!("postgresql://workmesh@{}/postgres", link.address());
            Server::builder().config(&config).database_url(url).start()
        };
        let nodes = join_all(links.iter().map(node)).await;
        let mut site = Self { workers: Vec::new(), nodes, links, postgres, shared };
        site.workers = (0..WORKERS.len()).map(|worker| site.spawn_worker(worker)).collect();
        site
    }

    fn spawn_worker(&self, worker: usize) -> Process {
        let args = ["work", "fields", "--name", WORKERS[worker], "--lease-for", "3s", "--json-output", "--", "cat"];
        Process::spawn(&mut self.nodes[worker].command(&args))
    }

    /// Does the harm to the `victim`th node or worker, and undoes it after `lasting`.
    pub async fn suffer(&mut self, fault: Fault, victim: usize, lasting: Duration) {
        let (node, worker) = (victim % self.nodes.len(), victim % self.workers.len());
        match fault {
            Fault::KillNode => self.nodes[node].kill().await,
            Fault::PauseNode => self.nodes[node].process().signal(Signal::SIGSTOP),
            Fault::StopNode => drop(self.nodes[node].stop().await.ok()),
            Fault::CutOffNode => self.links[node].cut(),
            Fault::StallNode => self.links[node].stall(),
            Fault::ForgetConnections => self.links[node].forget(),
            Fault::KillWorker => drop(self.workers[worker].end(Signal::SIGKILL).await),
            Fault::PauseWorker => self.workers[worker].signal(Signal::SIGSTOP),
            Fault::KillPostgres => self.postgres.kill().await,
            Fault::PausePostgres => self.postgres.signal(Signal::SIGSTOP),
        }
        sleep(lasting).await;
        match fault {
            Fault::KillNode | Fault::StopNode => self.nodes[node].restart().await,
            Fault::PauseNode => self.nodes[node].process().signal(Signal::SIGCONT),
            Fault::CutOffNode | Fault::StallNode | Fault::ForgetConnections => self.links[node].resume(),
            Fault::KillWorker => {}
            Fault::PauseWorker => self.workers[worker].signal(Signal::SIGCONT),
            Fault::KillPostgres => self.postgres.restart().await,
            Fault::PausePostgres => self.postgres.signal(Signal::SIGCONT),
        }
        self.replace_workers();
    }

    /// As a service manager would. A worker also exits if its node is down when it starts.
    pub fn replace_workers(&mut self) {
        for worker in 0..self.workers.len() {
            if self.workers[worker].has_exited() {
                self.workers[worker] = self.spawn_worker(worker);
            }
        }
    }

    /// Stops the workers and the nodes, and waits until nothing that any of them started is left.
    pub async fn stop(&mut self) {
        for worker in &mut self.workers {
            worker.end(Signal::SIGTERM).await;
        }
        for node in &mut self.nodes {
            node.stop().await.ok();
        }
        let is_ours = |directory: std::path::PathBuf| {
            self.nodes.iter().map(Server::dir).chain([self.shared.path()]).any(|dir| directory.starts_with(dir))
        };
        let directories = || fs::read_dir("/proc").unwrap().flatten().flat_map(|it| it.path().join("cwd").read_link());
        eventually("no child is left", async || !directories().any(is_ours)).await;
    }
}
