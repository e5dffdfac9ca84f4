//! One command, run to its end or to its time limit.

use std::fmt;
use std::fs::File;
use std::future::pending;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use nix::sys::signal::Signal;
use tokio::io::AsyncWriteExt;

use super::capture::{Capture, Captured};
use super::command_line::{CommandLine, SpawnError};
use super::group::{Group, Pipes};
use super::memory;

/// A command, its input and its limits.
#[derive(Debug)]
pub struct Invocation {
    pub command: CommandLine,
    pub stdin: Vec<u8>,
    pub timeout: Option<Duration>,
    /// Resident bytes, descendants included, above which the command is ended.
    pub max_memory: Option<u64>,
    /// The time between TERM and KILL.
    pub grace: Duration,
    /// How much of the start of standard output is kept. The rest is read and counted.
    pub max_stdout: usize,
    pub copies: Option<Copies>,
}

impl Invocation {
    pub const DEFAULT_GRACE: Duration = Duration::from_secs(2);

    /// No input, no time limit, and 1 MiB of output.
    pub fn new(command: CommandLine) -> Self {
        Self {
            command,
            stdin: Vec::new(),
            timeout: None,
            max_memory: None,
            grace: Self::DEFAULT_GRACE,
            max_stdout: 1 << 20,
            copies: None,
        }
    }
}

/// Files that receive every byte of the output, whatever the caps.
#[derive(Debug)]
pub struct Copies {
    pub stdout: File,
    pub stderr: File,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(ExitStatus),
    TimedOut(Duration),
    OutOfMemory(u64),
    Stopped,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => match (status.code(), status.signal().map(Signal::try_from)) {
                (Some(code), _) => write!(f, "exit status {code}"),
                (None, Some(Ok(signal))) => write!(f, "killed by {signal}"),
                (None, _) => write!(f, "killed by {status}"),
            },
            Self::TimedOut(limit) => write!(f, "timed out after {}", humantime::format_duration(*limit)),
            Self::OutOfMemory(limit) => write!(f, "used more than {} MiB of memory", limit >> 20),
            Self::Stopped => f.write_str("stopped"),
        }
    }
}

#[derive(Debug)]
pub struct Finished {
    pub ending: Ending,
    /// The start of standard output.
    pub stdout: Captured,
    /// The end of standard error.
    pub stderr: Captured,
}

impl Finished {
    /// Why the command did not succeed, with the end of its standard error; `None` after exit status 0.
    pub fn failure(&self) -> Option<String> {
        let succeeded = matches!(self.ending, Ending::Exited(status) if status.success());
        (!succeeded).then(|| self.stderr.explain(self.ending))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error(transparent)]
    Spawn(#[from] SpawnError),
    #[error("cannot keep the command's output: {0}")]
    Output(#[from] io::Error),
}

/// Runs a command until it exits, its time is up or `stop` resolves. Its whole group is gone afterwards, and is
/// killed at once if this future is dropped.
pub async fn run(invocation: Invocation, stop: impl Future<Output = ()>) -> Result<Finished, RunError> {
    let Invocation { command, stdin: input, timeout, max_memory, grace, max_stdout, copies } = invocation;
    let (mut group, Pipes { mut stdin, stdout, stderr }) = Group::spawn(&command)?;
    let (stdout_copy, stderr_copy) = copies.map(|copies| (copies.stdout, copies.stderr)).unzip();
    let mut stdout = Capture::head(stdout, max_stdout, stdout_copy);
    let mut stderr = Capture::tail(stderr, stderr_copy);

    let feed = async move {
        // A command is free to ignore its input.
        let _ = stdin.write_all(&input).await;
        Ok(())
    };
    let pipes = async { tokio::try_join!(feed, stdout.follow(), stderr.follow()) };
    let ending = tokio::select! {
        ending = watch(&mut group, timeout, max_memory, grace, stop) => ending?,
        Err(error) = pipes => return Err(error.into()),
    };
    drop(group);
    Ok(Finished { ending, stdout: stdout.take()?, stderr: stderr.take()? })
}

async fn watch(
    group: &mut Group,
    timeout: Option<Duration>,
    max_memory: Option<u64>,
    grace: Duration,
    stop: impl Future<Output = ()>,
) -> io::Result<Ending> {
    let timer = async {
        let Some(limit) = timeout else { return pending().await };
        tokio::time::sleep(limit).await;
        Ending::TimedOut(limit)
    };
    let id = group.id();
    let scales = async {
        let Some(limit) = max_memory else { return pending().await };
        memory::outgrows(id, limit).await;
        Ending::OutOfMemory(limit)
    };
    let ending = tokio::select! {
        biased;
        status = group.wait() => return status.map(Ending::Exited),
        ending = timer => ending,
        ending = scales => ending,
        () = stop => Ending::Stopped,
    };
    group.stop(grace).await;
    Ok(ending)
}
