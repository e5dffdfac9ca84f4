use jiff::Timestamp;
use maud::{Markup, html};

use super::{queue_forms, queues};
use crate::api::Counts;
use crate::http::Result;
use crate::http::dashboard::page::link;
use crate::http::dashboard::parts::activity::History;
use crate::http::dashboard::parts::format::{
    between, counted, duration, duration_or_dash, most_attempts, number, when,
};
use crate::http::dashboard::parts::widgets::{
    Tone, bar, card, count_cell, facts, heading, job_link, notice, snippet, table, tile,
};
use crate::http::dashboard::survey::Surveyed;
use crate::http::dashboard::{Page, View, attention};
use crate::model::{JobState, QueueName, Span};
use crate::store::{Group, Window};

const MOST_WORKERS: i64 = 30;
const MOST_GROUPS: i32 = 20;
const MOST_JOBS_OF_A_GROUP: i32 = 500;

pub async fn page(view: View) -> Result<Page> {
    let name: QueueName = view.path().await?;
    let queue = &Surveyed::alone(&view.mesh, &name).await?;
    let store = view.mesh.store();
    let history = History::read(&view, Some(&name), Window::Hour).await?;
    let workers = store.workers(&name, MOST_WORKERS).await?;
    let groups = store.groups(&name, MOST_GROUPS, MOST_JOBS_OF_A_GROUP).await?;

    let actions = html! {
        (queue_forms::pause(&queue.queue)) (queue_forms::settings(&queue.queue)) (queue_forms::submit(&view, &name))
    };
    let body = html! {
        (heading(name.as_str(), queues::badges(queue), actions))
        @if let Some(concern) = attention::no_workers(queue) { (notice(concern.tone, concern.detail)) }
        (tiles(&name, queue.counts()))
        div.split {
            div.stack {
                (card("Throughput", history.chooser(&view), history.throughput()))
                div.thirds {
                    (card("Depth", "", history.depth(queue.counts().ready)))
                    (card("Wait", "", history.wait()))
                    (card("Run time", "", history.run_time()))
                }
                @if !groups.is_empty() { (card("Groups", groups_note(&groups), groups_table(queue, &groups))) }
            }
            div.stack {
                (card("Now", "", now(queue)))
                (card("Workers", "seen in the last hour", workers_table(&name, &workers)))
                (card("Policy", queue_forms::delete(&queue.queue), policy(queue)))
            }
        }
    };
    Ok(Page::new(name, body))
}

pub fn tiles(queue: &QueueName, counts: &Counts) -> Markup {
    html! {
        div.tiles { @for state in JobState::ALL {
            @let jobs = link("/jobs", &[("queue", queue.as_str()), ("state", &state.to_string())]);
            (tile(&state.to_string(), number(counts.of(state)), Tone::of(state), Some(jobs)))
        } }
    }
}

fn now(queue: &Surveyed) -> Markup {
    let (settings, recent, here) = (&queue.queue.settings, queue.flow.recent, queue.here);
    let of =
        |used: f64, most: f64, text: String| html! { span.gauge { (bar(used / most, Tone::Busy)) span { (text) } } };
    let slots = settings.concurrency.map(|limit| {
        let running = queue.counts().running;
        of(running as f64, limit.into(), format!("{} of {}", number(running), number(limit)))
    });
    let starts = settings.rate.map(|rate| {
        let started = recent.rate(recent.started) * rate.per.as_secs_f64();
        of(started, rate.limit.into(), format!("about {} of {}", number(started.round()), number(rate.limit)))
    });
    let buffer = settings.buffer.map(|buffer| {
        let most = buffer.threshold + buffer.amount;
        of(here.buffered as f64, most as f64, format!("{} of {}", number(here.buffered), number(most)))
    });
    facts([
        ("Oldest ready job", Some(html! { (duration_or_dash(queue.flow.oldest)) })),
        ("Slots in use", slots),
        ("Rate limit in use", starts),
        ("Buffer on this node", buffer.or(Some(html! { "none" }))),
        ("Refills on this node", Some(html! { (number(here.refills)) })),
        ("Claims waiting here", Some(html! { (number(here.waiting)) })),
    ])
}

fn policy(queue: &Surveyed) -> Markup {
    let settings = &queue.queue.settings;
    let time = |span: Option<Span>| span.map(|span| html! { (duration(span.as_secs_f64())) });
    let backoff = settings.backoff.and_then(|backoff| Some(html! { (time(backoff.min)?) " to " (time(backoff.max)?) }));
    facts([
        ("Lease", time(settings.lease_for)),
        ("Attempts", settings.max_attempts.map(|attempts| html! { (most_attempts(attempts)) })),
        ("Backoff", backoff),
        ("Timeout", time(settings.timeout)),
        ("Retention", time(settings.retention)),
        ("Key window", time(settings.key_window)),
        ("Depth limit", settings.max_depth.map(|depth| html! { (counted(depth, "job")) })),
    ])
}

fn workers_table(queue: &QueueName, workers: &[(String, Timestamp)]) -> Markup {
    if workers.is_empty() {
        return html! { div.padded { p.note { "None. Start one:" } (snippet(&format!("workmesh work {queue} -- COMMAND"))) } };
    }
    let rows = html! {
        @for (name, seen_at) in workers {
            @let is_active = between(*seen_at, Timestamp::now()) < 60.0;
            tr {
                td.wide { span.dot.(Tone::Good.when(is_active)) {}
                    @if name.is_empty() { i { "without a name" } } @else { (name) } }
                td.num { @if is_active { "this minute" } @else { (when(*seen_at)) } }
            }
        }
    };
    table(&["Name", ">Last seen"], rows)
}

fn groups_note(groups: &[Group]) -> String {
    if groups.len() < MOST_GROUPS as usize {
        "claims take turns among them".into()
    } else {
        format!("the first {MOST_GROUPS} by name")
    }
}

fn groups_table(queue: &Surveyed, groups: &[Group]) -> Markup {
    let limit = queue.queue.settings.group_concurrency.map(i64::from);
    let rows = html! {
        @for group in groups {
            tr {
                td.wide { a.name href=(link("/jobs", &[("queue", queue.name().as_str()), ("group", &group.name)])) { (group.name) } }
                td.num { (number(group.jobs)) @if group.jobs == i64::from(MOST_JOBS_OF_A_GROUP) { " or more" } }
                (count_cell(group.running))
                td { @if limit.is_some_and(|limit| group.running >= limit) { "at its limit" } }
                td.num { (job_link(group.head)) ", " (when(group.since)) }
            }
        }
    };
    table(&["Group", ">Unfinished", ">Running", "", ">Oldest job"], rows)
}
