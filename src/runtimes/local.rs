//! Runs as detached processes on this machine.
//!
//! Each step has a record: a file that is locked before the step starts and is then its standard output. The kernel
//! drops the lock when the process ends, however it ends. So the lock, and never a pid, says that a step is alive,
//! to this server or to one started later, and a pid is used only while its lock is held.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::mem::{Discriminant, discriminant};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{Stream, StreamExt, stream};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;

use super::launch::{Recipe, Stage, Target};
use super::shard::{FAILED, STARTED, STORAGE_VARIABLE, SUCCEEDED};
use crate::model::JobId;
use crate::model::run::{RuntimeId, Step};
use crate::model::verdict::Observed;
use crate::process::CommandLine;

/// A process that we did not start sends us no signal when it ends, so the records are polled.
const POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub struct Local(Arc<Settings>);

#[derive(Debug)]
struct Settings {
    /// Holds a directory of records for each run.
    records: PathBuf,
    /// Commands run here, so that their paths are relative to the config file like any other.
    working_dir: PathBuf,
    /// Read at start-up: after an upgrade in place, the system's answer names a deleted file.
    program: PathBuf,
    recipe: Recipe,
    retries: u32,
    /// Keeps a removal from deleting the record of a step that is just starting.
    changing: Mutex<()>,
}

enum Record {
    NotStarted,
    /// The pid is missing for the first instant.
    Alive(Option<Pid>),
    Succeeded,
    Failed(String),
    /// Killed outright, or ended by a reboot.
    Vanished,
}

impl Local {
    pub fn new(records: PathBuf, working_dir: PathBuf, recipe: Recipe, retries: u32) -> Result<Self> {
        Ok(Self(Arc::new(Settings {
            records,
            working_dir,
            program: std::env::current_exe()?,
            recipe,
            retries,
            changing: Mutex::new(()),
        })))
    }

    /// Starts those steps of the stage that have never been started.
    pub async fn launch(&self, run: &Target, stage: Stage) -> Result<()> {
        self.blocking(run, move |settings, run, dir| {
            let _changing = settings.changing.lock();
            fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            match stage {
                Stage::Shards => (0..run.shards).try_for_each(|shard| settings.start(run, dir, Step::Shard(shard))),
                Stage::Finalizer => settings.start(run, dir, Step::Finalizer),
            }
        })
        .await
    }

    pub async fn observe(&self, run: &Target) -> Result<Observed> {
        self.blocking(run, |_, run, dir| observe(dir, run.shards)).await
    }

    /// Asks the run's processes to stop. Once none is left, removes its records and returns true.
    pub async fn remove(&self, run: &Target) -> Result<bool> {
        self.blocking(run, |settings, run, dir| {
            let _changing = settings.changing.lock();
            let mut any_alive = false;
            for (_, record) in records(dir, run.shards)? {
                any_alive |= matches!(record, Record::Alive(_));
                if let Record::Alive(Some(pid)) = record {
                    // It may have ended since. One that was suspended acts on TERM only after CONT.
                    let _ = kill(pid, Signal::SIGTERM).and_then(|()| kill(pid, Signal::SIGCONT));
                }
            }
            if !any_alive && dir.exists() {
                fs::remove_dir_all(dir)?;
            }
            Ok(!any_alive)
        })
        .await
    }

    /// The jobs whose runs have changed, without end.
    pub fn changes(&self) -> impl Stream<Item = JobId> + use<> {
        let poll = |(settings, before): (Arc<Settings>, Survey)| async move {
            tokio::time::sleep(POLL).await;
            let records = settings.records.clone();
            let now = tokio::task::spawn_blocking(move || survey(&records)).await.unwrap_or_default();
            let changed = now.iter().filter(|&(run, state)| before.get(run) != Some(state));
            let jobs: Vec<_> = changed.map(|((job, _), _)| *job).collect();
            Some((stream::iter(jobs), (settings, now)))
        };
        stream::unfold((self.0.clone(), Survey::new()), poll).flatten()
    }

    async fn blocking<T: Send + 'static>(
        &self,
        run: &Target,
        work: impl FnOnce(&Settings, &Target, &Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (settings, run) = (self.0.clone(), run.clone());
        let dir = settings.records.join(format!("{}.{}.{}", run.job, run.id, run.shards));
        let work = move || work(&settings, &run, &dir).with_context(|| dir.display().to_string());
        tokio::task::spawn_blocking(work).await?
    }
}

