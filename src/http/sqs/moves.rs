//! Message move tasks, which take messages out of a dead-letter queue again. The upkeep does the moving.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call::name_in_arn;
use super::error::within;
use super::{Call, Error, Kind, Result};
use crate::model::{Json, QueueName, Scope};
use crate::store::sqs::{Listing, MoveTask, SqsQueue};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Start {
    source_arn: String,
    destination_arn: Option<String>,
    max_number_of_messages_per_second: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct List {
    source_arn: String,
    max_results: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Cancel {
    task_handle: String,
}

/// What a task's handle holds, as JSON in Base64.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Handle {
    task_id: String,
    source_arn: String,
}

pub async fn start(call: &Call<'_>, asked: Start) -> Result<Value> {
    let refuse = |message| Err(Kind::InvalidParameterValue.says(message));
    let per_second = within("MaxNumberOfMessagesPerSecond", asked.max_number_of_messages_per_second, 1..=500)?;
    let source = queue(call, "SourceArn", &asked.source_arn, Scope::Admin).await?;
    let origins = Listing { prefix: "", sources_of: Some(&source.name), after: "", limit: None };
    let origins = call.store().sqs_list(origins).await?;
    if origins.is_empty() {
        return refuse("Source queue must be configured as a Dead Letter Queue.");
    }
    let destination = match asked.destination_arn.filter(|arn| !arn.is_empty()) {
        Some(arn) => match queue(call, "DestinationArn", &arn, Scope::Admin).await? {
            destination if destination.is_fifo() == source.is_fifo() => Some(destination.name),
            _ => return refuse("The source and destination queues must be of the same type."),
        },
        None => origins.iter().try_for_each(|origin| call.caller.may_reach(origin)).map(|()| None)?,
    };
    call.audit(&source.name);
    match call.store().sqs_start_move(&source.name, destination.as_ref(), per_second.map(u32::cast_signed)).await? {
        Some(handle) => Ok(json!({"TaskHandle": task_handle(call, &source.name, handle)})),
        None => refuse(
            "There is already a task running. Only one active task is allowed for a source queue arn at a given time.",
        ),
    }
}

pub async fn list(call: &Call<'_>, List { source_arn, max_results }: List) -> Result<Value> {
    let limit = within("MaxResults", max_results, 1..=10)?.unwrap_or(1);
    let source = queue(call, "SourceArn", &source_arn, Scope::Read).await?;
    let tasks = call.store().sqs_moves(&source.name, limit.into()).await?;
    Ok(json!({"Results": Vec::from_iter(tasks.iter().map(|task| describe(call, task)))}))
}

pub async fn cancel(call: &Call<'_>, Cancel { task_handle }: Cancel) -> Result<Value> {
    let handle = BASE64_STANDARD.decode(task_handle).ok().and_then(|json| serde_json::from_slice(&json).ok());
    let Handle { task_id, source_arn } =
        handle.ok_or_else(|| Kind::InvalidParameterValue.says("Value for parameter TaskHandle is invalid."))?;
    let source = queue(call, "SourceArn", &source_arn, Scope::Admin).await?;
    call.audit(&source.name);
    let moved = call.store().sqs_cancel_move(&source.name, &task_id).await?;
    let moved = moved.ok_or_else(|| Kind::ResourceNotFoundException.says("Task does not exist."))?;
    Ok(json!({"ApproximateNumberOfMessagesMoved": moved}))
}

async fn queue(call: &Call<'_>, parameter: &str, arn: &str, scope: Scope) -> Result<SqsQueue> {
    let name = name_in_arn(arn).ok_or_else(|| Error::invalid(parameter, arn, "It is not the ARN of a queue"))?;
    call.caller.may(scope, &name)?;
    call.store().sqs_queue(&name).await?.ok_or_else(|| {
        let message = format_args!("The resource that you specified for the {parameter} parameter doesn't exist.");
        Kind::ResourceNotFoundException.says(message)
    })
}

fn task_handle(call: &Call<'_>, source: &QueueName, task_id: String) -> String {
    BASE64_STANDARD.encode(Json::of(&Handle { task_id, source_arn: call.arn(source) }).text())
}

fn describe(call: &Call<'_>, task: &MoveTask) -> Value {
    let fields = [
        ("TaskHandle", json!((task.status == "RUNNING").then(|| task_handle(call, &task.source, task.handle.clone())))),
        ("Status", json!(task.status)),
        ("SourceArn", json!(call.arn(&task.source))),
        ("DestinationArn", json!(task.destination.as_ref().map(|queue| call.arn(queue)))),
        ("MaxNumberOfMessagesPerSecond", json!(task.per_second)),
        ("ApproximateNumberOfMessagesMoved", json!(task.moved)),
        ("ApproximateNumberOfMessagesToMove", json!(task.to_move)),
        ("FailureReason", json!(task.failure)),
        ("StartedTimestamp", json!(task.started_at.as_millisecond())),
    ];
    fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
}
