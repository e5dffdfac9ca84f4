use reqwest::Method;
use serde_json::json;

use super::connection::Connection;
use super::output;
use super::table::Table;
use crate::api::{CreatedToken, NewToken, Secret, Token, Tokens};
use crate::model::{QueuePattern, Scope, Span, TokenName, WorkerName};

/// Create, list and revoke access tokens
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the tokens, without their secrets (the default)
    #[command(visible_alias = "ls")]
    List,
    /// Create a token and print it, this once
    Create {
        /// Whom it is for. The audit log shows this name
        name: TokenName,
        /// What it may do
        #[arg(long = "scope", alias = "scopes", value_name = "SCOPE,...", value_delimiter = ',', required = true)]
        scopes: Vec<Scope>,
        /// The queues that it reaches, such as 'mail.*' [default: all]
        #[arg(long = "queue", alias = "queues", value_name = "PATTERN,...", value_delimiter = ',')]
        queues: Option<Vec<QueuePattern>>,
        /// The name under which it claims, whatever name the worker gives
        #[arg(long, value_name = "NAME")]
        worker: Option<WorkerName>,
        /// How long it lasts [default: until revoked]
        #[arg(long, value_name = "DURATION")]
        expires_in: Option<Span>,
        /// Make a key for SQS clients instead of a bearer token
        #[arg(long)]
        sqs: bool,
    },
    /// Revoke a token, on every node
    #[command(visible_alias = "delete")]
    Revoke { name: TokenName },
}

pub async fn run(Args { action, connection }: Args) -> anyhow::Result<()> {
    let (client, json) = (connection.client()?, connection.json);
    match action.unwrap_or(Action::List) {
        Action::List => {
            let Tokens { tokens } = client.get("/v1/tokens").await?;
            if json { output::print_json(tokens) } else { output::print(table(&tokens)) }
        }
        Action::Create { name, scopes, queues, worker, expires_in, sqs } => {
            let new = NewToken { name, scopes, queues, worker, expires_in, sqs };
            let created: CreatedToken = client.write(Method::POST, "/v1/tokens", &new).await?;
            if json {
                return output::print_json([created]);
            }
            output::note(format_args!("Created {}. Keep what follows: it cannot be shown again.", new.name));
            output::print(match created.secret {
                Secret::Bearer { token } => token,
                Secret::Sqs { access_key_id, secret_access_key } => {
                    format!("AWS_ACCESS_KEY_ID={access_key_id}\nAWS_SECRET_ACCESS_KEY={secret_access_key}")
                }
            })
        }
        Action::Revoke { name } => {
            client.delete(&format!("/v1/tokens/{name}")).await?;
            if json {
                output::print_json([json!({"revoked": name})])
            } else {
                output::print(format!("Revoked {name}."))
            }
        }
    }
}

fn table(tokens: &[Token]) -> Table {
    fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
        Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(",")
    }
    let mut table = Table::new(&["name", "kind", "scopes", "queues", "worker", "created by", "expires"]);
    for Token { name, grant, sqs, created_by, expires_at, .. } in tokens {
        let kind = if *sqs { "sqs" } else { "bearer" };
        let expires = expires_at.map_or("never".to_owned(), |at| format!("{at:.0}"));
        table.row(&[
            name,
            &kind,
            &list(&grant.scopes),
            &list(&grant.queues),
            &list(&grant.worker),
            created_by,
            &expires,
        ]);
    }
    table
}
