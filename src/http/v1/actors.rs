use actix_web::HttpRequest;
use actix_web::web::{Data, Json};

use crate::actors::Mesh;
use crate::api::{Actors, Problem, RestartActor};
use crate::http::{Body, Caller, Result, Route};
use crate::model::Scope;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::documented::<__path_list_actors, _>(Scope::Read, list_actors),
        Route::documented::<__path_restart_actor, _>(Scope::Admin, restart_actor),
    ]
}

/// This node's supervision tree
#[utoipa::path(get, path = "/v1/actors", tag = "node", responses((status = 200, body = Actors)))]
async fn list_actors(mesh: Data<Mesh>) -> Json<Actors> {
    Json(Actors { actors: mesh.root().report() })
}

/// Restart an actor or a subtree
///
/// Its supervisor's strategy applies, and its restart budget does not. The reply is the tree afterwards.
#[utoipa::path(post, path = "/v1/actors/restart", tag = "node", request_body = RestartActor,
    responses((status = 200, body = Actors)))]
async fn restart_actor(
    mesh: Data<Mesh>,
    caller: Caller,
    request: HttpRequest,
    Body(RestartActor { name }): Body<RestartActor>,
) -> Result<Json<Actors>> {
    caller.audit(&request, name.chars().take(200).collect::<String>());
    match mesh.root().restart(&name).await {
        true => Ok(list_actors(mesh).await),
        false => Err(Problem::not_found(format_args!("actor {name:?} under the root"))),
    }
}
