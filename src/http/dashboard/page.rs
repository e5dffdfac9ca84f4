//! How a page is served: made at most once a tick, and under headers that keep users' text inert.

use std::sync::Arc;

use actix_web::http::{Method, StatusCode, header};
use actix_web::web::Data;
use actix_web::{FromRequest, HttpRequest, HttpResponse, ResponseError};
use maud::{Markup, html};
use serde::de::DeserializeOwned;

use super::layout::{self, Section};
use super::parts::widgets::{choices, empty};
use super::survey::Survey;
use super::{Dashboard, Meter};
use crate::actors::Mesh;
use crate::api::Problem;
use crate::http::{Caller, Path, Query, Result, Route};
use crate::model::{QueueName, Scope};

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// What a page shows. It is the same for everyone who may see it, so it can be shared.
pub struct Page {
    pub title: String,
    pub body: Markup,
}

impl Page {
    pub fn new(title: impl ToString, body: Markup) -> Self {
        Self { title: title.to_string(), body }
    }

    fn of_problem(problem: &Problem) -> Self {
        let title = match problem.status {
            404 => "Not found",
            400 => "That link is not right",
            _ => "Nothing to show right now",
        };
        Self::new(title, empty(title, html! { p #problem { (problem.detail) } }))
    }
}

/// One request for a page.
pub struct View {
    pub mesh: Data<Mesh>,
    pub(super) dashboard: Data<Dashboard>,
    pub(super) request: HttpRequest,
}

impl View {
    pub async fn survey(&self) -> Result<Arc<Survey>> {
        self.dashboard.survey.get((), async { Survey::take(&self.mesh).await.map(Arc::new) }).await
    }

    pub fn meter(&self) -> &Meter {
        &self.dashboard.meter
    }

    pub async fn path<T: DeserializeOwned>(&self) -> Result<T> {
        Path::extract(&self.request).await.map(|Path(value)| value)
    }

    /// The parameters with these names. Blank ones, which a form sends, count as absent.
    pub fn query<T: DeserializeOwned>(&self, names: &[&str]) -> Result<T> {
        Query::parse(&encode(self.parameters().filter(|(name, _)| names.contains(&name.as_str()))))
    }

    /// This page's address with some parameters changed, and from its start. A blank value removes one.
    pub fn link(&self, changes: &[(&str, &str)]) -> String {
        let is_kept = |name: &str| name != "cursor" && changes.iter().all(|(changed, _)| *changed != name);
        let kept = Vec::from_iter(self.parameters().filter(|(name, _)| is_kept(name)));
        let kept = kept.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        link(self.request.path(), &Vec::from_iter(kept.chain(changes.iter().copied())))
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        self.parameters().find(|(given, _)| given == name).map(|(_, value)| value)
    }

    /// The one of `names` that the link names, or else the first, and links to the others.
    pub fn one_of<'a>(&self, what: &str, names: &'a [QueueName]) -> Result<Option<(&'a QueueName, Markup)>> {
        let chosen = match self.parameter("name") {
            None => names.first(),
            Some(wanted) => {
                let missing = || Problem::not_found(format_args!("{what} {wanted} on this node"));
                Some(names.iter().find(|name| name.as_str() == wanted).ok_or_else(missing)?)
            }
        };
        let links =
            names.iter().map(|name| (name.as_str(), self.link(&[("name", name.as_str())]), Some(name) == chosen));
        Ok(chosen.map(|chosen| (chosen, html! { @if names.len() > 1 { (choices(what, links)) } })))
    }

    /// Hidden fields, by which a form keeps these parameters.
    pub fn carry(&self, names: &[&str]) -> Markup {
        html! { @for name in names { @if let Some(value) = self.parameter(name) { input type="hidden" name=(name) value=(value); } } }
    }

    fn parameters(&self) -> impl Iterator<Item = (String, String)> {
        let pairs = url::form_urlencoded::parse(self.request.query_string().as_bytes()).into_owned();
        pairs.filter(|(_, value)| !value.is_empty())
    }
}

pub fn link(path: &str, parameters: &[(&str, &str)]) -> String {
    match encode(parameters.iter().copied().filter(|(_, value)| !value.is_empty())).as_str() {
        "" => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

fn encode(pairs: impl Iterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> String {
    url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

pub(super) fn route<F>(path: &str, section: Section, make: fn(View) -> F) -> Route
where
    F: Future<Output = Result<Page>> + 'static,
{
    let handler = move |mesh: Data<Mesh>, dashboard: Data<Dashboard>, caller: Caller, request: HttpRequest| async move {
        // The script asks so after an action, whose effect the page must show at once.
        if request.headers().get(header::CACHE_CONTROL).is_some_and(|value| value == "no-cache") {
            dashboard.pages.forget();
            dashboard.survey.forget();
        }
        let address = request.uri().to_string();
        let view = View { mesh, dashboard: dashboard.clone(), request };
        let (status, page) = match dashboard.pages.get(address, async { make(view).await.map(Arc::new) }).await {
            Ok(page) => (StatusCode::OK, page),
            Err(problem) => (problem.status_code(), Arc::new(Page::of_problem(&problem))),
        };
        respond(status, layout::document(&page, section, &caller))
    };
    Route::new(Method::GET, path, Scope::Read, handler)
}

pub fn respond(status: StatusCode, document: Markup) -> HttpResponse {
    HttpResponse::build(status)
        .content_type(header::ContentType::html())
        .insert_header((header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .insert_header((header::REFERRER_POLICY, "same-origin"))
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .body(document.into_string())
}
