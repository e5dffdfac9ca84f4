//! The requests that wait for a job to finish. However many there are, the poller asks after them in one statement.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::model::JobId;
use crate::supervision::MailboxError;

const MOST_WATCHED: usize = 200_000;

#[derive(Default)]
pub struct Watchers(Mutex<Watched>);

#[derive(Default)]
struct Watched {
    by_job: HashMap<JobId, Vec<Arc<Notify>>>,
    count: usize,
}

/// Watches some jobs until it is dropped.
pub struct Watch<'a> {
    watchers: &'a Watchers,
    ids: &'a [JobId],
    bell: Arc<Notify>,
}

impl Watchers {
    pub fn watch<'a>(&'a self, ids: &'a [JobId]) -> Result<Watch<'a>, MailboxError> {
        let mut watched = self.0.lock();
        if watched.count + ids.len() > MOST_WATCHED {
            return Err(MailboxError::Full);
        }
        let bell = Arc::new(Notify::new());
        watched.count += ids.len();
        ids.iter().for_each(|id| watched.by_job.entry(*id).or_default().push(bell.clone()));
        Ok(Watch { watchers: self, ids, bell })
    }

    pub fn watched(&self) -> Vec<JobId> {
        self.0.lock().by_job.keys().copied().collect()
    }

    /// These jobs may have finished.
    pub fn wake(&self, ids: impl IntoIterator<Item = JobId>) {
        let watched = self.0.lock();
        if watched.count > 0 {
            ids.into_iter().filter_map(|id| watched.by_job.get(&id)).flatten().for_each(|bell| bell.notify_one());
        }
    }
}

impl Watch<'_> {
    pub async fn woken(&self) {
        self.bell.notified().await;
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut watched = self.watchers.0.lock();
        watched.count -= self.ids.len();
        for id in self.ids {
            if let Some(bells) = watched.by_job.get_mut(id) {
                bells.retain(|bell| !Arc::ptr_eq(bell, &self.bell));
                if bells.is_empty() {
                    watched.by_job.remove(id);
                }
            }
        }
    }
}
