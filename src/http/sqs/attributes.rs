//! A queue's attributes: which there are, their defaults, and the settings that follow from them.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::{Call, Done, Error, Kind, Result, redrive};
use crate::model::{QueueName, Span, limits};
use crate::store::sqs::{Patch, SqsQueue};

pub const MESSAGE_BYTES: u32 = 1024 * 1024;
pub const LONGEST_VISIBILITY: u32 = 43_200;

pub type Values = BTreeMap<String, String>;

#[derive(Clone, Copy)]
enum Form {
    Number(u32, u32),
    OneOf(&'static [&'static str]),
    /// A JSON object. Empty text removes it.
    Document,
    /// Empty text removes it.
    Name,
}

type Definition = (&'static str, Form, Option<&'static str>);

const KEY_REUSE: &str = "300";
const FLAG: Form = Form::OneOf(&["true", "false"]);

/// Name, form and default. A queue that was not created through SQS keeps its jobs however old they are.
const OF_ANY_QUEUE: &[Definition] = &[
    ("DelaySeconds", Form::Number(0, 900), Some("0")),
    ("MaximumMessageSize", Form::Number(1024, MESSAGE_BYTES), Some("1048576")),
    ("ReceiveMessageWaitTimeSeconds", Form::Number(0, 20), Some("0")),
    ("MessageRetentionPeriod", Form::Number(60, 1_209_600), None),
    ("VisibilityTimeout", Form::Number(0, LONGEST_VISIBILITY), None),
    ("RedrivePolicy", Form::Document, None),
    ("RedriveAllowPolicy", Form::Document, None),
    ("Policy", Form::Document, None),
    ("KmsMasterKeyId", Form::Name, None),
    ("KmsDataKeyReusePeriodSeconds", Form::Number(60, 86_400), Some(KEY_REUSE)),
    ("SqsManagedSseEnabled", FLAG, Some("false")),
];

const OF_FIFO_QUEUES: &[Definition] = &[
    ("FifoQueue", FLAG, None),
    ("ContentBasedDeduplication", FLAG, Some("false")),
    ("DeduplicationScope", Form::OneOf(&["queue", "messageGroup"]), Some("queue")),
    ("FifoThroughputLimit", Form::OneOf(&["perQueue", "perMessageGroupId"]), Some("perQueue")),
];

