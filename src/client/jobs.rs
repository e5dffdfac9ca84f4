use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use reqwest::Method;

use super::transport::TIMEOUT;
use super::{Client, Error, Repeat};
use crate::api::{Affected, Finished, Job, JobFilter, JobPage, JobQuery, Problem, WaitForJobs};
use crate::model::{JobId, Span, limits};

const WAIT: Span = Span::secs(20);
/// The pause between two questions, for each job asked about. Without it, each that ends would cost a look at the rest.
const PAUSE_PER_JOB: Duration = Duration::from_micros(25);
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);

impl Client {
    pub async fn job(&self, id: JobId) -> Result<Job, Error> {
        self.get(&format!("/v1/jobs/{id}")).await
    }

    /// Every job that matches, read a page at a time. `first` gives the order and the size of a page.
    pub fn jobs<'a>(&'a self, filter: &'a JobFilter, first: JobQuery) -> impl Stream<Item = Result<Job, Error>> + 'a {
        let pages = stream::try_unfold(Some(first), move |query| async move {
            let Some(query) = query else { return Ok::<_, Error>(None) };
            let request = self.request(Method::GET, "/v1/jobs").query(filter).query(&query).timeout(TIMEOUT);
            let page: JobPage = self.call(request, Repeat::Freely).await?;
            let next = page.next_cursor.map(|cursor| JobQuery { cursor: Some(cursor), ..query });
            Ok(Some((stream::iter(page.jobs).map(Ok), next)))
        });
        pages.try_flatten()
    }

    /// Waits until the job has completed, failed or been cancelled.
    pub async fn wait(&self, id: JobId) -> Result<Job, Error> {
        std::pin::pin!(self.wait_all(&[id])).next().await.expect("a job for each id")
    }

    /// Each job once it has finished, in the order of `ids`, which may be any number.
    pub fn wait_all<'a>(&'a self, ids: &'a [JobId]) -> impl Stream<Item = Result<Job, Error>> + 'a {
        stream::iter(ids.chunks(limits::PAGE)).flat_map(move |window| {
            stream::try_unfold((window, HashMap::new()), move |(window, mut finished)| async move {
                let Some((id, rest)) = window.split_first() else { return Ok(None) };
                while !finished.contains_key(id) {
                    self.gather(window, &mut finished).await?;
                }
                // An id comes twice where a key was repeated.
                let job = if rest.contains(id) { finished.get(id).cloned() } else { finished.remove(id) };
                Ok(job.map(|job| (job, (rest, finished))))
            })
        })
    }

    async fn gather(&self, window: &[JobId], finished: &mut HashMap<JobId, Job>) -> Result<(), Error> {
        let ids: BTreeSet<_> = window.iter().copied().filter(|id| !finished.contains_key(id)).collect();
        let pause = tokio::time::sleep((PAUSE_PER_JOB * ids.len() as u32).max(SHORTEST_PAUSE));
        let body = WaitForJobs { ids: ids.into_iter().collect(), wait: WAIT };
        let request = self.request(Method::POST, "/v1/jobs/wait").timeout(WAIT.0 + TIMEOUT).json(&body);
        let Finished { jobs, missing } = self.call(request, Repeat::Freely).await?;
        if let Some(id) = missing.first() {
            return Err(Problem::not_found(format_args!("job {id}")).into());
        }
        if jobs.len() < body.ids.len() {
            pause.await;
        }
        finished.extend(jobs.into_iter().map(|job| (job.id, job)));
        Ok(())
    }

    pub async fn cancel(&self, id: JobId) -> Result<Job, Error> {
        self.call(self.request(Method::POST, &format!("/v1/jobs/{id}/cancel")).timeout(TIMEOUT), Repeat::IfUnheard)
            .await
    }

    pub async fn retry(&self, id: JobId) -> Result<Job, Error> {
        self.call(self.request(Method::POST, &format!("/v1/jobs/{id}/retry")).timeout(TIMEOUT), Repeat::IfUnheard).await
    }

    pub async fn delete_job(&self, id: JobId) -> Result<(), Error> {
        self.delete(&format!("/v1/jobs/{id}")).await
    }

    /// Returns how many were cancelled.
    pub async fn cancel_matching(&self, filter: &JobFilter) -> Result<u64, Error> {
        self.act_on_matching("cancel", filter).await
    }

    /// Returns how many were retried.
    pub async fn retry_matching(&self, filter: &JobFilter) -> Result<u64, Error> {
        self.act_on_matching("retry", filter).await
    }

    /// Returns how many were deleted.
    pub async fn delete_matching(&self, filter: &JobFilter) -> Result<u64, Error> {
        self.act_on_matching("delete", filter).await
    }

    /// With no time limit: the work grows with the number of jobs.
    async fn act_on_matching(&self, action: &str, filter: &JobFilter) -> Result<u64, Error> {
        let request = self.request(Method::POST, &format!("/v1/jobs/{action}")).json(filter);
        self.call(request, Repeat::IfUnheard).await.map(|Affected { count }| count)
    }
}
