//! Waiting on a condition. The deadline only turns a hang into a failure: it asserts no speed.

use std::time::{Duration, Instant};

/// Long enough for an API server to start on a machine that is busy compiling.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The pause grows between these, so that a long wait leaves the processor to what it waits for.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(300);

/// Polls `probe` until it yields a value. On giving up, panics with the last reason it gave.
pub async fn until_ok<T>(what: &str, mut probe: impl AsyncFnMut() -> Result<T, String>) -> T {
    let (deadline, mut pause) = (Instant::now() + PATIENCE, FIRST_PAUSE);
    loop {
        match within(what, probe()).await {
            Ok(value) => return value,
            Err(reason) => assert!(Instant::now() < deadline, "gave up on {what}: {reason}"),
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause + pause / 4);
    }
}

/// Polls `condition` until it holds.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    until_ok(what, async || condition().await.then_some(()).ok_or_else(|| "still false".into()))
        .await
}

/// Awaits `future`, and panics if it never ends.
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up on {what}"))
}
