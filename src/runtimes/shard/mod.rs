//! `workmesh shard`, the wrapper around every step of a run, on this machine and in a pod alike.
//!
//! It fetches the step's inputs, runs the user's command, stores the output and only then writes a marker: a shard
//! its own, and the finalizer the run's `SUCCESS.txt`. It never writes `FAILURE.txt`, as it may yet be retried.

mod journal;
mod transfer;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::journal::Journal;
use super::results::{Patience, Results};
use super::run_dir::{Manifest, RunDir, ShardMarker};
use crate::config::storage::{ResultsRoot, StorageConfig};
use crate::model::run::{ResultsPath, Step, StepState};
use crate::model::verdict::Marker;
use crate::process::{self, Copies, Invocation, Template};

/// Holds the runtime's `storage` settings as JSON.
pub const STORAGE_VARIABLE: &str = "WORKMESH_STORAGE";
/// In a command, stands for this very program, which need not be on the PATH of a checkout or an image.
pub const OWN_NAME: &str = "workmesh";
/// Starts the first line of standard output, before the process id.
pub const STARTED: &str = "started as process ";
/// The last line of standard output is this, or starts with `FAILED`.
pub const SUCCEEDED: &str = "succeeded";
pub const FAILED: &str = "failed: ";

/// The time that a stopped step has to record it, before it leaves regardless.
const TIME_TO_STOP: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub struct ShardArgs {
    /// The results root
    #[arg(long, value_parser = |text: &str| ResultsRoot::try_from(text.to_owned()))]
    results: ResultsRoot,
    /// The run's directory under the root
    #[arg(long)]
    run: ResultsPath,
    /// Which shard this is, from 0
    #[arg(long, env = "JOB_COMPLETION_INDEX", required_unless_present = "finalize")]
    index: Option<u32>,
    /// Be the run's finalizer, and not a shard
    #[arg(long)]
    finalize: bool,
    /// How often to try again after a failure
    #[arg(long, default_value_t = 0)]
    retries: u32,
    /// Where the step's files are kept while it runs [default: the temporary directory]
    #[arg(long)]
    scratch: Option<PathBuf>,
    /// The runtime's storage settings, as JSON
    #[arg(long, env = STORAGE_VARIABLE, hide_env_values = true, default_value = "{}")]
    storage: String,
    /// The command, with its placeholders still in it
    #[arg(last = true)]
    command: Vec<String>,
}

impl ShardArgs {
    /// Runs the step, and says on standard output how it went. The local runtime reads that.
    pub async fn run(self) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        println!("{STARTED}{}", std::process::id());
        let stop = CancellationToken::new();
        let stopped = async {
            terminate.recv().await;
            stop.cancel();
            tokio::time::sleep(TIME_TO_STOP).await;
            Err(anyhow!("stopped"))
        };
        let outcome = tokio::select! {
            outcome = self.run_with_retries(&stop) => outcome,
            outcome = stopped => outcome,
        };
        match &outcome {
            Ok(()) => println!("{SUCCEEDED}"),
            Err(error) => println!("{FAILED}{error:#}"),
        }
        outcome
    }

    async fn run_with_retries(self, stop: &CancellationToken) -> Result<()> {
        let storage: StorageConfig = serde_json::from_str(&self.storage).context(STORAGE_VARIABLE)?;
        let dir = RunDir { results: Results::open(&self.results, &storage, Patience::Long)?, path: self.run };
        let manifest = dir.manifest().await?.with_context(|| format!("there is no run at {}", dir.path))?;
        let step = Wrapper {
            step: self.index.filter(|_| !self.finalize).map_or(Step::Finalizer, Step::Shard),
            command: (!self.command.is_empty()).then(|| Template::parse(&self.command)).transpose()?,
            program: std::env::current_exe()?,
            scratch: self.scratch.unwrap_or_else(std::env::temp_dir),
            dir,
            manifest,
            stop,
        };
        for _ in 0..self.retries {
            let Err(error) = step.try_once().await else { return Ok(()) };
            stop.run_until_cancelled(tokio::time::sleep(RETRY_PAUSE)).await.ok_or(error)?;
        }
        step.try_once().await
    }
}

