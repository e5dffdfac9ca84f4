//! One request: who makes it, and how queues are named to them.

use std::sync::Arc;

use actix_web::HttpRequest;

use super::catalog::Catalog;
use super::signature::Signature;
use super::{Error, Result};
use crate::actors::Mesh;
use crate::actors::queue::Wake;
use crate::http::Caller;
use crate::model::{QueueName, Scope};
use crate::store::Store;
use crate::store::sqs::{Patch, SqsQueue};

/// There is one account. URLs and ARNs of any other lead to the same queues.
pub const ACCOUNT: &str = "000000000000";

pub struct Call<'a> {
    pub mesh: &'a Mesh,
    pub catalog: &'a Catalog,
    pub caller: Caller,
    pub request: &'a HttpRequest,
    pub action: &'a str,
}

impl Call<'_> {
    pub fn store(&self) -> &Store {
        self.mesh.store()
    }

    /// The queue for an action on messages, which does not wait for the database to say what it said a moment ago.
    pub async fn recent_queue(&self, url: &str, scope: Scope) -> Result<Arc<SqsQueue>> {
        let name = name_in_url(url)?;
        self.caller.may(scope, &name)?;
        self.catalog.find(self.mesh, &name).await?.ok_or_else(Error::no_such_queue)
    }

    /// For any key that reaches the queue, since producers and workers alike look a queue up before they use it.
    pub async fn queue(&self, url: &str) -> Result<SqsQueue> {
        let name = name_in_url(url)?;
        self.caller.may_reach(&name)?;
        self.store().sqs_queue(&name).await?.ok_or_else(Error::no_such_queue)
    }

    pub async fn queue_to_change(&self, url: &str) -> Result<SqsQueue> {
        self.caller.needs(Scope::Admin)?;
        let queue = self.queue(url).await?;
        self.audit(&queue.name);
        Ok(queue)
    }

    pub async fn patch(&self, queue: &QueueName, patch: &Patch) -> Result<()> {
        self.store().sqs_patch(queue, patch).await?;
        self.changed(queue);
        Ok(())
    }

    /// The database tells every node as well, but the caller's next request could come before that.
    pub fn changed(&self, queue: &QueueName) {
        self.mesh.queues().wake(queue, Wake::SettingsChanged);
    }

    pub fn audit(&self, queue: &QueueName) {
        self.caller.audit(self.request, format_args!("SQS {} {queue}", self.action));
    }

    /// Under the name by which the caller reached this server.
    pub fn url(&self, queue: &QueueName) -> String {
        let origin = self.request.connection_info();
        format!("{}://{}/{ACCOUNT}/{queue}", origin.scheme(), origin.host())
    }

    /// In the region that the caller believes itself to be in.
    pub fn arn(&self, queue: &QueueName) -> String {
        let region = Signature::of(self.request).map_or("us-east-1", |signature| signature.region);
        format!("arn:aws:sqs:{region}:{ACCOUNT}:{queue}")
    }
}

/// Only the last part counts, so a program may keep the URLs that it had on AWS.
fn name_in_url(url: &str) -> Result<QueueName> {
    if url.is_empty() {
        return Err(Error::missing("QueueUrl"));
    }
    url.trim_end_matches('/').rsplit('/').next().and_then(|name| name.parse().ok()).ok_or_else(Error::no_such_queue)
}

pub fn name_in_arn(arn: &str) -> Option<QueueName> {
    match Vec::from_iter(arn.split(':'))[..] {
        ["arn", _partition, "sqs", _region, _account, name] => name.parse().ok(),
        _ => None,
    }
}
