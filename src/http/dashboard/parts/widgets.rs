//! Cards, tables, badges and the like.

use std::fmt::Display;

use maud::{Markup, Render, html};

use super::format::{number, percent};
use crate::model::{JobId, JobState, QueueName};

/// What a colour says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    #[default]
    Plain,
    Accent,
    Good,
    Busy,
    Later,
    Warn,
    Bad,
}

impl Tone {
    pub fn of(state: JobState) -> Self {
        match state {
            JobState::Scheduled => Self::Later,
            JobState::Blocked => Self::Warn,
            JobState::Ready => Self::Accent,
            JobState::Running => Self::Busy,
            JobState::Completed => Self::Good,
            JobState::Failed => Self::Bad,
            JobState::Cancelled => Self::Plain,
        }
    }

    pub fn when(self, applies: bool) -> Self {
        if applies { self } else { Self::Plain }
    }
}

/// Its class.
impl Render for Tone {
    fn render_to(&self, class: &mut String) {
        class.push_str(&format!("{self:?}").to_lowercase());
    }
}

pub fn heading(title: impl Render, about: impl Render, actions: Markup) -> Markup {
    html! { header.heading { div { h1 { (title) } p.about { (about) } } div.actions { (actions) } } }
}

/// Live updates find a card again by its title.
pub fn card(title: &str, aside: impl Render, body: Markup) -> Markup {
    let id = String::from_iter(title.chars().map(|c| if c.is_alphanumeric() { c.to_ascii_lowercase() } else { '-' }));
    html! { section.card id=(id) { header { h2 { (title) } div.aside { (aside) } } (body) } }
}

/// A column whose name begins with `>` holds figures, and is set to the right.
pub fn table(columns: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll { table {
            thead { tr { @for column in columns {
                th.num[column.starts_with('>')] scope="col" { (column.trim_start_matches('>')) }
            } } }
            tbody { (rows) }
        } }
    }
}

/// A cell with an exact count. A zero recedes.
pub fn count_cell(count: impl Display) -> Markup {
    let count = number(count);
    html! { td.num.zero[count == "0"] { (count) } }
}

pub fn badge(tone: Tone, text: impl Display) -> Markup {
    html! { span.badge.(tone) { (text.to_string()) } }
}

pub fn state_badge(state: JobState) -> Markup {
    badge(Tone::of(state), state)
}

pub fn tile(label: &str, value: impl Render, tone: Tone, link: Option<String>) -> Markup {
    let content = html! { span.label { (label) } strong { (value) } };
    html! { @if let Some(link) = link { a.tile.(tone) href=(link) { (content) } } @else { div.tile.(tone) { (content) } } }
}

pub fn bar(share: f64, tone: Tone) -> Markup {
    html! {
        svg.bar.(tone) aria-hidden="true" {
            rect.track width="100%" height="100%" rx="3" {}
            rect width=(format!("{:.1}%", share.clamp(0.0, 1.0) * 100.0)) height="100%" rx="3" {}
        }
    }
}

/// A bar with its percentage.
pub fn gauge(share: f64, tone: Tone) -> Markup {
    html! { span.gauge { (bar(share, tone)) span { (percent(share)) } } }
}

/// Names and values. Those without a value are left out.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<Markup>)>) -> Markup {
    html! { dl.facts { @for (name, value) in facts { @if let Some(value) = value { dt { (name) } dd { (value) } } } } }
}

pub fn notice(tone: Tone, text: impl Render) -> Markup {
    html! { p.notice.(tone) { (text) } }
}

/// Stands in for content that is not there, and says how to get some.
pub fn empty(title: &str, advice: Markup) -> Markup {
    html! { div.empty { h2 { (title) } (advice) } }
}

pub fn snippet(text: &str) -> Markup {
    html! { pre.snippet tabindex="0" { (text) } }
}

/// Links of which one is the current choice.
pub fn choices<'a>(label: &str, options: impl IntoIterator<Item = (&'a str, String, bool)>) -> Markup {
    html! {
        nav.choices aria-label=(label) { @for (text, link, is_current) in options {
            a href=(link) aria-current=[is_current.then_some("true")] { (text) }
        } }
    }
}

pub fn job_link(id: JobId) -> Markup {
    html! { a.id href={ "/jobs/" (id) } { "#" (id) } }
}

pub fn queue_link(queue: &QueueName) -> Markup {
    html! { a.name href={ "/queues/" (queue) } { (queue) } }
}
