use std::fmt;

use serde::Serialize;

use crate::model::{Json, NewJob, Outcome, Span};

/// What a handler says of its attempt. A `Result` converts to one: `Ok` completes the job, and `Err` fails the attempt.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub outcome: Outcome,
    /// Enqueued if and only if the job completes.
    pub successors: Vec<NewJob>,
}

impl Report {
    /// Completes the job, or fails the attempt if `result` has no JSON form.
    pub fn complete(result: &impl Serialize) -> Self {
        match serde_json::value::to_raw_value(result) {
            Ok(result) => Outcome::Completed { result: Json(result), flags: Vec::new() }.into(),
            Err(error) => Self::fail(format_args!("the result has no JSON form: {error}")),
        }
    }

    /// Fails the attempt. The job is retried if it has attempts left.
    pub fn fail(error: impl fmt::Display) -> Self {
        Outcome::Failed { error: format!("{error:#}"), retry: true, retry_in: None }.into()
    }

    /// Fails the job, whatever attempts it has left.
    pub fn give_up(error: impl fmt::Display) -> Self {
        Outcome::Failed { error: format!("{error:#}"), retry: false, retry_in: None }.into()
    }

    /// Gives the job back, with no attempt spent.
    pub fn release(delay: impl Into<Span>) -> Self {
        Outcome::Released { delay: delay.into(), reason: None }.into()
    }

    /// Says in the job's history why it was given back.
    pub fn because(mut self, cause: impl fmt::Display) -> Self {
        if let Outcome::Released { reason, .. } = &mut self.outcome {
            *reason = Some(format!("{cause:#}"));
        }
        self
    }

    pub fn then_enqueue(mut self, successors: impl IntoIterator<Item = NewJob>) -> Self {
        self.successors.extend(successors);
        self
    }
}

impl From<Outcome> for Report {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, successors: Vec::new() }
    }
}

impl<T: Serialize, E: fmt::Display> From<Result<T, E>> for Report {
    fn from(result: Result<T, E>) -> Self {
        result.map_or_else(Self::fail, |result| Self::complete(&result))
    }
}
