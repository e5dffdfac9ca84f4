use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use actix_multipart::{Field, Multipart};
use actix_web::http::header;
use actix_web::web::{Data, Json, Payload};
use actix_web::{HttpMessage, HttpRequest, HttpResponse};
use futures_util::TryStreamExt;
use futures_util::future::join_all;

use crate::actors::Mesh;
use crate::actors::pipeline::{Files, Received};
use crate::api::{Accepted, Duplicates, DuplicatesQuery, FindFiles, FoundFiles, Problem, Room, Stats, Upload};
use crate::http::{Body, Path, Query, Result, Route};
use crate::model::{QueueName, Scope, limits};
use crate::spool::{SpoolName, readable};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::documented::<__path_upload, _>(Scope::Produce, upload),
        Route::documented::<__path_find_files, _>(Scope::Produce, find_files),
        Route::documented::<__path_room, _>(Scope::Produce, room),
        Route::documented::<__path_duplicates, _>(Scope::Read, duplicates),
        Route::documented::<__path_stats, _>(Scope::Read, stats),
    ]
}

/// Send a file into a pipeline
///
/// The body is the file, or `multipart/form-data` with any number of files. The reply comes once the file and its
/// job are both on disk. A full spool answers 429, and a full disk 507, before the body is read.
#[utoipa::path(post, path = "/v1/pipelines/{pipeline}/files", tag = "pipelines",
    params(("pipeline" = QueueName, Path), Upload),
    request_body(content(("application/octet-stream"), ("multipart/form-data"))),
    responses((status = 202, body = Accepted)))]
async fn upload(
    mesh: Data<Mesh>,
    Path(pipeline): Path<QueueName>,
    Query(upload): Query<Upload>,
    request: HttpRequest,
    body: Payload,
) -> Result<HttpResponse> {
    let files = mesh.pipelines().files(&pipeline)?;
    let size = request.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    let is_form = request.content_type().eq_ignore_ascii_case("multipart/form-data");
    let received = match is_form {
        true => receive_form(files, &upload, size, Multipart::new(request.headers(), body)).await?,
        false => vec![files.receive(upload, size, body).await?],
    };
    let jobs = join_all(received.into_iter().map(|file| files.accept(file))).await;
    let jobs = jobs.into_iter().collect::<Result<Vec<_>>>()?;
    let first = jobs.first().ok_or_else(|| Problem::invalid("the form has no file: a file's part has a filename"))?;
    let ids = jobs.iter().map(|job| job.id).filter(|_| is_form).collect();
    Ok(HttpResponse::Accepted().json(Accepted { id: first.id, duplicate: first.duplicate, ids }))
}

/// A form that breaks off leaves none of its files.
async fn receive_form(
    files: &Arc<Files>,
    upload: &Upload,
    size: Option<u64>,
    mut form: Multipart,
) -> Result<Vec<Received>> {
    files.reserve(size.unwrap_or(0)).await?;
    let mut received = Vec::new();
    while let Some(part) =
        form.try_next().await.map_err(|error| Problem::invalid(format_args!("in the form: {error}")))?
    {
        let Some(own_name) = file_name(&part) else { continue };
        if received.len() == files.most_at_once() {
            return Err(Problem::too_large(format_args!("a form may hold {} files", files.most_at_once())));
        }
        let name = upload.name.clone().filter(|_| received.is_empty()).unwrap_or(own_name);
        // Two parts may have one name, and are still two files.
        let key = upload.key.as_ref().map(|key| format!("{key}/{}", received.len()));
        received.push(files.receive(Upload { name: Some(name), key, ..upload.clone() }, None, part).await?);
    }
    Ok(received)
}

/// A browser sends an empty name for a file input that was left empty.
fn file_name(part: &Field) -> Option<String> {
    let disposition = part.content_disposition()?;
    let extended = disposition.get_filename_ext().map(|name| readable(OsStr::from_bytes(&name.value)));
    extended.or_else(|| disposition.get_filename().map(str::to_owned)).filter(|name| !name.is_empty())
}

/// Find which files have been taken, by their names and keys
#[utoipa::path(post, path = "/v1/pipelines/{pipeline}/files/find", tag = "pipelines",
    params(("pipeline" = QueueName, Path)), request_body = FindFiles, responses((status = 200, body = FoundFiles)))]
async fn find_files(
    mesh: Data<Mesh>,
    Path(pipeline): Path<QueueName>,
    Body(wanted): Body<FindFiles>,
) -> Result<Json<FoundFiles>> {
    let files = mesh.pipelines().files(&pipeline)?;
    if wanted.files.len() > limits::PAGE {
        return Err(Problem::too_large(format_args!("ask about at most {} files at once", limits::PAGE)));
    }
    let names = Vec::from_iter(wanted.files.iter().map(|file| SpoolName::new(&file.name, Some(&file.key))));
    let names = Vec::from_iter(names.iter().map(SpoolName::as_str));
    Ok(Json(FoundFiles { files: files.recognize(mesh.store(), &names).await? }))
}

/// Ask whether a file would be taken now
///
/// It answers with the refusal that the upload would get.
#[utoipa::path(get, path = "/v1/pipelines/{pipeline}/room", tag = "pipelines",
    params(("pipeline" = QueueName, Path), Room), responses((status = 204)))]
async fn room(mesh: Data<Mesh>, Path(pipeline): Path<QueueName>, Query(room): Query<Room>) -> Result<HttpResponse> {
    let files = mesh.pipelines().files(&pipeline)?;
    files.check_size(room.size)?;
    files.reserve(room.size).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// List the files that have equal content
#[utoipa::path(get, path = "/v1/pipelines/{pipeline}/duplicates", tag = "pipelines",
    params(("pipeline" = QueueName, Path), DuplicatesQuery), responses((status = 200, body = Duplicates)))]
async fn duplicates(
    mesh: Data<Mesh>,
    Path(pipeline): Path<QueueName>,
    Query(page): Query<DuplicatesQuery>,
) -> Result<Json<Duplicates>> {
    mesh.pipelines().files(&pipeline)?;
    mesh.store().duplicates(&pipeline, page.cursor.as_deref()).await.map(Json)
}

/// How the stages of this node's pipelines are doing
///
/// It asks the database nothing.
#[utoipa::path(get, path = "/stats", tag = "pipelines", responses((status = 200, body = Stats)))]
async fn stats(mesh: Data<Mesh>) -> Json<Stats> {
    Json(mesh.pipelines().stats())
}
