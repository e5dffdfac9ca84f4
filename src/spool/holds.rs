//! Which files someone in this process is working on. Intake, the feeder and the sweep each hold a name while
//! they act on its file, so none of them finds it moved by another.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::SpoolName;

#[derive(Debug, Default, Clone)]
pub struct Holds(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    held: Mutex<HashSet<SpoolName>>,
    released: Notify,
}

/// Released when dropped.
#[derive(Debug)]
pub struct Hold {
    holds: Holds,
    name: SpoolName,
}

impl Holds {
    pub fn try_hold(&self, name: &SpoolName) -> Option<Hold> {
        let free = self.0.held.lock().insert(name.clone());
        free.then(|| Hold { holds: self.clone(), name: name.clone() })
    }

    pub async fn hold(&self, name: &SpoolName) -> Hold {
        loop {
            let released = self.0.released.notified();
            if let Some(hold) = self.try_hold(name) {
                return hold;
            }
            released.await;
        }
    }

    pub fn is_held(&self, name: &SpoolName) -> bool {
        self.0.held.lock().contains(name)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.holds.0.held.lock().remove(&self.name);
        self.holds.0.released.notify_waiters();
    }
}
