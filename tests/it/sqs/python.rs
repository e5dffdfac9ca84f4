//! boto3, whose tests are in tests/sqs, and Celery.

use super::Endpoint;
use crate::harness::*;

async fn pytest(name: &str) {
    let file = format!("tests/sqs/test_{name}.py");
    let endpoint = Endpoint::start().await;
    let mut command =
        endpoint.program("python3", &["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", &file]);
    // A whole file can take longer than the harness waits for one thing, and each of its tests has its own deadlines.
    let output = command.kill_on_drop(true).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}

#[tokio::test]
async fn queues() {
    pytest("queues").await;
}

#[tokio::test]
async fn messages() {
    pytest("messages").await;
}

#[tokio::test]
async fn fifo() {
    pytest("fifo").await;
}

#[tokio::test]
async fn redrive() {
    pytest("redrive").await;
}

#[tokio::test]
async fn keys() {
    pytest("keys").await;
}

#[tokio::test]
async fn the_examples_greet() {
    let endpoint = Endpoint::start().await;
    assert_eq!(endpoint.run("python3", &["examples/sqs_boto3.py"]).await, "Hello, world\n");
    endpoint.run("python3", &["examples/celery_tasks.py"]).await;
    let mut worker = celery_worker(&endpoint, "celery_tasks");
    worker.wait_for("Hello, world").await;
    endpoint.server.job_in(2, "completed").await;
    worker.end(Signal::SIGTERM).await;
}

fn celery_worker(endpoint: &Endpoint, app: &str) -> Process {
    let mut command = endpoint.program("python3", &["-m", "celery", "--app", app, "worker", "--concurrency", "2"]);
    Process::spawn(command.env("GO", endpoint.server.dir().join("go")))
}

/// Sends one of the slow tasks, and returns once a worker has begun it.
async fn begin(task: &str, visibility_timeout: u32) -> (Server, Process) {
    let endpoint = Endpoint::start().await;
    endpoint.run("python3", &["-c", &format!("import slow_tasks; slow_tasks.{task}.delay('{task}')")]).await;
    endpoint.server.configure("celery", json!({"lease_for": visibility_timeout})).await;
    let mut worker = celery_worker(&endpoint, "slow_tasks");
    worker.wait_for(&format!("{task} began")).await;
    (endpoint.server, worker)
}

#[tokio::test]
async fn celery_acknowledging_early_completes_the_job_while_its_task_runs() {
    let (server, mut worker) = begin("early", 900).await;
    assert_eq!(events(&server.job_in(1, "completed").await), "enqueued claimed completed");
    assert!(!worker.stderr().contains("early ended"));
    server.write("go", "").await;
    worker.wait_for("early ended").await;
    worker.end(Signal::SIGTERM).await;
}

#[tokio::test]
async fn celery_acknowledging_late_runs_a_task_again_that_outlasts_its_visibility_timeout() {
    let (server, mut worker) = begin("late", 1).await;
    eventually("the task runs twice at once", async || worker.stderr().matches("late began").count() == 2).await;
    assert_ne!(server.job(1).await["state"], "completed");
    server.configure("celery", json!({"lease_for": 900})).await;
    server.write("go", "").await;
    let job = server.job_in(1, "completed").await;
    assert!(events(&job).starts_with("enqueued claimed expired claimed"), "{job}");
    assert_eq!(server.counts("celery").await, json!({"completed": 1}));
    worker.end(Signal::SIGTERM).await;
}
