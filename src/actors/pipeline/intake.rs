//! Takes files in: flushes and names them, then records their jobs. What arrives during one batch shares the next.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::crew::{Crew, Take, Worker};
use super::files::{Files, Reservation, disk_problem};
use super::threads::blocking;
use crate::actors::Mesh;
use crate::actors::queue::Wake;
use crate::api::{Code, Enqueued, Problem};
use crate::model::{JobId, Json};
use crate::spool::{Arrival, FileRecord, Spool};
use crate::store::NewFile;
use crate::supervision::{Child, Reply};

const BATCH: usize = 128;
const TRY_AGAIN: Duration = Duration::from_millis(500);

type Answer = Result<Enqueued, Problem>;

pub struct Admission {
    arrival: Arrival,
    /// Its name comes from a key, so it may have been taken before.
    is_keyed: bool,
    room: Option<Reservation>,
    reply: Reply<Answer>,
}

pub struct Intake {
    files: Arc<Files>,
    mesh: Mesh,
}

pub fn child(parent: &str, files: &Arc<Files>, mesh: &Mesh) -> Child {
    let (shared, mesh) = (files.clone(), mesh.clone());
    Child::actor(format!("{parent}/intake"), &files.intake, move || {
        Crew::new(shared.intake.clone(), vec![Intake { files: shared.clone(), mesh: mesh.clone() }])
    })
}

impl Files {
    /// Succeeds once the file and its job are both on disk.
    pub(super) async fn admit(&self, arrival: Arrival, is_keyed: bool, room: Option<Reservation>) -> Answer {
        let (reply, answer) = oneshot::channel();
        let admitted = async {
            self.intake.send(Take(Admission { arrival, is_keyed, room, reply })).await;
            answer.await.unwrap_or_else(|_| Err(Problem::new(Code::Restarting, "the pipeline is restarting")))
        };
        let mut stalled = self.stalled.subscribe();
        let stalled = async { stalled.wait_for(Option::is_some).await.ok().and_then(|problem| problem.clone()) };
        tokio::select! {
            biased;
            Some(problem) = stalled => Err(problem),
            answer = admitted => answer,
        }
    }
}

impl Worker for Intake {
    type Task = Admission;

    const FINISHES: bool = true;

    fn is_full(&self, batch: &[Admission]) -> bool {
        batch.len() >= BATCH
    }

    async fn work(&mut self, mut batch: Vec<Admission>) {
        batch.retain(|admission| !admission.reply.is_closed());
        let spool = self.files.opened().await;
        // Held from before the look at the records until the new ones are committed, or the sweep would adopt the files.
        let holds = Vec::from_iter(batch.iter().map(|new| spool.holds().try_hold(&new.arrival.record.spool_name)));
        let taken = self.taken_before(&batch).await;
        let (mut arrivals, mut rooms, mut waiting) = (Vec::new(), Vec::new(), Vec::new());
        for (place, Admission { arrival, room, reply, .. }) in batch.into_iter().enumerate() {
            match (taken.as_ref().map(|taken| taken[place]), &holds[place]) {
                (Err(problem), _) => drop(reply.send(Err(problem.clone()))),
                (Ok(Some(id)), _) => drop(reply.send(Ok(Enqueued { id, duplicate: true }))),
                (_, None) => drop(reply.send(Err(Problem::new(Code::Busy, "a file with this key is being taken")))),
                _ => {
                    waiting.push((reply, arrival.found_at()));
                    arrivals.push(arrival);
                    rooms.push(room);
                }
            }
        }
        if arrivals.is_empty() {
            return;
        }
        let admitted = blocking({
            let spool = spool.clone();
            move || spool.admit(arrivals)
        })
        .await;
        drop(rooms);

        let mut jobs = self.record_all(&Vec::from_iter(admitted.iter().flatten())).await.into_iter();
        for (record, (reply, found_at)) in admitted.into_iter().zip(waiting) {
            let answer = match record {
                Err(error) => Err(disk_problem(error)),
                Ok(record) => match jobs.next().expect("an answer for each file") {
                    Ok(id) => Ok(Enqueued { id, duplicate: false }),
                    Err(refusal) => Err(turn_away(spool.clone(), record, found_at, refusal).await),
                },
            };
            drop(reply.send(answer));
        }
    }
}

impl Intake {
    async fn taken_before(&self, batch: &[Admission]) -> Result<Vec<Option<JobId>>, Problem> {
        if !batch.iter().any(|admission| admission.is_keyed) {
            return Ok(vec![None; batch.len()]);
        }
        let names = Vec::from_iter(batch.iter().map(|admission| admission.arrival.record.spool_name.as_str()));
        let found = self.files.recognize(self.mesh.store(), &names).await?;
        Ok(found.into_iter().map(|found| Some(found?.id)).collect())
    }

    /// A queue that has no room for them all may have room for some.
    async fn record_all(&self, records: &[&FileRecord]) -> Vec<Result<JobId, Problem>> {
        if let Ok(ids) = self.record(records).await {
            return ids.into_iter().map(Ok).collect();
        }
        let mut answers = Vec::new();
        for record in records {
            answers.push(self.record(&[record]).await.map(|ids| ids[0]));
        }
        answers
    }

    /// Fails only if the queue is full. Any other error leaves the outcome unknown, so it tries until it knows,
    /// and meanwhile new files are refused.
    async fn record(&self, records: &[&FileRecord]) -> Result<Vec<JobId>, Problem> {
        let Files { pipeline, stalled, .. } = &*self.files;
        let new = Vec::from_iter(records.iter().map(|record| NewFile {
            name: record.spool_name.as_str(),
            payload: Json::of(record),
            size: record.size,
            sha256: &record.sha256,
            source: record.origin.source_path.as_ref().unwrap_or(&record.origin.original_name),
        }));
        let recorded = loop {
            match self.mesh.store().take_files(pipeline, &new).await {
                Err(problem) if problem.code != Code::QueueFull => drop(stalled.send_replace(Some(problem))),
                recorded => break recorded,
            }
            tokio::time::sleep(TRY_AGAIN).await;
        };
        stalled.send_if_modified(|problem| problem.take().is_some());
        if let Some(&id) = recorded.iter().flatten().min() {
            self.mesh.queues().wake(pipeline, Wake::Ready { priority: 0, id });
        }
        recorded
    }
}

async fn turn_away(spool: Arc<Spool>, record: FileRecord, found_at: Option<PathBuf>, why: Problem) -> Problem {
    // If this fails the file stays in the spool, where the sweep finds it.
    blocking(move || spool.turn_away(&record.spool_name, found_at.as_deref())).await.ok();
    why
}
