use jiff::Timestamp;
use serde::Deserialize;

use super::pool::parse;
use super::{Result, Store};
use crate::api::{NewToken, Problem, Secret, Token};
use crate::model::{Digest, Grant, JobId, Json, QueueName, Span, TokenName};

/// Every token and session, as of one moment.
#[derive(Deserialize)]
pub struct Credentials {
    pub version: String,
    pub tokens: Vec<StoredToken>,
    pub sessions: Vec<StoredSession>,
}

#[derive(Deserialize)]
pub struct StoredToken {
    pub digest: Digest,
    pub signing_secret: Option<String>,
    pub token: Token,
}

#[derive(Deserialize)]
pub struct StoredSession {
    pub digest: Digest,
    /// None for the admin token.
    pub token: Option<TokenName>,
    pub expires_at: Timestamp,
}

impl Store {
    pub async fn create_token(&self, new: &NewToken, grant: &Grant, secret: &Secret, by: &str) -> Result<Token> {
        let (digest, signing_secret) = match secret {
            Secret::Bearer { token } => (Digest::of(token), None),
            Secret::Sqs { access_key_id, secret_access_key } => (Digest::of(access_key_id), Some(secret_access_key)),
        };
        let sql = "select workmesh.create_token($1, $2, $3, $4::jsonb, $5, $6)::text";
        let (name, digest, grant) = (new.name.as_str(), digest.as_bytes(), Json::of(grant));
        parse(self.row(sql, &[&name, &digest, &signing_secret, &grant, &by, &new.expires_in]).await?.get(0))
    }

    pub async fn tokens(&self) -> Result<Vec<Token>> {
        self.parsed("select workmesh.describe_token(token)::text from workmesh.tokens as token order by name", &[])
            .await
    }

    pub async fn revoke_token(&self, name: &TokenName) -> Result<()> {
        let revoked = self.query("delete from workmesh.tokens where name = $1 returning 1", &[&name.as_str()]).await?;
        revoked.first().map(drop).ok_or_else(|| Problem::not_found(format_args!("token {name}")))
    }

    pub async fn open_session(&self, digest: Digest, token: Option<&TokenName>, lifetime: Span) -> Result<()> {
        let token = token.map(TokenName::as_str);
        self.run("select workmesh.open_session($1, $2, $3)", &[&digest.as_bytes(), &token, &lifetime]).await
    }

    pub async fn close_session(&self, digest: Digest) -> Result<()> {
        self.run("delete from workmesh.sessions where digest = $1", &[&digest.as_bytes()]).await
    }

    /// None if nothing has changed since `version`.
    pub async fn credentials(&self, version: &str) -> Result<Option<Credentials>> {
        Ok(self.parsed("select workmesh.read_keyring($1)::text", &[&version]).await?.pop().flatten())
    }

    /// The queues of those of these jobs that exist.
    pub async fn queues_of(&self, ids: &[JobId]) -> Result<Vec<(JobId, QueueName)>> {
        let sql = "select asked, queue from unnest($1) as asked,
            lateral (select queue from workmesh.all_jobs where id = asked limit 1) as job";
        Ok(self.query(sql, &[&ids]).await?.iter().map(|row| (row.get(0), row.get(1))).collect())
    }
}
