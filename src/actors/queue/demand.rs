//! The claims that wait in a queue's actor. Each is a reply channel and a deadline: no task, timer or connection.

use std::collections::VecDeque;
use std::iter;
use std::time::Instant;

use super::Parcel;
use crate::api::Problem;
use crate::model::limits;
use crate::store::Slot;
use crate::supervision::Reply;

pub struct Waiter {
    pub max: usize,
    pub slot: Slot,
    /// It takes several jobs from each ordered group. A run must not be split, so it gets a refill to itself.
    pub in_runs: bool,
    pub arrived: Instant,
    pub deadline: Instant,
    pub reply: Reply<Result<Parcel, Problem>>,
}

impl Waiter {
    /// If the caller has left, the parcel is dropped here, which gives its jobs back.
    pub fn answer(self, answer: Result<Parcel, Problem>) {
        self.reply.send(answer).ok();
    }
}

#[derive(Default)]
pub struct Demand {
    /// Long polls with time left, oldest first.
    patient: VecDeque<Waiter>,
    /// Claims that will take "nothing" for an answer, once a thorough search has found nothing.
    due: VecDeque<Waiter>,
    /// Those for whom the refill in flight has slots, in the order of the slots.
    serving: Vec<Waiter>,
}

impl Demand {
    pub fn len(&self) -> usize {
        self.patient.len() + self.due.len() + self.serving.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Waiter> {
        self.patient.iter().chain(&self.due)
    }

    pub fn add(&mut self, waiter: Waiter) {
        self.line_for(&waiter, waiter.arrived).push_back(waiter);
    }

    /// The longest waiting claim whose caller is still there.
    pub fn next(&mut self) -> Option<Waiter> {
        iter::from_fn(|| self.patient.pop_front().or_else(|| self.due.pop_front()))
            .find(|waiter| !waiter.reply.is_closed())
    }

    /// Picks the claims that the next refill serves, until they want about `enough` jobs, and returns their slots.
    pub fn start_serving(&mut self, enough: usize, now: Instant) -> Vec<Slot> {
        let mut slots = Vec::new();
        while slots.len() < enough
            && !self.is_serving_runs()
            && let Some(waiter) = self.next()
        {
            if slots.len() + waiter.max > limits::BATCH || waiter.in_runs && !slots.is_empty() {
                self.put_back(vec![waiter], now);
                break;
            }
            slots.extend(iter::repeat_n(&waiter.slot, waiter.max).cloned());
            self.serving.push(waiter);
        }
        slots
    }

    pub fn is_serving_runs(&self) -> bool {
        self.serving.first().is_some_and(|waiter| waiter.in_runs)
    }

    pub fn stop_serving(&mut self) -> Vec<Waiter> {
        std::mem::take(&mut self.serving)
    }

    /// Returns unserved claims to the front, in their order.
    pub fn put_back(&mut self, waiters: Vec<Waiter>, now: Instant) {
        for waiter in waiters.into_iter().rev() {
            self.line_for(&waiter, now).push_front(waiter);
        }
    }

    /// Answers "nothing" to the due claims that a search begun at `searched` has covered.
    pub fn turn_away(&mut self, searched: Instant) {
        for waiter in std::mem::take(&mut self.due) {
            match waiter.arrived <= searched {
                true => waiter.answer(Ok(Parcel::default())),
                false => self.due.push_back(waiter),
            }
        }
    }

    pub fn take_due(&mut self) -> VecDeque<Waiter> {
        std::mem::take(&mut self.due)
    }

    /// Drops the claims whose callers have left, makes due those whose time is up, and returns the next deadline.
    pub fn review(&mut self, now: Instant) -> Option<Instant> {
        for waiter in std::mem::take(&mut self.patient).into_iter().filter(|waiter| !waiter.reply.is_closed()) {
            self.line_for(&waiter, now).push_back(waiter);
        }
        self.patient.iter().chain(&self.serving).map(|waiter| waiter.deadline).min()
    }

    fn line_for(&mut self, waiter: &Waiter, now: Instant) -> &mut VecDeque<Waiter> {
        if waiter.deadline <= now { &mut self.due } else { &mut self.patient }
    }
}
