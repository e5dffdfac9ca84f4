//! The options of every command that talks to a server.

use crate::api::Code;
use crate::client::{Client, DEFAULT_URL, Error};

#[derive(clap::Args)]
#[command(next_help_heading = "Connection (a token is read from WORKMESH_TOKEN)", about = None, long_about = None)]
pub struct Connection {
    /// The server's address
    #[arg(long, env = "WORKMESH_URL", default_value = DEFAULT_URL, global = true, hide_env_values = true)]
    url: String,
    /// Print one JSON value a line
    #[arg(long, global = true)]
    pub json: bool,
}

impl Connection {
    pub fn client(&self) -> Result<Client, Error> {
        Client::new(if self.url.is_empty() { DEFAULT_URL } else { &self.url })?.with_token_from_env()
    }
}

/// What to try next.
pub fn hint(error: &Error) -> Option<&'static str> {
    match (error, error.code()) {
        (Error::Unreachable { .. }, _) => Some("start a server with `workmesh serve`, or name one with --url"),
        (_, Some(Code::Unauthorized)) => Some("put the token in WORKMESH_TOKEN"),
        (_, Some(Code::QueueNotEmpty)) => Some("--force deletes the queue with its jobs"),
        _ => None,
    }
}
