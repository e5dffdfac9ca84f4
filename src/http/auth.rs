//! Who gets in.

use std::net::IpAddr;

use actix_web::body::BoxBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::header::{self, HeaderMap};
use actix_web::middleware::Next;
use actix_web::web::Data;
use sha2::{Digest, Sha256};

use super::{Access, Result};
use crate::api::{Code, Problem};
use crate::config::Config;

pub struct Auth {
    /// Digests are compared, so that the time a comparison takes says nothing about the token.
    admin_token: Option<[u8; 32]>,
}

impl Auth {
    pub fn new(config: &Config) -> Self {
        Self { admin_token: config.token.as_ref().map(|token| Sha256::digest(token).into()) }
    }

    fn check(&self, headers: &HeaderMap) -> Result<()> {
        let Some(expected) = self.admin_token else { return check_is_local(headers) };
        let bearer = text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        match bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            Some((_, token)) if Sha256::digest(token.trim()) == expected => Ok(()),
            Some(_) => Err(Problem::new(Code::Unauthorized, "the token is not valid")),
            None => {
                Err(Problem::new(Code::Unauthorized, "this server needs a token: send `Authorization: Bearer TOKEN`"))
            }
        }
    }
}

pub(super) async fn guard(
    access: Access,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    if access != Access::Open {
        request.app_data::<Data<Auth>>().expect("every app has it").check(request.headers())?;
    }
    next.call(request).await
}

/// Without a token the server is on loopback, where the one stranger is a web page open in the user's browser. Such a
/// page can send requests across sites, or point a name of its own at 127.0.0.1.
fn check_is_local(headers: &HeaderMap) -> Result<()> {
    let host = text(headers, header::HOST);
    if !host.is_none_or(is_loopback) {
        let detail = "without a token this server answers only to localhost and loopback addresses: set WORKMESH_TOKEN";
        return Err(Problem::new(Code::Forbidden, detail));
    }
    let is_foreign_origin =
        text(headers, header::ORIGIN).is_some_and(|origin| origin.split_once("://").unzip().1 != host);
    let is_foreign_site = matches!(text(headers, "sec-fetch-site"), Some("cross-site" | "same-site"));
    if is_foreign_origin || is_foreign_site {
        return Err(Problem::new(Code::Forbidden, "a request from another site's page is refused"));
    }
    Ok(())
}

fn is_loopback(host: &str) -> bool {
    let name = match host.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None => host.split(':').next(),
    };
    name.is_some_and(|name| {
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

/// A header that is not ASCII counts as present, and matches nothing.
fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}
