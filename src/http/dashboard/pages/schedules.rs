use maud::{Markup, html};

use crate::api::Schedule;
use crate::http::Result;
use crate::http::dashboard::parts::action::Action;
use crate::http::dashboard::parts::format::{counted, exactly, when, word};
use crate::http::dashboard::parts::widgets::{Tone, badge, card, empty, heading, job_link, queue_link, snippet, table};
use crate::http::dashboard::{Page, View};

pub async fn page(view: View) -> Result<Page> {
    let schedules = view.mesh.store().schedules().await?;
    let columns = ["Schedule", "When", "Queue", "Missed ticks", "Overlap", "Last job", ">Next", ""];
    let body = html! {
        (heading("Schedules", "Each makes one job per tick, however many nodes there are.", html! {}))
        @if schedules.is_empty() {
            (empty("No schedules yet", html! {
                p { "Make one with " code { "workmesh schedules" } ", or in the config file:" }
                (snippet("[schedules.digest]\nqueue = \"emails\"\ncron = \"30 7 * * 1-5\"\ntimezone = \"Europe/Paris\""))
            }))
        } @else {
            (card("All schedules", counted(schedules.len(), "schedule"), table(&columns, html! { @for one in &schedules { (row(one)) } })))
        }
    };
    Ok(Page::new("Schedules", body))
}

fn row(schedule: &Schedule) -> Markup {
    let Schedule { name, definition, .. } = schedule;
    let delete = Action::new("Delete", format!("DELETE /v1/schedules/{name}"), format!("Deleted {name}."))
        .confirm(format!("Delete the schedule {name}? The jobs that it has made stay."))
        .tone(Tone::Bad);
    html! {
        tr id={ "schedule-" (name) } {
            td.wide { span.name { (name) } " " @if schedule.paused { (badge(Tone::Later, "paused")) } }
            td { code { (definition.when()) } }
            td { (queue_link(&definition.queue)) }
            td.muted { (word(definition.missed)) }
            td.muted { (word(definition.overlap)) }
            td { @if let (Some(job), Some(at)) = (schedule.last_job, schedule.last_at) { (job_link(job)) ", " (when(at)) } }
            td.num { @if let [next, later @ ..] = &schedule.next[..] {
                details {
                    summary { (when(*next)) }
                    @for at in [next].into_iter().chain(later) { small { (exactly(*at)) } br; }
                }
            } }
            td.buttons { div.actions { (Action::pause("/v1/schedules", name, schedule.paused)) @if !schedule.fixed { (delete) } } }
        }
    }
}
