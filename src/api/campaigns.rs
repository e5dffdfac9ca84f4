use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Code, Problem};
use crate::model::{
    CampaignName, CampaignSpec, Field, Json, Natural, PassSpec, QueueName, Weights, WorkerName, limits,
};

/// The numbers from `start` up to but not including `end`, cut into fields. Each may be a number or a string.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCampaign {
    #[serde(deserialize_with = "Natural::from_json")]
    pub start: Natural,
    #[serde(deserialize_with = "Natural::from_json")]
    pub end: Natural,
    #[serde(deserialize_with = "Natural::from_json")]
    pub field_size: Natural,
    #[serde(deserialize_with = "limits::batch")]
    pub passes: Vec<PassSpec>,
}

impl From<NewCampaign> for CampaignSpec {
    fn from(NewCampaign { start, end, field_size, passes }: NewCampaign) -> Self {
        Self { start, end, field_size, passes }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Campaigns {
    /// Oldest first, which is the order in which they feed a queue.
    pub campaigns: Vec<Campaign>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Campaign {
    pub name: CampaignName,
    pub state: CampaignState,
    pub start: Natural,
    pub end: Natural,
    pub field_size: Natural,
    pub created_at: Timestamp,
    /// The config file defines it, so the API cannot change or delete it.
    pub fixed: bool,
    pub passes: Vec<Pass>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CampaignState {
    Running,
    Paused,
    /// Every field is settled in every pass.
    Completed,
    /// No field is open, and some are disputed.
    Disputed,
}

impl std::fmt::Display for CampaignState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pass {
    pub queue: QueueName,
    pub quorum: u32,
    pub max_opinions: u32,
    pub strategy: Weights,
    pub verifier: Option<String>,
    #[serde(deserialize_with = "Natural::from_json", serialize_with = "Natural::to_json")]
    #[schema(value_type = u64)]
    pub fields: Natural,
    /// Fields that have been put in the queue, or covered.
    pub issued: u64,
    /// The covered ones included.
    pub settled: u64,
    /// Fields that a later pass settled in this one's stead.
    pub covered: u64,
    pub disputed: u64,
    /// Fields settled a second, over about the last five minutes.
    pub rate: f64,
    /// At that rate, if there is one.
    pub seconds_left: Option<f64>,
}

impl Pass {
    /// From 0 to 1.
    pub fn share_settled(&self) -> f64 {
        self.settled as f64 / self.fields.as_f64()
    }

    pub fn has_open_fields(&self) -> bool {
        self.fields != u128::from(self.settled + self.disputed).into()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Coverage {
    pub passes: Vec<PassCoverage>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PassCoverage {
    pub queue: QueueName,
    /// At most 100, in order.
    pub chunks: Vec<Chunk>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Chunk {
    pub start: Natural,
    pub end: Natural,
    pub fields: u128,
    pub issued: u64,
    pub settled: u64,
    pub disputed: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Leaderboard {
    /// By `numbers`, with the disqualified last.
    pub workers: Vec<Standing>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Standing {
    pub worker: WorkerName,
    /// How many opinions it has given.
    pub fields: u64,
    /// How many numbers those fields hold.
    pub numbers: Natural,
    pub last_at: Timestamp,
    pub disqualified: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Disputes {
    pub disputes: Vec<Dispute>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Dispute {
    pub queue: QueueName,
    pub start: Natural,
    pub end: Natural,
    pub opinions: Vec<Opinion>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Opinion {
    pub worker: WorkerName,
    pub at: Timestamp,
    /// The same for results that agree.
    pub digest: String,
    /// Null for one of more than 4 KiB.
    pub result: Json,
    pub disqualified: bool,
}

/// One line of a campaign's results.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FieldResult {
    pub start: Natural,
    pub end: Natural,
    pub result: Json,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedWorker {
    pub worker: WorkerName,
}

/// How much of a list to show.
#[derive(Clone, Copy, Debug, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Top {
    /// 100 by default, and at most 1,000.
    limit: Option<usize>,
}

impl Top {
    pub fn limit(self) -> Result<usize, Problem> {
        match self.limit.unwrap_or(100) {
            limit @ 1..=limits::PAGE => Ok(limit),
            _ => Err(Problem::invalid(format_args!("limit must be from 1 to {}", limits::PAGE))),
        }
    }
}

impl Problem {
    /// A verifier's refusal.
    pub fn wrong_result(Field { start, end, .. }: &Field, reason: impl std::fmt::Display) -> Self {
        Self::new(
            Code::WrongResult,
            format_args!("the result for the field from {start} to {end} is refused: {reason}"),
        )
    }
}
