//! Decides which request to send next, and acts on the answers.
//!
//! An *exchange* carries every write that is due and asks for as many jobs as there is room for, so a busy worker
//! makes one round trip per job or batch. It never waits for jobs, since its answer also confirms the writes. Only
//! when there is nothing to write does one *poll* wait for them.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::drain::DrainCheck;
use super::held::Held;
use super::outbox::{Outbox, Parcel, Write};
use super::{Assignment, Report, Source, Tally, Worker};
use crate::api::{Claim, Claimed, Problem, Refused};
use crate::model::{Lease, Outcome, Refusal, Span, limits};

/// With several in flight a finished job need not wait for another's commit. Beyond this, writes pile up into batches.
const EXCHANGES: usize = 4;
const POLL_WAIT: Span = Span::secs(20);
/// A draining worker asks after each poll whether it may leave.
const DRAIN_POLL_WAIT: Span = Span::millis(250);
/// A server that is shutting down answers polls at once.
const SHORTEST_EMPTY_POLL: Duration = Duration::from_millis(50);
/// A poll is not dropped the moment that we stop: jobs already on their way would wait out their lease.
const POLL_LINGER: Duration = Duration::from_millis(200);
/// How long a worker that abandons its jobs tries to give them back, once their handlers have ended.
const LAST_WORDS: Duration = Duration::from_secs(3);
const RETRY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_secs(1))
    .with_jitter()
    .without_max_times();

enum Answer {
    Exchange { asked: usize, parcel: Parcel, had_heartbeats: bool, reply: Result<Claimed, Problem> },
    Poll { asked: usize, reply: Result<Claimed, Problem> },
    Drained(Result<bool, Problem>),
}

struct EventLoop<'w, S> {
    worker: &'w Worker<S>,
    held: Held,
    outbox: Outbox,
    requests: FuturesUnordered<BoxFuture<'w, Answer>>,
    exchanges: usize,
    is_polling: bool,
    /// Room promised to requests in flight.
    asked: usize,
    drain_check: DrainCheck,
    outage: Option<ExponentialBackoff>,
    paused_until: Instant,
    leave_by: Option<Instant>,
    tally: Tally,
}

pub(super) async fn run<S: Source, F>(worker: &Worker<S>, handler: impl Fn(Assignment) -> F) -> Result<Tally, Problem>
where
    F: Future<Output: Into<Report>> + Send + 'static,
{
    let (writes, mut checkpoints) = mpsc::unbounded_channel();
    let (stop, mut received) = (&worker.stop, Vec::new());
    let mut state = EventLoop::new(worker, Held::new(worker, writes));
    loop {
        let (is_finishing, is_abandoning) = (stop.finish.is_cancelled(), stop.abandon.is_cancelled());
        let now = Instant::now();
        state.outbox.extend(state.held.advance(now, &handler));
        if state.may_leave(now) {
            return Ok(state.tally);
        }
        state.send_what_is_due(now);
        let alarm = state.next_alarm(now);
        tokio::select! {
            Some(answer) = state.requests.next() => {
                let Claimed { jobs, .. } = state.take_in(answer)?;
                state.held.add(jobs);
            }
            Some(settlements) = state.held.ended() => state.outbox.extend(settlements),
            1.. = checkpoints.recv_many(&mut received, limits::BATCH) => state.outbox.extend(received.drain(..)),
            () = sleep_until(alarm.unwrap_or(now)), if alarm.is_some() => {}
            () = stop.finish.cancelled(), if !is_finishing => {}
            () = stop.abandon.cancelled(), if !is_abandoning => {}
        }
    }
}

impl<'w, S: Source> EventLoop<'w, S> {
    fn new(worker: &'w Worker<S>, held: Held) -> Self {
        Self {
            worker,
            held,
            outbox: Outbox::default(),
            requests: FuturesUnordered::new(),
            exchanges: 0,
            is_polling: false,
            asked: 0,
            drain_check: DrainCheck::Due,
            outage: None,
            paused_until: Instant::now(),
            leave_by: None,
            tally: Tally::default(),
        }
    }

