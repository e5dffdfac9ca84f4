//! A supervisor seen as the root of a tree: listing, probing and restarting by name.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;

use super::supervisor::Place;
use super::{Child, Supervisor};
use crate::api::{ActorReport, ActorState};
use crate::model::Restart;

struct Descendant {
    parent: Supervisor,
    place: Place,
    child: Child,
}

impl Supervisor {
    /// This supervisor and everything below it, each supervisor before its children.
    pub fn report(&self) -> Vec<ActorReport> {
        let below = self.descendants().into_iter().map(|found| report(&found.child, Some(&found.parent)));
        [report(&self.clone().into(), None)].into_iter().chain(below).collect()
    }

    /// Restarts an actor or a subtree as if it had exited, but with no backoff and outside the budget.
    /// Returns false if nothing below this supervisor has that name.
    pub async fn restart(&self, name: &str) -> bool {
        let Some(found) = self.descendants().into_iter().rfind(|found| &*found.child.name == name) else {
            return false;
        };
        found.parent.restart_child(found.place).await;
        true
    }

    /// The names of the running actors that do not take a turn within `patience`.
    pub async fn unresponsive(&self, patience: Duration) -> Vec<String> {
        let is_running = |child: &Child| child.subtree.is_none() && child.vitals.state() == ActorState::Running;
        let probes = self.descendants().into_iter().map(|found| found.child).filter(is_running).map(async |child| {
            let silent = tokio::time::timeout(patience, child.vitals.probe()).await.is_err();
            (silent && is_running(&child)).then(|| child.name.to_string())
        });
        join_all(probes).await.into_iter().flatten().collect()
    }

    fn descendants(&self) -> Vec<Descendant> {
        let children = self.children.lock().by_place.clone();
        let mut found = Vec::new();
        for (place, child) in children {
            let below = child.subtree.as_ref().map(Self::descendants);
            found.push(Descendant { parent: self.clone(), place, child });
            found.extend(below.into_iter().flatten());
        }
        found
    }
}

fn report(child: &Child, parent: Option<&Supervisor>) -> ActorReport {
    let (last_exit, last_exit_at) = child.vitals.last_exit().unzip();
    ActorReport {
        name: child.name.to_string(),
        parent: parent.map(|parent| parent.name.to_string()),
        state: child.vitals.state(),
        restart: child.restart.or(parent.map(|parent| parent.policy.restart)).unwrap_or(Restart::Permanent),
        strategy: child.subtree.as_ref().map(|subtree| subtree.policy.strategy),
        restarts: child.vitals.restarts.load(Relaxed),
        last_exit,
        last_exit_at,
        mailbox: child.vitals.mailbox(),
    }
}
