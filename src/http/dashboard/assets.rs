//! The style sheet, the scripts and the icon, from the binary.

use std::sync::LazyLock;

use actix_web::HttpResponse;
use actix_web::http::{Method, header};
use sha2::{Digest, Sha256};

use crate::http::{Access, Route};

const STYLE: &str =
    concat!(include_str!("assets/base.css"), include_str!("assets/widgets.css"), include_str!("assets/drawings.css"),);
const SCRIPT: &str =
    concat!(include_str!("assets/live.js"), include_str!("assets/actions.js"), include_str!("assets/comforts.js"),);
const ASSETS: [(&str, &str, &str); 3] = [
    ("dashboard.css", "text/css; charset=utf-8", STYLE),
    ("dashboard.js", "text/javascript; charset=utf-8", SCRIPT),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

/// Changes with the content, so browsers may keep an asset for good.
static VERSION: LazyLock<String> =
    LazyLock::new(|| hex::encode(&Sha256::digest(ASSETS.map(|(.., content)| content).concat())[..6]));

pub fn url(name: &str) -> String {
    format!("/assets/{name}?v={}", *VERSION)
}

/// They are open, since the sign-in page needs them.
pub(super) fn routes() -> Vec<Route> {
    let route = |(name, content_type, content): (&str, &'static str, &'static str)| {
        let serve = move || async move {
            HttpResponse::Ok()
                .content_type(content_type)
                .insert_header((header::CACHE_CONTROL, "public, max-age=31536000, immutable"))
                .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
                .body(content)
        };
        Route::new(Method::GET, format!("/assets/{name}"), Access::Open, serve)
    };
    ASSETS.map(route).into()
}
