use std::sync::Arc;

use actix_web::body::BoxBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::error::InternalError;
use actix_web::http::Method;
use actix_web::middleware::{Next, from_fn};
use actix_web::{FromRequest, Handler, HttpResponse, Responder, web};
use utoipa::__dev::{SchemaReferences, Tags};
use utoipa::openapi::OpenApi;

use super::auth::{self, Reach, Rule};
use crate::model::Scope;

/// Who may call a route. Every route has to say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Anyone, without a token.
    Open,
    /// Anyone, within `public_rate`.
    Public,
    Needs(Scope),
}

impl From<Scope> for Access {
    fn from(scope: Scope) -> Self {
        Self::Needs(scope)
    }
}

#[derive(Clone)]
pub struct Route {
    pub method: Method,
    pub path: String,
    pub access: Access,
    pub(super) or: Option<Scope>,
    reach: Reach,
    finish: Option<fn(&mut HttpResponse)>,
    handler: Arc<dyn Fn(actix_web::Route) -> actix_web::Route + Send + Sync>,
    pub(super) describe: Option<fn(&mut OpenApi, &Self)>,
}

impl Route {
    /// A route that stays out of the OpenAPI document, such as a page.
    pub fn new<F, Args>(method: Method, path: impl Into<String>, access: impl Into<Access>, handler: F) -> Self
    where
        F: Handler<Args, Output: Responder + 'static> + Send + Sync,
        Args: FromRequest + 'static,
    {
        let handler = Arc::new(move |route: actix_web::Route| route.to(handler.clone()));
        let path = path.into();
        Self {
            method,
            reach: Reach::of_path(&path),
            path,
            access: access.into(),
            or: None,
            finish: None,
            handler,
            describe: None,
        }
    }

    /// A route whose method and path are those of `#[utoipa::path]` on its handler, which defines `__path_HANDLER`.
    pub fn documented<Doc, Args>(
        access: impl Into<Access>,
        handler: impl Handler<Args, Output: Responder + 'static> + Send + Sync,
    ) -> Self
    where
        Doc: utoipa::Path + SchemaReferences + Tags<'static>,
        Args: FromRequest + 'static,
    {
        let method = serde_json::json!(Doc::methods()[0]).as_str().map(str::to_uppercase).unwrap_or_default();
        let method = method.parse().expect("utoipa names a method");
        Self { describe: Some(super::openapi::describe::<Doc>), ..Self::new(method, Doc::path(), access, handler) }
    }

    /// Lets a token with this other scope in as well.
    pub fn or(self, scope: Scope) -> Self {
        Self { or: Some(scope), ..self }
    }

    /// Lets in a token that is limited to some queues, although the path names none. The handler must ask its
    /// [`super::Caller`] about each queue that it touches or shows.
    pub fn checks_queues(self) -> Self {
        Self { reach: Reach::Handler, ..self }
    }

    /// Has `finish` look at every response, the guard's refusals included, for clients that need them just so.
    pub fn finishing(self, finish: fn(&mut HttpResponse)) -> Self {
        Self { finish: Some(finish), ..self }
    }

    pub(super) fn guarded(&self) -> actix_web::Route {
        let rule = Rule { access: self.access, or: self.or, reach: self.reach };
        let guarded = (self.handler)(web::method(self.method.clone()))
            .wrap(from_fn(move |request, next| auth::guard(rule, request, next)));
        match self.finish {
            Some(finish) => guarded.wrap(from_fn(move |request, next| finished(finish, request, next))),
            None => guarded,
        }
    }
}

async fn finished(
    finish: fn(&mut HttpResponse),
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    let mut answer = next.call(request).await.map_err(|error| {
        let mut response = error.error_response();
        finish(&mut response);
        InternalError::from_response(error, response)
    })?;
    finish(answer.response_mut());
    Ok(answer)
}
