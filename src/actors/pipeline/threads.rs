//! Where the pipeline's actors do what blocks. A panic there becomes the actor's own, for its supervisor to see.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinError, JoinHandle};

/// Writing or hashing this many bytes still counts as brief.
const BRIEF_BYTES: u64 = 1 << 20;

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    result_of(tokio::task::spawn_blocking(work)).await
}

/// For a few quick calls to the file system. Hundreds of these come at once, and tokio's pool would start a thread
/// for each, which costs megabytes and then only queues for the directory's lock.
pub async fn briefly<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    static POOL: LazyLock<Runtime> = LazyLock::new(|| {
        Builder::new_current_thread().max_blocking_threads(2).build().expect("a runtime without drivers opens nothing")
    });
    result_of(POOL.spawn_blocking(work)).await
}

/// For work on a file of `size` bytes.
pub async fn by_size<T: Send + 'static>(size: u64, work: impl FnOnce() -> T + Send + 'static) -> T {
    if size <= BRIEF_BYTES { briefly(work).await } else { blocking(work).await }
}

async fn result_of<T>(task: JoinHandle<T>) -> T {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_runtime_is_stopping)) => std::future::pending().await,
    }
}
