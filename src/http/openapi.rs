//! The OpenAPI document, generated from the handlers that are mounted.

use actix_web::http::Method;
use actix_web::web::Data;
use actix_web::{HttpResponse, Responder};
use utoipa::__dev::{SchemaReferences, Tags};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder};

use super::{Access, Route};
use crate::api::Problem;
use crate::model::Scope;

#[derive(utoipa::OpenApi)]
#[openapi(info(title = "workmesh"), components(schemas(Problem)))]
struct Base;

pub(super) struct Document(pub String);

pub(super) fn routes() -> Vec<Route> {
    vec![Route::new(Method::GET, "/openapi.json", Access::Open, serve)]
}

pub fn document(routes: &[Route]) -> String {
    let mut document = <Base as utoipa::OpenApi>::openapi();
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", token);
    for route in routes {
        route.describe.inspect(|describe| describe(&mut document, route));
    }
    document.to_pretty_json().expect("the document is JSON") + "\n"
}

pub(super) fn describe<Doc: utoipa::Path + SchemaReferences + Tags<'static>>(document: &mut OpenApi, route: &Route) {
    let mut operation = Doc::operation();
    operation.tags = Some(Doc::tags().into_iter().map(str::to_owned).collect());
    if let Access::Needs(scope) = route.access {
        let requirement = |scope: Scope| SecurityRequirement::new("token", [scope.to_string()]);
        operation.security = Some([scope].into_iter().chain(route.or).map(requirement).collect());
    }
    let problem = ResponseBuilder::new()
        .description("An error. 429 and 503 pass, and come with `Retry-After`.")
        .content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem"))));
    operation.responses.responses.insert("default".to_owned(), problem.into());
    document.paths.add_path_operation(Doc::path(), Doc::methods(), operation);

    let mut schemas = Vec::new();
    Doc::schemas(&mut schemas);
    document.components.get_or_insert_default().schemas.extend(schemas);
}

async fn serve(document: Data<Document>) -> impl Responder {
    HttpResponse::Ok().content_type("application/json").body(document.0.clone())
}
