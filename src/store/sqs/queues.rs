use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::model::{Json, QueueName, Span};
use crate::store::{Result, Store};

/// A queue as SQS sees it.
#[derive(Clone, Debug, Deserialize)]
pub struct SqsQueue {
    pub name: QueueName,
    /// How the ids of its messages begin.
    pub id_prefix: String,
    /// It was created or changed through SQS.
    pub is_adopted: bool,
    pub lease_for: Span,
    /// Within the last minute.
    pub was_just_purged: bool,
    /// Those that have been set.
    pub attributes: BTreeMap<String, String>,
    pub tags: BTreeMap<String, String>,
    pub created_at: Timestamp,
    pub modified_at: Timestamp,
}

/// Changes that are made together. None removes an entry.
#[derive(Debug, Default)]
pub struct Patch {
    pub attributes: BTreeMap<String, Option<String>>,
    pub tags: BTreeMap<String, Option<String>>,
    pub settings: Map<String, Value>,
}

/// Which queues to list.
#[derive(Debug)]
pub struct Listing<'a> {
    pub prefix: &'a str,
    /// Only those whose dead-letter queue this is.
    pub sources_of: Option<&'a QueueName>,
    pub after: &'a str,
    pub limit: Option<i64>,
}

impl Store {
    pub async fn sqs_queue(&self, name: &QueueName) -> Result<Option<SqsQueue>> {
        Ok(self.parsed("select workmesh.sqs_queue($1)::text", &[name]).await?.pop())
    }

    pub async fn sqs_list(&self, listing: Listing<'_>) -> Result<Vec<QueueName>> {
        let Listing { prefix, sources_of, after, limit } = listing;
        let sql = "select name from (select name from workmesh.queues union select queue from workmesh.moves) as queue
            where starts_with(name, $1) and name > $3
                and ($2 is null or name in (select name from workmesh.sqs_queues where dead_letter = $2))
            order by name limit $4";
        self.column(sql, &[&prefix, &sources_of, &after, &limit]).await
    }

    /// Returns false, and changes nothing, if SQS has the queue already. `defaults` are for settings that nobody has set.
    pub async fn sqs_create(&self, name: &QueueName, patch: &Patch, defaults: &Value) -> Result<bool> {
        let [attributes, tags, settings] = patch.as_json();
        let sql = "select workmesh.sqs_create($1, $2::jsonb, $3::jsonb, $4::jsonb, $5)";
        self.value(sql, &[name, &attributes, &tags, &settings, defaults]).await
    }

    pub async fn sqs_patch(&self, name: &QueueName, patch: &Patch) -> Result<()> {
        let [attributes, tags, settings] = patch.as_json();
        let sql = "select workmesh.sqs_patch($1, $2::jsonb, $3::jsonb, $4::jsonb)";
        self.run(sql, &[name, &attributes, &tags, &settings]).await
    }

    /// For a queue that the config file keeps in being. Any other takes its attributes with it.
    pub async fn sqs_forget(&self, name: &QueueName) -> Result<()> {
        self.run("delete from workmesh.sqs_queues where name = $1", &[name]).await
    }

    pub async fn sqs_record_purge(&self, name: &QueueName) -> Result<()> {
        self.run("update workmesh.sqs_queues set purged_at = now() where name = $1", &[name]).await
    }
}

impl Patch {
    fn as_json(&self) -> [Json; 3] {
        [Json::of(&self.attributes), Json::of(&self.tags), Json::of(&self.settings)]
    }
}
