//! The triage application: built-in stages that identify, describe and sort files.

pub mod classify;
pub mod describer;
pub mod discover;
pub mod metadata;
#[cfg(test)]
mod samples;
mod stages;
pub mod text;

use serde::Deserialize;

use self::classify::Rule;
use super::App;
use crate::actors::pipeline::Catalog;
use crate::config::Config;

/// The application, and its section of the config.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Triage {
    /// Sends every known file to exiftool too, and keeps all its tags.
    pub all_tags: bool,
    pub rules: Vec<Rule>,
}

impl App for Triage {
    fn name(&self) -> &'static str {
        "triage"
    }

    fn configure(&mut self, config: &mut Config) -> anyhow::Result<()> {
        *self = config.section(self.name())?.unwrap_or_default();
        Ok(())
    }

    fn offer_stages(&self, catalog: &mut Catalog) {
        stages::offer(self, catalog);
    }
}
