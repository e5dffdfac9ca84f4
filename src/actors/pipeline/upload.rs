//! Writes an upload into the spool as it comes, a piece at a time.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};

use super::files::{Files, Reservation, disk_problem};
use super::threads::by_size;
use crate::api::{Enqueued, Problem, Upload};
use crate::spool::{Arrival, Incoming, Origin, Spool, SpoolName};

/// How much is gathered for each trip to the blocking pool. An upload holds no more memory than about this.
const PIECE: usize = 512 * 1024;
/// A sender that has gone silent must not keep its room for ever.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const LONGEST_FIELD: usize = 8 * 1024;

/// A whole upload. Dropping it leaves nothing behind.
pub struct Received {
    arrival: Arrival,
    is_keyed: bool,
    room: Reservation,
}

impl Files {
    /// Reads none of `body` unless there is room for `size` bytes, or for a file at all where that is unknown.
    pub async fn receive<E: ToString>(
        self: &Arc<Self>,
        upload: Upload,
        size: Option<u64>,
        mut body: impl Stream<Item = Result<Bytes, E>> + Unpin,
    ) -> Result<Received, Problem> {
        let (name, origin, is_keyed) = describe(upload)?;
        self.check_size(size.unwrap_or(0))?;
        let room = self.reserve(size.unwrap_or(0)).await?;
        let mut draft = Draft { files: self.clone(), spool: self.spool().await?, file: None, piece: Vec::new() };
        let (mut received, mut written) = (0, 0);
        while let Some(chunk) = next_chunk(&mut body).await? {
            received += chunk.len();
            self.check_size(received as u64)?;
            draft.piece.push(chunk);
            if received - written >= PIECE {
                written = received;
                let write = move || draft.write().map(|file| Draft { file: Some(file), ..draft });
                draft = by_size(received as u64, write).await.map_err(disk_problem)?;
            }
        }
        let finish = move || draft.write()?.finish(name, origin);
        let arrival = by_size(received as u64, finish).await.map_err(disk_problem)?;
        Ok(Received { arrival, is_keyed, room })
    }

    pub async fn accept(&self, Received { arrival, is_keyed, room }: Received) -> Result<Enqueued, Problem> {
        self.admit(arrival, is_keyed, Some(room)).await
    }

    /// The most files that one request can bring, since all must be in before any is taken.
    pub fn most_at_once(&self) -> usize {
        self.plan.max_spool_files.min(1000) as usize
    }
}

fn describe(upload: Upload) -> Result<(SpoolName, Origin, bool), Problem> {
    let Upload { name, source_path, folder, modified_at, key } = upload;
    if [&name, &source_path, &folder, &key].into_iter().flatten().any(|field| field.len() > LONGEST_FIELD) {
        return Err(Problem::invalid(format_args!("a name, path or key has at most {LONGEST_FIELD} bytes")));
    }
    let original_name = name.unwrap_or_else(|| "unnamed".to_owned());
    let spool_name = SpoolName::new(&original_name, key.as_deref());
    Ok((spool_name, Origin { original_name, source_path, folder, modified_at }, key.is_some()))
}

async fn next_chunk<E: ToString>(
    body: &mut (impl Stream<Item = Result<Bytes, E>> + Unpin),
) -> Result<Option<Bytes>, Problem> {
    match tokio::time::timeout(LONGEST_SILENCE, body.next()).await {
        Ok(chunk) => {
            chunk.transpose().map_err(|error| Problem::invalid(format!("the body broke off: {}", error.to_string())))
        }
        Err(_) => Err(Problem::invalid("the body stopped coming")),
    }
}

struct Draft {
    files: Arc<Files>,
    spool: Arc<Spool>,
    /// Created by the first write, so that a small upload takes one trip.
    file: Option<Incoming>,
    piece: Vec<Bytes>,
}

impl Draft {
    fn write(&mut self) -> io::Result<Incoming> {
        let mut file = self.file.take().map_or_else(|| self.spool.receive(), Ok)?;
        let piece = std::mem::take(&mut self.piece).concat();
        self.files.check_disk(&self.spool, piece.len() as u64)?;
        file.write_all(&piece)?;
        Ok(file)
    }
}
