use reqwest::Method;
use serde::Serialize;

use super::transport::TIMEOUT;
use super::{Client, Error, Repeat};
use crate::api::{Claim, Claimed, Code, Enqueued, Problem, Queue, Queues};
use crate::model::{NewJob, QueueName};
use crate::worker::{Source, Worker};

/// A client for one queue, which comes into being on first use.
#[derive(Clone, Debug)]
pub struct QueueClient {
    client: Client,
    path: String,
}

impl Client {
    pub fn queue(&self, name: QueueName) -> QueueClient {
        QueueClient { client: self.clone(), path: format!("/v1/queues/{name}") }
    }

    pub async fn queues(&self) -> Result<Vec<Queue>, Error> {
        self.get("/v1/queues").await.map(|Queues { queues }| queues)
    }
}

impl QueueClient {
    pub async fn enqueue(&self, job: NewJob) -> Result<Enqueued, Error> {
        self.post_jobs(&job, job.key.is_some()).await
    }

    /// Enqueues up to 10,000 jobs: all of them, or none.
    pub async fn enqueue_all(&self, jobs: &[NewJob]) -> Result<Vec<Enqueued>, Error> {
        self.post_jobs(jobs, jobs.iter().all(|job| job.key.is_some())).await
    }

    async fn post_jobs<T>(&self, body: &(impl Serialize + ?Sized), has_keys: bool) -> Result<T, Error>
    where
        T: serde::de::DeserializeOwned,
    {
        let request = self.client.request(Method::POST, &format!("{}/jobs", self.path)).timeout(TIMEOUT).json(body);
        self.client.call(request, if has_keys { Repeat::Freely } else { Repeat::IfUnheard }).await
    }

    /// A worker for this queue, to be configured and then run.
    pub fn worker(&self) -> Worker<Self> {
        Worker::new(self.clone()).prefetch(None)
    }

    /// One claim, sent once. A [`Self::worker`] also renews leases and waits out outages.
    pub async fn claim(&self, claim: &Claim) -> Result<Claimed, Error> {
        let request = self.client.request(Method::POST, &format!("{}/claim", self.path));
        self.client.call(request.timeout(claim.wait.0 + TIMEOUT).json(claim), Repeat::Never).await
    }

    /// Its settings and counts.
    pub async fn describe(&self) -> Result<Queue, Error> {
        self.client.get(&self.path).await
    }

    /// Changes the settings that `changes` names. `null` resets one to its default.
    pub async fn patch(&self, changes: &impl Serialize) -> Result<Queue, Error> {
        self.client.write(Method::PATCH, &self.path, changes).await
    }

    /// Without `force`, a queue that holds jobs is refused.
    pub async fn delete(&self, force: bool) -> Result<(), Error> {
        self.client.delete(&format!("{}?force={force}", self.path)).await
    }
}

impl Source for QueueClient {
    async fn claim(&self, claim: Claim) -> Result<Claimed, Problem> {
        Ok(self.claim(&claim).await?)
    }

    async fn is_drained(&self) -> Result<bool, Problem> {
        let request = self.client.request(Method::GET, &self.path).timeout(TIMEOUT);
        match self.client.call(request, Repeat::Never).await {
            Ok(Queue { counts, retrying, .. }) => Ok(counts.ready + counts.running == 0 && !retrying),
            Err(error) if error.code() == Some(Code::NotFound) => Ok(true),
            Err(error) => Err(error.into()),
        }
    }
}
