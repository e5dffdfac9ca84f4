//! What surrounds every page.

use maud::{DOCTYPE, Markup, html};

use super::assets;
use super::memo::TICK;
use super::page::Page;
use crate::http::Caller;
use crate::model::Scope;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Section {
    Overview,
    Queues,
    Jobs,
    Failures,
    Schedules,
    Pipelines,
    Campaigns,
    Runs,
    Actors,
    Nodes,
}

const SECTIONS: &[(Section, &str)] = &[
    (Section::Overview, "/"),
    (Section::Queues, "/queues"),
    (Section::Jobs, "/jobs"),
    (Section::Failures, "/failures"),
    (Section::Schedules, "/schedules"),
    (Section::Pipelines, "/pipelines"),
    (Section::Campaigns, "/campaigns"),
    (Section::Runs, "/runs"),
    (Section::Actors, "/actors"),
    (Section::Nodes, "/nodes"),
];

pub fn document(page: &Page, section: Section, caller: &Caller) -> Markup {
    let scopes = [Scope::Produce, Scope::Admin].into_iter().filter(|scope| caller.grant().has(*scope));
    let body = html! {
        body data-tick=(TICK.as_millis()) data-scopes=(Vec::from_iter(scopes.map(|scope| scope.to_string())).join(" ")) {
            (top_bar(html! {
                nav aria-label="Sections" {
                    @for &(listed, address) in SECTIONS {
                        a href=(address) aria-current=[(listed == section).then_some("page")] { (format!("{listed:?}")) }
                    }
                    a href="/docs" { "API" }
                }
            }, html! {
                button.quiet #live type="button" title="Pause or resume live updates" { "Live" }
                @if caller.is_signed_in() {
                    form method="post" action="/sign-out" { button.quiet title=(caller.name()) { "Sign out" } }
                }
            }))
            p #away role="alert" hidden {}
            noscript { p.notice.warn { "Without JavaScript this page is not live, and its buttons do nothing." } }
            main #main tabindex="-1" { (page.body) }
            dialog #confirm aria-labelledby="question" {
                form method="dialog" {
                    p #question {}
                    div.actions { button value="" autofocus { "Go back" } button #confirmed value="yes" {} }
                }
            }
            p #toast role="status" hidden {}
            p #tip hidden {}
        }
    };
    shell(&page.title, body)
}

/// A page that is not live, and needs no caller.
pub fn standalone(title: &str, links: Markup, content: Markup) -> Markup {
    shell(title, html! { body { (top_bar(links, html! {})) main #main tabindex="-1" { (content) } } })
}

fn top_bar(links: Markup, tools: Markup) -> Markup {
    html! {
        a.skip href="#main" { "Skip to the content" }
        header.top {
            a.brand href="/" { img src=(assets::url("icon.svg")) alt="" width="24" height="24"; "workmesh" }
            (links)
            div.tools { (tools) button.quiet #theme type="button" aria-label="Switch between light and dark" { "◐" } }
        }
    }
}

fn shell(title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · workmesh" }
                link rel="icon" href=(assets::url("icon.svg"));
                link rel="stylesheet" href=(assets::url("dashboard.css"));
                script src=(assets::url("dashboard.js")) {}
            }
            (body)
        }
    }
}