    fn is_idle(&self) -> bool {
        self.held.count() == 0 && self.outbox.is_empty() && self.exchanges == 0
    }

    fn may_leave(&mut self, now: Instant) -> bool {
        let stop = &self.worker.stop;
        if stop.abandon.is_cancelled()
            && self.held.count() == 0
            && now >= *self.leave_by.get_or_insert(now + LAST_WORDS)
        {
            tracing::warn!("leaving with jobs unsettled: they run again when their leases expire");
            return true;
        }
        self.is_idle() && (self.drain_check == DrainCheck::Drained || (stop.finish.is_cancelled() && !self.is_polling))
    }

    fn next_alarm(&self, now: Instant) -> Option<Instant> {
        // An overdue heartbeat waits for an exchange to come back, or for the pause to end.
        [Some(self.paused_until), self.held.renew_at(), self.held.give_back_at(), self.leave_by]
            .into_iter()
            .flatten()
            .filter(|at| *at > now)
            .min()
    }

    /// How many jobs to ask for, so that no more than `most` are in hand.
    fn room_within(&self, most: usize) -> usize {
        if self.worker.stop.finish.is_cancelled() { 0 } else { most.saturating_sub(self.held.count() + self.asked) }
    }

    fn send_what_is_due(&mut self, now: Instant) {
        if now < self.paused_until {
            return;
        }
        while self.exchanges < EXCHANGES
            && let Some((claim, parcel)) = self.next_exchange(now)
        {
            self.exchange(claim, parcel);
        }
        // A poll may wait long, and the pace so far says nothing of what then comes. So it claims none ahead.
        let free_slots = self.room_within(self.worker.concurrency);
        if !self.is_polling && self.outbox.is_empty() && free_slots > 0 {
            self.poll(free_slots);
        }
        if self.worker.drain && self.drain_check == DrainCheck::Due && self.is_idle() {
            self.drain_check = DrainCheck::InFlight;
            self.requests.push(self.worker.source.is_drained().map(Answer::Drained).boxed());
        }
    }

    fn next_exchange(&mut self, now: Instant) -> Option<(Claim, Parcel)> {
        let mut heartbeat = self.held.heartbeats(now);
        if heartbeat.is_empty()
            && let Some(suspect) = self.outbox.take_suspect()
        {
            return Some((self.claim(0), suspect));
        }
        let parcel = self.outbox.take(limits::BATCH - heartbeat.len());
        if heartbeat.is_empty() && parcel.writes.is_empty() {
            return None;
        }
        if !heartbeat.is_empty() {
            // A checkpoint renews its lease itself.
            let written: HashSet<Lease> = parcel.writes.iter().map(Write::lease).collect();
            heartbeat.retain(|beat| beat.lease.is_some_and(|lease| !written.contains(&lease)));
        }
        // While writes are left behind, more jobs would only lengthen the pile.
        let max = if self.outbox.is_empty() { self.room_within(self.held.capacity()) } else { 0 };
        Some((Claim { heartbeat, ..self.claim(max) }, parcel))
    }

    fn claim(&self, max: usize) -> Claim {
        Claim { max, lease_for: self.worker.lease_for, worker: self.worker.name.clone(), ..Claim::default() }
    }

    fn exchange(&mut self, mut claim: Claim, parcel: Parcel) {
        let (asked, had_heartbeats) = (claim.max, !claim.heartbeat.is_empty());
        parcel.writes.iter().for_each(|write| write.add_to(&mut claim));
        self.exchanges += 1;
        self.asked += asked;
        let reply = self.worker.source.claim(claim);
        self.requests.push(reply.map(move |reply| Answer::Exchange { asked, parcel, had_heartbeats, reply }).boxed());
    }

    fn poll(&mut self, asked: usize) {
        let worker = self.worker;
        let claim = Claim { wait: if worker.drain { DRAIN_POLL_WAIT } else { POLL_WAIT }, ..self.claim(asked) };
        self.is_polling = true;
        self.asked += asked;
        let poll = async move {
            let shortest = sleep(SHORTEST_EMPTY_POLL);
            let reply = tokio::select! {
                reply = worker.source.claim(claim) => reply,
                () = worker.stop.finish.cancelled().then(|()| sleep(POLL_LINGER)) => Ok(Claimed::default()),
            };
            if reply.as_ref().is_ok_and(|claimed| claimed.jobs.is_empty()) {
                shortest.await;
            }
            Answer::Poll { asked, reply }
        };
        self.requests.push(poll.boxed());
    }

