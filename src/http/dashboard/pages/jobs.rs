use std::time::Duration;

use maud::{Markup, html};

use super::bulk::{self, Verb};
use crate::api::{Counts, Job, JobFilter, JobPage, JobQuery, Order};
use crate::http::Result;
use crate::http::dashboard::parts::format::{between, clipped, duration_or_dash, most_attempts, number, when};
use crate::http::dashboard::parts::widgets::{
    Tone, card, choices, empty, heading, job_link, queue_link, snippet, state_badge, table,
};
use crate::http::dashboard::{Page, View};
use crate::model::{JobState, QueueName};

const PAGE: usize = 50;
/// A search answers after this long with what it has, and the page's script asks for the rest.
const SEARCH_TIME: Duration = Duration::from_millis(25);
const FILTERS: [&str; 9] =
    ["queue", "state", "search", "group", "key", "error", "error_kind", "parents_of", "children_of"];
/// Those that have no field in the form, and are set by links.
const LINKED_FILTERS: [(&str, &str); 4] = [
    ("error", "error contains"),
    ("error_kind", "kind of error"),
    ("parents_of", "parents of"),
    ("children_of", "children of"),
];

pub async fn page(view: View) -> Result<Page> {
    let filter: JobFilter = view.query(&FILTERS)?;
    let mut paging: JobQuery = view.query(&["cursor", "order"])?;
    paging.limit = Some(PAGE);
    if view.parameter("order").is_none() {
        paging.order = Order::Newest;
    }
    let counts = view.mesh.store().counts(filter.queue.as_ref()).await?;
    let queues = view.mesh.store().queue_names(200).await?;
    let found = view.mesh.store().list_within(&filter, &paging, SEARCH_TIME).await?;

    let orders = [("newest", Order::Newest), ("oldest", Order::Oldest)];
    let orders = orders.map(|(name, order)| (name, view.link(&[("order", name)]), order == paging.order));
    let body = html! {
        (heading("Jobs", "", bulk::on_all(&filter)))
        div.split.with-menu {
            (states(&view, &counts, &filter))
            div.stack {
                (filters(&view, &queues))
                (card("Matching jobs", choices("Order", orders), list(&view, &filter, &paging, &found)))
            }
        }
    };
    Ok(Page::new("Jobs", body))
}

/// A queue's newest jobs.
pub async fn latest(view: &View, queue: &QueueName) -> Result<Vec<Job>> {
    let filter = JobFilter { queue: Some(queue.clone()), ..JobFilter::default() };
    Ok(view.mesh.store().list(&filter, &JobQuery { cursor: None, limit: Some(20), order: Order::Newest }).await?.jobs)
}

fn states(view: &View, counts: &Counts, filter: &JobFilter) -> Markup {
    let counts = JobState::ALL.map(|state| (state, counts.of(state)));
    let item = |state: Option<JobState>, count: i64| {
        let name = state.map(|state| state.to_string());
        html! {
            a href=(view.link(&[("state", name.as_deref().unwrap_or(""))])) aria-current=[(state == filter.state).then_some("true")] {
                span.dot.(state.map_or(Tone::Plain, Tone::of)) {} span { (name.as_deref().unwrap_or("all")) } b { (number(count)) }
            }
        }
    };
    html! {
        nav.menu aria-label="States" {
            (item(None, counts.iter().map(|(_, count)| count).sum()))
            @for (state, count) in counts { (item(Some(state), count)) }
        }
    }
}

fn filters(view: &View, queues: &[QueueName]) -> Markup {
    let input = |name: &str, label: &str| {
        html! {
            input type="search" name=(name) value=[view.parameter(name)] placeholder=(label) aria-label=(label)
                list=[(name == "queue").then_some("queue-names")] autocomplete="off";
        }
    };
    html! {
        form.filters #filters role="search" action="/jobs" {
            (input("search", "Search payloads, results and errors")) (input("queue", "Queue")) (input("group", "Group"))
            (input("key", "Key"))
            button { "Filter" }
            datalist #queue-names { @for queue in queues { option value=(queue) {} } }
            (view.carry(&["state", "order"]))
            @for (name, label) in LINKED_FILTERS { @if let Some(value) = view.parameter(name) {
                (view.carry(&[name]))
                a.badge.accent href=(view.link(&[(name, "")])) title="Remove this filter" { (label) " " (clipped(&value, 40)) " ✕" }
            } }
        }
    }
}

/// The table is there even when empty, since the script adds to it what a search goes on to find.
fn list(view: &View, filter: &JobFilter, paging: &JobQuery, found: &JobPage) -> Markup {
    let is_searching = found.next_cursor.is_some() && found.jobs.len() < PAGE && !filter.is_by_queue_and_state();
    let columns = ["", "Job", "State", "Queue", "Payload", ">Attempt", ">Took", ">When"];
    html! {
        div.ticked data-needs="admin" {
            label { input #tick-all type="checkbox"; "Select this page" }
            @for verb in Verb::fitting(filter.state) { (verb.each("{id}", "{count}")) }
        }
        div.moving.jobs { (table(&columns, html! { @for job in &found.jobs { (row(job)) } })) }
        div #end-of-list {
            @if is_searching {
                (empty("No match so far", html! {}))
            } @else if *filter == JobFilter::default() && paging.cursor.is_none() {
                (empty("No jobs yet", html! { p { "Enqueue the first one:" } (snippet("workmesh enqueue greetings '\"world\"'")) }))
            } @else {
                (empty("No jobs match", html! { p { a href="/jobs" { "Show all jobs" } } }))
            }
            footer {
                span { @match found.next_cursor {
                    Some(cursor) if is_searching => { "Searched as far as job " (cursor) "…" }
                    Some(_) => {}
                    None => "That is all.",
                } }
                @if paging.cursor.is_some() { a href=(view.link(&[])) { "First page" } }
                @if let Some(cursor) = found.next_cursor {
                    a href=(view.link(&[("cursor", &cursor.to_string())])) rel="next" data-fill-to=[is_searching.then_some(PAGE)] { "Next page →" }
                }
            }
        }
    }
}

fn row(job: &Job) -> Markup {
    let at = match job.state {
        JobState::Scheduled => job.run_at,
        JobState::Running => job.started_at.unwrap_or(job.created_at),
        _ => job.finished_at.unwrap_or(job.created_at),
    };
    let took = job.started_at.zip(job.finished_at).map(|(from, to)| between(from, to));
    html! {
        tr id={ "job-" (job.id) } {
            td.tick { input type="checkbox" value=(job.id) aria-label={ "Select job " (job.id) } data-needs="admin"; }
            td { (job_link(job.id)) }
            td { (state_badge(job.state)) }
            td { (queue_link(&job.queue)) }
            td.wide.summary {
                a href={ "/jobs/" (job.id) } tabindex="-1" { code { (clipped(job.payload.text(), 200)) } }
                @if let Some(error) = &job.error { small.bad { (clipped(error, 200)) } }
                @else if let Some(reason) = &job.waiting_for { small { "waits for " (reason) } }
            }
            td.num { (job.attempt) "/" (most_attempts(job.max_attempts)) }
            td.num.zero[took.is_none()] { (duration_or_dash(took)) }
            td.num { (when(at)) }
        }
    }
}
