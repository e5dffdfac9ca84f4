//! One attempt at one job: find its file, send it through the stages, file it, and say how it went.

use std::sync::Arc;

use super::Pipeline;
use super::filer::Filing;
use super::files::Files;
use super::graph::{DONE, Target};
use super::stage::{Checkpoint, Ending};
use super::threads::briefly;
use super::work::{Case, Fault, SpooledFile};
use crate::model::{Json, Outcome, Span};
use crate::spool::{FAILED, FileRecord, Findings, Whereabouts};
use crate::worker::{Assignment, Report};

/// How long a job waits when the fault is not its own.
const SETUP_PAUSE: Span = Span::secs(5);

pub(super) struct Attempt {
    pub pipeline: Arc<Pipeline>,
    pub job: Assignment,
}

impl Attempt {
    pub async fn run(self) -> Report {
        let result = match &self.pipeline.files {
            Some(files) => self.with_file(files).await,
            None => self.without_file().await,
        };
        match result {
            Ok(Some(result)) => Outcome::Completed { result, flags: Vec::new() }.into(),
            Ok(None) => Report::release(Span::ZERO),
            Err(Fault::Final(reason)) => Report::give_up(reason),
            Err(Fault::Attempt(reason)) => Report::fail(reason),
            Err(Fault::Setup(reason)) => {
                self.pipeline.complain(&reason);
                Report::release(SETUP_PAUSE).because(reason)
            }
        }
    }

    /// The result, or `None` if the attempt was cut short.
    async fn without_file(&self) -> Result<Option<Json>, Fault> {
        let Some(Ending { case, terminal }) = self.pass_stages(None).await else { return Ok(None) };
        terminal.map(|_| Some(Json::of(&case.findings)))
    }

    async fn with_file(&self, files: &Files) -> Result<Option<Json>, Fault> {
        let record: FileRecord = self.job.payload.parse().map_err(|error| {
            Fault::Final(format!(
                "the job is not a file's: send files to /v1/pipelines/{}/files ({error})",
                files.pipeline
            ))
        })?;
        let (job, spool) = (self.job.id, files.opened().await);
        let hold = spool.holds().hold(&record.spool_name).await;
        let path = spool.path_of(&record.spool_name);
        let (whereabouts, record, hold) = briefly(move || (spool.recall(job.0, &record), record, hold)).await;
        match whereabouts? {
            Whereabouts::InSpool => {}
            Whereabouts::Filed(result) => return Ok(Some(Json(result))),
            Whereabouts::Gone => return Err(Fault::Final(format!("its file is gone: {}", record.spool_name.as_str()))),
        }

        let Some(Ending { case, terminal }) = self.pass_stages(Some(SpooledFile { path, record })).await else {
            return Ok(None);
        };
        let (terminal, error) = match terminal {
            Ok(terminal) => (terminal, None),
            Err(Fault::Final(reason)) => (FAILED.to_owned(), Some(reason)),
            // So that the file is in `failed/` by the time the job is seen to fail.
            Err(Fault::Attempt(reason)) if self.job.last_attempt => (FAILED.to_owned(), Some(reason)),
            Err(fault) => return Err(fault),
        };
        let (record, findings) = (case.file.expect("it came with one").record, case.findings);
        let filed =
            files.file_away(Filing { job, record, terminal, findings, error: error.clone(), _hold: hold }).await;
        match (error, filed) {
            // If the file could not be moved, the sweep tries again.
            (Some(reason), _) => Err(Fault::Final(reason)),
            (None, filed) => filed.transpose().map_err(|error| Fault::from(error).at("filing")),
        }
    }

    /// Runs the job from its checkpoint. `None` if it was stopped, or a stage was restarted under it.
    async fn pass_stages(&self, file: Option<SpooledFile>) -> Option<Ending> {
        let Checkpoint { next, outputs } = self.start();
        let (job, stop) = (&self.job, self.job.stop_token());
        let case =
            Case { job: job.id, attempt: job.attempt, payload: job.payload.clone(), file, findings: outputs, stop };
        let stage = match next {
            Target::Terminal(terminal) => return Some(Ending { case, terminal: Ok(terminal) }),
            Target::Stage(stage) => stage,
        };
        let passing = async { self.pipeline.stages.enter(&stage, case, Some(job.clone())).await.await.ok() };
        let stop = job.stop_token();
        let ending = stop.run_until_cancelled(passing).await.flatten()?;
        (ending.terminal.is_ok() || !stop.is_cancelled()).then_some(ending)
    }

    /// A checkpoint that names a place which the config no longer has is of no use, so the job starts again.
    fn start(&self) -> Checkpoint {
        let Pipeline { stages, files, first, .. } = &*self.pipeline;
        let checkpoint = self.job.checkpoint.as_ref().and_then(|saved| saved.parse::<Checkpoint>().ok());
        let usable = checkpoint.filter(|checkpoint| match (&checkpoint.next, files) {
            (Target::Stage(stage), _) => stages.has(stage),
            (Target::Terminal(terminal), Some(files)) => files.plan.layout.terminals.contains(terminal),
            (Target::Terminal(terminal), None) => terminal == DONE,
        });
        usable.unwrap_or_else(|| Checkpoint { next: Target::Stage(first.clone()), outputs: Findings::default() })
    }
}
