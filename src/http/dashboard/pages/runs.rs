//! A runtime's recent runs, and the cards that a run adds to its job's page.

use jiff::Timestamp;
use maud::{Markup, html};

use super::{jobs, queue, queue_forms};
use crate::actors::reconciler::LocatedRun;
use crate::api::{Job, Run, RunStep};
use crate::http::Result;
use crate::http::dashboard::page::link;
use crate::http::dashboard::parts::action::{Action, Kind, field, popup};
use crate::http::dashboard::parts::format::{between, bytes, clipped, duration_or_dash, most_attempts, when, word};
use crate::http::dashboard::parts::widgets::{
    Tone, badge, card, empty, facts, gauge, heading, job_link, notice, queue_link, snippet, table,
};
use crate::http::dashboard::{Page, Subject, View};
use crate::http::v1::runs::{files_of, steps_of};
use crate::model::run::{Phase, Step, StepState};
use crate::runtimes::results::promptly;

const MOST_FILES: usize = 100;
/// More than a shard keeps. The end of it is shown.
const MOST_LOG_BYTES_READ: usize = 2 << 20;
const MOST_LOG_BYTES: usize = 32 * 1024;

pub async fn page(view: View) -> Result<Page> {
    let names = Vec::from_iter(view.mesh.runs().queues().cloned());
    let Some((name, chooser)) = view.one_of("runtime", &names)? else { return Ok(Page::new("Runs", first_steps())) };
    let (counts, recent) = (view.mesh.store().counts(Some(name)).await?, jobs::latest(&view, name).await?);
    let about = html! { "Each job of the queue " (queue_link(name)) " is a run, which outlives the server." };
    let all = html! { a href=(link("/jobs", &[("queue", name.as_str())])) { "all of them" } };
    let columns = ["Job", "Phase", ">Shards", "Results", ">Attempt", ">Took", ">Enqueued"];
    let body = html! {
        (heading(html! { "Runs of " (name) }, about, html! { (chooser) (queue_forms::submit(&view, name)) }))
        (queue::tiles(name, &counts))
        (card("Recent runs", all, html! {
            @if recent.is_empty() { (empty("No runs yet", snippet(&format!("workmesh enqueue {name} '{{}}' --wait")))) }
            @else { div.moving { (table(&columns, html! { @for job in &recent { (row(job)) } })) } }
        }))
    };
    Ok(Page::new("Runs", body))
}

fn row(job: &Job) -> Markup {
    let took = job.started_at.map(|from| between(from, job.finished_at.unwrap_or_else(Timestamp::now)));
    let run = job.run.as_ref();
    html! {
        tr id={ "job-" (job.id) } {
            td { (job_link(job.id)) }
            td { (phase_badge(run.map_or(Phase::Pending, |run| run.phase))) }
            td.num { @if let Some(shards) = run.and_then(|run| run.shards) { (shards) } }
            td.wide.summary {
                @if let Some(run) = run { a href={ "/jobs/" (job.id) } tabindex="-1" { code { (run.results_prefix) } } }
                @if let Some(error) = &job.error { small.bad { (clipped(error, 200)) } }
                @else if let Some(note) = run.and_then(|run| run.note.as_ref()) { small { (note) } }
            }
            td.num { (job.attempt) "/" (most_attempts(job.max_attempts)) }
            td.num { (duration_or_dash(took)) }
            td.num { (when(job.created_at)) }
        }
    }
}

fn phase_badge(phase: Phase) -> Markup {
    let tone = match phase {
        Phase::Completed => Tone::Good,
        Phase::Failed | Phase::Lost | Phase::TimedOut => Tone::Bad,
        _ => Tone::Busy.when(phase.is_active()),
    };
    badge(tone, word(phase))
}

fn first_steps() -> Markup {
    html! {
        (heading("Runs", "", html! {}))
        (empty("No runtimes on this node", html! {
            p { "A runtime runs long, sharded work as processes or Kubernetes Jobs. Add one to the config file:" }
            (snippet("[runtimes.search]\nkind = \"local\"\nresults = \"results\"\nshards = 4\ncommand = [\"./search-shard.sh\"]"))
        }))
    }
}

