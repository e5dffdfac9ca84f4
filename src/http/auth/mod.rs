//! Who gets in. [`Auth`] finds out who is calling, and the guard before each route decides whether they may.

mod caller;
mod guard;
mod origin;
mod public;
mod sign_in;

use actix_web::HttpRequest;
use actix_web::http::header::{self, HeaderMap};

pub use self::caller::Caller;
pub(super) use self::guard::{Reach, Rule, guard};
use self::public::PublicGate;
pub(super) use self::sign_in::routes;
use super::Result;
use crate::actors::Mesh;
use crate::actors::keyring::{Holder, Known};
use crate::api::{Code, Problem};
use crate::config::Config;
use crate::model::Digest;

pub struct Auth {
    /// Digests are compared, so that the time a comparison takes says nothing about the token.
    admin_token: Option<Digest>,
    public: PublicGate,
    mesh: Mesh,
}

impl Auth {
    pub fn new(config: &Config, mesh: Mesh) -> Self {
        Self { admin_token: config.token.as_deref().map(Digest::of), public: PublicGate::new(config), mesh }
    }

    /// Without an admin token the server is on loopback, and asks for none.
    pub fn is_open(&self) -> bool {
        self.admin_token.is_none()
    }

    /// Who the request's bearer token or session says that it is from.
    pub async fn identify(&self, request: &HttpRequest) -> Result<Caller> {
        let headers = request.headers();
        if self.is_open() {
            return origin::check_is_local(headers).map(|()| Caller::LOCAL);
        }
        let bearer = text(headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        if let Some((_, token)) = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
            return Caller::new(self.holder_of(token).await?);
        }
        let Some(session) = sign_in::session(headers) else {
            return Err(unauthorized("this server needs a token: send `Authorization: Bearer TOKEN`"));
        };
        // A browser sends the cookie whichever page asks. A link may be followed from anywhere.
        if !origin::is_followed_link(request) {
            origin::check_is_own_page(headers)?;
        }
        let holder = self.mesh.keyring().find(|known| known.session(self.session_digest(session))).await?;
        Caller::new(holder.ok_or_else(|| unauthorized("the session has ended: sign in again"))?).map(Caller::signed_in)
    }

    /// The owner and the secret of an SQS key, for checking a signature.
    pub async fn signing_key(&self, access_key_id: &str) -> Result<Option<(Caller, String)>> {
        let key = self.mesh.keyring().find(|known| known.key(Digest::of(access_key_id))).await?;
        Ok(key.and_then(|key| Some((Caller::new(Holder::Key(key.clone())).ok()?, key.signing_secret.clone()?))))
    }

    async fn holder_of(&self, token: &str) -> Result<Holder> {
        let digest = Digest::of(token.trim());
        if Some(digest) == self.admin_token {
            return Ok(Holder::Admin);
        }
        // The id of an SQS key travels in the clear, and proves nothing.
        let bearer_key = |known: &Known| known.key(digest).filter(|key| !key.token.sqs);
        let key = self.mesh.keyring().find(bearer_key).await?;
        key.map(Holder::Key).ok_or_else(|| unauthorized("the token is not valid, or has been revoked"))
    }

    /// Takes in the admin token, so that changing it ends every session.
    fn session_digest(&self, session: &str) -> Digest {
        Digest::of([self.admin_token.as_ref().map_or(&[][..], Digest::as_bytes), session.as_bytes()].concat())
    }
}

fn unauthorized(detail: &str) -> Problem {
    Problem::new(Code::Unauthorized, detail)
}

/// A header that is not ASCII counts as present, and matches nothing.
fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}