impl Settings {
    fn start(&self, run: &Target, dir: &Path, step: Step) -> io::Result<()> {
        let Some(mut record) = claim_record(&dir.join(step.to_string()))? else { return Ok(()) };
        let mut flags = vec![format!("--retries={}", self.retries), format!("--scratch={}", dir.display())];
        let stage = match step {
            Step::Shard(shard) => {
                flags.push(format!("--index={shard}"));
                Stage::Shards
            }
            Step::Finalizer => Stage::Finalizer,
        };
        let line = CommandLine::new(&self.program).args(self.recipe.arguments(run, stage, flags));
        let line = line.env(STORAGE_VARIABLE, &self.recipe.storage).dir(&self.working_dir);
        let mut command = tokio::process::Command::from(line.to_command());
        command.stdin(Stdio::null()).stdout(record.try_clone()?).stderr(Stdio::null());
        // SAFETY: `setsid` is async-signal-safe. A session of its own keeps our terminal's signals from the step.
        unsafe { command.pre_exec(|| Ok(nix::unistd::setsid().map(drop)?)) };
        // Tokio reaps a child whose handle was dropped.
        command.spawn()?;
        // A step that dies before its first word must not pass for one that was never started.
        record.write_all(b"\n")
    }
}

/// Names this machine, for as long as `home` lasts. A host name alone may be shared, or change.
pub fn machine(home: &Path) -> Result<String> {
    let file = home.join("machine");
    let name = || {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(home)?;
        let mut fresh = tempfile::NamedTempFile::new_in(home)?;
        write!(fresh, "{}-{:08x}", nix::unistd::gethostname()?.display(), rand::random::<u32>())?;
        fresh.as_file().sync_all()?;
        // This fails if the machine has a name already, which is the one to read.
        let _ = fresh.persist_noclobber(&file);
        fs::read_to_string(&file)
    };
    name().with_context(|| format!("cannot write {}", file.display()))
}

/// The locked record of a step that has never been started.
fn claim_record(path: &Path) -> io::Result<Option<File>> {
    let record = File::options().create(true).append(true).open(path)?;
    loop {
        let locked = record.try_lock();
        match locked {
            _ if record.metadata()?.len() > 0 => return Ok(None),
            // Held by someone who is reading it, or by a step about to write its first line.
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
            locked => return Ok(locked.map(|()| Some(record))?),
        }
    }
}

fn read_record(path: &Path) -> io::Result<Record> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Record::NotStarted),
        file => file?,
    };
    // The lock comes first: once it is free, the text is final.
    let alive = match file.try_lock_shared() {
        Ok(()) => false,
        Err(TryLockError::WouldBlock) => true,
        Err(TryLockError::Error(error)) => return Err(error),
    };
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let (pid, ending) = text.split_once(STARTED).and_then(|(_, rest)| rest.split_once('\n')).unwrap_or_default();
    Ok(match ending.trim() {
        _ if alive => Record::Alive(pid.parse().ok().filter(|&pid| pid > 1).map(Pid::from_raw)),
        _ if text.is_empty() => Record::NotStarted,
        SUCCEEDED => Record::Succeeded,
        ending => ending.strip_prefix(FAILED).map_or(Record::Vanished, |error| Record::Failed(error.into())),
    })
}

/// The shards' records, and then the finalizer's.
fn records(dir: &Path, shards: u32) -> io::Result<Vec<(Step, Record)>> {
    let steps = (0..shards).map(Step::Shard).chain([Step::Finalizer]);
    steps.map(|step| Ok((step, read_record(&dir.join(step.to_string()))?))).collect()
}

fn observe(dir: &Path, shards: u32) -> io::Result<Observed> {
    let records = records(dir, shards)?;
    let (shards, finalizer) = records.split_at(shards as usize);
    let finalizing = !matches!(finalizer, [(_, Record::NotStarted)]);
    let current = if finalizing { finalizer } else { shards };
    let any = |test: fn(&Record) -> bool| current.iter().any(|(_, record)| test(record));
    let failure = current.iter().find_map(|(step, record)| match record {
        Record::Failed(error) => Some(format!("{step} failed: {error}")),
        _ => None,
    });
    Ok(match failure {
        Some(failure) => Observed::Failed(failure),
        None if any(|record| matches!(record, Record::NotStarted)) => Observed::NeverLaunched,
        None if any(|record| matches!(record, Record::Alive(_))) => Observed::Active(None),
        None if any(|record| matches!(record, Record::Vanished)) => Observed::Gone,
        None if finalizing => Observed::Finished,
        None => Observed::ShardsDone,
    })
}

/// What each run on this machine is doing.
type Survey = HashMap<(JobId, RuntimeId), Discriminant<Observed>>;

/// Only a hint to look closer, so what cannot be read is left to the sweep.
fn survey(records: &Path) -> Survey {
    let look = |dir: PathBuf| {
        let [job, id, shards] = dir.file_name()?.to_str()?.split('.').collect::<Vec<_>>()[..] else { return None };
        let observed = observe(&dir, shards.parse().ok()?).ok()?;
        Some(((job.parse().ok()?, id.parse().ok()?), discriminant(&observed)))
    };
    fs::read_dir(records).into_iter().flatten().filter_map(|entry| look(entry.ok()?.path())).collect()
}
