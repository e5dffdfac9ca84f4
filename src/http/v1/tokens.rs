use actix_web::web::{Data, Json};
use actix_web::{HttpRequest, HttpResponse};

use crate::actors::Mesh;
use crate::api::{Code, CreatedToken, NewToken, Problem, Secret, Tokens};
use crate::http::{Auth, Body, Caller, Path, Result, Route};
use crate::model::{Grant, QueuePattern, Scope, Span, TokenName, random_secret};

const MOST_PATTERNS: usize = 100;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::documented::<__path_list_tokens, _>(Scope::Admin, list_tokens),
        Route::documented::<__path_create_token, _>(Scope::Admin, create_token),
        Route::documented::<__path_revoke_token, _>(Scope::Admin, revoke_token),
    ]
}

/// List the tokens
#[utoipa::path(get, path = "/v1/tokens", tag = "tokens", responses((status = 200, body = Tokens)))]
async fn list_tokens(mesh: Data<Mesh>) -> Result<Json<Tokens>> {
    Ok(Json(Tokens { tokens: mesh.store().tokens().await? }))
}

/// Create a token
///
/// It works at once on every node. The reply is the only place where its secret appears.
#[utoipa::path(post, path = "/v1/tokens", tag = "tokens", request_body = NewToken,
    responses((status = 201, body = CreatedToken)))]
async fn create_token(
    mesh: Data<Mesh>,
    auth: Data<Auth>,
    caller: Caller,
    request: HttpRequest,
    Body(new): Body<NewToken>,
) -> Result<HttpResponse> {
    if auth.is_open() {
        let detail =
            "this server asks nobody for a token, so one would limit nothing: start it with WORKMESH_TOKEN set";
        return Err(Problem::new(Code::WrongState, detail));
    }
    let grant = grant(&new)?;
    caller.audit(&request, serde_json::json!(new));
    let secret = match new.sqs {
        true => Secret::Sqs {
            access_key_id: format!("WM{}", random_secret(9).to_uppercase()),
            secret_access_key: random_secret(20),
        },
        false => Secret::Bearer { token: format!("wm_{}", random_secret(32)) },
    };
    let about = mesh.store().create_token(&new, &grant, &secret, caller.name()).await?;
    Ok(HttpResponse::Created().insert_header(("cache-control", "no-store")).json(CreatedToken { about, secret }))
}

/// Revoke a token
///
/// Its sessions and long polls end too: on this node before the reply, and on the others within about a second.
#[utoipa::path(delete, path = "/v1/tokens/{name}", tag = "tokens", params(("name" = TokenName, Path)),
    responses((status = 204)))]
async fn revoke_token(mesh: Data<Mesh>, Path(name): Path<TokenName>) -> Result<HttpResponse> {
    mesh.store().revoke_token(&name).await?;
    mesh.keyring().catch_up().await?;
    Ok(HttpResponse::NoContent().finish())
}

fn grant(new: &NewToken) -> Result<Grant> {
    let (mut scopes, queues) = (new.scopes.clone(), new.queues.clone().unwrap_or_else(|| vec![QueuePattern::any()]));
    scopes.sort_unstable();
    scopes.dedup();
    if scopes.is_empty() {
        Err(Problem::invalid("scopes: name at least one of produce, work, read and admin"))
    } else if !(1..=MOST_PATTERNS).contains(&queues.len()) {
        Err(Problem::invalid(format_args!(
            "queues: give 1 to {MOST_PATTERNS} patterns, or leave it out for all queues"
        )))
    } else if new.expires_in == Some(Span::ZERO) {
        Err(Problem::invalid("expires_in must be longer than 0"))
    } else {
        Ok(Grant { scopes, queues, worker: new.worker.clone() })
    }
}
