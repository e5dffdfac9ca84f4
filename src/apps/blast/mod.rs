//! A sharded sequence search with NCBI BLAST+: the shards' command, the merge, and analytics of the hits.

mod analytics;
mod command;
mod database;
mod example;
mod fasta;
mod hits;
mod merge;
mod panel;
mod routes;
mod search;
mod sorter;

use std::num::NonZeroUsize;

pub use self::command::BlastCommand;
use super::App;
use crate::config::Config;
use crate::http::Route;
use crate::http::dashboard::Panel;

/// BLAST's own default.
const MAX_TARGET_SEQS: NonZeroUsize = NonZeroUsize::new(500).unwrap();

/// It has no settings of its own: a search is a runtime whose commands are `workmesh blast`.
#[derive(Default)]
pub struct Blast(routes::Analyst);

impl App for Blast {
    fn name(&self) -> &'static str {
        "blast"
    }

    fn configure(&mut self, config: &mut Config) -> anyhow::Result<()> {
        let section = config.section::<serde::de::IgnoredAny>(self.name())?;
        anyhow::ensure!(section.is_none(), "[blast] has no settings: a search is a runtime, as in [runtimes.blast]");
        Ok(())
    }

    fn routes(&self) -> Vec<Route> {
        routes::routes(self.0.clone())
    }

    fn panels(&self) -> Vec<Panel> {
        vec![panel::panel(self.0.clone())]
    }
}
