//! Sends one file, for as long as it takes the server to have room.

use std::io;
use std::sync::{Arc, Once, OnceLock};
use std::time::{Duration, Instant};

use futures_util::{TryStreamExt, stream};
use reqwest::header::CONTENT_LENGTH;
use reqwest::{Body, Method};
use tokio::io::AsyncReadExt;

use super::walk::Source;
use crate::api::{Accepted, Code, Room};
use crate::cli::output::note;
use crate::client::{Client, Error, Repeat};

/// A file up to this size is read at once. A larger one is streamed, a piece of this size at a time.
const PIECE: u64 = 1 << 20;
/// How long a server that has stopped answering is waited for. A full one is waited for without end.
const PATIENCE: Duration = Duration::from_secs(60);

pub enum Failure {
    /// This file cannot be sent. Others can.
    File(String),
    Server(Error),
}

pub struct Sender<'a> {
    client: &'a Client,
    /// `/v1/pipelines/NAME`
    route: &'a str,
    told_of_wait: Once,
}

impl<'a> Sender<'a> {
    pub fn new(client: &'a Client, route: &'a str) -> Self {
        Self { client, route, told_of_wait: Once::new() }
    }

    /// `key` makes it safe to send again when an answer is lost.
    pub async fn send(&self, source: &Arc<Source>, key: &str) -> Result<Accepted, Failure> {
        let (mut pause, mut silent_since) = (Duration::from_millis(20), None);
        loop {
            let error = match self.send_once(source, key).await {
                Err(Failure::Server(error)) => error,
                ended => return ended,
            };
            match error.code() {
                Some(Code::TooLarge | Code::InvalidRequest) => return Err(Failure::File(error.to_string())),
                Some(Code::SpoolFull | Code::DiskFull | Code::QueueFull) => {
                    self.told_of_wait.call_once(|| note(format_args!("waiting: {error}")));
                    silent_since = None;
                }
                _ if error.is_passing() && silent_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE => {}
                _ => return Err(Failure::Server(error)),
            }
            tokio::time::sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }

    async fn send_once(&self, source: &Arc<Source>, key: &str) -> Result<Accepted, Failure> {
        let read_error = Arc::new(OnceLock::new());
        let body = if source.size <= PIECE {
            read_whole(source)
        } else {
            // A refusal that comes while the body is being sent may be lost with the connection.
            let room =
                self.client.request(Method::GET, &format!("{}/room", self.route)).query(&Room { size: source.size });
            self.client.send(room).await.map_err(Failure::Server)?;
            read_in_pieces(source.clone(), read_error.clone()).await
        };
        let request = self.client.request(Method::POST, &format!("{}/files", self.route));
        let request = request.query(&source.upload(key)).header(CONTENT_LENGTH, source.size);
        let request = request.body(body.map_err(|error| Failure::File(error.to_string()))?);
        let answer = self.client.call(request, Repeat::Never).await;
        answer.map_err(|error| read_error.get().cloned().map_or(Failure::Server(error), Failure::File))
    }
}

/// On this thread: handing so short a read to another costs more than the read.
fn read_whole(source: &Source) -> io::Result<Body> {
    let bytes = std::fs::read(&source.path)?;
    source.check_unchanged().map(|()| bytes.into())
}

/// Each piece is checked before it goes, so the server never gets the whole of a file that changed on the way.
async fn read_in_pieces(source: Arc<Source>, read_error: Arc<OnceLock<String>>) -> io::Result<Body> {
    let file = tokio::fs::File::open(&source.path).await?;
    let pieces = stream::try_unfold((file, source.size, source), async |(mut file, left, source)| {
        let mut piece = vec![0; left.min(PIECE) as usize];
        let read = file.read_exact(&mut piece).await;
        source.check_unchanged()?;
        let left = left - read? as u64;
        io::Result::Ok((!piece.is_empty()).then_some((piece, (file, left, source))))
    });
    Ok(Body::wrap_stream(pieces.inspect_err(move |error| drop(read_error.set(error.to_string())))))
}
