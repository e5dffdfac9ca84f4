use actix_web::HttpResponse;
use actix_web::http::header;
use actix_web::web::{Data, Json};
use serde::Deserialize;
use utoipa::IntoParams;

use crate::actors::Mesh;
use crate::actors::reconciler::LocatedRun;
use crate::api::{Problem, Run, RunFile, RunFiles, RunStep, RunSteps, SetRuntimeId};
use crate::http::{Body, Path, Query, Result, Route};
use crate::model::run::{ResultsPath, RuntimeId, Step, StepState, StepStatus};
use crate::model::{JobId, Scope, limits};
use crate::runtimes::results::promptly;
use crate::runtimes::run_dir::{RunDir, modified_at};

pub(super) fn routes() -> Vec<Route> {
    let mut file = Route::documented::<__path_get_file, _>(Scope::Read, get_file);
    // OpenAPI has no way to say that a parameter may hold slashes.
    file.path = file.path.replace("{path}", "{path:.+}");
    vec![
        Route::documented::<__path_list_shards, _>(Scope::Read, list_shards),
        Route::documented::<__path_list_files, _>(Scope::Read, list_files),
        file,
        Route::documented::<__path_set_runtime_id, _>(Scope::Admin, set_runtime_id),
    ]
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WhichRun {
    /// Another run under the job's prefix, such as an earlier attempt.
    #[param(inline)]
    pub runtime_id: Option<RuntimeId>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct FilePage {
    /// Another run under the job's prefix, such as an earlier attempt.
    #[param(inline)]
    runtime_id: Option<RuntimeId>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
    /// 1,000 by default, which is the most.
    limit: Option<usize>,
}

/// The progress of a run's shards and finalizer
#[utoipa::path(get, path = "/v1/jobs/{id}/shards", tag = "runs", params(("id" = JobId, Path), WhichRun),
    responses((status = 200, body = RunSteps)))]
async fn list_shards(mesh: Data<Mesh>, Path(id): Path<JobId>, Query(which): Query<WhichRun>) -> Result<Json<RunSteps>> {
    steps_of(&mesh.locate_run(id, which.runtime_id).await?).await.map(Json)
}

pub async fn steps_of(LocatedRun { run, dir }: &LocatedRun) -> Result<RunSteps> {
    let statuses = match dir {
        Some(dir) => promptly(dir.statuses(run.shards.unwrap_or(0))).await?,
        None => Vec::new(),
    };
    let show = |(step, mut status): (Step, StepStatus)| {
        // A step that was killed outright could not say so.
        if status.state == StepState::Running && !run.phase.is_active() {
            status.state = StepState::Stopped;
        }
        RunStep { name: step.to_string(), log: RunDir::log_name(step), status }
    };
    let mut shards = Vec::from_iter(statuses.into_iter().map(show));
    let finalizer = shards.pop().unwrap_or_else(|| show((Step::Finalizer, StepStatus::default())));
    Ok(RunSteps { shards, finalizer })
}

/// List a run's files
#[utoipa::path(get, path = "/v1/jobs/{id}/files", tag = "runs", params(("id" = JobId, Path), FilePage),
    responses((status = 200, body = RunFiles)))]
async fn list_files(mesh: Data<Mesh>, Path(id): Path<JobId>, Query(page): Query<FilePage>) -> Result<Json<RunFiles>> {
    let Some(dir) = mesh.locate_run(id, page.runtime_id).await?.dir else { return Ok(Json(RunFiles::default())) };
    let limit = page.limit.unwrap_or(limits::PAGE).clamp(1, limits::PAGE);
    files_of(&dir, page.cursor.as_deref().unwrap_or_default(), limit).await.map(Json)
}

pub async fn files_of(dir: &RunDir, after: &str, limit: usize) -> Result<RunFiles> {
    let found = promptly(dir.files(after, limit + 1)).await?;
    let next_cursor = (found.len() > limit).then(|| found[limit - 1].0.clone());
    let files = found.into_iter().take(limit).map(|(path, file)| RunFile {
        path,
        size: file.size,
        modified_at: modified_at(&file),
    });
    Ok(RunFiles { files: files.collect(), next_cursor })
}

/// One of a run's files
///
/// A browser downloads it. Logs, text and JSON have their own content type.
#[utoipa::path(get, path = "/v1/jobs/{id}/files/{path}", tag = "runs",
    params(("id" = JobId, Path), ("path" = String, Path, description = "It may hold slashes."), WhichRun),
    responses((status = 200, description = "The file's bytes.", content_type = "application/octet-stream")))]
async fn get_file(
    mesh: Data<Mesh>,
    Path((id, path)): Path<(JobId, ResultsPath)>,
    Query(which): Query<WhichRun>,
) -> Result<HttpResponse> {
    let missing = || Problem::not_found(format_args!("file {path} in the run of job {id}"));
    let dir = mesh.locate_run(id, which.runtime_id).await?.dir.ok_or_else(missing)?;
    let file = promptly(dir.get(&path)).await?.ok_or_else(missing)?;
    // A run's output is users' data, so no type here is one that a browser would run.
    let content_type = match path.file_name().rsplit_once('.') {
        Some((_, "log" | "txt" | "out" | "tsv")) => "text/plain; charset=utf-8",
        Some((_, "json")) => "application/json",
        _ => "application/octet-stream",
    };
    let mut reply = HttpResponse::Ok();
    reply.content_type(content_type).insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"));
    reply.insert_header((header::CONTENT_DISPOSITION, "attachment"));
    Ok(reply.no_chunking(file.meta.size).streaming(file.into_stream()))
}

/// Set the id of an adopted run
///
/// For when several runs lie under its prefix. An id that is already stored must be named in `replaces`.
#[utoipa::path(put, path = "/v1/jobs/{id}/run", tag = "runs", params(("id" = JobId, Path)), request_body = SetRuntimeId,
    responses((status = 200, body = Run)))]
async fn set_runtime_id(
    mesh: Data<Mesh>,
    Path(id): Path<JobId>,
    Body(request): Body<SetRuntimeId>,
) -> Result<Json<Run>> {
    mesh.set_runtime_id(id, request).await.map(Json)
}
