//! The SQS protocol: through AWS's own SDKs, through Celery, and beside the native API.

mod interplay;
mod javascript;
mod python;

use tokio::process::Command;

use crate::harness::*;

/// A server that checks signatures, and a key that may do anything.
struct Endpoint {
    server: Server,
    key: Value,
}

impl Endpoint {
    async fn start() -> Self {
        let server = Server::builder().token("the-admin-token").start().await;
        let key = server
            .cli(&["tokens", "create", "sdk", "--sqs", "--scope", "admin", "--json"])
            .await
            .json_lines()
            .remove(0);
        Self { server, key }
    }

    /// A program that knows of this server, and of no AWS account, profile or metadata service.
    fn program(&self, program: &str, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(env!("CARGO_MANIFEST_DIR")).env_clear();
        command.envs(["PATH", "NODE_PATH"].map(|name| (name, std::env::var(name).unwrap_or_default())));
        command.env("HOME", self.server.dir()).envs([
            ("WORKMESH_URL", self.server.url()),
            ("WORKMESH_TOKEN", self.server.token().unwrap()),
            ("AWS_ENDPOINT_URL", self.server.url()),
            ("AWS_ACCESS_KEY_ID", self.key["access_key_id"].as_str().unwrap()),
            ("AWS_SECRET_ACCESS_KEY", self.key["secret_access_key"].as_str().unwrap()),
            ("AWS_DEFAULT_REGION", "us-east-1"),
            ("AWS_REGION", "us-east-1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("PYTHONPATH", "examples:tests/sqs"),
            ("PYTHONDONTWRITEBYTECODE", "1"),
        ]);
        command
    }

    async fn run(&self, program: &str, args: &[&str]) -> String {
        run(&mut self.program(program, args), "").await.ok()
    }
}
