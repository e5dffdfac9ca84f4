use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::name::{check_name, checked_text};
use super::{Natural, QueueName};

const MOST_PASSES: usize = 16;
const MOST_OPINIONS: u32 = 1_000;

/// Spelled as a queue's name is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(value_type = QueueName)]
pub struct CampaignName(Arc<str>);

checked_text!(CampaignName, |name| check_name("campaign", name));

/// The numbers from `start` up to but not including `end`, cut into fields, of which the last may be short.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CampaignSpec {
    pub start: Natural,
    pub end: Natural,
    pub field_size: Natural,
    pub passes: Vec<PassSpec>,
}

/// One sweep over every field. A field that a later pass has settled is not offered to an earlier one.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PassSpec {
    pub queue: QueueName,
    /// How many workers must agree. 1 by default.
    #[serde(default = "one")]
    pub quorum: u32,
    /// With this many opinions and no agreement, a field is disputed. By default one more than twice the quorum.
    pub max_opinions: Option<u32>,
    #[serde(default)]
    pub strategy: Weights,
    /// The name of a verifier that the server's config defines.
    pub verifier: Option<String>,
}

/// How often each strategy picks the field. Without any, `next` always does.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Weights {
    /// The lowest open field.
    #[serde(default)]
    pub next: u32,
    /// A field in the first chunk of which under a fifth has been issued.
    #[serde(default)]
    pub thin: u32,
    /// Any open field.
    #[serde(default)]
    pub random: u32,
    /// A settled field, for one more opinion.
    #[serde(default)]
    pub recheck: u32,
}

/// What a server's config has that bears on its campaigns.
pub struct Facilities {
    pub verifiers: Vec<String>,
    /// Those of runtimes, and of pipelines that take files.
    pub queues_without_workers: Vec<QueueName>,
}

fn one() -> u32 {
    1
}

impl Weights {
    pub const NONE: Self = Self { next: 0, thin: 0, random: 0, recheck: 0 };
}

impl Default for Weights {
    fn default() -> Self {
        Self { next: 1, ..Self::NONE }
    }
}

impl CampaignSpec {
    /// Fills in the defaults, or names the first thing that makes no sense.
    pub fn checked(mut self, server: &Facilities) -> Result<Self, String> {
        let Self { start, end, field_size, passes } = &self;
        if start >= end {
            return Err(format!("the range is empty: end ({end}) must be greater than start ({start})"));
        }
        if *end.max(field_size) > Natural::range_limit() {
            return Err("end and field_size are at most 2^128".to_owned());
        }
        if *field_size == Natural::default() {
            return Err("field_size must be at least 1".to_owned());
        }
        if !(1..=MOST_PASSES).contains(&passes.len()) {
            return Err(format!("passes must have 1 to {MOST_PASSES} entries"));
        }
        for (index, pass) in passes.iter().enumerate() {
            pass.check(&passes[..index], server).map_err(|fault| format!("passes[{index}]: {fault}"))?;
        }
        for pass in &mut self.passes {
            pass.max_opinions.get_or_insert(MOST_OPINIONS.min(2 * pass.quorum + 1));
        }
        Ok(self)
    }
}

impl PassSpec {
    fn check(&self, earlier: &[Self], server: &Facilities) -> Result<(), String> {
        if server.queues_without_workers.contains(&self.queue) {
            return Err(format!(
                "the queue {} is kept for a runtime or for files, so it gives no opinions",
                self.queue
            ));
        }
        if earlier.iter().any(|pass| pass.queue == self.queue) {
            return Err(format!("another pass has the queue {}, and each needs its own", self.queue));
        }
        if !(1..=MOST_OPINIONS).contains(&self.quorum) {
            return Err(format!("quorum must be from 1 to {MOST_OPINIONS}"));
        }
        if self.max_opinions.is_some_and(|most| !(self.quorum..=MOST_OPINIONS).contains(&most)) {
            return Err(format!("max_opinions must be from the quorum to {MOST_OPINIONS}"));
        }
        if self.strategy == Weights::NONE {
            return Err("strategy needs a weight above zero for one of next, thin, random and recheck".to_owned());
        }
        match &self.verifier {
            Some(name) if !server.verifiers.contains(name) => {
                Err(format!("the server's config has no verifier {name:?}"))
            }
            _ => Ok(()),
        }
    }
}

/// The payload of a campaign's job: the numbers from `start` up to but not including `end`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Field {
    pub campaign: CampaignName,
    pub start: Natural,
    pub end: Natural,
}
