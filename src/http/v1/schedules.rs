use actix_web::HttpResponse;
use actix_web::web::{Data, Json};

use crate::actors::Mesh;
use crate::api::{Schedule, Schedules};
use crate::http::{Body, Path, Result, Route};
use crate::model::Scope;
use crate::model::schedule::{ScheduleDefinition, ScheduleName};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::documented::<__path_list_schedules, _>(Scope::Read, list_schedules),
        Route::documented::<__path_get_schedule, _>(Scope::Read, get_schedule),
        Route::documented::<__path_put_schedule, _>(Scope::Admin, put_schedule),
        Route::documented::<__path_delete_schedule, _>(Scope::Admin, delete_schedule),
        Route::documented::<__path_pause_schedule, _>(Scope::Admin, pause_schedule),
        Route::documented::<__path_resume_schedule, _>(Scope::Admin, resume_schedule),
    ]
}

/// List the schedules
#[utoipa::path(get, path = "/v1/schedules", tag = "schedules", responses((status = 200, body = Schedules)))]
async fn list_schedules(mesh: Data<Mesh>) -> Result<Json<Schedules>> {
    Ok(Json(Schedules { schedules: mesh.store().schedules().await? }))
}

/// A schedule and its next ticks
#[utoipa::path(get, path = "/v1/schedules/{name}", tag = "schedules", params(("name" = ScheduleName, Path)),
    responses((status = 200, body = Schedule)))]
async fn get_schedule(mesh: Data<Mesh>, Path(name): Path<ScheduleName>) -> Result<Json<Schedule>> {
    mesh.store().schedule(&name).await.map(Json)
}

/// Create or replace a schedule
///
/// If its timing stays the same, so does its next tick.
#[utoipa::path(put, path = "/v1/schedules/{name}", tag = "schedules", params(("name" = ScheduleName, Path)),
    request_body = ScheduleDefinition, responses((status = 200, body = Schedule)))]
async fn put_schedule(
    mesh: Data<Mesh>,
    Path(name): Path<ScheduleName>,
    Body(definition): Body<ScheduleDefinition>,
) -> Result<Json<Schedule>> {
    mesh.store().put_schedule(&name, &definition, false).await?;
    mesh.store().schedule(&name).await.map(Json)
}

/// Delete a schedule
///
/// The jobs that it made stay.
#[utoipa::path(delete, path = "/v1/schedules/{name}", tag = "schedules", params(("name" = ScheduleName, Path)),
    responses((status = 204)))]
async fn delete_schedule(mesh: Data<Mesh>, Path(name): Path<ScheduleName>) -> Result<HttpResponse> {
    mesh.store().delete_schedule(&name).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Pause a schedule
#[utoipa::path(post, path = "/v1/schedules/{name}/pause", tag = "schedules", params(("name" = ScheduleName, Path)),
    responses((status = 200, body = Schedule)))]
async fn pause_schedule(mesh: Data<Mesh>, Path(name): Path<ScheduleName>) -> Result<Json<Schedule>> {
    mesh.store().pause_schedule(&name, true).await.map(Json)
}

/// Resume a schedule
///
/// The ticks that passed during the pause do not run.
#[utoipa::path(post, path = "/v1/schedules/{name}/resume", tag = "schedules", params(("name" = ScheduleName, Path)),
    responses((status = 200, body = Schedule)))]
async fn resume_schedule(mesh: Data<Mesh>, Path(name): Path<ScheduleName>) -> Result<Json<Schedule>> {
    mesh.store().pause_schedule(&name, false).await.map(Json)
}
