//! Telling a request of our own pages, or of a program, from one that another site made a browser send.

use std::net::IpAddr;

use actix_web::HttpRequest;
use actix_web::http::Method;
use actix_web::http::header::{self, HeaderMap};

use super::text;
use crate::api::{Code, Problem};
use crate::http::Result;

/// Without a token the server is on loopback, where the one stranger is a web page open in the user's browser. Such a
/// page can send requests across sites, or point a name of its own at 127.0.0.1.
pub fn check_is_local(headers: &HeaderMap) -> Result<()> {
    check_host_is_local(headers).and_then(|()| check_is_own_page(headers))
}

pub fn check_host_is_local(headers: &HeaderMap) -> Result<()> {
    if !text(headers, header::HOST).is_none_or(is_loopback) {
        let detail = "without a token this server answers only to localhost and loopback addresses: set WORKMESH_TOKEN";
        return Err(Problem::new(Code::Forbidden, detail));
    }
    Ok(())
}

/// The browser is going to show the answer to its user, and not to the page that the link was on.
pub fn is_followed_link(request: &HttpRequest) -> bool {
    request.method() == Method::GET && text(request.headers(), "sec-fetch-mode") == Some("navigate")
}

/// The browser's own verdict comes first, because a proxy may have rewritten `Host`.
pub fn check_is_own_page(headers: &HeaderMap) -> Result<()> {
    let is_own = match (text(headers, "sec-fetch-site"), text(headers, header::ORIGIN)) {
        (Some("same-origin"), _) | (None | Some("none"), None) => true,
        (None | Some("none"), Some(origin)) => {
            origin.split_once("://").is_some_and(|(_, host)| Some(host) == text(headers, header::HOST))
        }
        (Some(_), _) => false,
    };
    is_own.then_some(()).ok_or_else(|| Problem::new(Code::Forbidden, "a request from another site's page is refused"))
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
