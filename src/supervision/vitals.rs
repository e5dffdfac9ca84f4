use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use futures_util::task::AtomicWaker;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Exit;
use crate::api::{ActorState, MailboxReport};

/// What can be seen of an actor from outside, across its restarts. Tests, probes and metrics all read this.
#[derive(Debug)]
pub struct Vitals {
    born: Instant,
    capacity: usize,
    state: Mutex<ActorState>,
    last_exit: Mutex<Option<(String, Timestamp)>>,
    pub(super) restarts: AtomicU64,
    pub(super) depth: AtomicUsize,
    pub(super) handled: AtomicU64,
    pub(super) refused: AtomicU64,
    pub(super) wait_ns: AtomicU64,
    busy_ns: AtomicU64,
    blocked_ns: AtomicU64,
    /// The exit that the actor asked for, until its run reads it.
    pub(super) chosen_exit: Mutex<Option<Exit>>,
    pub(super) asked_to_stop: AtomicBool,
    /// Wakes the future that reads the mailbox.
    pub(super) waker: AtomicWaker,
    probed: AtomicBool,
    answered: Notify,
}

impl Vitals {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            born: Instant::now(),
            capacity,
            state: Mutex::new(ActorState::Starting),
            last_exit: Mutex::default(),
            restarts: AtomicU64::default(),
            depth: AtomicUsize::default(),
            handled: AtomicU64::default(),
            refused: AtomicU64::default(),
            wait_ns: AtomicU64::default(),
            busy_ns: AtomicU64::default(),
            blocked_ns: AtomicU64::default(),
            chosen_exit: Mutex::default(),
            asked_to_stop: AtomicBool::default(),
            waker: AtomicWaker::new(),
            probed: AtomicBool::default(),
            answered: Notify::new(),
        }
    }

    pub fn state(&self) -> ActorState {
        *self.state.lock()
    }

    pub fn depth(&self) -> usize {
        self.depth.load(SeqCst)
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Time on the actor's own thread is counted for it. This is for work that it has done elsewhere.
    pub fn add_busy(&self, time: Duration) {
        self.busy_ns.fetch_add(nanos(time), Relaxed);
    }

    pub fn add_blocked(&self, time: Duration) {
        self.blocked_ns.fetch_add(nanos(time), Relaxed);
    }

    pub fn mailbox(&self) -> MailboxReport {
        MailboxReport {
            depth: self.depth(),
            capacity: self.capacity,
            handled: self.handled.load(Relaxed),
            refused: self.refused.load(Relaxed),
            wait_ns: self.wait_ns.load(Relaxed),
            busy_ns: self.busy_ns.load(Relaxed),
            blocked_ns: self.blocked_ns.load(Relaxed),
            uptime_ns: nanos(self.born.elapsed()),
        }
    }

    pub(super) fn set_state(&self, state: ActorState) {
        *self.state.lock() = state;
    }

    pub(super) fn last_exit(&self) -> Option<(String, Timestamp)> {
        self.last_exit.lock().clone()
    }

    pub(super) fn set_last_exit(&self, reason: String) {
        *self.last_exit.lock() = Some((reason, Timestamp::now()));
    }

    /// Returns once the actor has had a turn. It bypasses the mailbox, so a full one is no false alarm.
    pub(super) async fn probe(&self) {
        let answered = self.answered.notified();
        self.probed.store(true, SeqCst);
        self.waker.wake();
        answered.await;
    }

    pub(super) fn answer_probes(&self) {
        if self.probed.swap(false, SeqCst) {
            self.answered.notify_waiters();
        }
    }
}

pub(super) fn nanos(time: Duration) -> u64 {
    time.as_nanos() as u64
}
