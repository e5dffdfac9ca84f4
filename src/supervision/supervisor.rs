use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{Child, Exit, Reply, Vitals};
use crate::api::ActorState;
use crate::model::{Policy, Restart, Strategy};

/// A child's place in the order of starting.
pub(super) type Place = u64;

/// Starts its children in order, restarts them by its policy, and stops them in reverse.
#[derive(Clone)]
pub struct Supervisor {
    pub(super) name: Arc<str>,
    pub(super) policy: Policy,
    pub(super) vitals: Arc<Vitals>,
    pub(super) children: Arc<Mutex<Children>>,
    // Unbounded in name only: it holds a start and an exit per child, and the requests of operators.
    events: mpsc::UnboundedSender<Event>,
    inbox: Arc<tokio::sync::Mutex<mpsc::UnboundedReceiver<Event>>>,
}

#[derive(Default)]
pub(super) struct Children {
    next: Place,
    pub by_place: BTreeMap<Place, Child>,
}

enum Event {
    Added(Place),
    Exited(Place, tokio::task::Id, Exit),
    RestartRequested(Place, Reply<()>),
}

impl Supervisor {
    pub fn new(name: impl Into<Arc<str>>, policy: Policy) -> Self {
        let (events, inbox) = mpsc::unbounded_channel();
        let (vitals, inbox) = (Arc::new(Vitals::new(0)), Arc::new(inbox.into()));
        Self { name: name.into(), policy, vitals, children: Arc::default(), events, inbox }
    }

    /// Adds a child after all others. If the supervisor is running, the child starts at once.
    pub fn add(&self, child: impl Into<Child>) {
        let mut children = self.children.lock();
        let place = children.next;
        children.next += 1;
        children.by_place.insert(place, child.into());
        self.post(Event::Added(place));
    }

    pub fn with<C: Into<Child>>(self, children: impl IntoIterator<Item = C>) -> Self {
        children.into_iter().for_each(|child| self.add(child));
        self
    }

    /// Supervises until `stop`, or until the restart budget is spent. Needs a local task set, as actix provides.
    pub async fn run(self, stop: CancellationToken) -> Exit {
        let mut inbox = self.inbox.lock().await;
        self.vitals.set_state(ActorState::Running);
        let mut run = Run::new(&self);
        let exit = loop {
            let next_start = run.due.first().map(|(at, _)| *at);
            tokio::select! {
                biased;
                () = stop.cancelled() => break Exit::Stopped,
                Some(event) = inbox.recv() => if let Err(exit) = run.handle(event).await { break exit },
                () = sleep_until(next_start.unwrap_or_else(Instant::now)), if next_start.is_some() => run.start_due(),
            }
        };
        run.stop_from(0, ActorState::Stopped).await;
        exit
    }

    /// Returns once the child, and those that the strategy takes with it, have been started again.
    pub(super) async fn restart_child(&self, place: Place) {
        let (reply, restarted) = oneshot::channel();
        self.post(Event::RestartRequested(place, reply));
        restarted.await.ok();
    }

    fn post(&self, event: Event) {
        self.events.send(event).expect("the supervisor owns its receiver");
    }

    fn child(&self, place: Place) -> Option<Child> {
        self.children.lock().by_place.get(&place).cloned()
    }
}

/// One life of a supervisor.
struct Run<'a> {
    supervisor: &'a Supervisor,
    slots: BTreeMap<Place, Slot>,
    due: BTreeSet<(Instant, Place)>,
    /// The restarts that still count against the budget.
    spent: VecDeque<Instant>,
}

struct Slot {
    child: Child,
    life: Option<(CancellationToken, JoinHandle<()>)>,
    started_at: Instant,
    failures_in_a_row: u32,
}

impl<'a> Run<'a> {
    fn new(supervisor: &'a Supervisor) -> Self {
        let mut run = Self { supervisor, slots: BTreeMap::new(), due: BTreeSet::new(), spent: VecDeque::new() };
        let places: Vec<_> = supervisor.children.lock().by_place.keys().copied().collect();
        places.into_iter().for_each(|place| run.adopt(place));
        run
    }

    async fn handle(&mut self, event: Event) -> Result<(), Exit> {
        match event {
            Event::Added(place) => self.adopt(place),
            Event::Exited(place, task, exit) => {
                let is_current = |(_, current): &mut (_, JoinHandle<()>)| current.id() == task;
                // A child that this supervisor stopped itself has been dealt with.
                if self.slots.get_mut(&place).and_then(|slot| slot.life.take_if(is_current)).is_some() {
                    return self.exited(place, exit).await;
                }
            }
            Event::RestartRequested(place, reply) => {
                if let Some(slot) = self.slots.get(&place) {
                    slot.child.vitals.set_last_exit("restarted on request".to_owned());
                    self.restart(place, Instant::now()).await;
                    self.start_due();
                }
                reply.send(()).ok();
            }
        }
        Ok(())
    }

