//! Moves files into the terminal directories. There is one, so no two files race for a name, and whatever arrives
//! during one flush shares the next.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::crew::{Crew, Take, Worker};
use super::files::Files;
use super::threads::blocking;
use crate::model::{JobId, Json};
use crate::spool::{Departure, FileRecord, Findings, Hold};
use crate::supervision::{Child, Reply};

const BATCH: usize = 128;
/// A batch costs three flushes and a commit, whatever its size. While more files are on their way, they get up to
/// this long to gather.
const GATHER: Duration = Duration::from_millis(8);

pub struct Filing {
    pub job: JobId,
    pub record: FileRecord,
    pub terminal: String,
    pub findings: Findings,
    pub error: Option<String>,
    /// Kept until the file has moved, even if the sender stops waiting.
    pub _hold: Hold,
}

pub struct Filer(Arc<Files>);

pub fn child(parent: &str, files: &Arc<Files>) -> Child {
    let shared = files.clone();
    Child::actor(format!("{parent}/filer"), &files.filer, move || {
        Crew::new(shared.filer.clone(), vec![Filer(shared.clone())])
    })
}

impl Files {
    /// The job's result, or `None` if the filer was restarted, and may or may not have moved the file.
    pub(super) async fn file_away(&self, filing: Filing) -> Option<io::Result<Json>> {
        let (reply, filed) = oneshot::channel();
        self.filer.send(Take((filing, reply))).await;
        filed.await.ok()
    }
}

impl Worker for Filer {
    type Task = (Filing, Reply<io::Result<Json>>);

    const FINISHES: bool = true;

    fn is_full(&self, batch: &[Self::Task]) -> bool {
        batch.len() >= BATCH
    }

    async fn work(&mut self, batch: Vec<Self::Task>) {
        let (files, spool) = (self.0.clone(), self.0.opened().await);
        blocking(move || {
            // A restarted filer may find its predecessor's last batch still running.
            let _alone = files.filing.lock();
            let departures: Vec<_> = batch.iter().map(|(filing, _)| filing.departure()).collect();
            let results = spool.file_away(&departures);
            for ((filing, reply), result) in batch.into_iter().zip(results) {
                if result.is_ok() {
                    files.count_filed(&filing.terminal);
                }
                drop(reply.send(result.map(Json)));
            }
        })
        .await;
        self.gather().await;
    }
}

impl Filer {
    async fn gather(&self) {
        let (began, Self(files)) = (Instant::now(), self);
        while began.elapsed() < GATHER && files.filer.vitals().depth() < BATCH.min(files.spooled() as usize) {
            tokio::time::sleep(GATHER / 8).await;
        }
    }
}

impl Filing {
    fn departure(&self) -> Departure<'_> {
        let Self { job, record, terminal, findings, error, .. } = self;
        Departure { job: job.0, record, terminal, findings, error: error.as_deref() }
    }
}
