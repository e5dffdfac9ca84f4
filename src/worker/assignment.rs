use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::outbox::Write;
use crate::api::{ClaimedJob, Problem};
use crate::model::{Json, Refusal};

/// A job in a handler's hands. It dereferences to the [`ClaimedJob`], and its lease is renewed for it.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub(super) job: Arc<ClaimedJob>,
    pub(super) stop: CancellationToken,
    pub(super) progress: Arc<Mutex<Option<Json>>>,
    pub(super) writes: mpsc::UnboundedSender<Write>,
}

impl Assignment {
    /// Resolves when the handler should stop: the job was cancelled, its lease was lost, or the worker is leaving.
    pub async fn stopped(&self) {
        self.stop.cancelled().await;
    }

    /// [`Self::stopped`], for handing on to other tasks.
    pub fn stop_token(&self) -> CancellationToken {
        self.stop.child_token()
    }

    /// Shown on the job from the next heartbeat on.
    pub fn set_progress(&self, progress: Json) {
        *self.progress.lock() = Some(progress);
    }

    /// Commits a checkpoint for the next attempt, waiting out any outage.
    ///
    /// # Errors
    /// The job is no longer ours, or the checkpoint is beyond a limit.
    pub async fn save_checkpoint(&self, checkpoint: Json) -> Result<(), Problem> {
        let (reply, saved) = oneshot::channel();
        // If the worker has gone, the reply is dropped with the write.
        let _ = self.writes.send(Write::Checkpoint { lease: self.lease, checkpoint, reply });
        saved.await.unwrap_or_else(|_| Err(Refusal::LeaseLost.into()))
    }
}

impl Deref for Assignment {
    type Target = ClaimedJob;

    fn deref(&self) -> &ClaimedJob {
        &self.job
    }
}
