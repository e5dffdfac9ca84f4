//! The loop against a scripted source, on a clock that only moves when everything waits.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::*;
use crate::api::{ClaimedJob, Code, Refused};
use crate::model::{JobId, Json, Lease, Refusal};

#[derive(Default)]
struct Script {
    ready: VecDeque<i64>,
    cancelled: Vec<i64>,
    on_last_attempt: Vec<i64>,
    is_down: bool,
    accepted: Vec<Claim>,
}

#[derive(Clone, Default)]
struct Scripted(Arc<Mutex<Script>>);

impl Scripted {
    fn with_jobs(count: i64) -> Self {
        Self(Arc::new(Mutex::new(Script { ready: (1..=count).collect(), ..Script::default() })))
    }

    fn largest_claim(&self) -> usize {
        self.0.lock().accepted.iter().map(|claim| claim.max).max().unwrap()
    }

    fn released(&self) -> Vec<i64> {
        self.0.lock().accepted.iter().flat_map(|claim| &claim.release).map(|each| each.lease.unwrap().job.0).collect()
    }

    fn answer(&self, claim: &Claim) -> Result<Claimed, Problem> {
        let mut script = self.0.lock();
        if script.is_down {
            return Err(Problem::new(Code::DatabaseUnavailable, "down"));
        }
        if claim.complete.iter().any(|complete| complete.result.text() == r#""bad""#) {
            return Err(Problem::new(Code::TooLarge, "too large"));
        }
        script.accepted.push(claim.clone());
        let renewed = claim.heartbeat.iter().filter_map(|heartbeat| heartbeat.lease);
        let cancelled = renewed.filter(|lease| script.cancelled.contains(&lease.job.0));
        let refused = cancelled.map(|lease| Refused { lease, code: Refusal::Cancelled }).collect();
        let count = claim.max.min(script.ready.len());
        let ids: Vec<_> = script.ready.drain(..count).collect();
        let jobs = ids.iter().map(|id| ClaimedJob { last_attempt: script.on_last_attempt.contains(id), ..job(*id) });
        Ok(Claimed { jobs: jobs.collect(), refused, answered_all: false })
    }
}

fn job(id: i64) -> ClaimedJob {
    let lease = Lease { job: JobId(id), fence: 0 };
    let job = serde_json::json!({
        "id": id, "lease": lease, "attempt": 1, "payload": id, "lease_expires_at": "2030-01-01T00:00:00Z", "lease_for": 3,
    });
    serde_json::from_str(&job.to_string()).unwrap()
}

impl Source for Scripted {
    async fn claim(&self, claim: Claim) -> Result<Claimed, Problem> {
        sleep(Duration::from_millis(1)).await;
        let claimed = self.answer(&claim)?;
        if claimed.jobs.is_empty() {
            sleep(claim.wait.0).await;
        }
        Ok(claimed)
    }

    async fn is_drained(&self) -> Result<bool, Problem> {
        Ok(false)
    }
}

/// Runs a worker for a minute, and then asks it to finish.
async fn work<F>(source: &Scripted, concurrency: usize, handler: impl Fn(Assignment) -> F) -> Tally
where
    F: Future<Output: Into<Report>> + Send + 'static,
{
    let stop = Stop::default();
    let worker = Worker::new(source.clone()).concurrency(concurrency).prefetch(None).stop_on(stop.clone());
    let timer = async {
        sleep(Duration::from_secs(60)).await;
        stop.finish();
    };
    tokio::join!(worker.run(handler), timer).0.unwrap()
}

async fn after(seconds: u64) -> Report {
    sleep(Duration::from_secs(seconds)).await;
    Report::complete(&())
}

#[tokio::test(start_paused = true)]
async fn settling_and_claiming_share_a_request() {
    let source = Scripted::with_jobs(100);
    let handler = async |_| {
        sleep(Duration::from_millis(10)).await;
        Report::complete(&())
    };
    assert_eq!(work(&source, 10, handler).await.completed, 100);
    let accepted = &source.0.lock().accepted;
    assert!(accepted[1..=10].iter().all(|claim| claim.complete.len() == 10 && claim.max == 10), "{accepted:?}");
}

#[tokio::test(start_paused = true)]
async fn all_leases_are_renewed_in_one_request_three_times_a_lease() {
    let source = Scripted::with_jobs(50);
    work(&source, 50, |_| after(30)).await;
    let renewals: Vec<_> =
        source.0.lock().accepted.iter().map(|claim| claim.heartbeat.len()).filter(|n| *n > 0).collect();
    assert!(renewals.len() >= 29 && renewals[..29] == [50; 29], "{renewals:?}");
}

