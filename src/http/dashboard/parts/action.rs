//! Buttons and forms. Each calls the public API through `actions.js`, so checks, scopes and the audit log are the API's.

use maud::{Markup, Render, html};
use serde_json::Value;

use super::widgets::Tone;
use crate::model::Scope;

pub struct Action {
    label: String,
    /// A method and a path. With `{id}` in it, it is called for each ticked job.
    call: String,
    done: String,
    scope: Scope,
    tone: Tone,
    body: Option<String>,
    question: Option<String>,
    count_from: Option<String>,
    then: Option<String>,
}

impl Action {
    /// `done` is shown afterwards. In it `{count}` and `{id}` stand for the reply's.
    pub fn new(label: &str, call: impl Into<String>, done: impl Into<String>) -> Self {
        Self {
            label: label.to_owned(),
            call: call.into(),
            done: done.into(),
            scope: Scope::Admin,
            tone: Tone::Plain,
            body: None,
            question: None,
            count_from: None,
            then: None,
        }
    }

    /// Pauses or resumes what has this name in a collection of the API.
    pub fn pause(collection: &str, name: impl std::fmt::Display, is_paused: bool) -> Self {
        let (verb, done) = if is_paused { ("Resume", "Resumed") } else { ("Pause", "Paused") };
        Self::new(verb, format!("POST {collection}/{name}/{}", verb.to_lowercase()), format!("{done} {name}."))
    }

    pub fn body(self, body: Value) -> Self {
        Self { body: Some(body.to_string()), ..self }
    }

    /// Asks first. `{count}` stands for the ticked jobs, or for what [`Self::counting`] finds.
    pub fn confirm(self, question: impl Into<String>) -> Self {
        Self { question: Some(question.into()), ..self }
    }

    pub fn counting(self, address: String) -> Self {
        Self { count_from: Some(address), ..self }
    }

    /// Goes there afterwards.
    pub fn then(self, address: impl Into<String>) -> Self {
        Self { then: Some(address.into()), ..self }
    }

    pub fn tone(self, tone: Tone) -> Self {
        Self { tone, ..self }
    }

    pub fn needs(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    /// A form whose fields make up the body.
    pub fn form(&self, fields: Markup) -> Markup {
        html! {
            form.action.fields[!fields.0.is_empty()] data-call=(self.call) data-done=(self.done) data-needs=(self.scope)
                data-body=[&self.body] data-question=[&self.question] data-count=[&self.count_from] data-then=[&self.then]
            {
                (fields)
                button.(self.tone) { (self.label) }
            }
        }
    }
}

impl Render for Action {
    fn render(&self) -> Markup {
        self.form(html! {})
    }
}

/// How a field's text goes into the body.
#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    /// As it was typed, so that big numbers survive.
    Json,
}

/// A dot in `name` nests it in the body. A blank field is left out.
pub fn field(label: &str, name: &str, kind: Kind, value: &str, hint: &str, is_fixed: bool) -> Markup {
    html! {
        label title=[is_fixed.then_some("Set in the config file")] {
            span { (label) }
            input name=(name) value=(value) placeholder=(hint) disabled[is_fixed] autocomplete="off"
                data-json[matches!(kind, Kind::Json)];
        }
    }
}

/// A button that opens a form over the page.
pub fn popup(id: &str, title: &str, tone: Tone, action: &Action, fields: Markup) -> Markup {
    html! {
        button.(tone) type="button" data-opens=(id) data-needs=(action.scope) { (title) }
        dialog id=(id) aria-label=(title) {
            form method="dialog" { header { h2 { (title) } button.quiet aria-label="Close" { "✕" } } }
            (action.form(fields))
        }
    }
}
