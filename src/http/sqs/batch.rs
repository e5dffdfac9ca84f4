//! What the three batch actions share. Each has one function for many entries, of which the single action is a case.

use serde::{Deserialize, Serialize};

use super::{Kind, Result, is_plain_name};
use crate::model::limits;

const MOST_ENTRIES: usize = 10;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", bound = "T: Deserialize<'de>")]
pub struct Batch<T> {
    pub queue_url: String,
    #[serde(default, deserialize_with = "limits::batch")]
    pub entries: Vec<T>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Report<T> {
    successful: Vec<Success<T>>,
    failed: Vec<Failure>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Success<T> {
    id: String,
    #[serde(flatten)]
    answer: T,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Failure {
    id: String,
    sender_fault: bool,
    code: String,
    message: String,
}

impl<T> Batch<T> {
    /// Checks the batch as a whole, and takes each entry's id out of it.
    pub fn take_ids(&mut self, action: &str, id_of: impl Fn(&mut T) -> &mut String) -> Result<Vec<String>> {
        let count = self.entries.len();
        if count == 0 {
            let message = format_args!("There should be at least one {action}RequestEntry in the request.");
            return Err(Kind::EmptyBatchRequest.says(message));
        }
        if count > MOST_ENTRIES {
            let message =
                format_args!("Maximum number of entries per request are {MOST_ENTRIES}. You have sent {count}.");
            return Err(Kind::TooManyEntriesInBatchRequest.says(message));
        }
        let mut ids = Vec::with_capacity(count);
        for id in self.entries.iter_mut().map(|entry| std::mem::take(id_of(entry))) {
            if !is_plain_name(&id) {
                return Err(Kind::InvalidBatchEntryId.says(
                    "A batch entry id can only contain alphanumeric characters, hyphens and underscores. \
                     It can be at most 80 letters long.",
                ));
            }
            if ids.contains(&id) {
                return Err(Kind::BatchEntryIdsNotDistinct.says(format_args!("Id {id} repeated.")));
            }
            ids.push(id);
        }
        Ok(ids)
    }
}

impl<T> Report<T> {
    pub fn new(ids: Vec<String>, outcomes: Vec<Result<T>>) -> Self {
        let mut report = Self { successful: Vec::with_capacity(ids.len()), failed: Vec::new() };
        for (id, outcome) in ids.into_iter().zip(outcomes) {
            match outcome {
                Ok(answer) => report.successful.push(Success { id, answer }),
                Err(error) => {
                    report.failed.push(Failure {
                        id,
                        sender_fault: true,
                        code: error.kind.code(),
                        message: error.message,
                    });
                }
            }
        }
        report
    }
}

/// Gives each entry that is still good the next of the answers, and lets `judge` say what comes of the two.
pub fn answered<T, A, U>(
    entries: Vec<Result<T>>,
    answers: Vec<A>,
    judge: impl Fn(T, A) -> Result<U>,
) -> Vec<Result<U>> {
    let mut answers = answers.into_iter();
    entries.into_iter().map(|entry| judge(entry?, answers.next().expect("each good entry has an answer"))).collect()
}
