use actix_web::web::{Data, Json};

use crate::actors::Mesh;
use crate::api::{Complete, Fail, Heartbeat, Problem, Release, Renewed, Settled};
use crate::http::{Body, Caller, Path, Result, Route};
use crate::model::{Lease, Scope};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::documented::<__path_complete, _>(Scope::Work, complete),
        Route::documented::<__path_fail, _>(Scope::Work, fail),
        Route::documented::<__path_heartbeat, _>(Scope::Work, heartbeat),
        Route::documented::<__path_release, _>(Scope::Work, release),
    ]
}

/// Record a job's result
///
/// A repeat gets the same answer, and the first result stays. A result that comes after the lease's deadline is
/// accepted as long as nobody else has been given the job; otherwise the reply is 409 `lease_lost`.
#[utoipa::path(post, path = "/v1/leases/{lease}/complete", tag = "leases", params(("lease" = Lease, Path)),
    request_body = Complete, responses((status = 200, body = Settled)))]
async fn complete(
    mesh: Data<Mesh>,
    caller: Caller,
    Path(lease): Path<Lease>,
    Body(body): Body<Complete>,
) -> Result<Json<Settled>> {
    caller.may_enqueue(&mesh, &body.enqueue).await?;
    let enqueued = mesh.complete(agreed(lease, body.lease)?, body).await?;
    Ok(Json(Settled { id: lease.job, enqueued }))
}

/// Fail an attempt
#[utoipa::path(post, path = "/v1/leases/{lease}/fail", tag = "leases", params(("lease" = Lease, Path)),
    request_body = Fail, responses((status = 200, body = Settled)))]
async fn fail(mesh: Data<Mesh>, Path(lease): Path<Lease>, Body(body): Body<Fail>) -> Result<Json<Settled>> {
    mesh.settle_one(agreed(lease, body.lease)?, body.into()).await?;
    Ok(Json(Settled { id: lease.job, enqueued: Vec::new() }))
}

/// Renew a lease
///
/// 409 `lease_lost` or `cancelled` means that the work should stop.
#[utoipa::path(post, path = "/v1/leases/{lease}/heartbeat", tag = "leases", params(("lease" = Lease, Path)),
    request_body = Heartbeat, responses((status = 200, body = Renewed)))]
async fn heartbeat(mesh: Data<Mesh>, Path(lease): Path<Lease>, Body(body): Body<Heartbeat>) -> Result<Json<Renewed>> {
    Ok(Json(mesh.heartbeat(vec![(agreed(lease, body.lease)?, body)]).await?[0]?))
}

/// Give a job back
///
/// No attempt is spent.
#[utoipa::path(post, path = "/v1/leases/{lease}/release", tag = "leases", params(("lease" = Lease, Path)),
    request_body = Release, responses((status = 200, body = Settled)))]
async fn release(mesh: Data<Mesh>, Path(lease): Path<Lease>, Body(body): Body<Release>) -> Result<Json<Settled>> {
    mesh.settle_one(agreed(lease, body.lease)?, body.into()).await?;
    Ok(Json(Settled { id: lease.job, enqueued: Vec::new() }))
}

fn agreed(in_path: Lease, in_body: Option<Lease>) -> Result<Lease> {
    match in_body {
        Some(other) if other != in_path => Err(Problem::invalid("the body names another lease than the path")),
        _ => Ok(in_path),
    }
}
