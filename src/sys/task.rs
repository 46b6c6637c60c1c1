//! Moves blocking work off the single thread that serves every run and trigger.

use crate::error::{Result, failed};

/// Up to this many bytes, starting a thread costs more than the work.
const SMALL: u64 = 64 << 10;

pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| failed!("{error}"))?
}

/// Runs `work` on another thread only if `bytes`, the size of its input, is large.
pub async fn off_thread_if_large<T: Send + 'static>(
    bytes: u64,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if bytes <= SMALL {
        work()
    } else {
        off_thread(work).await
    }
}
