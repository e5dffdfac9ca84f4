use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::JobId;
use crate::model::schedule::{ScheduleDefinition, ScheduleName};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Schedule {
    pub name: ScheduleName,
    pub definition: ScheduleDefinition,
    /// The config file sets it, so it can only be paused and resumed here.
    pub fixed: bool,
    pub paused: bool,
    /// The next five ticks. None while it is paused.
    pub next: Vec<Timestamp>,
    /// The last tick that made a job, and that job.
    pub last_at: Option<Timestamp>,
    pub last_job: Option<JobId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Schedules {
    pub schedules: Vec<Schedule>,
}
