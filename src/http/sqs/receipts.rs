//! What a receipt handle is for: deleting a message, and changing its visibility.

use serde::Deserialize;

use super::attributes::LONGEST_VISIBILITY;
use super::batch::{Batch, Report, answered};
use super::error::within;
use super::{Call, Done, Error, Kind, Result};
use crate::actors::queue::Wake;
use crate::model::{Json, Lease, Outcome, QueueName, Scope, Settlement, Span};
use crate::store::sqs::{SqsQueue, Standing};

/// On its own it names the queue, and in a batch it has an id.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Receipt {
    queue_url: String,
    id: String,
    receipt_handle: Option<String>,
    visibility_timeout: Option<i64>,
}

/// The lease and a checksum, by which a handle that is mangled or of another queue differs from one that is only old.
pub fn handle(queue: &QueueName, lease: Lease) -> String {
    format!("{lease}-{:08x}", checksum(queue, lease))
}

fn checksum(queue: &QueueName, lease: Lease) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(queue.as_str().as_bytes());
    crc.update([lease.job.0, lease.fence].map(i64::to_be_bytes).as_flattened());
    crc.sum()
}

pub async fn delete(call: &Call<'_>, receipt: Receipt) -> Result<Done> {
    let queue = call.recent_queue(&receipt.queue_url, Scope::Work).await?;
    delete_all(call, &queue, &[receipt]).await?.remove(0)
}

pub async fn delete_batch(call: &Call<'_>, mut batch: Batch<Receipt>) -> Result<Report<Done>> {
    let queue = call.recent_queue(&batch.queue_url, Scope::Work).await?;
    let ids = batch.take_ids(call.action, |receipt| &mut receipt.id)?;
    Ok(Report::new(ids, delete_all(call, &queue, &batch.entries).await?))
}

pub async fn change_visibility(call: &Call<'_>, receipt: Receipt) -> Result<Done> {
    let queue = call.recent_queue(&receipt.queue_url, Scope::Work).await?;
    change_all(call, &queue, &[receipt]).await?.remove(0)
}

pub async fn change_visibility_batch(call: &Call<'_>, mut batch: Batch<Receipt>) -> Result<Report<Done>> {
    let queue = call.recent_queue(&batch.queue_url, Scope::Work).await?;
    let ids = batch.take_ids(call.action, |receipt| &mut receipt.id)?;
    Ok(Report::new(ids, change_all(call, &queue, &batch.entries).await?))
}

/// With an old handle, a standard queue reports success and deletes nothing. A FIFO queue refuses it.
async fn delete_all(call: &Call<'_>, queue: &SqsQueue, receipts: &[Receipt]) -> Result<Vec<Result<Done>>> {
    let mut leases = Vec::from_iter(receipts.iter().map(|receipt| receipt.lease(&queue.name)));
    if queue.is_fifo() {
        let standings = call.store().sqs_standings(&queue.name, &good(&leases)).await?;
        leases = answered(leases, standings, |lease, standing| match standing {
            Standing::Held | Standing::Gone => Ok(lease),
            _ => Err(refusal(queue, lease, standing)),
        });
    }
    let outcome = || Outcome::Completed { result: Json::default(), flags: Vec::new() };
    let settlements = leases.iter().flatten().map(|&lease| Settlement { lease, outcome: outcome() });
    call.mesh.settle(settlements.collect()).await?;
    Ok(leases.into_iter().map(|lease| lease.map(|_| Done {})).collect())
}

async fn change_all(call: &Call<'_>, queue: &SqsQueue, receipts: &[Receipt]) -> Result<Vec<Result<Done>>> {
    let changes = Vec::from_iter(receipts.iter().map(|receipt| {
        let timeout = within("VisibilityTimeout", receipt.visibility_timeout, 0..=LONGEST_VISIBILITY)?;
        let timeout = timeout.ok_or_else(|| Error::missing("VisibilityTimeout"));
        Ok((receipt.lease(&queue.name)?, Span::secs(timeout?.into())))
    }));
    let obstacles = hide(call, queue, &good(&changes)).await?;
    Ok(answered(changes, obstacles, |(lease, _), obstacle| {
        obstacle.map_or(Ok(Done {}), |standing| Err(refusal(queue, lease, standing)))
    }))
}

/// Hides each message for a time from now. No time at all ends its lease, and the receive still counts.
pub async fn hide(call: &Call<'_>, queue: &SqsQueue, changes: &[(Lease, Span)]) -> Result<Vec<Option<Standing>>> {
    if changes.is_empty() {
        return Ok(Vec::new());
    }
    let obstacles = call.store().sqs_change_visibility(&queue.name, changes, queue.is_fifo()).await?;
    // The database tells every node as well, but the caller's next receive could come before that.
    if let Some(id) = changes.iter().filter(|(_, timeout)| *timeout == Span::ZERO).map(|(lease, _)| lease.job).min() {
        call.mesh.queues().wake(&queue.name, Wake::Ready { priority: 0, id });
    }
    Ok(obstacles)
}

fn good<T: Copy>(entries: &[Result<T>]) -> Vec<T> {
    entries.iter().flatten().copied().collect()
}

fn refusal(queue: &SqsQueue, lease: Lease, standing: Standing) -> Error {
    let handle = handle(&queue.name, lease);
    let invalid = |reason| Error::invalid("ReceiptHandle", &handle, reason);
    match standing {
        Standing::Gone => invalid("Message does not exist or is not available for visibility timeout change"),
        Standing::TooLong => Kind::InvalidParameterValue.says(format_args!(
            "Total VisibilityTimeout for the message is beyond the limit [{LONGEST_VISIBILITY} seconds]."
        )),
        _ if queue.is_fifo() => invalid("The receipt handle has expired"),
        Standing::TakenOver => Kind::ReceiptHandleIsInvalid
            .says(format_args!("The receipt handle \"{handle}\" has expired: the message has been received again.")),
        _ => Kind::MessageNotInflight.says("The specified message isn't in flight."),
    }
}

impl Receipt {
    fn lease(&self, queue: &QueueName) -> Result<Lease> {
        let handle = self.receipt_handle.as_deref().ok_or_else(|| Error::missing("ReceiptHandle"))?;
        let lease = handle.rsplit_once('-').and_then(|(lease, sum)| {
            lease.parse().ok().filter(|&lease| u32::from_str_radix(sum, 16) == Ok(checksum(queue, lease)))
        });
        lease.ok_or_else(|| {
            let message = format_args!("The input receipt handle \"{handle}\" is not a valid receipt handle.");
            Kind::ReceiptHandleIsInvalid.says(message)
        })
    }
}
