//! The client commands, as a user runs them against a real server.

mod enqueue;
mod manage;
mod work;
mod work_faults;

use crate::harness::*;

/// Splits a command line at its spaces, and adds arguments that hold spaces themselves.
fn words<'a>(line: &'a str, rest: &[&'a str]) -> Vec<&'a str> {
    line.split(' ').chain(rest.iter().copied()).collect()
}

async fn cli(server: &Server, line: &str) -> Output {
    server.cli(&words(line, &[])).await
}

async fn pipe(server: &Server, line: &str, input: impl AsRef<[u8]>) -> Output {
    run(&mut server.command(&words(line, &[])), input).await
}

/// `workmesh work q OPTIONS -- sh -c SCRIPT`, in the background.
fn worker(server: &Server, options: &str, script: &str) -> Process {
    let line = format!("work q {options} -- sh -c").replace("  ", " ");
    Process::spawn(&mut server.command(&words(&line, &[script])))
}

async fn jobs(server: &Server) -> Vec<Value> {
    cli(server, "jobs list --json").await.json_lines()
}

fn column(jobs: &[Value], field: &str) -> Value {
    jobs.iter().map(|job| job[field].clone()).collect()
}
