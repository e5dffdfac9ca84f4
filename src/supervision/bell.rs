use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, ThreadId};

use tokio::runtime::Handle;

use super::Vitals;

/// Wakes an actor for its mail. Another thread does so only after the work that it has at hand, which is mostly more
/// requests for the same actor: waking a thread costs more than handling a message, and a lone one starts a commit.
pub(super) struct Bell {
    vitals: Arc<Vitals>,
    home: ThreadId,
}

/// Rings when dropped, so a runtime that stops with its task unrun loses no wake.
struct Ring(Arc<Bell>);

impl Bell {
    /// For the actor's own thread to call.
    pub fn waker(vitals: &Arc<Vitals>) -> Waker {
        Arc::new(Self { vitals: vitals.clone(), home: thread::current().id() }).into()
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let ring = Ring(self);
        if thread::current().id() != ring.0.home
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(async move { drop(ring) });
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.0.vitals.waker.wake();
    }
}
