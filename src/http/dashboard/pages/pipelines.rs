use maud::{Markup, html};

use super::stages::Stages;
use super::{flow, jobs, queue_forms};
use crate::api::Job;
use crate::http::Result;
use crate::http::dashboard::page::link;
use crate::http::dashboard::parts::format::{bytes, clipped, when};
use crate::http::dashboard::parts::graph::Graph;
use crate::http::dashboard::parts::widgets::{
    Tone, card, empty, heading, job_link, notice, queue_link, snippet, state_badge, table,
};
use crate::http::dashboard::survey::Surveyed;
use crate::http::dashboard::{Page, View};
use crate::model::QueueName;
use crate::spool::FileRecord;

pub async fn page(view: View) -> Result<Page> {
    let pipelines = view.mesh.pipelines().stats().pipelines;
    let names = Vec::from_iter(pipelines.keys().filter_map(|name| name.parse::<QueueName>().ok()));
    let Some((name, chooser)) = view.one_of("pipeline", &names)? else {
        return Ok(Page::new("Pipelines", first_steps()));
    };
    let pipeline = &pipelines[name.as_str()];
    let stages = Stages::measure(name.as_str(), pipeline, view.meter());
    let recent = jobs::latest(&view, name).await?;

    let (queue, mut graph) = (Surveyed::alone(&view.mesh, name).await.ok(), Graph::default());
    if let Some(queue) = &queue {
        let waiting = flow::draw_queue(&mut graph, queue, flow::intake(queue, pipeline));
        stages.draw(&mut graph, waiting, queue.backlog().is_some());
    }
    let about = html! { "Serves the queue " (queue_link(name)) ". Stage figures are this node's." };
    let all = html! { a href=(link("/jobs", &[("queue", name.as_str())])) { "all of them" } };
    let body = html! {
        (heading(html! { "Pipeline " (name) }, about, html! { (chooser) (queue_forms::submit(&view, name)) }))
        @if let Some(reason) = &pipeline.refused { (notice(Tone::Bad, html! { strong { "This node does not run it: " } (reason) })) }
        @if !graph.nodes.is_empty() { (card("Flow", "", html! { (graph) })) }
        (card("Stages", "", stages.table()))
        (card(if pipeline.spooled.is_some() { "Recent files" } else { "Recent jobs" }, all, html! {
            @if recent.is_empty() {
                @let command = if pipeline.spooled.is_some() { format!("ingest {name} FOLDER") } else { format!("enqueue {name} '{{}}'") };
                (empty("Nothing has come in yet", snippet(&format!("workmesh {command} --wait"))))
            } @else {
                div.moving { (table(&["Job", "State", "Name", ">Size", "Outcome", ">When"], html! { @for job in &recent { (row(job)) } })) }
            }
        }))
    };
    Ok(Page::new(format!("Pipeline {name}"), body))
}

fn row(job: &Job) -> Markup {
    #[derive(serde::Deserialize)]
    struct Filed {
        path: String,
    }
    let file = job.payload.parse::<FileRecord>().ok();
    let filed = job.result.as_ref().and_then(|result| result.parse::<Filed>().ok()).filter(|_| file.is_some());
    html! {
        tr id={ "job-" (job.id) } {
            td { (job_link(job.id)) }
            td { (state_badge(job.state)) }
            td { (clipped(file.as_ref().map_or(job.payload.text(), |file| &file.origin.original_name), 48)) }
            td.num { @if let Some(file) = &file { (bytes(file.size)) } }
            td.wide.summary {
                @if let Some(Filed { path }) = filed { a href={ "/jobs/" (job.id) "#sidecar" } title="Show the sidecar" { code { (path) } } }
                @else if let Some(error) = &job.error { small.bad { (clipped(error, 200)) } }
                @else if let Some(result) = &job.result { code { (clipped(result.text(), 200)) } }
            }
            td.num { (when(job.finished_at.unwrap_or(job.created_at))) }
        }
    }
}

fn first_steps() -> Markup {
    html! {
        (heading("Pipelines", "", html! {}))
        (empty("No pipelines on this node", html! {
            p { "In a pipeline the server itself takes each job, or file, through stages. Add one to the config file:" }
            (snippet("[pipelines.files]\npreset = \"triage\"\ndir = \"data\""))
            p { "and feed it with " code { "workmesh ingest files FOLDER" } "." }
        }))
    }
}
