use std::collections::HashMap;

use maud::{Markup, html};
use serde_json::json;

use crate::api::{ActorReport, ActorState};
use crate::http::Result;
use crate::http::dashboard::parts::action::Action;
use crate::http::dashboard::parts::format::{amount, clipped, counted, number, when, word};
use crate::http::dashboard::parts::widgets::{Tone, badge, card, gauge, heading, notice, table};
use crate::http::dashboard::{Meter, Page, View};

/// A supervisor of many queues shows this many, the troubled and the busy first.
const MOST_CHILDREN: usize = 50;

/// It reads only memory, so it works while the database is away.
pub async fn page(view: View) -> Result<Page> {
    let wanted = view.parameter("name").unwrap_or_default();
    let actors = view.mesh.root().report();
    let mut children = HashMap::<_, Vec<_>>::new();
    for actor in actors.iter().filter(|actor| actor.strategy.is_some() || actor.name.contains(wanted.trim())) {
        children.entry(actor.parent.as_deref()).or_default().push(actor);
    }
    let columns =
        ["Actor", "Policy", "State", ">Mailbox", ">Messages/s", "Busy", "Blocked", ">Restarts", "Last exit", ""];
    let tree = html! {
        form.filters role="search" {
            input type="search" name="name" value=(wanted) placeholder="Find an actor" aria-label="Find an actor";
        }
        (table(&columns, subtree(&actors[0], 0, &children, view.meter())))
    };
    let body = html! {
        (heading("Actors", "This node's supervision tree. Rates cover the last few seconds.", html! {}))
        @if let Err(problem) = view.mesh.store().run("select", &[]).await { (notice(Tone::Bad, html! { (problem.detail) ". The figures below are live." })) }
        (card("Supervision tree", counted(actors.len(), "actor"), tree))
    };
    Ok(Page::new("Actors", body))
}

fn subtree(actor: &ActorReport, depth: usize, all: &HashMap<Option<&str>, Vec<&ActorReport>>, meter: &Meter) -> Markup {
    let mut children =
        all.get(&Some(actor.name.as_str())).filter(|_| actor.strategy.is_some()).cloned().unwrap_or_default();
    let left_out = children.len().saturating_sub(MOST_CHILDREN);
    if left_out > 0 {
        children.sort_by_key(|child| std::cmp::Reverse((child.restarts, child.mailbox.handled)));
        children.truncate(MOST_CHILDREN);
        children.sort_by_key(|child| &child.name);
    }
    html! {
        (row(actor, depth, meter))
        @for child in children { (subtree(child, depth + 1, all, meter)) }
        @if left_out > 0 {
            tr { td.tree.zero colspan="10" { (indent(depth + 1)) "and " (number(left_out)) " quieter ones: find them by name" } }
        }
    }
}

fn indent(depth: usize) -> Markup {
    html! { @for _ in 0..depth { span.indent {} } }
}

fn row(actor: &ActorReport, depth: usize, meter: &Meter) -> Markup {
    let ActorReport { name, mailbox, .. } = actor;
    let tone = match actor.state {
        ActorState::Running => Tone::Good,
        ActorState::Starting => Tone::Busy,
        ActorState::Restarting => Tone::Bad,
        ActorState::Stopped => Tone::Plain,
    };
    let what = if actor.strategy.is_some() { format!("{name} and everything below it") } else { name.clone() };
    let restart = Action::new("Restart", "POST /v1/actors/restart", format!("Restarted {name}."))
        .body(json!({"name": name}))
        .confirm(format!("Restart {what}? Its supervisor's strategy applies."));
    html! {
        tr.supervisor[actor.strategy.is_some()] id={ "actor-" (name) } {
            td.tree { (indent(depth)) (name) }
            td.muted { (word(actor.restart)) @if let Some(strategy) = actor.strategy { ", " (word(strategy)) } }
            td { (badge(tone, word(actor.state))) }
            @if actor.strategy.is_some() { td colspan="4" {} } @else {
                @let messages = meter.rate(format!("{name} handled"), mailbox.handled);
                td.num.zero[mailbox.depth == 0] { (number(mailbox.depth)) " / " (number(mailbox.capacity)) }
                td.num.zero[messages == 0.0] { (amount(messages)) }
                td { (gauge(meter.share(format!("{name} busy"), mailbox.busy_ns), Tone::Busy)) }
                td { (gauge(meter.share(format!("{name} blocked"), mailbox.blocked_ns), Tone::Warn)) }
            }
            td.num.zero[actor.restarts == 0].bad[actor.restarts > 0] { (number(actor.restarts)) }
            td.wide title=[&actor.last_exit] { @if let (Some(exit), Some(at)) = (&actor.last_exit, actor.last_exit_at) {
                (clipped(exit, 200)) " " small { (when(at)) }
            } }
            td.buttons { @if actor.parent.is_some() { (restart) } }
        }
    }
}
