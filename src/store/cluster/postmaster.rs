//! Starts, watches and stops the cluster's main process.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, ChildStderr, Command};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::Cluster;
use super::home::Tenancy;

const SOCKET: &str = ".s.PGSQL.5432";
/// Among a postmaster's options, the sign that we started it.
const OUR_MARK: &str = "--cluster_name=workmesh";
/// On the command line, where no file can override them: the promises rest on these.
const FIXED_SETTINGS: [&str; 5] =
    [OUR_MARK, "--port=5432", "--listen_addresses=", "--fsync=on", "--full_page_writes=on"];
const POLL: Duration = Duration::from_millis(10);
const EVICTION_TIMEOUT: Duration = Duration::from_secs(120);

/// A running PostgreSQL. Dropping it begins a shutdown.
#[derive(Debug)]
pub struct Postmaster {
    process: Child,
    last_complaint: JoinHandle<String>,
}

impl Cluster {
    /// Starts PostgreSQL, with `options` after its usual ones, and waits until it takes connections. After a crash
    /// that is as long as replaying its log takes. Call this on a thread that lasts as long as PostgreSQL should.
    pub async fn start(&self, options: &[String]) -> anyhow::Result<Postmaster> {
        let tenancy = self.evict_predecessor().await?;
        self.remove_stale_pid_files().await;
        let mut command = Command::from(tenancy.command(&self.program("postgres")));
        command.arg("-D").arg(tenancy.path().join("data")).arg("-k").arg(tenancy.path());
        command.args(FIXED_SETTINGS).args(options).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut process = command.spawn().with_context(|| format!("cannot run {:?}", self.program("postgres")))?;
        drop(tenancy);

        let last_complaint = tokio::spawn(relay_log(process.stderr.take().expect("piped above")));
        let mut postmaster = Postmaster { process, last_complaint };
        let pid = postmaster.pid();
        while !self.pid_file().is_some_and(|file| Some(file.pid) == pid && file.is_ready) {
            if timeout(POLL, postmaster.process.wait()).await.is_ok() {
                return Err(postmaster.exited().await);
            }
        }
        Ok(postmaster)
    }

    /// Shuts down the postmaster that a killed server left behind, and waits for the last of its processes.
    async fn evict_predecessor(&self) -> anyhow::Result<Tenancy<'_>> {
        let deadline = Instant::now() + EVICTION_TIMEOUT;
        let mut was_told = false;
        while Instant::now() < deadline {
            if let Some(tenancy) = self.home.occupy()? {
                return Ok(tenancy);
            }
            // Only a postmaster answers on the socket, so then the id in its file is not one that was reused.
            if !was_told
                && self.answers().await
                && let Some(PidFile { pid, .. }) = self.pid_file()
            {
                tracing::info!(%pid, "stopping the PostgreSQL that an earlier server left running");
                was_told = kill(pid, Signal::SIGINT).is_ok();
            }
            sleep(POLL).await;
        }
        bail!("processes of an earlier PostgreSQL are still using {}", self.data().display())
    }

    /// PostgreSQL believes its files as long as any process has the id in them, as one may after a reboot or in a new
    /// container. We hold the lock, so we know better, unless it was started by hand.
    async fn remove_stale_pid_files(&self) {
        let was_ours =
            fs::read_to_string(self.data().join("postmaster.opts")).is_ok_and(|line| line.contains(OUR_MARK));
        if was_ours && !self.answers().await {
            let _ = fs::remove_file(self.data().join("postmaster.pid"));
            let _ = fs::remove_file(self.home.path().join(format!("{SOCKET}.lock")));
        }
    }

    async fn answers(&self) -> bool {
        UnixStream::connect(self.home.socket_directory().join(SOCKET)).await.is_ok()
    }

    fn pid_file(&self) -> Option<PidFile> {
        let text = fs::read_to_string(self.data().join("postmaster.pid")).ok()?;
        let pid = text.lines().next()?.parse().ok().filter(|&pid| pid > 1)?;
        let is_ready = matches!(text.lines().nth(7).map(str::trim), Some("ready" | "standby"));
        Some(PidFile { pid: Pid::from_raw(pid), is_ready })
    }
}

struct PidFile {
    pid: Pid,
    is_ready: bool,
}

impl Postmaster {
    /// `None` once it has exited.
    pub fn pid(&self) -> Option<Pid> {
        self.process.id().map(|pid| Pid::from_raw(pid.cast_signed()))
    }

    /// Waits for PostgreSQL to exit unasked, and says why it did.
    pub async fn exited(&mut self) -> anyhow::Error {
        let status = match self.process.wait().await {
            Ok(status) => status,
            Err(error) => return error.into(),
        };
        // A backend that outlives the postmaster keeps the pipe open.
        let complaint = timeout(Duration::from_secs(1), &mut self.last_complaint).await;
        anyhow!("PostgreSQL stopped ({status}) {}", complaint.ok().and_then(Result::ok).unwrap_or_default())
    }

    /// PostgreSQL's fast shutdown: ends the sessions, writes a checkpoint and exits.
    pub async fn stop(mut self) {
        self.interrupt();
        let _ = self.process.wait().await;
    }

    fn interrupt(&self) {
        if let Some(pid) = self.pid() {
            let _ = kill(pid, Signal::SIGINT);
        }
    }
}

impl Drop for Postmaster {
    fn drop(&mut self) {
        self.interrupt();
    }
}

/// Passes PostgreSQL's log on to ours, and returns its last complaint.
async fn relay_log(stderr: ChildStderr) -> String {
    let mut lines = BufReader::new(stderr).split(b'\n');
    let mut complaint = String::new();
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line);
        if line.starts_with("PANIC:") || line.starts_with("WARNING:") || line.contains("terminated by signal") {
            tracing::warn!("PostgreSQL: {line}");
        } else {
            tracing::debug!("PostgreSQL: {line}");
        }
        if ["FATAL:", "PANIC:", "postgres:"].iter().any(|severity| line.contains(severity)) {
            complaint = line.into_owned();
        }
    }
    complaint
}
