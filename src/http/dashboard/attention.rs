//! What an operator should look at, most urgent first.

use std::cmp::Reverse;

use jiff::Timestamp;
use maud::{Markup, html};

use super::View;
use super::page::link;
use super::parts::format::{between, clipped, counted, duration, number, rate};
use super::parts::widgets::Tone;
use super::survey::{Survey, Surveyed};
use crate::api::{ActorReport, ActorState, Campaign, Node, PipelineStats};
use crate::store::OpenTransaction;

/// Of each kind. The rest are counted.
const MOST_LISTED: usize = 3;
const RECENT_EXIT_SECONDS: f64 = 300.0;

pub struct Concern {
    pub tone: Tone,
    pub title: String,
    pub detail: String,
    pub link: String,
}

pub fn concerns(view: &View, survey: &Survey) -> Vec<Concern> {
    let by = |size: fn(&Surveyed) -> i64, concern: fn(&Surveyed) -> Option<Concern>| {
        let mut queues = Vec::from_iter(&survey.queues);
        queues.sort_by_key(|queue| Reverse(size(queue)));
        Vec::from_iter(queues.into_iter().filter_map(concern))
    };
    let mut concerns = Vec::from_iter(
        [
            the_first(survey.silent_nodes().map(silence).collect(), "/nodes"),
            the_first(view.mesh.root().report().iter().filter_map(restarting).collect(), "/actors"),
            the_first(by(|queue| queue.counts().ready, no_workers), "/queues?sort=ready"),
            view.mesh.pipelines().stats().pipelines.iter().filter_map(refusal).collect(),
            survey.bottleneck().into_iter().map(bottleneck).collect(),
            pool_wait(view).into_iter().collect(),
            survey.oldest_transaction.iter().filter_map(old_transaction).collect(),
            the_first(by(|queue| queue.counts().failed, failures), "/failures"),
            the_first(survey.campaigns.iter().filter_map(disputes).collect(), "/campaigns"),
            the_first(by(|queue| queue.counts().ready, paused), "/queues?sort=ready"),
        ]
        .into_iter()
        .flatten(),
    );
    concerns.sort_by_key(|concern| Reverse(concern.tone));
    concerns
}

pub fn list(concerns: &[Concern]) -> Markup {
    html! {
        ul.concerns {
            @for concern in concerns {
                li.(concern.tone) { a href=(concern.link) { strong { (concern.title) } span { (concern.detail) } } }
            }
            @if concerns.is_empty() {
                li.good { div { strong { "All is well" } span { "Nothing has failed, stalled or gone silent." } } }
            }
        }
    }
}

fn the_first(mut concerns: Vec<Concern>, all: &str) -> Vec<Concern> {
    if concerns.len() > MOST_LISTED + 1 {
        let rest = concerns.split_off(MOST_LISTED);
        let title = format!("…and {} more like it", number(rest.len()));
        concerns.push(Concern { tone: rest[0].tone, title, detail: String::new(), link: all.to_owned() });
    }
    concerns
}

pub fn no_workers(queue: &Surveyed) -> Option<Concern> {
    queue.lacks_workers().then(|| Concern {
        tone: Tone::Bad,
        title: format!("{} has work and no workers", queue.name()),
        detail: format!("{}. Nobody has asked for one in the last minute.", ready_jobs(queue)),
        link: format!("/queues/{}", queue.name()),
    })
}

fn bottleneck(queue: &Surveyed) -> Concern {
    let recent = queue.flow.recent;
    let [incoming, outgoing] = [recent.enqueued, recent.completed].map(|jobs| rate(recent.rate(jobs)));
    Concern {
        tone: Tone::Warn,
        title: format!("{} is the bottleneck", queue.name()),
        detail: format!("{}. {incoming} come in, and {outgoing} complete.", ready_jobs(queue)),
        link: format!("/queues/{}", queue.name()),
    }
}

fn refusal((name, pipeline): (&String, &PipelineStats)) -> Option<Concern> {
    Some(Concern {
        tone: Tone::Bad,
        title: format!("This node does not run the pipeline {name}"),
        detail: pipeline.refused.clone()?,
        link: link("/pipelines", &[("name", name)]),
    })
}

