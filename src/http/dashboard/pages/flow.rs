//! The mesh as a flow: from sources, through queues and their runners, to the ends.

use std::cmp::Reverse;

use maud::{Markup, html};

use crate::http::Result;
use crate::http::dashboard::page::link;
use crate::http::dashboard::parts::format::{counted, duration, number, rate};
use crate::http::dashboard::parts::graph::{Graph, Node};
use crate::http::dashboard::parts::widgets::{self, Tone};
use crate::http::dashboard::survey::Surveyed;
use crate::http::dashboard::{Survey, View};

const MOST_QUEUES: usize = 12;

pub async fn card(_view: &View, survey: &Survey) -> Result<Markup> {
    let backlogs = survey.queues.iter().filter_map(|queue| Some((queue, queue.backlog()?)));
    let bottleneck = backlogs.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(queue, _)| queue.name());

    // The busiest are chosen, and then drawn by name, so that they keep their places.
    let mut shown = Vec::from_iter(&survey.queues);
    shown.sort_by_key(|queue| {
        let work = queue.flow.recent.completed as i64 + queue.counts().ready + queue.counts().running;
        Reverse((Some(queue.name()) == bottleneck, work))
    });
    shown.truncate(MOST_QUEUES);
    shown.sort_by_key(|queue| queue.name());

    let mut graph = Graph::default();
    for queue in &shown {
        let recent = queue.flow.recent;
        let source = graph.add(source(queue));
        let waiting = graph.add_after(source, waiting(queue), recent.enqueued > 0.0);
        let runner = graph.add_after(waiting, workers(queue), recent.started > 0.0);
        graph.add_after(runner, end(queue), recent.completed > 0.0);
        if Some(queue.name()) == bottleneck {
            (graph.nodes[runner].flag, graph.nodes[runner].tone) = (Some("bottleneck"), Tone::Warn);
        }
    }
    let aside = html! {
        @if shown.len() < survey.queues.len() {
            a href="/queues" { "the busiest " (shown.len()) " of " (counted(survey.queues.len(), "queue")) }
        } @else { "rates over the last half minute" }
    };
    Ok(widgets::card("Flow", aside, html! { (graph) }))
}

fn source(queue: &Surveyed) -> Node {
    let recent = queue.flow.recent;
    let counts = queue.counts();
    let later = [(counts.scheduled, "scheduled"), (counts.blocked, "blocked")].into_iter().find(|(jobs, _)| *jobs > 0);
    Node {
        title: "Producers".to_owned(),
        lines: [
            format!("{} in", rate(recent.rate(recent.enqueued))),
            later.map(|(jobs, state)| format!("{} {state}", number(jobs))).unwrap_or_default(),
        ],
        ..Node::default()
    }
}

fn waiting(queue: &Surveyed) -> Node {
    let age = queue.flow.oldest.map_or("no wait".to_owned(), |oldest| format!("oldest {}", duration(oldest)));
    Node {
        title: queue.name().to_string(),
        lines: [format!("{} ready", number(queue.counts().ready)), age],
        link: Some(format!("/queues/{}", queue.name())),
        tone: if queue.is_paused() { Tone::Later } else { Tone::Accent },
        flag: queue.is_paused().then_some("paused"),
        ..Node::default()
    }
}

fn workers(queue: &Surveyed) -> Node {
    let (running, limit) = (queue.counts().running, queue.queue.settings.concurrency);
    let of_limit = limit.map(|limit| format!(" of {}", number(limit))).unwrap_or_default();
    Node {
        title: match queue.flow.workers {
            0 if queue.is_served() => "Workers".to_owned(),
            0 => "No workers".to_owned(),
            workers => counted(workers, "worker"),
        },
        lines: [
            format!("{}{of_limit} running", number(running)),
            queue.flow.recent.mean_run().map(|mean| format!("{} a job", duration(mean))).unwrap_or_default(),
        ],
        link: Some(link("/jobs", &[("queue", queue.name().as_str()), ("state", "running")])),
        tone: if queue.lacks_workers() { Tone::Bad } else { Tone::Busy.when(queue.is_served()) },
        flag: queue.lacks_workers().then_some("stalled"),
        load: limit.map(|limit| running as f64 / f64::from(limit)),
        ..Node::default()
    }
}

fn end(queue: &Surveyed) -> Node {
    let counts = queue.counts();
    Node {
        title: "Done".to_owned(),
        figure: rate(queue.throughput()),
        lines: [
            format!("{} completed", number(counts.completed)),
            if counts.failed > 0 { format!("{} failed", number(counts.failed)) } else { String::new() },
        ],
        link: Some(link("/jobs", &[("queue", queue.name().as_str()), ("state", "completed")])),
        tone: Tone::Good.when(counts.completed > 0),
        is_end: true,
        ..Node::default()
    }
}
