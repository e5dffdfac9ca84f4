//! A pipeline's stages with their rates, as a part of a graph and as a table.

use std::collections::HashMap;

use maud::{Markup, html};

use crate::api::{PipelineStats, StageStats};
use crate::http::dashboard::Meter;
use crate::http::dashboard::page::link;
use crate::http::dashboard::parts::format::{counted, duration_or_dash, number, percent, rate};
use crate::http::dashboard::parts::graph::{Graph, Node};
use crate::http::dashboard::parts::widgets::{self, Tone, count_cell, gauge};

/// A stage whose workers are this busy sets the pipeline's pace.
const SATURATED: f64 = 0.8;

pub struct Stages<'a> {
    name: &'a str,
    pipeline: &'a PipelineStats,
    /// In the order in which a job can meet them.
    stages: Vec<Stage<'a>>,
}

struct Stage<'a> {
    name: &'a str,
    stats: &'a StageStats,
    rate: f64,
    /// Shares of its workers' time, over the last few seconds.
    busy: f64,
    blocked: f64,
}

impl Stage<'_> {
    fn targets(&self) -> Vec<&str> {
        let mut routed =
            Vec::from_iter(self.stats.routes.values().map(String::as_str).filter(|to| *to != self.stats.next));
        routed.sort_unstable();
        routed.dedup();
        [vec![self.stats.next.as_str()], routed].concat()
    }
}

impl<'a> Stages<'a> {
    pub fn measure(name: &'a str, pipeline: &'a PipelineStats, meter: &Meter) -> Self {
        let (mut stages, mut to_visit) = (Vec::<Stage>::new(), vec![&pipeline.first]);
        while let Some(next) = to_visit.pop() {
            let is_new = stages.iter().all(|seen| seen.name != next);
            let Some(stats) = pipeline.stages.get(next).filter(|_| is_new) else { continue };
            let share = |what, nanos| meter.share(format!("stage {name}/{next} {what}"), nanos) / stats.workers as f64;
            stages.push(Stage {
                name: next,
                stats,
                rate: meter.rate(format!("stage {name}/{next} processed"), stats.processed),
                busy: share("busy", stats.busy_ns),
                blocked: share("blocked", stats.blocked_ns),
            });
            to_visit.extend(stats.routes.values().chain([&stats.next]));
        }
        Self { name, pipeline, stages }
    }

    /// Draws them after the node `queue`. With `has_backlog` the busiest is marked even if it is not saturated.
    pub fn draw(&self, graph: &mut Graph, queue: usize, has_backlog: bool) {
        let busiest = self.stages.iter().max_by(|a, b| a.busy.total_cmp(&b.busy));
        let bottleneck = busiest.filter(|stage| has_backlog || (stage.busy >= SATURATED && stage.stats.depth > 0));
        let page = link("/pipelines", &[("name", self.name)]);
        let mut nodes = HashMap::new();
        for stage in &self.stages {
            let is_bottleneck = bottleneck.is_some_and(|slowest| slowest.name == stage.name);
            let node = Node {
                title: stage.name.to_owned(),
                figure: rate(stage.rate),
                lines: [
                    format!("{} waiting", number(stage.stats.depth)),
                    format!("{}, {} busy", counted(stage.stats.workers, "worker"), percent(stage.busy)),
                ],
                link: Some(page.clone()),
                tone: if is_bottleneck { Tone::Warn } else { Tone::Busy },
                flag: is_bottleneck.then_some("bottleneck"),
                load: Some(stage.busy),
                is_end: false,
            };
            nodes.insert(stage.name, graph.add(node));
        }
        graph.join(queue, nodes[self.stages[0].name], self.stages[0].rate > 0.0);

        let terminal = |name: &str, tone| Node {
            title: name.to_owned(),
            lines: [
                self.pipeline.terminals.get(name).map(|files| counted(files, "file")).unwrap_or_default(),
                String::new(),
            ],
            link: Some(page.clone()),
            tone,
            is_end: true,
            ..Node::default()
        };
        for stage in &self.stages {
            for target in stage.targets() {
                let to = *nodes.entry(target).or_insert_with(|| graph.add(terminal(target, Tone::Good)));
                graph.join(nodes[stage.name], to, stage.rate > 0.0);
            }
        }
        if self.pipeline.terminals.get("failed/").is_some_and(|files| *files > 0) && !nodes.contains_key("failed/") {
            graph.add(terminal("failed/", Tone::Bad));
        }
    }

    pub fn table(&self) -> Markup {
        let rows = html! {
            @for Stage { name, stats, rate: per_second, busy, blocked } in &self.stages {
                @let ended = stats.processed + stats.failed;
                tr id={ "stage-" (name) } {
                    td.wide { span.name { (name) } }
                    (count_cell(stats.workers))
                    td.num.zero[stats.depth == 0] { (number(stats.depth)) " / " (number(stats.capacity)) }
                    td.num { (rate(*per_second)) }
                    td.num { (duration_or_dash((ended > 0).then(|| stats.busy_ns as f64 / 1e9 / ended as f64))) }
                    td { (gauge(*busy, if *busy >= SATURATED { Tone::Warn } else { Tone::Busy })) }
                    td { (gauge(*blocked, Tone::Later)) }
                    (count_cell(stats.processed))
                    (count_cell(stats.failed))
                }
            }
        };
        let columns =
            ["Stage", ">Workers", ">Mailbox", ">Rate", ">Each", "Utilization", "Blocked", ">Processed", ">Failed"];
        widgets::table(&columns, rows)
    }
}
