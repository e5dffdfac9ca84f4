use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{Grant, QueuePattern, Scope, Span, TokenName, WorkerName};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: TokenName,
    #[schema(min_items = 1)]
    pub scopes: Vec<Scope>,
    /// The queues that it reaches. All of them by default.
    #[schema(min_items = 1, max_items = 100)]
    pub queues: Option<Vec<QueuePattern>>,
    /// The name under which it claims, whatever name the claim gives.
    pub worker: Option<WorkerName>,
    pub expires_in: Option<Span>,
    /// Make a key for signing SQS requests, instead of a bearer token.
    #[serde(default)]
    pub sqs: bool,
}

/// A token, without its secret.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: TokenName,
    #[serde(flatten)]
    pub grant: Grant,
    pub sqs: bool,
    pub created_by: String,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Tokens {
    pub tokens: Vec<Token>,
}

/// The only reply that holds the secret.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct CreatedToken {
    #[serde(flatten)]
    pub about: Token,
    #[serde(flatten)]
    pub secret: Secret,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum Secret {
    Bearer { token: String },
    Sqs { access_key_id: String, secret_access_key: String },
}
