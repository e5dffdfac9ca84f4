//! The Python package, the Rust client and the TypeScript types, and the examples of each.

#[path = "../../examples/squares.rs"]
#[expect(dead_code, reason = "its `main` only reads the environment")]
mod rust_example;

use std::path::{Path, PathBuf};

use tokio::process::Command;
use workmesh::client::{Assignment, Client, Error, JobState, Json, NewJob, QueueClient, Report};

use crate::harness::*;

const TOKEN: &str = "a-token-for-the-clients";

fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn program(name: &str, server: &Server) -> Command {
    let mut command = Command::new(name);
    command.current_dir(server.dir()).env("WORKMESH_URL", server.url()).env("WORKMESH_TOKEN", TOKEN);
    command.env("DATABASE_URL", server.db().url()).env("NO_PROXY", "127.0.0.1");
    command.env("PYTHONPATH", checkout("clients/python/src")).env("PYTHONDONTWRITEBYTECODE", "1");
    command
}

async fn pytest(file: &str) {
    let server = Server::builder().token(TOKEN).start().await;
    let mut pytest = program("python3", &server);
    pytest.args(["-m", "pytest", "-q", "-p", "no:cacheprovider"]).arg(checkout("clients/python/tests").join(file));
    run(&mut pytest, "").await.ok();
}

fn queue(url: &str) -> (Client, QueueClient) {
    let client = Client::new(url).unwrap();
    (client.clone(), client.queue("q".parse().unwrap()))
}

#[tokio::test]
async fn python_client() {
    pytest("test_client.py").await;
}

#[tokio::test]
async fn python_worker() {
    pytest("test_worker.py").await;
}

#[tokio::test]
async fn python_examples_run() {
    let server = Server::builder().token(TOKEN).start().await;
    assert_eq!(run(program("python3", &server).arg(checkout("examples/squares.py")), "").await.ok(), "12² = 144\n");
    let mut transaction = program("python3", &server);
    let id = run(transaction.arg(checkout("examples/transaction.py")).arg(server.db().url()), "").await.ok();
    assert_eq!(server.job(id.trim().parse().unwrap()).await["payload"], json!({"to": "a@example.org"}));
}

#[tokio::test]
async fn typescript_example_compiles_against_the_generated_types_and_runs() {
    let server = Server::builder().token(TOKEN).start().await;
    for file in ["package.json", "tsconfig.json", "squares.ts"] {
        server.write(file, std::fs::read(checkout("examples/typescript").join(file)).unwrap()).await;
    }
    let modules = std::env::var("NODE_PATH").expect("scripts/test sets NODE_PATH");
    std::os::unix::fs::symlink(modules, server.dir().join("node_modules")).unwrap();
    let output = run(program("npm", &server).args(["start", "--no-update-notifier"]), "").await.ok();
    assert!(output.ends_with("12² = 144\n"), "{output}");
}

#[tokio::test]
async fn rust_example_runs() {
    let server = Server::start().await;
    assert_eq!(rust_example::square_remotely(&queue(server.url()).0, 12).await.unwrap(), 144);
}

#[tokio::test]
async fn rust_handler_resumes_from_its_checkpoint_and_enqueues_a_successor() {
    let server = Server::with_config("[queues.q]\nbackoff = { min = \"10ms\" }").await;
    let (client, queue) = queue(server.url());
    let id = queue.enqueue(NewJob::new(Json::of("first"))).await.unwrap().id;
    let handler = async |job: Assignment| match (job.payload.text(), &job.checkpoint) {
        (r#""first""#, None) => {
            job.save_checkpoint(Json::of(&7)).await.unwrap();
            Report::fail("not yet")
        }
        (r#""first""#, Some(checkpoint)) => Report::complete(checkpoint).then_enqueue([NewJob::new(Json::of("next"))]),
        _ => Report::complete(&()),
    };
    let tally = within_patience("the queue drains", queue.worker().drain(true).run(handler)).await.unwrap();
    assert_eq!((tally.completed, tally.failed), (2, 1));
    let job = client.wait(id).await.unwrap();
    assert_eq!((job.state, job.result), (JobState::Completed, Some(Json::of(&7))));
}

#[tokio::test]
async fn rust_client_waits_out_a_restart_only_once_it_has_been_answered() {
    let mut server = Server::builder().stopped().await;
    let (_, queue) = queue(server.url());
    assert!(matches!(queue.enqueue(NewJob::default()).await, Err(Error::Unreachable { .. })));
    server.restart().await;
    queue.enqueue(NewJob::default()).await.unwrap();
    server.kill().await;
    let (described, ()) = tokio::join!(queue.describe(), server.restart());
    assert_eq!(described.unwrap().counts.ready, 1);
}