struct Wrapper<'a> {
    step: Step,
    command: Option<Template>,
    /// Read early: after an upgrade in place, the system's answer names a deleted file.
    program: PathBuf,
    scratch: PathBuf,
    dir: RunDir,
    manifest: Manifest,
    stop: &'a CancellationToken,
}

impl Wrapper<'_> {
    async fn try_once(&self) -> Result<()> {
        // A runtime may start a step again that has already succeeded.
        let is_marked = match self.step {
            Step::Shard(shard) => self.dir.shard_marker(shard).await?.is_some(),
            Step::Finalizer => self.dir.marker().await? == Marker::Success,
        };
        if is_marked {
            return Ok(());
        }

        let scratch = tempfile::tempdir_in(&self.scratch).context("cannot make a scratch directory")?;
        let progress_file = scratch.path().join("progress");
        let mut journal = Journal::open(&self.dir, self.step).await?;
        let (copies, logging) = journal.intake()?;
        let outcome = journal.update_during(&progress_file, self.work(scratch.path(), &progress_file, copies)).await;
        logging.await??;

        let marker = match outcome {
            Ok(marker) => marker,
            Err(error) => {
                let state = if self.stop.is_cancelled() { StepState::Stopped } else { StepState::Failed };
                // The command's error is worth more than one about recording it.
                let _ = journal.close(state, Some(format!("{error:#}"))).await;
                return Err(error);
            }
        };
        journal.close(StepState::Completed, None).await?;
        Ok(match self.step {
            Step::Shard(shard) => self.dir.mark_shard(shard, &marker).await,
            Step::Finalizer => self.dir.mark_success().await,
        }?)
    }

    async fn work(&self, scratch: &Path, progress_file: &Path, copies: Copies) -> Result<ShardMarker> {
        let (input, output) = (scratch.join("input"), scratch.join("output"));
        std::fs::create_dir(&input)?;
        std::fs::create_dir(&output)?;
        self.unless_stopped(self.fetch(&input)).await?;

        if let Some(command) = &self.command {
            let mut line = command
                .render(&self.manifest.payload.0, None)?
                .for_job(self.manifest.job_id, self.manifest.attempt)
                .env("WORKMESH_SHARDS", self.manifest.shards.to_string())
                .env("WORKMESH_INPUT_DIR", &input)
                .env("WORKMESH_OUTPUT_DIR", &output)
                .env("WORKMESH_PROGRESS_FILE", progress_file);
            if let Step::Shard(shard) = self.step {
                line = line.env("WORKMESH_SHARD", shard.to_string());
            }
            if line.program == OWN_NAME {
                line.program = self.program.clone().into();
            }
            let stdin = format!("{}\n", self.manifest.payload.text()).into_bytes();
            let invocation = Invocation { stdin, max_stdout: 0, copies: Some(copies), ..Invocation::new(line) };
            if let Some(failure) = process::run(invocation, self.stop.cancelled()).await?.failure() {
                bail!(failure);
            }
        }
        Ok(ShardMarker { files: self.unless_stopped(transfer::store_output(&self.dir, self.step, &output)).await? })
    }

    async fn fetch(&self, input: &Path) -> Result<()> {
        match self.step {
            Step::Shard(_) => transfer::fetch_inputs(&self.dir, &self.manifest.inputs, input).await,
            Step::Finalizer => {
                transfer::gather_shards(&self.dir, self.manifest.shards, self.command.is_some().then_some(input)).await
            }
        }
    }

    async fn unless_stopped<T>(&self, transfer: impl Future<Output = Result<T>>) -> Result<T> {
        self.stop.run_until_cancelled(transfer).await.context("stopped")?
    }
}
