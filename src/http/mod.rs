//! HTTP. A handler parses, makes one call and shapes the reply.

mod auth;
pub mod dashboard;
mod extract;
mod metrics;
mod openapi;
mod probes;
mod problem;
mod route;
mod sqs;
pub mod tls;
mod unsent;
mod v1;

use std::collections::HashMap;
use std::net::TcpListener;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use actix_web::dev::{Server, Service};
use actix_web::web::{self, Data, ServiceConfig};
use actix_web::{App, HttpRequest, HttpServer};
use futures_util::TryFutureExt;

pub use self::auth::{Auth, Caller};
pub use self::extract::{Body, Path, Query, RawBody};
pub use self::openapi::document;
pub use self::route::{Access, Route};
pub use self::v1::runs::WhichRun;
use crate::actors::Mesh;
use crate::api::{Code, Problem};
use crate::config::Config;

pub type Result<T> = std::result::Result<T, Problem>;

/// Adds fields to `/status`, from memory.
pub type StatusFields = Arc<dyn Fn(&mut serde_json::Map<String, serde_json::Value>) + Send + Sync>;

/// The core's routes. The busiest come first, since they are matched in order.
pub fn routes() -> Vec<Route> {
    [
        sqs::routes(),
        v1::routes(),
        probes::routes(),
        auth::routes(),
        openapi::routes(),
        metrics::routes(),
        dashboard::routes(),
    ]
    .concat()
}

/// Serves until its handle is told to stop.
pub fn serve(
    listener: TcpListener,
    config: &Config,
    mesh: Mesh,
    routes: Vec<Route>,
    status_fields: StatusFields,
    panels: Vec<dashboard::Panel>,
) -> anyhow::Result<Server> {
    let threads =
        config.http_threads.map_or(std::thread::available_parallelism()?.get().div_ceil(2), NonZeroUsize::get);
    let auth = Data::new(Auth::new(config, mesh.clone()));
    let (mesh, status_fields) = (Data::new(mesh), Data::new(status_fields));
    let document = Data::new(openapi::Document(document(&routes)));
    let dashboard = Data::new(dashboard::Dashboard::new(panels));
    let app = move || {
        App::new()
            .app_data(mesh.clone())
            .app_data(auth.clone())
            .app_data(dashboard.clone())
            .app_data(document.clone())
            .app_data(status_fields.clone())
            .configure(|app| mount(&routes, app))
            .default_service(web::to(no_such_route))
            .wrap_fn(|request, routes| routes.call(request).map_ok(unsent::pace))
    };
    let server = HttpServer::new(app)
        .workers(threads)
        // Otherwise a long poll would go on after its client has left, and take a job with it.
        .h1_allow_half_closed(false)
        .tcp_nodelay(true)
        // Longer than clients and proxies keep theirs, so that they are the ones to close an idle connection.
        .keep_alive(Duration::from_secs(120))
        .shutdown_timeout(10)
        .disable_signals();
    let server = match &config.tls {
        Some(files) => server.listen_rustls_0_23(listener, tls::server_config(files)?)?,
        None => server.listen(listener)?,
    };
    Ok(server.run())
}

fn mount(routes: &[Route], app: &mut ServiceConfig) {
    let mut by_path: HashMap<&str, Vec<&Route>> = HashMap::new();
    routes.iter().for_each(|route| by_path.entry(&route.path).or_default().push(route));
    for same_path in routes.iter().filter_map(|route| by_path.remove(route.path.as_str())) {
        let methods = Vec::from_iter(same_path.iter().map(|route| route.method.as_str())).join(", ");
        let resource =
            web::resource(&same_path[0].path).default_service(web::to(move || wrong_method(methods.clone())));
        app.service(same_path.iter().fold(resource, |resource, route| resource.route(route.guarded())));
    }
}

async fn no_such_route(request: HttpRequest) -> Result<&'static str> {
    Err(Problem::not_found(format_args!("route {}: /openapi.json lists them all", request.path())))
}

async fn wrong_method(allowed: String) -> impl actix_web::Responder {
    let problem = Problem::new(Code::MethodNotAllowed, format_args!("this path takes {allowed}"));
    actix_web::Responder::customize(actix_web::HttpResponse::from_error(problem)).insert_header(("allow", allowed))
}
