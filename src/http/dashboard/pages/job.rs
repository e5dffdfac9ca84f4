use jiff::Timestamp;
use maud::{Markup, html};

use super::bulk::Verb;
use super::{runs, workflow};
use crate::api::{Event, Job};
use crate::http::Result;
use crate::http::dashboard::page::link;
use crate::http::dashboard::parts::format::{between, duration, exactly, most_attempts, number, when};
use crate::http::dashboard::parts::json::json;
use crate::http::dashboard::parts::widgets::{
    Tone, badge, card, facts, gauge, heading, notice, queue_link, state_badge,
};
use crate::http::dashboard::{Page, View};
use crate::model::{JobState, Json};

pub async fn page(view: View) -> Result<Page> {
    let job = view.mesh.read_job(view.path().await?, None).await?;
    let title = format!("Job {}", job.id);
    let value = |title, aside: Markup, value: Option<&Json>| {
        html! {
            @if let Some(value) = value { (card(title, aside, json(value.text()))) }
        }
    };
    let flags = html! { @for flag in &job.flags { (badge(Tone::Warn, flag)) } };
    let share =
        html! { @if let Some(share) = job.progress.as_ref().and_then(share_done) { (gauge(share, Tone::Busy)) } };
    let body = html! {
        (heading(html! { (title) " " (state_badge(job.state)) }, html! { "in " (queue_link(&job.queue)) }, actions(&job)))
        @if let Some(reason) = &job.waiting_for { (notice(Tone::of(job.state), html! { strong { "Waits for " } (reason) })) }
        (steps(&job))
        (workflow::card(&view, job.id).await?)
        div.split {
            div.stack {
                @if let Some(error) = &job.error { (card("Error", "", html! { pre.error tabindex="0" { (error) } })) }
                @if job.run.is_some() { (runs::cards(&view, &job).await) }
                (value("Progress", share, job.progress.as_ref()))
                (value("Payload", html! {}, Some(&job.payload)))
                (value(if view.mesh.pipelines().files(&job.queue).is_ok() { "Sidecar" } else { "Result" }, flags, job.result.as_ref()))
                (value("Checkpoint", html! {}, job.checkpoint.as_ref()))
                (value("Attributes", html! {}, job.attributes.as_ref()))
                (card("Timeline", "", timeline(&job)))
            }
            div.stack {
                @if let Some(run) = &job.run { (runs::summary(&job, run)) }
                (card("Details", html! { a href={ "/v1/jobs/" (job.id) } { "as JSON" } }, details(&job)))
            }
        }
    };
    Ok(Page::new(title, body))
}

fn actions(job: &Job) -> Markup {
    let action = |verb: Verb| {
        let action = verb.each(&job.id.to_string(), &format!("job {}", job.id));
        if verb == Verb::Delete { action.then(link("/jobs", &[("queue", job.queue.as_str())])) } else { action }
    };
    html! { @for verb in Verb::fitting(Some(job.state)) { (action(verb)) } }
}

/// Progress can be any JSON. These are the shapes that make a bar: `0.4`, `{"percent": 40}`, `{"done": 2, "total": 5}`.
pub fn share_done(progress: &Json) -> Option<f64> {
    let value: serde_json::Value = progress.parse().ok()?;
    let counted = || Some(value["done"].as_f64()? / value["total"].as_f64()?);
    let share = value.as_f64().or(value["percent"].as_f64().map(|percent| percent / 100.0)).or_else(counted);
    share.filter(|share| (0.0..=1.0).contains(share))
}

/// How far the latest attempt has come, and how long each part took.
fn steps(job: &Job) -> Markup {
    let ready_at = job.run_at.max(job.created_at);
    let started_at = job.started_at.filter(|at| !job.state.is_waiting() && *at >= ready_at);
    let until = job.finished_at.unwrap_or_else(Timestamp::now);
    let lasted = |from, to| html! { (duration(between(from, to))) };
    let waited = match job.state {
        JobState::Scheduled => html! { "due " (when(job.run_at)) },
        _ => lasted(ready_at, started_at.unwrap_or(until)),
    };
    let end = if job.state.is_finished() { job.state.to_string() } else { "finished".to_owned() };
    let steps = [
        ("enqueued", Some(when(job.created_at))),
        (if job.state.is_waiting() { "waiting" } else { "waited" }, Some(waited)),
        (if job.state.is_finished() { "ran" } else { "running" }, started_at.map(|at| lasted(at, until))),
        (&end, job.finished_at.map(when)),
    ];
    html! {
        ol.steps.(Tone::of(job.state)) { @for (name, figure) in steps {
            li.reached[figure.is_some()] { strong { (name) } span { (figure.unwrap_or_else(|| html! { "–" })) } }
        } }
    }
}

fn details(job: &Job) -> Markup {
    let alike = |name, value: &String| html! { a href=(link("/jobs", &[("queue", job.queue.as_str()), (name, value)])) { (value) } };
    let far_off = Timestamp::now() + jiff::SignedDuration::from_hours(24 * 365 * 50);
    facts([
        ("Attempt", Some(html! { (number(job.attempt)) " of " (most_attempts(job.max_attempts)) })),
        ("Priority", Some(html! { (job.priority) })),
        ("Group", job.group.as_ref().map(|group| alike("group", group))),
        ("Key", job.key.as_ref().map(|key| alike("key", key))),
        ("Worker", job.worker.as_ref().map(|worker| html! { (worker) })),
        ("Lease ends", job.lease_expires_at.filter(|at| *at < far_off).map(when)),
        ("Timeout", job.timeout.map(|timeout| html! { (duration(timeout.as_secs_f64())) })),
    ])
}

fn timeline(job: &Job) -> Markup {
    let tone = |event: &Event| match event.event.as_str() {
        "enqueued" | "retried" => Tone::Accent,
        "claimed" => Tone::Busy,
        "completed" => Tone::Good,
        "failed" | "expired" | "timed_out" => Tone::Bad,
        _ => Tone::Plain,
    };
    html! {
        ol.timeline { @for (place, event) in job.history.iter().enumerate() {
            li.(tone(event)) {
                p {
                    strong { (event.event.replace('_', " ")) }
                    time datetime=(event.at) title=(exactly(event.at)) {
                        @if place == 0 { (exactly(event.at)) } @else { "+" (duration(between(job.history[place - 1].at, event.at))) }
                    }
                }
                @if let (Some(attempt), "claimed") = (event.attempt, event.event.as_str()) {
                    p.note { "attempt " (attempt) @if let Some(worker) = &event.worker { ", by " (worker) } }
                }
                @if let Some(detail) = &event.detail { pre { (detail) } }
            }
        } }
    }
}