    fn adopt(&mut self, place: Place) {
        if !self.slots.contains_key(&place)
            && let Some(child) = self.supervisor.child(place)
        {
            self.slots.insert(place, Slot { child, life: None, started_at: Instant::now(), failures_in_a_row: 0 });
            self.start(place);
        }
    }

    fn start(&mut self, place: Place) {
        let Some(slot) = self.slots.get_mut(&place).filter(|slot| slot.life.is_none()) else { return };
        let vitals = &slot.child.vitals;
        if vitals.state() != ActorState::Starting {
            vitals.restarts.fetch_add(1, Relaxed);
        }
        vitals.set_state(ActorState::Running);
        let (stop, supervisor) = (CancellationToken::new(), self.supervisor.clone());
        let life = (slot.child.run)(stop.clone());
        let task = tokio::task::spawn_local(async move {
            let exit = life.await;
            supervisor.post(Event::Exited(place, tokio::task::id(), exit));
        });
        (slot.life, slot.started_at) = (Some((stop, task)), Instant::now());
    }

    fn start_due(&mut self) {
        while let Some(&(at, place)) = self.due.first()
            && at <= Instant::now()
        {
            self.due.pop_first();
            self.start(place);
        }
    }

    async fn exited(&mut self, place: Place, exit: Exit) -> Result<(), Exit> {
        let (policy, now) = (self.supervisor.policy, Instant::now());
        let slot = self.slots.get_mut(&place).expect("a child that ran has a slot");
        let name = slot.child.name.clone();
        slot.child.vitals.set_last_exit(exit.to_string());
        match (&exit, slot.child.restart.unwrap_or(policy.restart)) {
            (Exit::Retired, _) => {
                slot.child.vitals.set_state(ActorState::Stopped);
                self.slots.remove(&place);
                self.supervisor.children.lock().by_place.remove(&place);
                return Ok(());
            }
            (_, Restart::Temporary) | (Exit::Stopped, Restart::Transient) => {
                tracing::warn!(actor = &*name, reason = %exit, "an actor exited, and its policy leaves it stopped");
                slot.child.vitals.set_state(ActorState::Stopped);
                return Ok(());
            }
            _ => {}
        }

        self.spent.retain(|at| now - *at < policy.within);
        self.spent.push_back(now);
        if self.spent.len() > policy.max_restarts {
            let (supervisor, most, within) = (&self.supervisor.name, policy.max_restarts, policy.within);
            let reason = format!("{supervisor} needed more than {most} restarts within {within:?}; {name}: {exit}");
            tracing::error!("{reason}");
            return Err(Exit::Failed(reason));
        }
        if now - slot.started_at > policy.within {
            slot.failures_in_a_row = 0;
        }
        let backoff = policy.backoff(slot.failures_in_a_row);
        slot.failures_in_a_row += 1;
        tracing::error!(actor = &*name, reason = %exit, ?backoff, "an actor exited, and will be restarted");
        self.restart(place, now + backoff).await;
        Ok(())
    }

    async fn restart(&mut self, place: Place, at: Instant) {
        let mut stopped = match self.supervisor.policy.strategy {
            Strategy::OneForOne => Vec::new(),
            Strategy::RestForOne => self.stop_from(place, ActorState::Restarting).await,
            Strategy::OneForAll => self.stop_from(0, ActorState::Restarting).await,
        };
        if let Some(slot) = self.slots.get_mut(&place) {
            slot.stop(ActorState::Restarting).await;
        }
        stopped.push(place);
        self.due.extend(stopped.into_iter().map(|place| (at, place)));
    }

    /// Stops the children from `first` on, the last one first, and returns those that were running.
    async fn stop_from(&mut self, first: Place, then: ActorState) -> Vec<Place> {
        let mut stopped = Vec::new();
        for (place, slot) in self.slots.range_mut(first..).rev().filter(|(_, slot)| slot.life.is_some()) {
            slot.stop(then).await;
            stopped.push(*place);
        }
        stopped
    }
}

impl Slot {
    async fn stop(&mut self, then: ActorState) {
        if let Some((stop, task)) = self.life.take() {
            stop.cancel();
            task.await.ok();
        }
        self.child.vitals.set_state(then);
    }
}