fn disputes(campaign: &Campaign) -> Option<Concern> {
    let disputed = campaign.passes.iter().map(|pass| pass.disputed).sum::<u64>();
    (disputed > 0).then(|| Concern {
        tone: Tone::Warn,
        title: format!("{} in {}", counted(disputed, "disputed field"), campaign.name),
        detail: "Its workers could not agree.".to_owned(),
        link: format!("/campaigns/{}#disputes", campaign.name),
    })
}

fn paused(queue: &Surveyed) -> Option<Concern> {
    (queue.is_paused() && queue.counts().ready > 0).then(|| Concern {
        tone: Tone::Later,
        title: format!("{} is paused", queue.name()),
        detail: format!("{}.", ready_jobs(queue)),
        link: format!("/queues/{}", queue.name()),
    })
}

fn ready_jobs(queue: &Surveyed) -> String {
    let oldest = queue.flow.oldest.map(|oldest| format!(", the oldest for {}", duration(oldest)));
    format!("{} ready{}", counted(queue.claimable(), "job"), oldest.unwrap_or_default())
}

fn failures(queue: &Surveyed) -> Option<Concern> {
    (queue.counts().failed > 0).then(|| Concern {
        tone: Tone::Warn,
        title: format!("{} in {}", counted(queue.counts().failed, "failed job"), queue.name()),
        detail: match queue.flow.recent.failed {
            0.0 => "They stay until someone retries or deletes them.".to_owned(),
            failed => format!("{} in the last half minute.", number(failed)),
        },
        link: link("/failures", &[("queue", queue.name().as_str())]),
    })
}

fn restarting(actor: &ActorReport) -> Option<Concern> {
    let is_recent = actor.last_exit_at.is_some_and(|at| between(at, Timestamp::now()) < RECENT_EXIT_SECONDS);
    (actor.state == ActorState::Restarting || (is_recent && actor.restarts >= 3)).then(|| Concern {
        tone: Tone::Bad,
        title: format!("{} keeps restarting", actor.name),
        detail: format!(
            "{}. Last exit: {}",
            counted(actor.restarts, "restart"),
            clipped(actor.last_exit.as_deref().unwrap_or("with its siblings"), 160)
        ),
        link: link("/actors", &[("name", &actor.name)]),
    })
}

fn silence(node: &Node) -> Concern {
    Concern {
        tone: Tone::Bad,
        title: format!("Node {} is silent", node.name),
        detail: format!(
            "It did not shut down, and was last heard {} ago.",
            duration(between(node.seen_at, Timestamp::now()))
        ),
        link: "/nodes".to_owned(),
    }
}

fn pool_wait(view: &View) -> Option<Concern> {
    let pool = view.mesh.store().pool_state();
    let waiting = view.meter().share("pool wait".into(), pool.waited.as_nanos() as u64);
    let refusals = view.meter().rate("pool timeouts".into(), pool.refused);
    (waiting >= 1.0 || refusals > 0.0).then(|| Concern {
        tone: if refusals > 0.0 { Tone::Bad } else { Tone::Warn },
        title: "Requests wait for the connection pool".to_owned(),
        detail: format!(
            "Its {} kept {waiting:.1} waiting on average. Look for slow statements, or raise database.pool_size.",
            counted(pool.open, "connection")
        ),
        link: "/nodes".to_owned(),
    })
}

fn old_transaction(open: &OpenTransaction) -> Option<Concern> {
    (open.seconds.is_some_and(|seconds| seconds >= 60.0) || open.transactions_since >= 100_000).then(|| Concern {
        tone: Tone::Warn,
        title: "An old transaction holds back vacuum".to_owned(),
        detail: describe_transaction(open),
        link: "/nodes".to_owned(),
    })
}

pub fn describe_transaction(open: &OpenTransaction) -> String {
    let application = open.application.as_deref().filter(|name| !name.is_empty());
    let who = Vec::from_iter([Some(open.role.as_str()), application, open.state.as_deref()].into_iter().flatten());
    let time = open.seconds.map(|seconds| format!("{} and ", duration(seconds))).unwrap_or_default();
    let since = counted(open.transactions_since, "transaction");
    format!("Process {} ({}) has held its snapshot for {time}{since}.", open.pid, who.join(", "))
}
