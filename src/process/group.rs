//! A child and all its descendants, as one process group.

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

use super::command_line::{CommandLine, SpawnError};
use super::guardian::Ward;

/// No event says that a group has emptied, so it is polled while it is being stopped.
const EMPTY_POLL: Duration = Duration::from_millis(5);

/// Dropping it kills every member.
pub(super) struct Group {
    leader: Child,
    id: Pid,
    _ward: Ward,
}

pub(super) struct Pipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

impl Group {
    pub fn spawn(line: &CommandLine) -> Result<(Self, Pipes), SpawnError> {
        Self::try_spawn(line).map_err(|cause| SpawnError::new(&line.program, cause))
    }

    fn try_spawn(line: &CommandLine) -> io::Result<(Self, Pipes)> {
        let ward = Ward::reserve()?;
        // No `pre_exec` hook: one would trade `posix_spawn` for a `fork`, whose cost grows with our memory.
        let mut leader = Command::from(line.to_command())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let id = Pid::from_raw(leader.id().expect("a child has an id until it is waited for").cast_signed());
        let protected = ward.protect(id);
        let pipes = Pipes {
            stdin: leader.stdin.take().expect("piped above"),
            stdout: leader.stdout.take().expect("piped above"),
            stderr: leader.stderr.take().expect("piped above"),
        };
        let group = Self { leader, id, _ward: ward };
        protected.map(|()| (group, pipes))
    }

    pub fn id(&self) -> Pid {
        self.id
    }

    /// Waits for the leader alone: what it left in the background does not hold up its job.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.leader.wait().await
    }

    pub fn has_exited(&mut self) -> bool {
        !matches!(self.leader.try_wait(), Ok(None))
    }

    /// Sends TERM, gives every member `grace` to leave, and then sends KILL.
    pub async fn stop(&mut self, grace: Duration) {
        self.signal(Signal::SIGTERM);
        // A stopped process acts on TERM only once it runs again.
        self.signal(Signal::SIGCONT);
        if tokio::time::timeout(grace, self.emptied()).await.is_err() {
            self.kill().await;
        }
    }

    pub async fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        // `Child::kill` also reaches a leader that has moved to another group. It fails only if that has gone.
        let _ = self.leader.kill().await;
    }

    async fn emptied(&mut self) {
        let _ = self.leader.wait().await;
        loop {
            reap_orphans(self.id, Some(WaitPidFlag::WNOHANG));
            if killpg(self.id, None).is_err() {
                return;
            }
            tokio::time::sleep(EMPTY_POLL).await;
        }
    }

    /// Says whether the group had any member.
    fn signal(&self, signal: Signal) -> bool {
        killpg(self.id, signal).is_ok()
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.signal(Signal::SIGKILL) && std::process::id() == 1 {
            let id = self.id;
            let _ = std::thread::Builder::new().spawn(move || reap_orphans(id, None));
        }
    }
}

/// As process 1 of a container we inherit a group's orphans, and nobody else would reap them.
fn reap_orphans(group: Pid, flags: Option<WaitPidFlag>) {
    let any_member = Pid::from_raw(-group.as_raw());
    while waitpid(any_member, flags).is_ok_and(|status| status != WaitStatus::StillAlive) {}
}