    /// Returns the jobs that came with the answer.
    fn take_in(&mut self, answer: Answer) -> Result<Claimed, Problem> {
        let reply = match answer {
            Answer::Drained(reply) => {
                self.drain_check.answered(reply == Ok(true));
                return reply.map(|_| Claimed::default()).or_else(|problem| self.wait_out(problem));
            }
            Answer::Poll { asked, reply } => {
                self.is_polling = false;
                self.asked -= asked;
                reply
            }
            Answer::Exchange { asked, parcel, had_heartbeats, reply } => {
                self.exchanges -= 1;
                self.asked -= asked;
                match reply {
                    Ok(claimed) => Ok(self.confirm(parcel, claimed)),
                    Err(problem) => return self.exchange_failed(parcel, had_heartbeats, problem),
                }
            }
        };
        let Ok(claimed) = reply else { return reply.or_else(|problem| self.wait_out(problem)) };
        self.drain_check.claim_returned(!claimed.jobs.is_empty());
        if claimed.answered_all && self.worker.drain && self.is_idle() {
            self.drain_check = DrainCheck::Drained;
        }
        if !self.worker.stop.finish.is_cancelled() && self.outage.take().is_some() {
            tracing::info!("the server answers again");
        }
        Ok(claimed)
    }

    fn confirm(&mut self, parcel: Parcel, claimed: Claimed) -> Claimed {
        let refused: HashMap<Lease, Refusal> = claimed.refused.iter().map(|each| (each.lease, each.code)).collect();
        for write in parcel.writes {
            let refusal = refused.get(&write.lease()).copied();
            match (write, refusal) {
                (Write::Checkpoint { reply, .. }, _) => {
                    drop(reply.send(refusal.map_or(Ok(()), |code| Err(code.into()))))
                }
                (Write::Settle { lease, .. }, Some(code)) => self.count_loss(Refused { lease, code }),
                (Write::Settle { report, .. }, None) => match report.outcome {
                    Outcome::Completed { .. } => self.tally.completed += 1,
                    Outcome::Failed { .. } => self.tally.failed += 1,
                    Outcome::Released { .. } => self.tally.released += 1,
                    Outcome::Undelivered => {}
                },
            }
        }
        for refused in &claimed.refused {
            if self.held.lose(refused.lease) {
                self.count_loss(*refused);
            }
        }
        claimed
    }

    fn count_loss(&mut self, Refused { lease, code }: Refused) {
        self.tally.lost += 1;
        tracing::warn!(job = %lease.job, "{}", Problem::from(code));
    }

    fn exchange_failed(&mut self, parcel: Parcel, had_heartbeats: bool, problem: Problem) -> Result<Claimed, Problem> {
        if had_heartbeats {
            self.held.renew_by(Instant::now());
        }
        let is_about_access = matches!(problem.status, 401 | 404);
        if problem.is_passing() || is_about_access {
            self.outbox.send_again(parcel);
            return self.wait_out(problem);
        }
        if parcel.writes.is_empty() {
            self.held.drop_progress();
            self.pause(&problem);
        } else if problem.status >= 500 {
            self.pause(&problem);
        }
        self.outbox.refused(parcel, &problem);
        Ok(Claimed::default())
    }

    fn wait_out(&mut self, problem: Problem) -> Result<Claimed, Problem> {
        if !problem.is_passing() && problem.status < 500 {
            return Err(problem);
        }
        self.pause(&problem);
        Ok(Claimed::default())
    }

    fn pause(&mut self, problem: &Problem) {
        let backoff = self.outage.get_or_insert_with(|| {
            tracing::warn!("{problem}; trying again");
            RETRY.build()
        });
        self.paused_until = Instant::now() + backoff.next().unwrap_or_default();
    }
}
