//! A queue's tags, which mean nothing to the server.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::attributes::Values;
use super::queues::Address;
use super::{Call, Done, Error, Kind, Result};
use crate::model::limits;
use crate::store::sqs::Patch;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Tags {
    #[serde(skip_serializing)]
    queue_url: String,
    #[serde(skip_serializing_if = "Values::is_empty")]
    tags: Values,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Keys {
    queue_url: String,
    #[serde(deserialize_with = "limits::batch")]
    tag_keys: Vec<String>,
}

pub async fn list(call: &Call<'_>, Address { queue_url }: Address) -> Result<Tags> {
    Ok(Tags { tags: call.queue(&queue_url).await?.tags, queue_url })
}

pub async fn add(call: &Call<'_>, Tags { queue_url, tags }: Tags) -> Result<Done> {
    change(call, &queue_url, "Tags", checked(tags)?).await
}

pub async fn remove(call: &Call<'_>, Keys { queue_url, tag_keys }: Keys) -> Result<Done> {
    change(call, &queue_url, "TagKeys", tag_keys.into_iter().map(|key| (key, None)).collect()).await
}

async fn change(call: &Call<'_>, url: &str, parameter: &str, tags: BTreeMap<String, Option<String>>) -> Result<Done> {
    let queue = call.queue_to_change(url).await?;
    if tags.is_empty() {
        return Err(Error::missing(parameter));
    }
    call.patch(&queue.name, &Patch { tags, ..Patch::default() }).await.map(|()| Done {})
}

/// The store checks how many a queue then has.
pub fn checked(tags: Values) -> Result<BTreeMap<String, Option<String>>> {
    if tags.iter().any(|(key, value)| !(1..=128).contains(&key.chars().count()) || value.chars().count() > 256) {
        return Err(Kind::InvalidParameterValue.says("A tag's key has 1 to 128 characters, and its value at most 256."));
    }
    Ok(tags.into_iter().map(|(key, value)| (key, Some(value))).collect())
}
