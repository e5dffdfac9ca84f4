//! The mesh as a flow: from sources, through queues and their runners, to the ends.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::stages::Stages;
use crate::api::{CampaignState, PipelineStats, Schedule};
use crate::http::Result;
use crate::http::dashboard::page::link;
use crate::http::dashboard::parts::format::{counted, duration, number, percent, rate};
use crate::http::dashboard::parts::graph::{Graph, Node};
use crate::http::dashboard::parts::widgets::{self, Tone};
use crate::http::dashboard::survey::Surveyed;
use crate::http::dashboard::{Survey, View};

const MOST_QUEUES: usize = 12;

pub async fn card(view: &View, survey: &Survey) -> Result<Markup> {
    let (schedules, pipelines) = (view.mesh.store().schedules().await?, view.mesh.pipelines().stats().pipelines);
    let bottleneck = survey.bottleneck().map(Surveyed::name);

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
        let (name, recent) = (queue.name(), queue.flow.recent);
        let is_bottleneck = Some(name) == bottleneck;
        if let Some(pipeline) = pipelines.get(name.as_str()) {
            let waiting = draw_queue(&mut graph, queue, intake(queue, pipeline));
            Stages::measure(name.as_str(), pipeline, view.meter()).draw(&mut graph, waiting, is_bottleneck);
            continue;
        }
        let source =
            campaign(queue, survey).or_else(|| schedule(queue, &schedules)).unwrap_or_else(|| producers(queue));
        let waiting = draw_queue(&mut graph, queue, source);
        let mut runner = workers(queue);
        if view.mesh.runs().serves(name) {
            (runner.title, runner.link) = ("Runtime".to_owned(), Some(link("/runs", &[("name", name.as_str())])));
        }
        if is_bottleneck {
            (runner.flag, runner.tone) = (Some("bottleneck"), Tone::Warn);
        }
        let runner = graph.add_after(waiting, runner, recent.started > 0.0);
        graph.add_after(runner, end(queue), recent.completed > 0.0);
    }
    let aside = html! {
        @if shown.len() < survey.queues.len() {
            a href="/queues" { "the busiest " (shown.len()) " of " (counted(survey.queues.len(), "queue")) }
        } @else { "rates over the last half minute" }
    };
    Ok(widgets::card("Flow", aside, html! { (graph) }))
}

/// Draws a source and its queue, and returns the queue's node.
pub fn draw_queue(graph: &mut Graph, queue: &Surveyed, source: Node) -> usize {
    let age = queue.flow.oldest.map_or("no wait".to_owned(), |oldest| format!("oldest {}", duration(oldest)));
    let waiting = Node {
        title: queue.name().to_string(),
        lines: [format!("{} ready", number(queue.counts().ready)), age],
        link: Some(format!("/queues/{}", queue.name())),
        tone: if queue.is_paused() { Tone::Later } else { Tone::Accent },
        flag: queue.is_paused().then_some("paused"),
        ..Node::default()
    };
    let source = graph.add(source);
    graph.add_after(source, waiting, queue.flow.recent.enqueued > 0.0)
}

fn source(title: &str, queue: &Surveyed, lines: [String; 2], link: Option<String>) -> Node {
    let recent = queue.flow.recent;
    Node { title: title.to_owned(), figure: rate(recent.rate(recent.enqueued)), lines, link, ..Node::default() }
}

fn producers(queue: &Surveyed) -> Node {
    let counts = queue.counts();
    let lines = [format!("{} scheduled", number(counts.scheduled)), format!("{} blocked", number(counts.blocked))];
    source("Producers", queue, lines, None)
}

pub fn intake(queue: &Surveyed, pipeline: &PipelineStats) -> Node {
    let Some(spooled) = pipeline.spooled else { return producers(queue) };
    let page = link("/pipelines", &[("name", queue.name().as_str())]);
    source("Uploads", queue, [format!("{} in the spool", number(spooled)), String::new()], Some(page))
}

/// The first of those that feed the queue now, or else the first that has.
fn campaign(queue: &Surveyed, survey: &Survey) -> Option<Node> {
    let (campaign, pass) = survey
        .passes_of(queue.name())
        .min_by_key(|(campaign, pass)| campaign.state != CampaignState::Running || !pass.has_open_fields())?;
    let lines = [campaign.name.to_string(), format!("{} settled", percent(pass.share_settled()))];
    let node = source("Campaign", queue, lines, Some(format!("/campaigns/{}", campaign.name)));
    Some(Node { load: Some(pass.share_settled()), ..node })
}

fn schedule(queue: &Surveyed, schedules: &[Schedule]) -> Option<Node> {
    let schedule = schedules.iter().find(|schedule| schedule.definition.queue == *queue.name() && !schedule.paused)?;
    Some(source(
        "Schedule",
        queue,
        [schedule.name.to_string(), schedule.definition.when()],
        Some("/schedules".to_owned()),
    ))
}

fn workers(queue: &Surveyed) -> Node {
    let (running, limit) = (queue.counts().running, queue.queue.settings.concurrency);
    let of_limit = limit.map(|limit| format!(" of {}", number(limit))).unwrap_or_default();
    let is_buffered = queue.queue.settings.buffer.is_some();
    Node {
        title: match queue.flow.workers {
            0 if queue.is_served() => "Workers".to_owned(),
            0 => "No workers".to_owned(),
            workers => counted(workers, "worker"),
        },
        lines: [
            format!("{}{of_limit} {}", number(running), if is_buffered { "leased" } else { "running" }),
            match queue.flow.recent.mean_run() {
                _ if is_buffered => format!("{} in the buffer", number(queue.here.buffered)),
                mean => mean.map(|mean| format!("{} a job", duration(mean))).unwrap_or_default(),
            },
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
