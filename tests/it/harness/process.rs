use std::fs::{self, File};
use std::process::{ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use super::{eventually, scratch, within_patience};

/// The binary under test, with none of the developer's own settings. `WORKMESH_TEST_BINARY` names another build.
pub fn workmesh(args: &[&str]) -> Command {
    let mut command =
        Command::new(std::env::var_os("WORKMESH_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_workmesh").into()));
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy().to_uppercase();
        if (text.starts_with("WORKMESH_") && text != "WORKMESH_POSTGRES_BIN") || text.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command.args(args);
    command
}

/// Runs a command to its end, with `input` on its standard input.
pub async fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Output {
    let mut process = Process::spawn_with(command, Stdio::piped());
    let mut stdin = process.child.stdin.take().unwrap();
    // A command may rightly exit without reading.
    let _ = within_patience("the command reads its input", stdin.write_all(input.as_ref())).await;
    drop(stdin);
    process.wait().await
}

/// A program in the background. It is killed when dropped, and what it wrote is shown if the test is failing.
pub struct Process {
    child: Child,
    name: String,
    output: TempDir,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with(command, Stdio::null())
    }

    fn spawn_with(command: &mut Command, stdin: Stdio) -> Self {
        let output = scratch();
        let file = |name| File::create(output.path().join(name)).unwrap();
        let program = command.as_std();
        let name = format!("{:?} {:?}", program.get_program(), program.get_args().collect::<Vec<_>>());
        // SAFETY: one system call between fork and exec. It leaves no orphan when the test run itself is killed.
        unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) };
        let child = command.stdin(stdin).stdout(file("stdout")).stderr(file("stderr")).kill_on_drop(true).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot run {name}: {error} (see tests/needs.txt)"));
        Self { child, name, output }
    }

    pub fn pid(&self) -> i32 {
        self.child.id().expect("the process has been waited for").cast_signed()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid()), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub async fn wait(&mut self) -> Output {
        let status = within_patience(&format!("{} exits", self.name), self.child.wait()).await.unwrap();
        Output { status, stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Signals it, unless it has exited, and waits for it to.
    pub async fn end(&mut self, signal: Signal) -> Output {
        if !self.has_exited() {
            self.signal(signal);
        }
        self.wait().await
    }

    /// Waits until either stream holds `text`, and fails at once if the program exits without writing it.
    pub async fn wait_for(&mut self, text: &str) {
        eventually(&format!("{} writes {text:?}", self.name), async || {
            let has_exited = self.has_exited();
            let has_written = self.stdout().contains(text) || self.stderr().contains(text);
            assert!(has_written || !has_exited, "{} exited without writing {text:?}", self.name);
            has_written
        })
        .await;
    }

    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    fn read(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(stream)).unwrap()).into_owned()
    }

    /// Resident memory, in bytes.
    pub fn memory(&self) -> u64 {
        let pages = fs::read_to_string(format!("/proc/{}/statm", self.pid())).unwrap();
        pages.split(' ').nth(1).unwrap().parse::<u64>().unwrap() * 4096
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let output = self.stdout() + &self.stderr();
            let lines: Vec<_> = output.lines().collect();
            eprintln!("---- {} ----\n{}", self.name, lines[lines.len().saturating_sub(100)..].join("\n"));
        }
    }
}

#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Standard output, of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.status.success(), "{}\n{}\n{}", self.status, self.stdout, self.stderr);
        self.stdout
    }

    /// Standard error, of a command that must have failed.
    #[track_caller]
    pub fn failed(self) -> String {
        assert!(!self.status.success(), "succeeded:\n{}\n{}", self.stdout, self.stderr);
        self.stderr
    }

    /// A JSON value for each line of standard output, of a command that must have succeeded.
    #[track_caller]
    pub fn json_lines(self) -> Vec<Value> {
        self.ok().lines().map(|line| serde_json::from_str(line).expect(line)).collect()
    }
}

/// Whether a process exists and is not a zombie.
pub fn is_alive(pid: i32) -> bool {
    state_and_parent(pid).is_some_and(|(state, _)| state != "Z")
}

pub(super) fn children(parent: Pid) -> Vec<Pid> {
    let pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| state_and_parent(pid).is_some_and(|(_, of)| of == parent.as_raw())).map(Pid::from_raw).collect()
}

fn state_and_parent(pid: i32) -> Option<(String, i32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.to_owned(), fields.next()?.parse().ok()?))
}
