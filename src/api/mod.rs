//! What goes over the wire, for the server and its clients alike.

mod actors;
mod campaigns;
mod jobs;
mod leases;
mod nodes;
mod pipelines;
mod problem;
mod queues;
mod runs;
mod schedules;
mod tokens;

pub use actors::{ActorReport, ActorState, Actors, MailboxReport, RestartActor};
pub use campaigns::{
    Campaign, CampaignState, Campaigns, Chunk, Coverage, Dispute, Disputes, FieldResult, Leaderboard, NamedWorker,
    NewCampaign, Opinion, Pass, PassCoverage, Standing, Top,
};
pub use jobs::{Affected, Enqueued, Event, Finished, Job, JobFilter, JobPage, JobQuery, Order, WaitForJobs};
pub use leases::{
    Claim, Claimed, ClaimedJob, Complete, Fail, Heartbeat, ParentResult, Refused, Release, Renewed, Settled,
};
pub use nodes::{Node, Nodes};
pub use pipelines::{
    Accepted, Duplicates, DuplicatesQuery, EqualFiles, FileKey, FindFiles, FoundFile, FoundFiles, PipelineStats, Room,
    StageStats, Stats, TakenFile, Upload,
};
pub use problem::{Code, Problem};
pub use queues::{Counts, Queue, QueueStatus, Queues, Status};
pub use runs::{Run, RunFile, RunFiles, RunStep, RunSteps, SetRuntimeId};
pub use schedules::{Schedule, Schedules};
pub use tokens::{CreatedToken, NewToken, Secret, Token, Tokens};
