//! The pages, one to a file.

mod actors;
mod bulk;
mod campaign;
mod campaigns;
mod docs;
mod failures;
mod flow;
mod job;
mod jobs;
mod nodes;
mod overview;
mod pipelines;
mod queue;
mod queue_forms;
mod queues;
mod runs;
mod schedules;
mod stages;
mod workflow;

use actix_web::http::Method;

use super::layout::Section;
use super::page::route;
use crate::http::{Access, Route};
use crate::model::Scope;

/// Any page may show several queues. No path here has `{queue}` or `{id}`, so a token limited to some is kept out.
pub(super) fn routes() -> Vec<Route> {
    vec![
        route("/", Section::Overview, overview::page),
        route("/queues", Section::Queues, queues::page),
        route("/queues/{name}", Section::Queues, queue::page),
        route("/jobs", Section::Jobs, jobs::page),
        Route::new(Method::GET, "/jobs/count", Scope::Read, bulk::count),
        route("/jobs/{number}", Section::Jobs, job::page),
        route("/failures", Section::Failures, failures::page),
        route("/schedules", Section::Schedules, schedules::page),
        route("/pipelines", Section::Pipelines, pipelines::page),
        route("/campaigns", Section::Campaigns, campaigns::page),
        route("/campaigns/{name}", Section::Campaigns, campaign::page),
        route("/runs", Section::Runs, runs::page),
        route("/actors", Section::Actors, actors::page),
        route("/nodes", Section::Nodes, nodes::page),
        Route::new(Method::GET, "/docs", Access::Open, docs::page),
    ]
}
