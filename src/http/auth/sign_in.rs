//! Trading a token for a session, so that the browser never keeps the token.

use actix_web::http::header::{self, HeaderMap, HeaderValue};
use actix_web::http::{Method, StatusCode};
use actix_web::web::{Data, Form};
use actix_web::{HttpRequest, HttpResponse};
use maud::html;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::{Auth, Caller, origin, text};
use crate::api::Code;
use crate::http::dashboard::parts::widgets::card;
use crate::http::{Access, Query, Result, Route, dashboard};
use crate::model::{Scope, Span, random_secret};

const COOKIE: &str = "workmesh_session";
const LIFETIME: Span = Span::secs(12 * 3600);

pub fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, "/sign-in", Access::Open, async || page("/", None)),
        Route::new(Method::POST, "/sign-in", Access::Public, sign_in),
        Route::new(Method::POST, "/sign-out", Access::Public, sign_out),
    ]
}

pub fn session(headers: &HeaderMap) -> Option<&str> {
    let cookies = headers.get_all(header::COOKIE).filter_map(|line| str::from_utf8(line.as_bytes()).ok());
    cookies.flat_map(|line| line.split(';')).find_map(|cookie| cookie.trim().strip_prefix(COOKIE)?.strip_prefix('='))
}

pub fn wants_page(request: &HttpRequest) -> bool {
    request.method() == Method::GET
        && text(request.headers(), header::ACCEPT).is_some_and(|it| it.contains("text/html"))
}

/// The form, which leads on to `next`.
pub fn page(next: &str, complaint: Option<&'static str>) -> HttpResponse {
    let form = html! {
        form.fields method="post" action={ "/sign-in?next=" (utf8_percent_encode(next, NON_ALPHANUMERIC)) } {
            label { span { "Token" } input name="token" type="password" autocomplete="current-password" required autofocus; }
            @if let Some(complaint) = complaint { p.refusal role="alert" { (complaint) } }
            button.accent { "Sign in" }
            p.note {
                "Use the server's " code { "WORKMESH_TOKEN" } ", or a token from " code { "workmesh tokens create" }
                " with the scope read or admin."
            }
        }
    };
    let page = dashboard::standalone("Sign in", html! {}, html! { div.sign-in { (card("Sign in", "", form)) } });
    let mut response = dashboard::respond(StatusCode::UNAUTHORIZED, page);
    response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    response
}

#[derive(Deserialize)]
struct Credential {
    token: String,
}

#[derive(Deserialize)]
struct Destination {
    #[serde(default)]
    next: String,
}

async fn sign_in(
    auth: Data<Auth>,
    request: HttpRequest,
    Query(Destination { next }): Query<Destination>,
    Form(Credential { token }): Form<Credential>,
) -> Result<HttpResponse> {
    origin::check_is_own_page(request.headers())?;
    let next = if is_own_path(&next) { &next } else { "/" };
    if auth.is_open() {
        return Ok(HttpResponse::SeeOther().insert_header((header::LOCATION, next)).finish());
    }
    let caller = match auth.holder_of(&token).await.and_then(Caller::new) {
        Ok(caller) if caller.grant().has(Scope::Read) => caller,
        Ok(_) => return Ok(page(next, Some("That token has neither the scope read nor admin."))),
        Err(problem) if problem.code == Code::Unauthorized => return Ok(page(next, Some("That token is not valid."))),
        Err(problem) => return Err(problem),
    };
    let session = random_secret(32);
    let token = caller.key().map(|key| &key.token.name);
    auth.mesh.store().open_session(auth.session_digest(&session), token, LIFETIME).await?;
    caller.audit(&request, "signed in");
    Ok(redirect(&request, next, &session, LIFETIME))
}

async fn sign_out(auth: Data<Auth>, request: HttpRequest) -> Result<HttpResponse> {
    origin::check_is_own_page(request.headers())?;
    let keyring = auth.mesh.keyring();
    if let Some(digest) = session(request.headers()).map(|session| auth.session_digest(session))
        && keyring.find(|known| known.session(digest)).await?.is_some()
    {
        auth.mesh.store().close_session(digest).await?;
        keyring.catch_up().await?;
    }
    Ok(redirect(&request, "/", "", Span::ZERO))
}

fn redirect(request: &HttpRequest, to: &str, session: &str, lifetime: Span) -> HttpResponse {
    // Behind a proxy that ends TLS, the form's own origin still tells.
    let is_https = request.connection_info().scheme() == "https"
        || text(request.headers(), header::ORIGIN).is_some_and(|origin| origin.starts_with("https:"));
    let (seconds, secure) = (lifetime.0.as_secs(), if is_https { "; Secure" } else { "" });
    let cookie = format!("{COOKIE}={session}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}");
    HttpResponse::SeeOther().insert_header((header::LOCATION, to)).insert_header((header::SET_COOKIE, cookie)).finish()
}

/// A browser reads `//host` and `/\host` as another site, and skips tabs and line ends first.
fn is_own_path(path: &str) -> bool {
    path.starts_with('/')
        && !path.starts_with("//")
        && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
}