#[tokio::test(start_paused = true)]
async fn results_outlast_an_outage() {
    let source = Scripted::with_jobs(3);
    let outage = async {
        for is_down in [true, false] {
            sleep(Duration::from_secs(20)).await;
            source.0.lock().is_down = is_down;
        }
    };
    let (tally, ()) = tokio::join!(work(&source, 3, |_| after(25)), outage);
    assert_eq!(tally, Tally { completed: 3, ..Tally::default() });
}

#[tokio::test(start_paused = true)]
async fn a_refused_result_or_a_panic_fails_only_its_own_job() {
    let source = Scripted::with_jobs(5);
    let handler = async |job: Assignment| match job.id.0 {
        2 => Report::complete(&"bad"),
        3 => panic!("boom"),
        _ => Report::complete(&"good"),
    };
    assert_eq!(work(&source, 5, handler).await, Tally { completed: 3, failed: 2, ..Tally::default() });
    let errors: Vec<_> =
        source.0.lock().accepted.iter().flat_map(|claim| claim.fail.clone()).map(|fail| fail.error).collect();
    assert_eq!(errors, ["the handler panicked: boom", "the server refused this attempt's result: too large"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_job_frees_its_slot_even_if_its_handler_does_not_listen() {
    let source = Scripted::with_jobs(2);
    source.0.lock().cancelled.push(1);
    let tally = work(&source, 1, |job| after(if job.id.0 == 1 { 1000 } else { 1 })).await;
    assert_eq!(tally, Tally { completed: 1, lost: 1, ..Tally::default() });
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_is_confirmed_or_refused() {
    let source = Scripted::with_jobs(2);
    source.0.lock().cancelled.push(2);
    let saved = Arc::new(Mutex::new(Vec::new()));
    work(&source, 1, |job| {
        let saved = saved.clone();
        async move {
            let answer = job.save_checkpoint(Json::of(&1)).await;
            saved.lock().push(answer.clone().map_err(|problem| problem.code));
            answer
        }
    })
    .await;
    assert_eq!(*saved.lock(), [Ok(()), Err(Code::Cancelled)]);
}

#[tokio::test(start_paused = true)]
async fn jobs_claimed_ahead_wait_their_turn_and_go_back_when_the_worker_leaves() {
    let (source, stop) = (Scripted::with_jobs(100), Stop::default());
    let worker = Worker::new(source.clone()).concurrency(2).prefetch(3).stop_on(stop.clone());
    let finish = async {
        sleep(Duration::from_secs(15)).await;
        stop.finish();
    };
    let (tally, ()) = tokio::join!(worker.run(|_| after(10)), finish);
    assert_eq!(tally.unwrap(), Tally { completed: 4, ..Tally::default() });
    assert_eq!(source.released(), [5, 6, 7]);
}

#[tokio::test(start_paused = true)]
async fn as_many_are_claimed_ahead_as_take_five_milliseconds() {
    for (millis, fewest, most) in [(0, 16, 31), (2, 2, 3), (6, 1, 1)] {
        let source = Scripted::with_jobs(200);
        let handler = move |_| async move {
            if millis > 0 {
                sleep(Duration::from_millis(millis)).await;
            }
            Report::complete(&())
        };
        assert_eq!(work(&source, 1, handler).await.completed, 200);
        assert!((fewest..=most).contains(&source.largest_claim()), "{millis} ms: {}", source.largest_claim());
        assert!(source.0.lock().accepted[..16].iter().all(|claim| claim.max == 1));
    }
}

#[tokio::test(start_paused = true)]
async fn jobs_behind_a_slow_one_go_back_while_it_runs() {
    let source = Scripted::with_jobs(1000);
    let handler = |job: Assignment| {
        let source = source.clone();
        async move {
            if job.id.0 == 100 {
                sleep(Duration::from_millis(60)).await;
                let next_unclaimed = source.0.lock().ready[0];
                assert!(next_unclaimed > 101 && source.released() == Vec::from_iter(101..next_unclaimed));
            }
            Report::complete(&())
        }
    };
    let tally = work(&source, 1, handler).await;
    assert_eq!(tally, Tally { completed: 1000 - source.released().len() as u64, ..Tally::default() });
}

#[tokio::test(start_paused = true)]
async fn no_job_waits_on_its_last_attempt() {
    let source = Scripted::with_jobs(300);
    source.0.lock().on_last_attempt.extend([100, 101]);
    work(&source, 1, |_| async { Report::complete(&()) }).await;
    assert!(source.released().contains(&101), "{:?}", source.released());

    let source = Scripted::with_jobs(300);
    source.0.lock().on_last_attempt.extend(1..=300);
    assert_eq!(work(&source, 1, |_| async { Report::complete(&()) }).await.completed, 300);
    assert_eq!(source.largest_claim(), 1);
}
