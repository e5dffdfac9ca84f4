//! schemathesis makes requests, valid and not, from the OpenAPI document. `FUZZ_EXAMPLES` makes more of them.

use tokio::process::Command;

use crate::harness::*;

#[tokio::test]
async fn no_request_gets_a_5xx_or_a_panic() {
    // A busy machine must not pass for a database that is down.
    let config = "[database]\ncheckout_timeout = '10m'";
    let server = Server::builder().token("fuzz").config(config).start().await;
    server.fill("q", 3).await;
    let examples = std::env::var("FUZZ_EXAMPLES").unwrap_or("10".into());
    let mut command = Command::new("schemathesis");
    command.args(["run", &format!("{}/openapi.json", server.url()), "--header", "Authorization: Bearer fuzz"]);
    command.args("--checks not_a_server_error --phases fuzzing --mode all --seed 1 --no-shrink".split(' '));
    command.args("--suppress-health-check all --generation-database none --request-timeout 80".split(' '));
    command.args(["--exclude-path", "/healthz", "--max-examples", &examples]).current_dir(server.dir());
    command.env("SCHEMATHESIS_HOOKS", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fuzz_hooks.py"));
    // It takes longer than the harness lets one command take.
    let output =
        command.env("PYTHONDONTWRITEBYTECODE", "1").env("NO_PROXY", "*").kill_on_drop(true).output().await.unwrap();
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    assert!(!server.logs().contains("panicked"), "{}", server.logs());
}
