//! What goes over the wire. Numbers are bare JSON integers of up to 128 bits.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::findings::{Bin, Listed};
use crate::model::WorkerName;

#[derive(Serialize, ToSchema)]
pub struct NiceClaim {
    pub claim_id: u64,
    pub base: u32,
    pub range_start: u128,
    pub range_end: u128,
    pub range_size: u128,
}

/// Other members, such as `client_version`, are ignored.
#[derive(Deserialize, ToSchema)]
pub struct NiceSubmission {
    pub claim_id: u128,
    pub username: String,
    pub unique_distribution: Option<Vec<Bin>>,
    pub nice_numbers: Vec<Listed>,
}

#[derive(Serialize, ToSchema)]
pub struct NiceValidation {
    pub base: u32,
    pub field_id: u128,
    pub range_start: u128,
    pub range_end: u128,
    pub range_size: u128,
    pub unique_distribution: Vec<Bin>,
    pub nice_numbers: Vec<Listed>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Finds {
    /// Nice numbers first, and then near misses by their share of the base's digits.
    pub finds: Vec<Find>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Find {
    pub base: u32,
    pub number: u128,
    pub num_uniques: u32,
    pub is_nice: bool,
    /// Who first reported it.
    pub username: WorkerName,
    pub at: Timestamp,
}
