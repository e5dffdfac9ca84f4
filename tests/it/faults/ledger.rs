//! What the clients were told, and whether the database bears it out.

use std::collections::HashMap;
use std::time::Instant;

use crate::harness::Sql;

/// Each job's payload is a serial number, and each result is the lease that sent it.
#[derive(Default)]
pub struct Ledger {
    /// By serial: the id that was acknowledged, or `None` if no answer came.
    pub sent: HashMap<u64, Option<i64>>,
    pub leases: Vec<Held>,
    /// Of each queue that has one.
    pub limits: HashMap<&'static str, usize>,
}

#[derive(Clone, Debug)]
pub struct Held {
    pub queue: &'static str,
    pub job: i64,
    pub lease: String,
    pub attempt: u64,
    /// When the lease was certainly in force, whatever the delays on the way.
    pub from: Instant,
    pub until: Instant,
    /// Whether its result was accepted, if it sent one.
    pub accepted: Option<bool>,
}

pub struct Stored {
    id: i64,
    serial: u64,
    state: String,
    result: Option<String>,
}

pub async fn stored(sql: &Sql, queues: &[&str]) -> Vec<Stored> {
    let query =
        "select id, payload::bigint, state::text, btrim(result, '\"') from workmesh.all_jobs where queue = any ($1)";
    let read = |row: &tokio_postgres::Row| Stored {
        id: row.get(0),
        serial: row.get::<_, i64>(1).unsigned_abs(),
        state: row.get(2),
        result: row.get(3),
    };
    sql.query(query, &[&queues]).await.unwrap().iter().map(read).collect()
}

impl Ledger {
    /// Every broken promise, in words. Call it once the queues have drained.
    pub fn check(&self, stored: &[Stored]) -> Vec<String> {
        [self.check_jobs(stored), self.check_results(stored), self.check_limits()].concat()
    }

    fn check_jobs(&self, stored: &[Stored]) -> Vec<String> {
        let mut broken = Vec::new();
        let mut by_serial = HashMap::new();
        for Stored { id, serial, state, .. } in stored {
            if !self.sent.contains_key(serial) || by_serial.insert(serial, *id).is_some() {
                broken.push(format!("job {id} is a copy, or was never sent"));
            }
            if state != "completed" {
                broken.push(format!("job {id} is {state}, and did not end"));
            }
        }
        let is_lost = |(serial, id): &(&u64, &Option<i64>)| id.is_some() && by_serial.get(serial) != id.as_ref();
        broken.extend(self.sent.iter().filter(is_lost).map(|(_, id)| format!("job {id:?} was acknowledged and lost")));
        broken
    }

    fn check_results(&self, stored: &[Stored]) -> Vec<String> {
        let results: HashMap<_, _> = stored.iter().map(|job| (job.id, job.result.as_ref())).collect();
        let mut last_attempts = HashMap::new();
        for held in &self.leases {
            last_attempts.entry(held.job).and_modify(|last| *last = held.attempt.max(*last)).or_insert(held.attempt);
        }
        let check = |Held { job, lease, attempt, accepted, .. }: &Held| {
            let is_stored = results.get(job) == Some(&Some(lease));
            match (accepted, is_stored) {
                (Some(true), _) if *attempt < last_attempts[job] => Some("was superseded, and yet accepted"),
                (Some(true), false) => Some("sent a result that was acknowledged and is not the stored one"),
                (Some(false) | None, true) => Some("has its result stored, although that was refused or never sent"),
                _ => None,
            }
            .map(|fault| format!("the lease {lease} of attempt {attempt} {fault}"))
        };
        self.leases.iter().filter_map(check).collect()
    }

    fn check_limits(&self) -> Vec<String> {
        let check = |(queue, limit): (&&str, &usize)| {
            let peak = self.peak(queue);
            (peak > *limit).then(|| format!("{queue} ran {peak} jobs at once, past its limit of {limit}"))
        };
        self.limits.iter().filter_map(check).collect()
    }

    /// The most leases that were certainly in force at once.
    pub fn peak(&self, queue: &str) -> usize {
        let leases = self.leases.iter().filter(|held| held.queue == queue && held.from < held.until);
        let mut steps = Vec::from_iter(leases.flat_map(|held| [(held.from, 1), (held.until, -1)]));
        steps.sort_unstable();
        let levels = steps.iter().scan(0isize, |level, (_, step)| {
            *level += step;
            Some(level.unsigned_abs())
        });
        levels.max().unwrap_or(0)
    }
}
