use maud::{Markup, html};
use serde::Deserialize;

use super::{overview, queue_forms};
use crate::http::Result;
use crate::http::dashboard::page::link;
use crate::http::dashboard::parts::activity::History;
use crate::http::dashboard::parts::chart::sparkline;
use crate::http::dashboard::parts::format::{counted, duration, duration_or_dash, number, rate};
use crate::http::dashboard::parts::widgets::{Tone, badge, card, choices, count_cell, heading, queue_link, table};
use crate::http::dashboard::survey::Surveyed;
use crate::http::dashboard::{Page, View};
use crate::model::JobState;
use crate::store::Window;

const PAGE: usize = 50;

#[derive(Deserialize)]
struct Choice {
    #[serde(default)]
    name: String,
    #[serde(default)]
    sort: Sort,
    #[serde(default)]
    cursor: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Sort {
    #[default]
    Name,
    Ready,
    Oldest,
    Rate,
    Failed,
}

impl Sort {
    const ALL: [(&str, Self); 5] = [
        ("name", Self::Name),
        ("ready", Self::Ready),
        ("oldest", Self::Oldest),
        ("rate", Self::Rate),
        ("failed", Self::Failed),
    ];

    /// The largest come first.
    fn size(self, queue: &Surveyed) -> f64 {
        match self {
            Self::Name => 0.0,
            Self::Ready => queue.counts().ready as f64,
            Self::Oldest => queue.flow.oldest.unwrap_or(0.0),
            Self::Rate => queue.throughput(),
            Self::Failed => queue.counts().failed as f64,
        }
    }
}

pub async fn page(view: View) -> Result<Page> {
    let Choice { name, sort, cursor } = view.query(&["name", "sort", "cursor"])?;
    let survey = view.survey().await?;
    if survey.queues.is_empty() {
        return Ok(Page::new("Queues", html! { (heading("Queues", "", html! {})) (overview::first_steps()) }));
    }
    let wanted = name.trim().to_lowercase();
    let mut matching =
        Vec::from_iter(survey.queues.iter().filter(|it| it.name().as_str().to_lowercase().contains(&wanted)));
    matching.sort_by(|a, b| sort.size(b).total_cmp(&sort.size(a)));
    let shown = Vec::from_iter(matching.iter().skip(cursor).take(PAGE));
    let names = Vec::from_iter(shown.iter().map(|queue| Some(queue.name())));
    let histories = view.mesh.store().activity(&names, Window::FiveMinutes).await?;

    let columns = [
        "Queue",
        ">Ready",
        ">Running",
        ">Scheduled",
        ">Failed",
        ">Completed",
        ">Oldest",
        ">Rate",
        "Last 5 minutes",
        ">Workers",
        "",
    ];
    let rows = html! {
        @for (queue, buckets) in shown.iter().zip(histories) { (row(queue, &History::new(Window::FiveMinutes, buckets))) }
    };
    let sorts = Sort::ALL.map(|(label, option)| (label, view.link(&[("sort", label)]), option == sort));
    let list = html! {
        form.filters role="search" {
            input type="search" name="name" value=(name) placeholder="Find a queue" aria-label="Find a queue";
            (view.carry(&["sort"]))
        }
        (table(&columns, rows))
        footer {
            span { (number(shown.len())) " of " (counted(matching.len(), "queue")) }
            @if cursor > 0 { a href=(view.link(&[])) { "First page" } }
            @if cursor.saturating_add(PAGE) < matching.len() {
                a href=(view.link(&[("cursor", &(cursor + PAGE).to_string())])) rel="next" { "Next page →" }
            }
        }
    };
    let body = html! {
        (heading("Queues", "Counts and rates are those of all nodes together.", html! {}))
        (card("All queues", choices("Sort by", sorts), list))
    };
    Ok(Page::new("Queues", body))
}

fn row(queue: &Surveyed, history: &History) -> Markup {
    let states = [JobState::Ready, JobState::Running, JobState::Scheduled, JobState::Failed, JobState::Completed];
    html! {
        tr id={ "queue-" (queue.name()) } {
            td.wide { (queue_link(queue.name())) " " (badges(queue)) }
            @for state in states {
                @let count = queue.counts().of(state);
                td.num.zero[count == 0].bad[count > 0 && state == JobState::Failed] {
                    a href=(link("/jobs", &[("queue", queue.name().as_str()), ("state", &state.to_string())])) { (number(count)) }
                }
            }
            td.num.zero[queue.flow.oldest.is_none()] { (duration_or_dash(queue.flow.oldest)) }
            td.num.zero[queue.throughput() == 0.0] { (rate(queue.throughput())) }
            td { (sparkline(&history.rates(|bucket| bucket.completed), Tone::Good)) }
            (count_cell(queue.flow.workers))
            td.buttons { (queue_forms::pause(&queue.queue)) }
        }
    }
}

/// Whatever holds the queue back.
pub fn badges(queue: &Surveyed) -> Markup {
    let settings = &queue.queue.settings;
    let limits = [
        settings.concurrency.map(|limit| format!("{} at once", number(limit))),
        settings.rate.map(|rate| format!("{} per {}", number(rate.limit), duration(rate.per.as_secs_f64()))),
        settings.group_concurrency.map(|limit| format!("{} per group", number(limit))),
    ];
    html! {
        @if queue.is_paused() { (badge(Tone::Later, "paused")) " " }
        @if queue.lacks_workers() { (badge(Tone::Bad, "no workers")) " " }
        @for limit in limits.into_iter().flatten() { (badge(Tone::Plain, limit)) " " }
    }
}
