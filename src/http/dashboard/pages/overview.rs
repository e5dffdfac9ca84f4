use maud::{Markup, html};

use super::{flow, queue_forms};
use crate::http::Result;
use crate::http::dashboard::parts::activity::History;
use crate::http::dashboard::parts::format::{duration_or_dash, number, rate};
use crate::http::dashboard::parts::widgets::{Tone, card, empty, snippet, tile};
use crate::http::dashboard::{Page, Survey, View, attention};
use crate::model::JobState;
use crate::store::{Activity, Window};

pub async fn page(view: View) -> Result<Page> {
    let survey = view.survey().await?;
    let history = History::read(&view, None, Window::FiveMinutes).await?;
    let concerns = attention::concerns(&view, &survey);
    let body = html! {
        h1.unseen { "Overview" }
        (tiles(&survey))
        div.split.side-first {
            div.stack {
                @if survey.queues.is_empty() { (card("Flow", "", first_steps())) } @else { (flow::card(&view, &survey).await?) }
            }
            div.stack {
                (card("Needs attention", "", attention::list(&concerns)))
                (card("Throughput", history.chooser(&view), history.throughput()))
            }
        }
    };
    Ok(Page::new("Overview", body))
}

fn tiles(survey: &Survey) -> Markup {
    let recent: Activity = survey.queues.iter().map(|queue| queue.flow.recent).sum();
    // A campaign's jobs are stocked ahead of demand, so their wait says nothing.
    let unstocked = survey.queues.iter().filter(|queue| survey.passes_of(queue.name()).next().is_none());
    let wait = unstocked.map(|queue| queue.flow.recent).sum::<Activity>().mean_wait();
    html! {
        div.tiles {
            (tile("throughput", rate(recent.rate(recent.completed)), Tone::Good, None))
            (tile("wait", duration_or_dash(wait), Tone::Plain, None))
            @for state in [JobState::Scheduled, JobState::Ready, JobState::Running, JobState::Completed, JobState::Failed] {
                (tile(&state.to_string(), number(survey.count(state)), Tone::of(state), Some(format!("/jobs?state={state}"))))
            }
        }
    }
}

pub fn first_steps() -> Markup {
    let advice = html! {
        p { "A queue comes into being with its first job. Enqueue one, and start a worker for it:" }
        (snippet("workmesh enqueue greetings '\"world\"'\nworkmesh work greetings -- echo hello {}"))
        p { "Or see everything at work with " code { "workmesh demo" } "." }
        (queue_forms::first_job())
    };
    empty("No queues yet", advice)
}
