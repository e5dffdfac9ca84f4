//! A step's log and status, which are copied to storage while it runs.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use crate::model::run::{Step, StepState, StepStatus};
use crate::process::Copies;
use crate::runtimes::results::StorageError;
use crate::runtimes::run_dir::RunDir;

const MAX_LOG_BYTES: usize = 1 << 20;
const CUT_NOTICE: &[u8] = b"[workmesh: earlier output was dropped]\n";
/// Updates start quick for whoever is watching, and slow down so that a long step costs few requests.
const FIRST_UPDATE: Duration = Duration::from_millis(250);
const SLOWEST_UPDATE: Duration = Duration::from_secs(5);

/// The end of everything that the command printed.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Tail>>);

#[derive(Default)]
struct Tail {
    bytes: VecDeque<u8>,
    total: usize,
}

impl Log {
    fn append(&self, bytes: &[u8]) {
        let mut tail = self.0.lock();
        tail.total += bytes.len();
        tail.bytes.extend(bytes);
        let excess = tail.bytes.len().saturating_sub(MAX_LOG_BYTES);
        tail.bytes.drain(..excess);
    }

    fn total(&self) -> usize {
        self.0.lock().total
    }

    fn contents(&self) -> Vec<u8> {
        let tail = self.0.lock();
        let (front, back) = tail.bytes.as_slices();
        [if tail.total > MAX_LOG_BYTES { CUT_NOTICE } else { &[] }, front, back].concat()
    }
}

/// Also repeats the output on our standard error, for `kubectl logs`.
impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes);
        let _ = io::stderr().write_all(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Journal<'a> {
    dir: &'a RunDir,
    step: Step,
    log: Log,
    status: StepStatus,
}

impl<'a> Journal<'a> {
    /// Carries on from an earlier try, whose log says why there is another.
    pub async fn open(dir: &'a RunDir, step: Step) -> Result<Self, StorageError> {
        let (tries, log) = (dir.status(step).await?.tries + 1, Log::default());
        if tries > 1 {
            log.append(&dir.log(step, MAX_LOG_BYTES + CUT_NOTICE.len()).await?);
            log.append(format!("[workmesh: try {tries}]\n").as_bytes());
        }
        let started_at = Some(Timestamp::now());
        let status = StepStatus { state: StepState::Running, tries, started_at, ..StepStatus::default() };
        dir.write_status(step, &status).await?;
        Ok(Self { dir, step, log, status })
    }

    /// Files whose content goes to the log, and a task that ends once they are closed and drained.
    pub fn intake(&self) -> io::Result<(Copies, JoinHandle<io::Result<u64>>)> {
        let (mut reader, writer) = io::pipe()?;
        let (stdout, mut log) = (File::from(OwnedFd::from(writer)), self.log.clone());
        let copies = Copies { stderr: stdout.try_clone()?, stdout };
        Ok((copies, tokio::task::spawn_blocking(move || io::copy(&mut reader, &mut log))))
    }

    /// Publishes what has changed until `work` is done. A failed update is left to the next one.
    pub async fn update_during<T>(&mut self, progress_file: &Path, work: impl Future<Output = T>) -> T {
        let (ended, mut has_ended) = tokio::sync::oneshot::channel::<()>();
        let work = async {
            let _ended = ended;
            work.await
        };
        // An update under way is seen through, or it could land after the final status.
        let updates = async {
            let (mut pause, mut published) = (FIRST_UPDATE, 0);
            while tokio::time::timeout(pause, &mut has_ended).await.is_err() {
                pause = pause.mul_f64(1.5).min(SLOWEST_UPDATE);
                let total = self.log.total();
                if total != published && self.dir.write_log(self.step, self.log.contents()).await.is_ok() {
                    published = total;
                }
                if let Some(progress) = read_progress(progress_file).filter(|&now| Some(now) != self.status.progress) {
                    self.status.progress = Some(progress);
                    let _ = self.dir.write_status(self.step, &self.status).await;
                }
            }
        };
        tokio::join!(work, updates).0
    }

    pub async fn close(mut self, state: StepState, error: Option<String>) -> Result<(), StorageError> {
        if let Some(cause) = error.as_ref().and_then(|error| error.lines().next()) {
            self.log.append(format!("[workmesh: {cause}]\n").as_bytes());
        }
        let progress = if state == StepState::Completed { Some(1.0) } else { self.status.progress };
        self.status = StepStatus { state, progress, error, ended_at: Some(Timestamp::now()), ..self.status };
        self.dir.write_log(self.step, self.log.contents()).await?;
        self.dir.write_status(self.step, &self.status).await
    }
}

fn read_progress(file: &Path) -> Option<f64> {
    let text = std::fs::read_to_string(file).ok()?;
    text.split_whitespace().next_back()?.parse().ok().filter(|fraction| (0.0..=1.0).contains(fraction))
}
