//! SendMessage and SendMessageBatch.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::attributes::MESSAGE_BYTES;
use super::batch::{Batch, Report, answered};
use super::error::within;
use super::message::{self, Attributes, Envelope, TRACE_HEADER, Text, check_token};
use super::{Call, Error, Kind, Result, header};
use crate::model::{Json, NewJob, Scope, Span, limits};
use crate::store::Arrival;
use crate::store::sqs::SqsQueue;

const DEDUPLICATION_WINDOW: Span = Span::secs(300);
const WRONG_QUEUE_TYPE: &str = "The request include parameter that is not valid for this queue type";

/// On its own it names the queue, and in a batch it has an id.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Message {
    queue_url: String,
    id: String,
    message_body: Text,
    delay_seconds: Option<i64>,
    message_attributes: Attributes,
    message_system_attributes: Attributes,
    message_deduplication_id: Option<String>,
    message_group_id: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Sent {
    message_id: String,
    #[serde(rename = "MD5OfMessageBody")]
    body_md5: String,
    #[serde(rename = "MD5OfMessageAttributes", skip_serializing_if = "Option::is_none")]
    attributes_md5: Option<String>,
    #[serde(rename = "MD5OfMessageSystemAttributes", skip_serializing_if = "Option::is_none")]
    system_attributes_md5: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sequence_number: Option<String>,
}

pub async fn one(call: &Call<'_>, message: Message) -> Result<Sent> {
    let queue = call.recent_queue(&message.queue_url, Scope::Produce).await?;
    message.check_is_complete(&queue)?;
    send(call, &queue, vec![message]).await?.remove(0)
}

pub async fn batch(call: &Call<'_>, mut batch: Batch<Message>) -> Result<Report<Sent>> {
    let queue = call.recent_queue(&batch.queue_url, Scope::Produce).await?;
    let ids = batch.take_ids(call.action, |message| &mut message.id)?;
    let bytes: usize = batch.entries.iter().map(Message::bytes).sum();
    if bytes > MESSAGE_BYTES as usize {
        let message =
            format_args!("Batch requests cannot be longer than {MESSAGE_BYTES} bytes. You have sent {bytes} bytes.");
        return Err(Kind::BatchRequestTooLong.says(message));
    }
    // As on AWS, these fail the whole batch, and under one code.
    let complete = batch.entries.iter().try_for_each(|message| message.check_is_complete(&queue));
    complete.map_err(|error| Kind::InvalidParameterValue.says(error.message))?;
    Ok(Report::new(ids, send(call, &queue, batch.entries).await?))
}

/// Enqueues the good messages in one commit.
async fn send(call: &Call<'_>, queue: &SqsQueue, messages: Vec<Message>) -> Result<Vec<Result<Sent>>> {
    let mut jobs = Vec::with_capacity(messages.len());
    let trace = header(call.request, "x-amzn-trace-id").filter(|trace| !trace.is_empty());
    let checked = messages.into_iter().map(|message| {
        let (job, sent) = message.into_job(queue, trace)?;
        jobs.push(job);
        Ok(sent)
    });
    let checked = Vec::from_iter(checked);

    let keys = Vec::from_iter(jobs.iter().filter_map(|job| job.key.as_deref()));
    if !keys.is_empty() {
        call.store().sqs_free_keys(&queue.name, &keys, DEDUPLICATION_WINDOW).await?;
    }
    let arrivals = jobs.into_iter().map(|job| Arrival::of(Some(&queue.name), job));
    let enqueued = call.mesh.admit(&queue.name, arrivals.collect()).await?;
    Ok(answered(checked, enqueued, |sent, enqueued| {
        let sequence_number = queue.is_fifo().then(|| message::sequence_number(enqueued.id));
        Ok(Sent { message_id: message::message_id(queue, enqueued.id), sequence_number, ..sent })
    }))
}

impl Message {
    fn bytes(&self) -> usize {
        self.message_body.0.len() + self.message_attributes.bytes()
    }