const DOCUMENT_BYTES: usize = 20 * 1024;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Get {
    queue_url: String,
    #[serde(default, deserialize_with = "limits::batch")]
    attribute_names: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Got {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    attributes: BTreeMap<&'static str, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Set {
    queue_url: String,
    attributes: Values,
}

pub async fn get(call: &Call<'_>, Get { queue_url, attribute_names: asked }: Get) -> Result<Got> {
    let queue = call.queue(&queue_url).await?;
    call.store().sqs_catch_up(&queue.name).await?;
    let counts = call.store().queue(&queue.name).await?.counts;
    let mut attributes = queue.settable_attributes();
    if !attributes.contains_key("KmsMasterKeyId") {
        attributes.retain(|name, value| (*name, &**value) != ("KmsDataKeyReusePeriodSeconds", KEY_REUSE));
    }
    attributes.extend([
        ("QueueArn", call.arn(&queue.name)),
        ("CreatedTimestamp", queue.created_at.as_second().to_string()),
        ("LastModifiedTimestamp", queue.modified_at.as_second().to_string()),
        ("ApproximateNumberOfMessages", counts.ready.to_string()),
        ("ApproximateNumberOfMessagesNotVisible", counts.running.to_string()),
        ("ApproximateNumberOfMessagesDelayed", (counts.scheduled + counts.blocked).to_string()),
    ]);
    let is_known = |name: &str| name == "All" || attributes.contains_key(name) || definition(name, true).is_some();
    if let Some(name) = asked.iter().find(|name| !is_known(name)) {
        return Err(unknown(name));
    }
    attributes.retain(|name, _| asked.iter().any(|asked| asked == name || asked == "All"));
    Ok(Got { attributes })
}

pub async fn set(call: &Call<'_>, Set { queue_url, attributes }: Set) -> Result<Done> {
    let queue = call.queue_to_change(&queue_url).await?;
    let patch = patch_for(call, &queue.name, queue.is_fifo(), &queue.attributes, attributes).await?;
    call.patch(&queue.name, &patch).await.map(|()| Done {})
}

/// Checks attributes that are to join `current`, and works out the settings that follow from them.
pub async fn patch_for(
    call: &Call<'_>,
    queue: &QueueName,
    is_fifo: bool,
    current: &Values,
    asked: Values,
) -> Result<Patch> {
    let mut patch = Patch::default();
    for (name, text) in asked {
        let (_, form, _) = definition(&name, is_fifo).ok_or_else(|| unknown(&name))?;
        let value = match &*name {
            "RedrivePolicy" => {
                let policy = redrive::Policy::read(call, queue, is_fifo, &text).await?;
                let attempts = policy.as_ref().map_or(redrive::NO_LIMIT, |policy| policy.max_receive_count);
                patch.settings.insert("max_attempts".to_owned(), attempts.into());
                policy.map(|policy| policy.to_string())
            }
            "RedriveAllowPolicy" => redrive::check_allow_policy(&text).and_then(|()| form.read(&name, &text))?,
            _ => form.read(&name, &text)?,
        };
        if let ("VisibilityTimeout", Some(Ok(secs @ 1..))) = (&*name, value.as_deref().map(str::parse::<u32>)) {
            patch.settings.insert("lease_for".to_owned(), secs.into());
        }
        patch.attributes.insert(name, value);
    }

    let after = |name: &str| patch.attributes.get(name).map_or(current.get(name), Option::as_ref).map(String::as_str);
    if after("FifoQueue") == Some("false") {
        return Err(invalid("FifoQueue", " Reason: Modifying queue type is not supported."));
    }
    if after("FifoThroughputLimit") == Some("perMessageGroupId") && after("DeduplicationScope") != Some("messageGroup")
    {
        return Err(invalid(
            "FifoThroughputLimit",
            " Reason: perMessageGroupId needs the DeduplicationScope messageGroup.",
        ));
    }
    if after("KmsMasterKeyId").is_some() && after("SqsManagedSseEnabled") == Some("true") {
        return Err(Kind::InvalidAttributeName.says(
            "You can use one type of server-side encryption (SSE) at one time. You can either enable KMS SSE or SQS SSE.",
        ));
    }
    Ok(patch)
}

impl Form {
    /// The value as it is kept and compared.
    fn read(self, name: &str, text: &str) -> Result<Option<String>> {
        let is_object = || serde_json::from_str::<BTreeMap<String, IgnoredAny>>(text).is_ok();
        let value = match self {
            Self::Document | Self::Name if text.is_empty() => return Ok(None),
            Self::Number(least, most) => {
                text.parse().ok().filter(|number| (least..=most).contains(number)).map(|number: u32| number.to_string())
            }
            Self::OneOf(words) => {
                words.iter().find(|word| word.eq_ignore_ascii_case(text)).map(|&word| word.to_owned())
            }
            Self::Document => (text.len() <= DOCUMENT_BYTES && is_object()).then(|| text.to_owned()),
            Self::Name => (text.len() <= 2048).then(|| text.to_owned()),
        };
        value.map(Some).ok_or_else(|| invalid(name, ""))
    }
}

impl SqsQueue {
    pub(super) fn is_fifo(&self) -> bool {
        self.is("FifoQueue", "true")
    }

    pub(super) fn is(&self, name: &str, value: &str) -> bool {
        self.attributes.get(name).is_some_and(|own| own == value)
    }

    /// For an attribute that has a default.
    pub(super) fn number(&self, name: &str) -> u32 {
        let text = self.attributes.get(name).map(String::as_str).or_else(|| definition(name, false)?.2);
        text.and_then(|text| text.parse().ok()).unwrap_or_default()
    }

    /// The queue's `lease_for`, however that was set. Only zero cannot be said that way.
    pub(super) fn visibility_timeout(&self) -> Span {
        if self.is("VisibilityTimeout", "0") { Span::ZERO } else { self.lease_for }
    }

    pub(super) fn settable_attributes(&self) -> BTreeMap<&'static str, String> {
        let value = |&(name, _, default): &Definition| {
            Some((name, self.attributes.get(name).map(String::as_str).or(default)?.to_owned()))
        };
        let mut attributes = BTreeMap::from_iter(definitions(self.is_fifo()).filter_map(value));
        attributes.insert("VisibilityTimeout", self.visibility_timeout().as_secs_f64().ceil().to_string());
        attributes
    }
}

fn definitions(is_fifo: bool) -> impl Iterator<Item = &'static Definition> {
    OF_ANY_QUEUE.iter().chain(if is_fifo { OF_FIFO_QUEUES } else { &[] })
}

fn definition(name: &str, is_fifo: bool) -> Option<&'static Definition> {
    definitions(is_fifo).find(|(own, ..)| *own == name)
}

fn unknown(name: &str) -> Error {
    Kind::InvalidAttributeName.says(match name {
        "DeduplicationScope" | "FifoThroughputLimit" => {
            format!("You can specify the {name} only when FifoQueue is set to true.")
        }
        _ => format!("Unknown Attribute {name}."),
    })
}

fn invalid(name: &str, reason: &str) -> Error {
    Kind::InvalidAttributeValue.says(format_args!("Invalid value for the parameter {name}.{reason}"))
}
