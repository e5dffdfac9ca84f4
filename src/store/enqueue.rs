use std::mem;

use super::{Result, Store};
use crate::api::{Enqueued, Problem};
use crate::model::{JobId, Json, NewJob, QueueName, Span, limits};

/// A job on its way in, in the shape that `workmesh.add_jobs` takes. The checks on its options are that function's.
#[derive(Debug)]
pub struct Arrival {
    /// None only for a successor, which joins its parent's queue.
    pub queue: Option<QueueName>,
    pub payload: Json,
    pub options: Option<Json>,
    /// The priority at which to look for it, unless it is sure to wait.
    pub ready_at: Option<i32>,
}

impl Arrival {
    pub fn all(queue: Option<&QueueName>, jobs: Vec<NewJob>) -> Result<Vec<Self>> {
        if jobs.len() > limits::BATCH {
            return Err(Problem::too_large(format_args!("a batch has at most {} jobs", limits::BATCH)));
        }
        let is_batch = jobs.len() > 1;
        let arrival = |(place, job): (usize, NewJob)| {
            let checked = match is_batch {
                true => job.payload.check(format_args!("[{place}]: the payload")),
                false => job.payload.check("the payload"),
            };
            checked.map_err(Problem::too_large)?;
            Ok(Self::of(queue, job))
        };
        jobs.into_iter().enumerate().map(arrival).collect()
    }

    /// For a caller that has bounded the payload itself.
    pub fn of(queue: Option<&QueueName>, mut job: NewJob) -> Self {
        let queue = job.queue.take().or_else(|| queue.cloned());
        if !job.has_options() {
            return Self { queue, payload: job.payload, options: None, ready_at: Some(0) };
        }
        let payload = mem::take(&mut job.payload);
        let ready_at = job.delay.is_none_or(|delay| delay == Span::ZERO).then(|| job.priority.unwrap_or(0));
        Self { queue, payload, options: Some(Json::of(&job)), ready_at }
    }

    pub fn bytes(&self) -> usize {
        self.payload.text().len() + self.options.as_ref().map_or(0, |options| options.text().len())
    }
}

/// Arrivals as the parallel arrays that the SQL functions take.
pub(super) struct Columns<'a> {
    pub queues: Vec<Option<&'a QueueName>>,
    pub payloads: Vec<&'a Json>,
    /// None where no job has any, which is the fast path.
    pub options: Option<Vec<Option<&'a Json>>>,
}

impl<'a> Columns<'a> {
    pub fn of(arrivals: impl Iterator<Item = &'a Arrival> + Clone) -> Self {
        let options = arrivals.clone().map(|arrival| arrival.options.as_ref());
        Self {
            queues: arrivals.clone().map(|arrival| arrival.queue.as_ref()).collect(),
            payloads: arrivals.map(|arrival| &arrival.payload).collect(),
            options: options.clone().any(|options| options.is_some()).then(|| options.collect()),
        }
    }
}

impl Store {
    /// Adds the jobs of several requests in one transaction, and answers each job in order.
    /// Fails with `busy` sooner than wait for a key that another transaction holds.
    pub async fn enqueue(&self, requests: &[&Vec<Arrival>]) -> Result<Vec<Enqueued>> {
        let Columns { queues, payloads, options } = Columns::of(requests.iter().copied().flatten());
        let row = match options {
            None => self.row("select * from workmesh.add_jobs($1, $2, null, null)", &[&queues, &payloads]).await?,
            Some(options) => {
                let owners = requests.iter().zip(0..).flat_map(|(jobs, request)| jobs.iter().map(move |_| request));
                let sql = "select * from workmesh.add_jobs_unless_locked($1, $2, $3::jsonb[], $4)";
                self.row(sql, &[&queues, &payloads, &options, &owners.collect::<Vec<i32>>()]).await?
            }
        };
        let (ids, duplicates): (Vec<JobId>, Option<Vec<bool>>) = (row.get(0), row.get(1));
        let duplicates = duplicates.into_iter().flatten().chain(std::iter::repeat(false));
        Ok(ids.into_iter().zip(duplicates).map(|(id, duplicate)| Enqueued { id, duplicate }).collect())
    }
}
