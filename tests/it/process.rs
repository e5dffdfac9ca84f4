//! Commands that run to their end, and those that will not.

use std::future::pending;
use std::path::{Path, PathBuf};
use std::time::Duration;

use workmesh::process::{CommandLine, Copies, Ending, Finished, Invocation, RunError, SpawnError, run};

use crate::harness::{eventually, is_alive, within_patience};

pub fn sh(script: &str) -> CommandLine {
    CommandLine::new("sh").args(["-c", script])
}

async fn until_exists(path: PathBuf) {
    eventually("the command starts", async || path.exists()).await;
}

pub async fn until_dead(pid: &str) {
    let pid = pid.trim().parse().unwrap();
    eventually("the process ends", async || !is_alive(pid)).await;
}

async fn finish(invocation: Invocation) -> Finished {
    within_patience("the command ends", run(invocation, pending())).await.unwrap()
}

#[tokio::test]
async fn a_command_gets_its_input_and_its_job() {
    let command = sh("cat; echo \" $WORKMESH_JOB_ID/$WORKMESH_ATTEMPT\"").for_job(7, 2);
    let finished = finish(Invocation { stdin: b"a\0\xff".to_vec(), ..Invocation::new(command) }).await;
    assert_eq!(finished.failure(), None);
    assert_eq!(finished.stdout.bytes, b"a\0\xff 7/2\n");
}

#[tokio::test]
async fn a_failure_ends_with_the_end_of_standard_error() {
    let failure =
        finish(Invocation::new(sh("seq 100000 >&2; printf 'a\\0\\377' >&2; exit 3"))).await.failure().unwrap();
    assert!(failure.starts_with("exit status 3: …"), "{failure}");
    assert!(failure.ends_with("100000\na\u{fffd}\u{fffd}") && failure.len() < 5000, "{failure}");
    assert_eq!(finish(Invocation::new(sh("kill -9 $$"))).await.failure().unwrap(), "killed by SIGKILL");
}

#[tokio::test]
async fn a_command_that_ignores_term_still_times_out() {
    let limit = Duration::from_secs(1);
    let invocation = Invocation::new(sh("trap '' TERM; sleep 600"));
    let finished = finish(Invocation { timeout: Some(limit), grace: Duration::from_millis(100), ..invocation }).await;
    assert_eq!(finished.ending, Ending::TimedOut(limit));
    assert_eq!(finished.failure().unwrap(), "timed out after 1s");
}

#[tokio::test]
async fn stopping_leaves_no_zombie_and_no_grandchild() {
    let dir = tempfile::tempdir().unwrap();
    let command = sh("trap '' TERM; sleep 600 & echo $$ $!; : > ready; wait").dir(dir.path());
    let invocation = Invocation { grace: Duration::from_millis(100), ..Invocation::new(command) };
    let finished = run(invocation, until_exists(dir.path().join("ready"))).await.unwrap();
    assert_eq!(finished.ending, Ending::Stopped);
    let pids = finished.stdout.message();
    let (child, grandchild) = pids.split_once(' ').unwrap();
    assert!(!Path::new("/proc").join(child).exists());
    until_dead(grandchild).await;
}

#[tokio::test]
async fn a_grandchild_has_the_grace_period_after_its_parent_has_gone() {
    let dir = tempfile::tempdir().unwrap();
    let script = "(trap 'sleep 0.1; echo tidied; exit' TERM; : > ready; while :; do sleep 0.01; done) & wait";
    let invocation = Invocation { grace: Duration::from_secs(20), ..Invocation::new(sh(script).dir(dir.path())) };
    let finished = run(invocation, until_exists(dir.path().join("ready"))).await.unwrap();
    assert_eq!(finished.stdout.message(), "tidied");
}

#[tokio::test]
async fn a_background_child_that_holds_the_output_does_not_hold_the_job() {
    let finished = finish(Invocation::new(sh("sleep 600 & echo $!"))).await;
    assert_eq!(finished.failure(), None);
    until_dead(&finished.stdout.message()).await;
}

#[tokio::test]
async fn dropping_the_future_kills_the_group() {
    let dir = tempfile::tempdir().unwrap();
    let command = sh("sleep 600 & echo $! > pid.new; mv pid.new pid; wait").dir(dir.path());
    tokio::select! {
        finished = run(Invocation::new(command), pending()) => panic!("{finished:?}"),
        () = until_exists(dir.path().join("pid")) => {}
    }
    until_dead(&std::fs::read_to_string(dir.path().join("pid")).unwrap()).await;
}

#[tokio::test]
async fn a_flood_is_cut_but_copied_whole_and_unread_input_blocks_nothing() {
    let copy = tempfile::NamedTempFile::new().unwrap();
    let finished = finish(Invocation {
        stdin: vec![b'x'; 1 << 20],
        max_stdout: 10,
        copies: Some(Copies { stdout: copy.reopen().unwrap(), stderr: tempfile::tempfile().unwrap() }),
        ..Invocation::new(sh("head -c 5000000 /dev/zero >&2; yes | head -c 5000000"))
    })
    .await;
    assert_eq!(finished.failure(), None);
    assert_eq!((&finished.stdout.bytes[..], finished.stdout.total), (&b"y\ny\ny\ny\ny\n"[..], 5_000_000));
    assert_eq!(std::fs::read(copy.path()).unwrap(), b"y\n".repeat(2_500_000));
}

#[tokio::test]
async fn an_endless_flood_times_out() {
    let limit = Duration::from_millis(200);
    let finished = finish(Invocation { timeout: Some(limit), ..Invocation::new(CommandLine::new("yes")) }).await;
    assert_eq!(finished.ending, Ending::TimedOut(limit));
}

#[tokio::test]
async fn a_spawn_error_says_whose_fault_it_is() {
    let missing = CommandLine::new("no-such-program");
    assert!(matches!(missing.check_installed(), Err(SpawnError::NotInstalled { .. })));
    assert!(CommandLine::new("sh").check_installed().is_ok());
    let error = run(Invocation::new(missing), pending()).await;
    assert!(matches!(error, Err(RunError::Spawn(SpawnError::NotInstalled { .. }))));
    let error = run(Invocation::new(CommandLine::new("true").args(["x".repeat(3 << 20)])), pending()).await;
    assert!(matches!(error, Err(RunError::Spawn(SpawnError::ArgumentsTooLong { .. }))));
}