    /// Whether it has what a FIFO queue needs.
    fn check_is_complete(&self, queue: &SqsQueue) -> Result<()> {
        if queue.is_fifo() && self.message_group_id.is_none() {
            return Err(Error::missing("MessageGroupId"));
        }
        if queue.is_fifo() && self.message_deduplication_id.is_none() && !queue.is("ContentBasedDeduplication", "true")
        {
            return Err(Kind::InvalidParameterValue.says(
                "The queue should either have ContentBasedDeduplication enabled or MessageDeduplicationId provided explicitly",
            ));
        }
        Ok(())
    }

    fn check(&self, queue: &SqsQueue) -> Result<()> {
        let most = queue.number("MaximumMessageSize");
        if self.message_body.0.is_empty() {
            return Err(Error::missing("MessageBody"));
        }
        if self.bytes() > most as usize {
            return Err(Kind::InvalidParameterValue.says(format_args!(
                "One or more parameters are invalid. Reason: Message must be shorter than {most} bytes."
            )));
        }
        if !self.message_body.is_allowed() {
            return Err(Kind::InvalidMessageContents.says(
                "Invalid characters found. Valid unicode characters are \
                 #x9 | #xA | #xD | #x20 to #xD7FF | #xE000 to #xFFFD | #x10000 to #x10FFFF",
            ));
        }
        self.message_attributes.check()?;
        self.message_system_attributes.check_as_system_attributes()?;
        check_token("MessageGroupId", self.message_group_id.as_deref())?;
        check_token("MessageDeduplicationId", self.message_deduplication_id.as_deref())?;
        match (queue.is_fifo(), self.delay_seconds, &self.message_deduplication_id) {
            (true, Some(delay @ 1..), _) => Err(Error::invalid("DelaySeconds", delay, WRONG_QUEUE_TYPE)),
            (false, _, Some(id)) => Err(Error::invalid("MessageDeduplicationId", id, WRONG_QUEUE_TYPE)),
            _ => Ok(()),
        }
    }

    /// The job, and as much of the reply as does not depend on its id. A message without a trace header of its
    /// own takes the request's.
    fn into_job(mut self, queue: &SqsQueue, trace: Option<&str>) -> Result<(NewJob, Sent)> {
        self.check(queue)?;
        let Text(body) = self.message_body;
        let sent = Sent {
            body_md5: message::md5(&body),
            attributes_md5: self.message_attributes.md5(),
            system_attributes_md5: self.message_system_attributes.md5(),
            ..Sent::default()
        };

        let delay = within("DelaySeconds", self.delay_seconds, 0..=900)?.filter(|_| !queue.is_fifo());
        let delay = delay.unwrap_or_else(|| queue.number("DelaySeconds"));
        let deduplication_id =
            self.message_deduplication_id.or_else(|| queue.is_fifo().then(|| hex::encode(Sha256::digest(&body))));
        // Neither id can hold a space.
        let key = deduplication_id.as_ref().map(|id| match &self.message_group_id {
            Some(group) if queue.is("DeduplicationScope", "messageGroup") => format!("{group} {id}"),
            _ => id.clone(),
        });
        let trace_header = self.message_system_attributes.0.remove(TRACE_HEADER).and_then(|header| header.string_value);
        let envelope = Envelope {
            message_attributes: self.message_attributes,
            trace_header: trace_header.map(|Text(header)| header).or_else(|| trace.map(str::to_owned)),
            deduplication_id,
            dead_letter_source: None,
        };
        let attributes = (envelope != Envelope::default()).then(|| Json::of(&envelope));
        // PostgreSQL measures them with a space after each colon and comma.
        if attributes.as_ref().is_some_and(|attributes| attributes.text().len() > limits::JSON_BYTES - 128) {
            return Err(
                Kind::InvalidParameterValue.says("The message's attributes must be shorter than 1 MiB as JSON.")
            );
        }

        let job = NewJob {
            delay: (delay > 0).then(|| Span::secs(delay.into())),
            key_window: key.as_ref().map(|_| DEDUPLICATION_WINDOW),
            key,
            group: self.message_group_id,
            attributes,
            ..NewJob::new(message::payload_of(&body))
        };
        Ok((job, sent))
    }
}
