//! Amazon SQS's JSON protocol, over the same queues. A message is a job, a receive is a lease, and a delete completes it.

mod attributes;
mod batch;
mod call;
mod catalog;
mod error;
mod message;
mod moves;
mod queues;
mod receipts;
mod receive;
mod redrive;
mod send;
mod signature;
mod tags;

use std::sync::Arc;

use actix_web::http::Method;
use actix_web::web::{Data, Payload};
use actix_web::{FromRequest, HttpRequest, HttpResponse, HttpResponseBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::call::Call;
use self::catalog::Catalog;
use self::error::{Error, Kind};
use self::signature::Signature;
use super::{Access, Auth, Caller, RawBody, Route};
use crate::actors::Mesh;

type Result<T> = std::result::Result<T, Error>;

/// The largest message, with every character escaped, fits in this.
const BODY_BYTES: usize = 8 * 1024 * 1024;

/// Some SDKs post to the endpoint, and others to the queue's URL. Each action checks its caller's scope itself.
pub(super) fn routes() -> Vec<Route> {
    let catalog = Arc::new(Catalog::default());
    let handler = move |mesh, auth, request, payload| answer(catalog.clone(), mesh, auth, request, payload);
    ["/", r"/{account:\d{12}}/{name}"].map(|path| Route::new(Method::POST, path, Access::Open, handler.clone())).into()
}

async fn answer(
    catalog: Arc<Catalog>,
    mesh: Data<Mesh>,
    auth: Data<Auth>,
    request: HttpRequest,
    payload: Payload,
) -> HttpResponse {
    let answered = async {
        let action = header(&request, "x-amz-target").and_then(|target| target.strip_prefix("AmazonSQS."));
        let action = action.ok_or_else(|| {
            Kind::MissingAction.says(
                "POST / speaks the JSON protocol of Amazon SQS, which names the action in X-Amz-Target. \
                 The older query protocol is not supported: use an AWS SDK from November 2023 or later.",
            )
        })?;
        let (caller, body) = admit(&auth, &request, payload).await?;
        dispatch(&Call { mesh: &mesh, catalog: &catalog, caller, request: &request, action }, &body).await
    };
    answered.await.unwrap_or_else(Error::into_response)
}

/// The key is looked up first, so that a stranger's body is never read.
async fn admit(auth: &Auth, request: &HttpRequest, payload: Payload) -> Result<(Caller, RawBody)> {
    let body = RawBody::from_request(request, &mut payload.into_inner());
    if auth.is_open() {
        return Ok((auth.identify(request).await?, body.await?));
    }
    let signature = Signature::of(request)?;
    let (caller, secret) = auth
        .signing_key(signature.access_key_id)
        .await?
        .ok_or_else(|| Kind::InvalidClientTokenId.says("The security token included in the request is invalid."))?;
    let body = body.await?;
    signature.verify(request, &body.0, &secret, jiff::Timestamp::now())?;
    Ok((caller, body))
}

async fn dispatch(call: &Call<'_>, body: &RawBody) -> Result<HttpResponse> {
    macro_rules! actions {
        ($($name:literal => $handler:path,)*) => {
            match call.action {
                $($name => Ok(respond(HttpResponse::Ok(), &Box::pin($handler(call, parse(body)?)).await?)),)*
                "AddPermission" | "RemovePermission" => Err(Kind::UnsupportedOperation.says(format_args!(
                    "{} is not supported: access is given by the scopes of a key.", call.action
                ))),
                other => Err(Kind::InvalidAction.says(format_args!("The action {other} is not valid for this endpoint."))),
            }
        };
    }
    actions! {
        "SendMessage" => send::one,
        "SendMessageBatch" => send::batch,
        "ReceiveMessage" => receive::receive,
        "DeleteMessage" => receipts::delete,
        "DeleteMessageBatch" => receipts::delete_batch,
        "ChangeMessageVisibility" => receipts::change_visibility,
        "ChangeMessageVisibilityBatch" => receipts::change_visibility_batch,
        "CreateQueue" => queues::create,
        "DeleteQueue" => queues::delete,
        "PurgeQueue" => queues::purge,
        "GetQueueUrl" => queues::url,
        "ListQueues" => queues::list,
        "ListDeadLetterSourceQueues" => queues::list_sources,
        "GetQueueAttributes" => attributes::get,
        "SetQueueAttributes" => attributes::set,
        "ListQueueTags" => tags::list,
        "TagQueue" => tags::add,
        "UntagQueue" => tags::remove,
        "StartMessageMoveTask" => moves::start,
        "ListMessageMoveTasks" => moves::list,
        "CancelMessageMoveTask" => moves::cancel,
    }
}

/// Unknown fields are ignored, as on AWS, since newer SDKs send them.
fn parse<T: DeserializeOwned>(body: &RawBody) -> Result<T> {
    if body.0.len() > BODY_BYTES {
        return Err(
            Kind::InvalidParameterValue.says(format_args!("A request must be shorter than {BODY_BYTES} bytes."))
        );
    }
    body.json().map_err(|problem| {
        let missing = problem.detail.split_once("missing field `").and_then(|(_, rest)| rest.split_once('`'));
        missing.map(|(name, _)| Error::missing(name)).unwrap_or_else(|| problem.into())
    })
}

fn respond(mut response: HttpResponseBuilder, body: &impl Serialize) -> HttpResponse {
    let request_id = uuid::Builder::from_random_bytes(rand::random()).into_uuid();
    response.insert_header(("x-amzn-requestid", request_id.to_string()));
    response.content_type("application/x-amz-json-1.0").json(body)
}

fn header<'a>(request: &'a HttpRequest, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

/// The reply of an action that has nothing to say.
#[derive(Clone, Copy, Serialize)]
struct Done {}

/// Whether text is 1 to 80 letters, digits, hyphens and underscores, as the names of queues and batch entries are.
fn is_plain_name(text: &str) -> bool {
    (1..=80).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}
