//! A volunteer search for nice numbers, whose square and cube together use each digit of a base once.
//!
//! Each base is a campaign with two passes. The routes are those that the client of wasabipesto/nice speaks.

mod base;
mod claim_id;
mod findings;
mod panel;
mod routes;
mod search;
mod wire;

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};

pub use self::base::{Base, Task};
pub use self::findings::{Findings, Listed};
pub use self::search::search;
pub use self::wire::Finds;
use super::App;
use crate::actors::Mesh;
use crate::config::{Config, Verifier};
use crate::http::Route;
use crate::http::dashboard::Panel;
use crate::model::{Buffer, CampaignSpec, Field, Json, PassSpec, QueueName, QueueSettings, Span, Weights};
use crate::store::Migration;

/// Clients size their work for detailed fields of no more than this.
const LARGEST_FIELD: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Nice(Option<Settings>);

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    bases: Vec<Base>,
    field_size: u64,
    quorum: u32,
    /// Anyone may claim and submit, and agreement needs different addresses.
    public: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { bases: Vec::new(), field_size: LARGEST_FIELD, quorum: 1, public: false }
    }
}

/// The two passes, the more thorough last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// Only look for nice numbers
    Niceonly,
    /// Also count distinct digits for every number, and list the near misses
    Detailed,
}

impl Mode {
    const ALL: [Self; 2] = [Self::Niceonly, Self::Detailed];

    /// Of its queue, and of its verifier.
    fn name(self) -> &'static str {
        match self {
            Self::Niceonly => "nice-niceonly",
            Self::Detailed => "nice-detailed",
        }
    }

    pub fn queue(self) -> QueueName {
        self.name().parse().expect("a valid name")
    }

    /// How many distinct digits a number needs to be listed in a result.
    fn least_listed(self, base: Base) -> u32 {
        if self == Self::Niceonly { base.get() } else { base.cutoff() + 1 }
    }

    fn queue_settings(self) -> QueueSettings {
        let amount = if self == Self::Niceonly { 200 } else { 100 };
        let hour = Some(Span::secs(3_600));
        // A field's opinions outlive its jobs, so those need not be kept for long.
        QueueSettings {
            lease_for: hour,
            retention: hour,
            buffer: Some(Buffer { threshold: 50, amount }),
            ..<_>::default()
        }
    }

    fn pass(self, quorum: u32) -> PassSpec {
        let strategy = match self {
            Self::Niceonly => Weights::default(),
            Self::Detailed => Weights { thin: 80, next: 15, recheck: 4, random: 1 },
        };
        PassSpec { queue: self.queue(), quorum, max_opinions: None, strategy, verifier: Some(self.name().to_owned()) }
    }

    /// For results that come through the ordinary routes.
    fn verifier(self) -> Verifier {
        Verifier::Builtin(Arc::new(move |field: &Field, result: &Json| {
            result.parse::<Findings>().map_err(|error| error.to_string())?.checked(self, &Task::of(field)?)
        }))
    }
}

impl Settings {
    fn check(&self) -> anyhow::Result<()> {
        ensure!(!self.bases.is_empty(), "bases must name at least one, such as [10, 40]");
        ensure!(
            BTreeSet::from_iter(self.bases.iter().map(Base::get)).len() == self.bases.len(),
            "bases names one twice"
        );
        ensure!((1..=LARGEST_FIELD).contains(&self.field_size), "field_size must be from 1 to {LARGEST_FIELD}");
        Ok(())
    }
}

impl App for Nice {
    fn name(&self) -> &'static str {
        "nice"
    }

    fn migrations(&self) -> &'static [Migration] {
        &[crate::migration!("0034_nice")]
    }

    fn configure(&mut self, config: &mut Config) -> anyhow::Result<()> {
        let Some(settings) = config.section::<Settings>(self.name())? else { return Ok(()) };
        settings.check().context("in the config, [nice]")?;
        for mode in Mode::ALL {
            config.suggested.insert(mode.queue(), mode.queue_settings());
            config.verifiers.insert(mode.name().to_owned(), mode.verifier());
        }
        for base in &settings.bases {
            let range = base.range().map_err(anyhow::Error::msg).context("in the config, nice.bases")?;
            let spec = CampaignSpec {
                start: range.start.into(),
                end: range.end.into(),
                field_size: u128::from(settings.field_size).into(),
                passes: Mode::ALL.map(|mode| mode.pass(settings.quorum)).into(),
            };
            config.app_campaigns.push((base.campaign(), spec));
        }
        self.0 = Some(settings);
        Ok(())
    }

    fn routes(&self) -> Vec<Route> {
        self.0.clone().map(routes::routes).unwrap_or_default()
    }

    fn panels(&self) -> Vec<Panel> {
        self.0
            .iter()
            .map(|settings| panel::panel(settings.bases.iter().map(|base| base.campaign()).collect()))
            .collect()
    }

    fn status(&self, mesh: &Mesh, fields: &mut Map<String, Value>) {
        if self.0.is_some() {
            let queues = mesh.queues().status();
            for (field, mode) in [("niceonly_queue_size", Mode::Niceonly), ("detailed_thin_queue_size", Mode::Detailed)]
            {
                fields.insert(field.to_owned(), queues.get(&mode.queue()).map_or(0, |queue| queue.buffered).into());
            }
        }
    }
}
