use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Tells workers to leave. Its clones all give the same order.
#[derive(Clone, Debug, Default)]
pub struct Stop {
    pub(super) finish: CancellationToken,
    pub(super) abandon: CancellationToken,
}

impl Stop {
    /// The first SIGTERM or SIGINT is [`Self::finish`], and the second [`Self::abandon`].
    pub fn on_signals() -> io::Result<Self> {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let stop = Self::default();
        let handle = stop.clone();
        tokio::spawn(async move {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            handle.finish();
            tracing::info!("finishing the jobs in hand; signal again to stop them and give them back");
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            handle.abandon();
        });
        Ok(stop)
    }

    /// Claim no more, and leave once the jobs in hand are settled.
    pub fn finish(&self) {
        self.finish.cancel();
    }

    /// Also stop the jobs in hand, and give them back with no attempt spent.
    pub fn abandon(&self) {
        self.finish();
        self.abandon.cancel();
    }
}
