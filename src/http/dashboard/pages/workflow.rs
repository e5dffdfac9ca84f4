//! The graph of the jobs that a job comes after, and that come after it.

use maud::{Markup, html};

use crate::http::Result;
use crate::http::dashboard::View;
use crate::http::dashboard::parts::graph::{Graph, Node};
use crate::http::dashboard::parts::widgets::{self, Tone};
use crate::model::{JobId, JobState};
use crate::store::Workflow;

const MOST_JOBS: i32 = 40;

/// Nothing, for a job that stands alone.
pub async fn card(view: &View, id: JobId) -> Result<Markup> {
    let Workflow { mut jobs, is_cut } = view.mesh.store().workflow(id, MOST_JOBS).await?;
    if jobs.len() < 2 {
        return Ok(html! {});
    }
    jobs.sort_by_key(|job| job.id);
    let mut graph = Graph::default();
    for job in &jobs {
        graph.add(Node {
            title: format!("#{}", job.id),
            figure: job.state.to_string(),
            lines: [job.queue.to_string(), job.payload.clone()],
            link: Some(format!("/jobs/{}", job.id)),
            tone: Tone::of(job.state),
            flag: (job.id == id).then_some("this job"),
            ..Node::default()
        });
    }
    for (child, job) in jobs.iter().enumerate() {
        for parent in job.after.iter().filter_map(|parent| jobs.binary_search_by_key(parent, |job| job.id).ok()) {
            graph.join(parent, child, job.state == JobState::Running);
        }
    }
    let aside = html! {
        @if is_cut { span { "the nearest " (MOST_JOBS) " jobs" } }
        a href={ "/jobs?parents_of=" (id) } { "parents" } a href={ "/jobs?children_of=" (id) } { "children" }
    };
    Ok(widgets::card("Workflow", aside, html! { (graph) }))
}
