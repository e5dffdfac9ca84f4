//! How this node is doing.

use std::time::Duration;

use actix_web::web::{Data, Json};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Access, Result, Route, StatusFields};
use crate::actors::Mesh;
use crate::api::{Code, Problem, Status};
use crate::model::Scope;

/// How long an actor may go without taking a turn.
const ACTOR_PATIENCE: Duration = Duration::from_secs(3);

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::documented::<__path_status, _>(Scope::Read, status),
        Route::documented::<__path_healthz, _>(Access::Open, healthz),
        Route::documented::<__path_readyz, _>(Access::Open, readyz),
    ]
}

#[derive(Serialize, ToSchema)]
struct Healthy {
    status: &'static str,
}

/// What this node holds in memory
///
/// It asks the database nothing.
#[utoipa::path(get, path = "/status", tag = "node", responses((status = 200, body = Status)))]
async fn status(mesh: Data<Mesh>, fields: Data<StatusFields>) -> Json<Status> {
    let mut status = Status {
        status: "ok".to_owned(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        listening: mesh.node().is_listening(),
        queues: mesh.queues().status(),
        apps: serde_json::Map::new(),
    };
    fields(&mut status.apps);
    Json(status)
}

/// Whether every actor answers
///
/// A database outage does not fail it, since restarting the server would not help.
#[utoipa::path(get, path = "/healthz", tag = "node", responses((status = 200, body = Healthy)))]
async fn healthz(mesh: Data<Mesh>) -> Result<Json<Healthy>> {
    match &mesh.root().unresponsive(ACTOR_PATIENCE).await[..] {
        [] => Ok(Json(Healthy { status: "ok" })),
        silent => {
            Err(Problem::new(Code::Unresponsive, format_args!("these actors do not answer: {}", silent.join(", "))))
        }
    }
}

/// Whether this node can take work
#[utoipa::path(get, path = "/readyz", tag = "node", responses((status = 200, body = Healthy)))]
async fn readyz(mesh: Data<Mesh>) -> Result<Json<Healthy>> {
    if mesh.is_closing() {
        return Err(Problem::new(Code::Restarting, "the server is shutting down"));
    }
    mesh.store().check_writable().await?;
    Ok(Json(Healthy { status: "ok" }))
}
