//! Large replies that their clients have yet to read. actix would hold each for as long as its connection lasts.

use std::convert::Infallible;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use actix_web::body::{BodySize, BoxBody, MessageBody, SizedStream};
use actix_web::dev::ServiceResponse;
use actix_web::http::Method;
use bytes::Bytes;
use futures_util::stream;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::api::{Code, Problem};

/// A reply up to this size goes out as it is, and a larger one in pieces of it.
const PIECE: usize = 128 * 1024;
const MOST_BYTES: usize = 128 * 1024 * 1024;
/// A client that reads nothing for this long loses the rest of its reply,
const PATIENCE: Duration = Duration::from_secs(30);
/// and so does one that takes this long over all of it.
const TIME_TO_READ: Duration = Duration::from_secs(120);

static BYTES: AtomicUsize = AtomicUsize::new(0);

/// A reply that counts until it is dropped.
struct Unsent(Bytes);

pub(super) fn is_too_much() -> bool {
    BYTES.load(Relaxed) >= MOST_BYTES
}

/// Hands a large reply over as fast as its client reads. Where too much waits already, a read is refused; the answer to
/// a write must still be told.
pub(super) fn pace(response: ServiceResponse) -> ServiceResponse {
    if !matches!(response.response().body().size(), BodySize::Sized(size) if size > PIECE as u64) {
        return response;
    }
    if response.request().method() == Method::GET && is_too_much() {
        return response.error_response(Problem::new(Code::Overloaded, "too many large replies wait to be read"));
    }
    response.map_body(|_, body| body.try_into_bytes().map_or_else(|streamed| streamed, in_pieces))
}

fn in_pieces(reply: Bytes) -> BoxBody {
    let ((sender, mut receiver), size) = (mpsc::channel(1), reply.len());
    BYTES.fetch_add(size, Relaxed);
    let unsent = Unsent(reply);
    actix_web::rt::spawn(timeout(TIME_TO_READ, async move {
        // Copies, since a slice that is stuck on its way would keep the whole reply.
        for piece in unsent.0.chunks(PIECE).map(Bytes::copy_from_slice) {
            if sender.send_timeout(Ok::<_, Infallible>(piece), PATIENCE).await.is_err() {
                break;
            }
        }
        drop(unsent);
    }));
    SizedStream::new(size as u64, stream::poll_fn(move |task| receiver.poll_recv(task))).boxed()
}

impl Drop for Unsent {
    fn drop(&mut self) {
        BYTES.fetch_sub(self.0.len(), Relaxed);
    }
}
