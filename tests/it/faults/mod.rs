//! The promises under faults. Clients keep a ledger while nodes, workers and PostgreSQL are killed, paused and cut off
//! on a seeded schedule, and then the ledger is held against the database.
//!
//! `FAULT_JOBS`, `FAULT_COUNT` and `FAULT_SEED` make a longer run, or another one.

mod clients;
mod ledger;
mod runners;
mod site;

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::future::{join, join_all, join4};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use self::clients::Clients;
use self::runners::Runners;
use self::site::{Fault, Site};
use crate::harness::*;

const QUEUES: [&str; 3] = ["plain", "buffered", "limited"];
const LIMIT: usize = 5;
const LIMITED_JOBS_A_FAULT: u64 = 30;

fn config() -> String {
    let usual = "lease_for = '3s'\nmax_attempts = 1000\nbackoff = { min = '10ms', max = '10ms' }";
    format!(
        "[queues.plain]\n{usual}\n[queues.limited]\n{usual}\nconcurrency = {LIMIT}\n\
         [queues.buffered]\n{usual}\nbuffer = {{ threshold = 50, amount = 200 }}\n"
    )
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// Every kind comes once before any comes again.
fn schedule(seed: u64) -> impl Iterator<Item = (Fault, usize, Duration)> {
    let mut dice = StdRng::seed_from_u64(seed);
    let round = move || {
        let mut faults = Fault::ALL;
        faults.shuffle(&mut dice);
        // Some outlast a lease.
        let lasting = |dice: &mut StdRng| if dice.random_ratio(1, 8) { 4_000 } else { dice.random_range(50..1_000) };
        faults.map(|fault| (fault, dice.random_range(..6usize), Duration::from_millis(lasting(&mut dice))))
    };
    std::iter::repeat_with(round).flatten()
}

#[tokio::test]
async fn the_ledger_balances() {
    let (jobs, faults, seed) = (setting("FAULT_JOBS", 4_000), setting("FAULT_COUNT", 10), setting("FAULT_SEED", 1));
    let mut site = Site::start(&(config() + runners::CONFIG)).await;
    let clients = Clients::new(site.nodes.iter().map(Server::api).collect(), seed);
    clients.ledger.borrow_mut().limits.insert("limited", LIMIT);
    let (mut runners, is_over, began) = (Runners::default(), Cell::new(false), Instant::now());
    let share = jobs.div_ceil(faults * 4 * 10);

    let work = async |queue, max| {
        while !is_over.get() {
            clients.work(queue, max).await;
        }
    };
    let batch = share.clamp(20, 500) as usize;
    let workers = [[("plain", batch); 5], [("buffered", batch); 5], [("limited", 2); 5]].concat();
    let produce = async |queue, has_keys| {
        for _ in 0..10 {
            clients.produce(queue, share, has_keys).await;
            sleep(Duration::from_millis(80)).await;
        }
    };
    let run = async {
        for (fault, victim, lasting) in schedule(seed).take(faults as usize) {
            let producers = [("plain", true), ("plain", false), ("buffered", true), ("buffered", false)];
            let harm = async {
                // The fault comes while work is under way.
                sleep(Duration::from_millis(100 + 50 * victim as u64)).await;
                eprintln!("{:.1?}: {fault:?} {victim} for {lasting:?}", began.elapsed());
                site.suffer(fault, victim, lasting).await;
            };
            let limited = clients.produce("limited", LIMITED_JOBS_A_FAULT, true);
            join4(harm, join_all(producers.map(|(queue, keys)| produce(queue, keys))), limited, runners.feed(&clients))
                .await;
        }
        drain(&mut site, &runners).await;
        is_over.set(true);
    };
    join(run, join_all(workers.into_iter().map(|(queue, max)| work(queue, max)))).await;

    let sql = site.postgres.session().await;
    let (ledger, stored) = (clients.ledger.take(), ledger::stored(&sql, &QUEUES).await);
    let broken = ledger.check(&stored);
    assert!(broken.is_empty(), "{} promises were broken, such as {:#?}", broken.len(), &broken[..broken.len().min(10)]);
    let miscounted = "select count(*) from (select queue, state, jobs from workmesh.counts where jobs <> 0) as counted
        natural full join (select queue, state, count(*) as actual from workmesh.all_jobs group by 1, 2) as found
        where jobs is distinct from actual";
    assert_eq!(sql.value::<i64>(miscounted).await, 0);
    runners.check(&site.nodes[0], site.shared.path()).await;
    site.stop().await;

    let verdicts = |verdict| ledger.leases.iter().filter(|held| held.accepted == verdict).count();
    eprintln!(
        "{faults} faults in {:.0?}: {} jobs sent, {} acknowledged, {} stored; {} results accepted, {} refused, \
         {} leases abandoned; at most {} of {LIMIT} at once; {}",
        began.elapsed(),
        ledger.sent.len(),
        ledger.sent.values().flatten().count(),
        stored.len(),
        verdicts(Some(true)),
        verdicts(Some(false)),
        verdicts(None),
        ledger.peak("limited"),
        runners.summary(),
    );
}

/// Waits for as long as the backlog shrinks.
async fn drain(site: &mut Site, runners: &Runners) {
    let (sql, mut least) = (site.postgres.session().await, i64::MAX);
    while least > 0 {
        let has_shrunk = async || {
            site.replace_workers();
            let live = sql.value::<i64>("select count(*) from workmesh.jobs where queue <> 'fields'").await;
            (live < least).then_some(live)
        };
        least = eventually(&format!("fewer than {least} jobs are live"), has_shrunk).await;
        sleep(Duration::from_millis(250)).await;
    }
    eventually("the campaigns settle", async || {
        site.replace_workers();
        runners.are_done(&site.nodes[0]).await
    })
    .await;
    for node in &site.nodes {
        node.until_ready().await;
    }
}

#[tokio::test]
async fn the_ledger_catches_faults_that_are_planted() {
    let server = Server::with_config(config()).await;
    let plant = "create function plant() returns trigger language plpgsql as $$ begin
            if tg_table_name = 'jobs' then
                new.fence := coalesce(old.fence, new.fence);
            elsif new.payload = '1' then
                return null;
            elsif new.payload = '2' then
                new.result := '\"another\"';
            end if;
            return new;
        end $$;
        create trigger no_fencing before update on workmesh.jobs for each row execute function plant();
        create trigger bad_disk before insert on workmesh.finished for each row execute function plant()";
    server.db().run(plant).await;
    let clients = Clients::new(vec![server.api()], 1);
    let claim = async |max| {
        eventually("a claim", async || Some(clients.claim("plain", max).await).filter(|it| !it.is_empty())).await
    };

    clients.produce("plain", 1, true).await;
    let (mut stale, current) = (claim(1).await, claim(1).await);
    clients.complete(&mut stale).await;
    clients.produce("plain", 2, true).await;
    let mut pair = claim(2).await;
    clients.complete(&mut pair).await;
    clients.produce("plain", 1, true).await;

    let mut ledger = clients.ledger.take();
    // As if the two had been held together on a queue that allows one.
    let now = Instant::now();
    pair.iter_mut().for_each(|held| (held.from, held.until) = (now, now + clients::LEASE));
    ledger.limits.insert("plain", 1);
    ledger.leases = [stale, current, pair].concat();
    let broken = ledger.check(&ledger::stored(server.db(), &QUEUES).await).join("\n");
    for fault in ["was superseded", "acknowledged and lost", "is not the stored one", "did not end", "past its limit"] {
        assert!(broken.contains(fault), "{fault}:\n{broken}");
    }
}
