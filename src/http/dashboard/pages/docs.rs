//! The OpenAPI document as a page.

use std::collections::BTreeMap;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::web::Data;
use maud::{Markup, html};
use serde_json::Value;

use crate::http::dashboard::parts::widgets::{Tone, badge, card, heading, table};
use crate::http::dashboard::{respond, standalone};
use crate::http::openapi::Document;

pub async fn page(document: Data<Document>) -> HttpResponse {
    let api: Value = serde_json::from_str(&document.0).expect("the document is JSON");
    let mut by_tag = BTreeMap::<_, Vec<_>>::new();
    for (path, methods) in entries(&api["paths"]) {
        for (method, about) in entries(methods) {
            by_tag
                .entry(about["tags"][0].as_str().unwrap_or("other"))
                .or_default()
                .push(operation(method, path, about));
        }
    }
    let about = html! {
        "JSON in and out. Send a token as " code { "Authorization: Bearer TOKEN" } ". The same as "
        a href="/openapi.json" { "an OpenAPI document" } "."
    };
    let content = html! {
        (heading("HTTP API", about, html! {}))
        div.split.with-menu {
            nav.menu aria-label="Contents" {
                @for (tag, operations) in &by_tag { a href={ "#" (tag) } { span { (tag) } b { (operations.len()) } } }
                a href="#schemas" { span { "schemas" } }
            }
            div.stack.reference {
                @for (tag, operations) in &by_tag { (card(tag, "", html! { @for operation in operations { (operation) } })) }
                (card("schemas", "", html! { @for (name, about) in entries(&api["components"]["schemas"]) { (schema(name, about)) } }))
            }
        }
    };
    respond(StatusCode::OK, standalone("HTTP API", html! { nav { a href="/" { "Dashboard" } } }, content))
}

fn operation(method: &str, path: &str, about: &Value) -> Markup {
    let tone = match method {
        "get" => Tone::Busy,
        "post" => Tone::Good,
        "delete" => Tone::Bad,
        _ => Tone::Warn,
    };
    let bodies = |described: &Value| {
        html! {
            @for (media, content) in entries(&described["content"]) {
                (type_of(&content["schema"])) @if !media.ends_with("json") { " as " code { (media) } } " "
            }
        }
    };
    let rows = html! {
        @for parameter in items(&about["parameters"]) {
            (member(&text(&parameter["name"]), parameter["required"] == true, &parameter["schema"],
                html! { span.muted { "In the " (text(&parameter["in"])) ". " } (prose(parameter)) }))
        }
        @if let Some(body) = about.get("requestBody") { tr { td { "body" } td { (bodies(body)) } td.wide { (prose(body)) } } }
        @for (status, reply) in entries(&about["responses"]) {
            tr { td { "→ " (status.replace("default", "error")) } td { (bodies(reply)) } td.wide { (prose(reply)) } }
        }
    };
    html! {
        details {
            summary { (badge(tone, method.to_uppercase())) code { (path) } span.muted { (text(&about["summary"])) } }
            p { (prose(about)) @if let Some(scope) = about["security"][0]["token"][0].as_str() { " Needs the scope " code { (scope) } "." } }
            (table(&["Name", "Type", ""], rows))
        }
    }
}

/// A link leads to the inner `div`, which makes the browser open the `details` around it.
fn schema(name: &str, about: &Value) -> Markup {
    let parts =
        Vec::from_iter([about].into_iter().chain(items(&about["allOf"])).filter(|part| part["properties"].is_object()));
    let rows = html! {
        @for part in &parts { @for (field, schema) in entries(&part["properties"]) {
            @let described = items(&schema["oneOf"]).find(|one| one["description"].is_string()).unwrap_or(schema);
            (member(field, items(&part["required"]).any(|name| name == field), schema, prose(described)))
        } }
    };
    html! {
        details {
            summary { code { (name) } span.muted { (prose(about)) } }
            div id={ "schema-" (name) } {
                @if !about["properties"].is_object() { p { (type_of(about)) } }
                @if !parts.is_empty() { (table(&["Field", "Type", ""], rows)) }
            }
        }
    }
}

fn member(name: &str, is_required: bool, schema: &Value, about: Markup) -> Markup {
    html! { tr { td { code { (name) } @if is_required { " " small { "required" } } } td { (type_of(schema)) } td.wide { (about) } } }
}

fn type_of(schema: &Value) -> Markup {
    let joined = |parts: Vec<Markup>, by: &str| html! { @for (place, part) in parts.iter().enumerate() { @if place > 0 { (by) } (part) } };
    match schema {
        _ if let Some((_, name)) = schema["$ref"].as_str().and_then(|target| target.rsplit_once('/')) => {
            html! { a href={ "#schema-" (name) } { (name) } }
        }
        _ if let Some(options) = schema["oneOf"].as_array() => joined(options.iter().map(type_of).collect(), " or "),
        _ if let Some(parts) = schema["allOf"].as_array() => joined(parts.iter().map(type_of).collect(), " and "),
        _ if let Some(values) = schema["enum"].as_array() => {
            joined(values.iter().map(|value| html! { code { (text(value)) } }).collect(), ", ")
        }
        _ if let Some(item) = schema.get("items") => html! { "array of " (type_of(item)) },
        _ if schema["additionalProperties"].is_object() => {
            html! { "map of " (type_of(&schema["additionalProperties"])) }
        }
        _ if let Some(names) = schema["type"].as_array() => {
            joined(names.iter().map(|name| html! { (text(name)) }).collect(), " or ")
        }
        _ => html! { (schema["type"].as_str().unwrap_or("any")) },
    }
}

/// A description, with what stands in backticks as code.
fn prose(described: &Value) -> Markup {
    html! { @for (place, part) in text(&described["description"]).split('`').enumerate() { @if place % 2 == 1 { code { (part) } } @else { (part) } } }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}
