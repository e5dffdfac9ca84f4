use anyhow::ensure;
use serde::Deserialize;

use crate::model::{Backoff, Policy, Restart, Span, Strategy};

/// The supervisors that have a section of their own under `[supervision]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subtree {
    Root,
    Mesh,
    Core,
    Queues,
    Pipelines,
    Upkeep,
}

/// `[supervision]`, and each of its subsections.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Supervision {
    strategy: Option<Strategy>,
    restart: Option<Restart>,
    max_restarts: Option<usize>,
    within: Option<Span>,
    #[serde(default)]
    backoff: Backoff,

    root: Option<Box<Self>>,
    mesh: Option<Box<Self>>,
    core: Option<Box<Self>>,
    queues: Option<Box<Self>>,
    pipelines: Option<Box<Self>>,
    upkeep: Option<Box<Self>>,
}

impl Supervision {
    pub fn policy(&self, subtree: Subtree) -> Policy {
        let mut policy = self.apply(Policy::default());
        // Here later children depend on earlier ones, so only their own section changes the strategy.
        if matches!(subtree, Subtree::Mesh | Subtree::Pipelines) {
            policy.strategy = Strategy::RestForOne;
        }
        let own = self.sections().find(|(candidate, ..)| *candidate == subtree);
        own.map_or(policy, |(.., own)| own.apply(policy))
    }

    pub(super) fn check(&self) -> anyhow::Result<()> {
        for (_, name, section) in self.sections() {
            ensure!(section.sections().next().is_none(), "supervision.{name} has no subsections");
        }
        for section in self.sections().map(|(.., section)| section).chain([self]) {
            let Backoff { min, max } = section.backoff;
            ensure!(min.zip(max).is_none_or(|(min, max)| min <= max), "supervision: backoff.min is above backoff.max");
        }
        Ok(())
    }

    fn apply(&self, base: Policy) -> Policy {
        Policy {
            strategy: self.strategy.unwrap_or(base.strategy),
            restart: self.restart.unwrap_or(base.restart),
            max_restarts: self.max_restarts.unwrap_or(base.max_restarts),
            within: self.within.map_or(base.within, Into::into),
            min_backoff: self.backoff.min.map_or(base.min_backoff, Into::into),
            max_backoff: self.backoff.max.map_or(base.max_backoff, Into::into),
        }
    }

    fn sections(&self) -> impl Iterator<Item = (Subtree, &'static str, &Self)> {
        let sections = [
            (Subtree::Root, "root", &self.root),
            (Subtree::Mesh, "mesh", &self.mesh),
            (Subtree::Core, "core", &self.core),
            (Subtree::Queues, "queues", &self.queues),
            (Subtree::Pipelines, "pipelines", &self.pipelines),
            (Subtree::Upkeep, "upkeep", &self.upkeep),
        ];
        sections.into_iter().filter_map(|(subtree, name, section)| Some((subtree, name, section.as_deref()?)))
    }
}
