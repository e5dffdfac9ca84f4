use maud::{Markup, html};

use super::bulk;
use crate::api::JobFilter;
use crate::http::Result;
use crate::http::dashboard::parts::format::{counted, number, when};
use crate::http::dashboard::parts::widgets::{card, empty, heading, job_link, queue_link};
use crate::http::dashboard::{Page, View};
use crate::model::JobState;
use crate::store::Failures;

/// How many of the newest failed jobs are grouped.
const MOST_JOBS: i32 = 2_000;

pub async fn page(view: View) -> Result<Page> {
    let filter = JobFilter { state: Some(JobState::Failed), ..view.query(&["queue"])? };
    let failed = view.mesh.store().counts(filter.queue.as_ref()).await?.failed;
    let kinds = view.mesh.store().failures(filter.queue.as_ref(), MOST_JOBS).await?;

    let about = html! {
        (counted(failed, "failed job"))
        @if let Some(queue) = &filter.queue { " in " (queue_link(queue)) " (" a href="/failures" { "show all queues" } ")" }
    };
    let is_partial = failed > MOST_JOBS.into();
    let aside = html! { @if is_partial { "counted among the newest " (number(MOST_JOBS)) "; an action reaches all of its kind" } };
    let body = html! {
        @if kinds.is_empty() {
            (heading("Failures", about, html! {}))
            (empty("Nothing has failed", html! { p { "A job that has used up its attempts shows here, with others of its error." } }))
        } @else {
            (heading("Failures", about, bulk::on_all(&filter)))
            (card("By error", aside, html! { ul.failures.moving { @for kind in &kinds { (item(kind)) } } }))
        }
    };
    Ok(Page::new("Failures", body))
}

fn item(failures: &Failures) -> Markup {
    let filter = JobFilter {
        queue: Some(failures.queue.clone()),
        state: Some(JobState::Failed),
        error_kind: Some(failures.kind.clone()),
        ..JobFilter::default()
    };
    html! {
        li id={ "kind-" (failures.queue) "-" (failures.kind) } {
            a.count href={ "/jobs?" (bulk::query_of(&filter)) } title="List these jobs" { (number(failures.jobs)) }
            div {
                pre.error { @if failures.error.is_empty() { i { "no error was given" } } @else { (failures.error) } }
                p.note {
                    (queue_link(&failures.queue)) " · latest " (job_link(failures.latest)) " " (when(failures.last_at))
                    @if failures.jobs > 1 { " · first " (when(failures.first_at)) }
                }
            }
            div.actions { (bulk::on_all(&filter)) }
        }
    }
}
