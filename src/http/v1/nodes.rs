use actix_web::web::{Data, Json};

use crate::actors::Mesh;
use crate::api::Nodes;
use crate::http::{Result, Route};
use crate::model::Scope;

pub(super) fn routes() -> Vec<Route> {
    vec![Route::documented::<__path_list_nodes, _>(Scope::Read, list_nodes)]
}

/// The servers that share this database
#[utoipa::path(get, path = "/v1/nodes", tag = "node", responses((status = 200, body = Nodes)))]
async fn list_nodes(mesh: Data<Mesh>) -> Result<Json<Nodes>> {
    Ok(Json(Nodes { this: mesh.node().id().0, nodes: mesh.store().nodes().await? }))
}
