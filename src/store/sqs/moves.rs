use jiff::Timestamp;
use serde::Deserialize;

use crate::model::QueueName;
use crate::store::{Result, Store};

#[derive(Debug, Deserialize)]
pub struct MoveTask {
    pub handle: String,
    pub source: QueueName,
    /// None sends each message back to where it came from.
    pub destination: Option<QueueName>,
    pub per_second: Option<i32>,
    pub to_move: i64,
    pub moved: i64,
    pub status: String,
    pub failure: Option<String>,
    pub started_at: Timestamp,
}

impl Store {
    /// Returns the task's handle, unless the source has a task running.
    pub async fn sqs_start_move(
        &self,
        source: &QueueName,
        destination: Option<&QueueName>,
        per_second: Option<i32>,
    ) -> Result<Option<String>> {
        self.value("select workmesh.sqs_start_move($1, $2, $3)", &[source, &destination, &per_second]).await
    }

    /// Newest first.
    pub async fn sqs_moves(&self, source: &QueueName, limit: i64) -> Result<Vec<MoveTask>> {
        let sql = "select to_json(task)::text from workmesh.sqs_moves as task where source = $1
            order by started_at desc limit $2";
        self.parsed(sql, &[source, &limit]).await
    }

    /// Returns how many messages the task had moved, unless it was not running.
    pub async fn sqs_cancel_move(&self, source: &QueueName, handle: &str) -> Result<Option<i64>> {
        let sql = "update workmesh.sqs_moves set status = 'CANCELLED'
            where source = $1 and handle = $2 and status = 'RUNNING' returning moved";
        Ok(self.column(sql, &[source, &handle]).await?.pop())
    }
}
