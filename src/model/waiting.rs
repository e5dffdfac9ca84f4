//! Why a waiting job is not running, in words.

use jiff::Timestamp;
use serde::Deserialize;

use super::{JobId, JobState, QueueSettings};

/// What holds for every job of a queue.
#[derive(Debug, Default, Deserialize)]
pub struct QueueFacts {
    pub settings: QueueSettings,
    pub running: i64,
    /// Starts within the window of `rate`.
    pub started: i64,
    pub has_workers: bool,
}

#[derive(Debug, Default, Deserialize)]
pub struct JobFacts {
    pub run_at: Timestamp,
    pub retrying: bool,
    /// Why its runner gave it back, if that is the last that happened to it.
    pub released_for: Option<String>,
    pub unmet_parents: i64,
    /// The unmet parent that most needs attention.
    pub parent: Option<(JobId, JobState)>,
    pub group: Option<String>,
    /// The oldest live job of the group, if that is another.
    pub group_head: Option<JobId>,
    pub group_running: i64,
    pub ahead: i64,
    /// Counting stopped at `ahead`.
    pub more_ahead: bool,
}

/// The first obstacle, of those that only the job has and then of those that it shares.
pub fn reason(state: JobState, job: &JobFacts, queue: &QueueFacts) -> Option<String> {
    match state {
        JobState::Scheduled if let Some(reason) = &job.released_for => {
            Some(format!("its time: it is tried again at {:.0}, and was given back because {reason}", job.run_at))
        }
        JobState::Scheduled if job.retrying => Some(format!("its time: it is retried at {:.0}", job.run_at)),
        JobState::Scheduled => Some(format!("its time: it is scheduled for {:.0}", job.run_at)),
        JobState::Blocked => Some(parents(job)),
        JobState::Ready => Some(limit(job, queue).unwrap_or_else(|| turn(job, queue))),
        _ => None,
    }
}

fn parents(job: &JobFacts) -> String {
    let first = match job.parent {
        Some((id, JobState::Failed)) => format!("parent job {id}, which failed: retry it to go on"),
        Some((id, JobState::Cancelled)) => format!("parent job {id}, which was cancelled: retry it to go on"),
        Some((id, state)) => format!("parent job {id}, which is {state}"),
        None => "its parents".to_owned(),
    };
    match job.unmet_parents {
        ..=1 => first,
        unmet => format!("{first} ({unmet} parents have not completed)"),
    }
}

fn limit(job: &JobFacts, queue: &QueueFacts) -> Option<String> {
    let settings = &queue.settings;
    if settings.paused == Some(true) {
        return Some("the queue, which is paused".to_owned());
    }
    if let (Some(group), Some(limit)) = (&job.group, settings.group_concurrency) {
        if let (1, Some(head)) = (limit, job.group_head) {
            return Some(format!("its group {group:?}, which runs in order: job {head} comes first"));
        }
        if job.group_running >= limit.into() {
            return Some(format!("its group {group:?}, which is at its concurrency limit of {limit}"));
        }
    }
    if let Some(limit) = settings.concurrency.filter(|limit| queue.running >= (*limit).into()) {
        return Some(format!("a free slot: the queue is at its concurrency limit of {limit}"));
    }
    let rate = settings.rate.filter(|rate| queue.started >= rate.limit.into())?;
    Some(format!("the queue's rate limit of {} per {}", rate.limit, rate.per))
}

fn turn(job: &JobFacts, queue: &QueueFacts) -> String {
    let ahead = match job.ahead {
        0 => "it is next".to_owned(),
        1 => "1 job is ahead of it".to_owned(),
        ahead if job.more_ahead => format!("at least {ahead} jobs are ahead of it"),
        ahead => format!("{ahead} jobs are ahead of it"),
    };
    let scope = job.group.as_ref().map(|group| format!(" in group {group:?}")).unwrap_or_default();
    if queue.has_workers || queue.running > 0 {
        format!("its turn: {ahead}{scope}")
    } else {
        format!("a worker: no workers have asked this queue for work in the last minute ({ahead}{scope})")
    }
}