/// What the database knows of a job's run.
pub fn summary(job: &Job, run: &Run) -> Markup {
    let set_id = Action::new("Set", format!("PUT /v1/jobs/{}/run", job.id), "Set the runtime id.").tone(Tone::Accent);
    let aside = html! { @if run.adopted && run.runtime_id.is_none() {
        (popup("set-id", "Set the runtime id", Tone::Plain, &set_id, field("Runtime id", "runtime_id", Kind::Text, "", "job-…", false)))
    } };
    let known = facts([
        ("Phase", Some(phase_badge(run.phase))),
        ("Prefix", Some(html! { code { (run.results_prefix) } })),
        ("Id", run.runtime_id.as_ref().map(|id| html! { code { (id) } })),
        ("Launched", run.adopted.then(|| html! { "by something else" })),
        ("Note", run.note.as_ref().map(|note| html! { (note) })),
    ]);
    card("Run", aside, known)
}

/// What storage knows of it. Storage that is away costs only these cards.
pub async fn cards(view: &View, job: &Job) -> Markup {
    let read = async {
        let located = view.mesh.locate(job.clone(), None)?;
        let LocatedRun { run, dir: Some(dir) } = &located else { return Ok(html! {}) };
        let steps = steps_of(&located).await?;
        let mut shown = Vec::from_iter((0..).map(Step::Shard).zip(steps.shards));
        shown.extend(
            Some((Step::Finalizer, steps.finalizer)).filter(|(_, step)| step.status.state != StepState::Pending),
        );

        let wanted = view.parameter("log");
        let asked = shown.iter().find(|(_, step)| Some(&step.name) == wanted.as_ref());
        let logged = asked.or(shown.iter().find(|(_, step)| step.status.state == StepState::Failed)).or(shown.first());
        let log = match logged {
            Some((step, _)) => promptly(dir.log(*step, MOST_LOG_BYTES_READ)).await?,
            None => Vec::new(),
        };
        let files = files_of(dir, "", MOST_FILES).await?;
        let address = |path: &str| format!("/v1/jobs/{}/files/{}", job.id, escaped(path));
        Result::Ok(html! {
            @if run.phase == Phase::Completed { (view.panels(Subject::CompletedRun(job.id)).await) }
            @if let Some((_, step)) = logged {
                (card("Shards", "", table(&["Step", "State", "Progress", ">Tries", ">Took", ""], html! {
                    @for (_, step) in &shown { (step_row(view, step)) }
                })))
                (card("Log", html! { (step.name) @if !log.is_empty() { a href=(address(&step.log)) { "download" } } }, html! {
                    pre tabindex="0" {
                        @if log.is_empty() { i.muted { "Nothing has been logged." } }
                        @if log.len() > MOST_LOG_BYTES { "…" }
                        (String::from_utf8_lossy(&log[log.len().saturating_sub(MOST_LOG_BYTES)..]))
                    }
                }))
            }
            @let more = html! { @if files.next_cursor.is_some() { a href={ "/v1/jobs/" (job.id) "/files" } { "the first " (MOST_FILES) } } };
            (card("Files", more, table(&["Path", ">Size", ">Written"], html! { @for file in &files.files {
                tr {
                    td.wide { a href=(address(&file.path)) download { code { (file.path) } } }
                    td.num { (bytes(file.size)) }
                    td.num { (when(file.modified_at)) }
                }
            } })))
        })
    };
    read.await.unwrap_or_else(|problem| {
        notice(Tone::Warn, html! { strong { "The run's files cannot be shown: " } (problem.detail) })
    })
}

fn step_row(view: &View, RunStep { name, status, .. }: &RunStep) -> Markup {
    let (tone, progress) = match status.state {
        StepState::Completed => (Tone::Good, Some(1.0)),
        StepState::Running => (Tone::Busy, status.progress),
        StepState::Failed => (Tone::Bad, status.progress),
        StepState::Pending | StepState::Stopped => (Tone::Plain, status.progress),
    };
    let until = status.ended_at.or((status.state == StepState::Running).then(Timestamp::now));
    html! {
        tr id={ "step-" (name) } {
            td { span.name { (name) } }
            td { (badge(tone, word(status.state))) }
            td.wide { @if let Some(error) = &status.error { small.bad { (clipped(error, 200)) } } @else if let Some(share) = progress { (gauge(share, tone)) } }
            td.num { (status.tries) }
            td.num { (duration_or_dash(status.started_at.zip(until).map(|(from, to)| between(from, to)))) }
            td { a href={ (view.link(&[("log", name)])) "#log" } { "log" } }
        }
    }
}

fn escaped(path: &str) -> String {
    const KEPT: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'_').remove(b'-');
    percent_encoding::utf8_percent_encode(path, KEPT).to_string()
}
