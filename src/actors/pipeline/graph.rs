//! The stages of a pipeline and the ways between them, checked before anything runs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::config::StageConfig;
use crate::spool::{FAILED, SIDECAR_FIELDS, SPOOL};

pub const DONE: &str = "done";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Target {
    Stage(String),
    Terminal(String),
}

impl From<String> for Target {
    fn from(text: String) -> Self {
        text.strip_suffix('/').map(str::to_owned).map_or(Self::Stage(text), Self::Terminal)
    }
}

impl From<Target> for String {
    fn from(target: Target) -> Self {
        target.to_string()
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stage(name) => f.write_str(name),
            Self::Terminal(name) => write!(f, "{name}/"),
        }
    }
}

/// The ways out of one stage.
#[derive(Debug, Clone)]
pub struct Exits {
    pub next: Target,
    pub routes: BTreeMap<String, Target>,
}

impl Exits {
    pub fn of(stage: &StageConfig) -> Self {
        let next = stage.next.clone().map_or_else(|| Target::Terminal(DONE.to_owned()), Target::from);
        Self { next, routes: stage.routes.iter().map(|(route, to)| (route.clone(), to.clone().into())).collect() }
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.routes.values().chain([&self.next])
    }
}

#[derive(Debug)]
pub struct Graph {
    /// Each stage after all that it can lead to, which is the order to start them in.
    pub order: Vec<String>,
    pub terminals: BTreeSet<String>,
}

impl Graph {
    /// Walks every way from `first`. The stages that it does not reach are left out.
    pub fn walk(first: &str, stages: &BTreeMap<String, StageConfig>) -> Result<Self, String> {
        if !stages.contains_key(first) {
            return Err(format!("first names {first:?}, which is not a stage"));
        }
        let mut graph = Self { order: Vec::new(), terminals: BTreeSet::from([FAILED.to_owned()]) };
        graph.visit(first, stages, &mut Vec::new())?;
        Ok(graph)
    }

    fn visit(
        &mut self,
        name: &str,
        stages: &BTreeMap<String, StageConfig>,
        path: &mut Vec<String>,
    ) -> Result<(), String> {
        if let Some(start) = path.iter().position(|earlier| earlier == name) {
            return Err(format!("the stages form a cycle: {} -> {name}", path[start..].join(" -> ")));
        }
        if self.order.iter().any(|visited| visited == name) {
            return Ok(());
        }
        if !is_plain(name) || SIDECAR_FIELDS.contains(&name) {
            return Err(format!(
                "{name:?} cannot name a stage: use letters, digits, _ and -, and no field of the sidecar"
            ));
        }
        path.push(name.to_owned());
        for target in Exits::of(&stages[name]).targets() {
            match target {
                Target::Stage(next) if stages.contains_key(next) => self.visit(next, stages, path)?,
                Target::Stage(next) => {
                    return Err(format!(
                        "{name} leads to {next:?}, which is not a stage; a directory is written \"{next}/\""
                    ));
                }
                Target::Terminal(dir) if is_plain(dir) && dir != SPOOL => drop(self.terminals.insert(dir.clone())),
                Target::Terminal(_) => {
                    return Err(format!(
                        "{name} leads to \"{target}\": a terminal directory is one plain name, and not spool"
                    ));
                }
            }
        }
        self.order.extend(path.pop());
        Ok(())
    }
}

fn is_plain(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}
