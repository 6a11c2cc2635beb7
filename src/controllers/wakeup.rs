//! Lets a controller sleep until one of its inputs changes, or until a time that it has chosen.

use std::time::Duration;

use futures::future::OptionFuture;
use futures::stream::{self, BoxStream, SelectAll};
use futures::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

/// The watch channels that one controller reads.
pub struct Wakeup {
    changes: SelectAll<BoxStream<'static, ()>>,
    /// The least time between two passes, so that one pass handles a burst of changes.
    min_interval: Duration,
    last: Option<Instant>,
}

impl Wakeup {
    pub fn new(min_interval: Duration) -> Self {
        Self { changes: SelectAll::new(), min_interval, last: None }
    }

    /// Adds an input.
    pub fn on<T: Send + Sync + 'static>(mut self, input: &watch::Receiver<T>) -> Self {
        let next = |mut input: watch::Receiver<T>| async move {
            input.changed().await.ok().map(|()| ((), input))
        };
        self.changes.push(stream::unfold(input.clone(), next).boxed());
        self
    }

    /// Returns true once an input has changed since the last call, or false at `deadline`. The first
    /// call returns true at once.
    pub async fn wait(&mut self, deadline: Option<Instant>) -> bool {
        let mut has_changed = true;
        if let Some(last) = self.last {
            sleep_until(last + self.min_interval).await;
            has_changed = tokio::select! {
                biased;
                Some(()) = self.changes.next() => true,
                Some(()) = OptionFuture::from(deadline.map(sleep_until)) => false,
                else => std::future::pending().await,
            };
        }
        while self.changes.next().now_or_never().flatten().is_some() {
            has_changed = true;
        }
        self.last = Some(Instant::now());
        has_changed
    }
}

/// Runs `work` on what is `wanted`, and again whenever that changes.
pub async fn restart_on_change<T: PartialEq>(
    mut wakeup: Wakeup,
    wanted: impl Fn() -> T,
    work: impl AsyncFn(&T),
) {
    let mut present = wanted();
    loop {
        let other = async {
            loop {
                wakeup.wait(None).await;
                let now = wanted();
                if now != present {
                    break now;
                }
            }
        };
        let working = async {
            work(&present).await;
            std::future::pending().await
        };
        present = tokio::select! { now = other => now, now = working => now };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_of_changes_wakes_once_and_then_only_the_deadline_does() {
        let inputs = [(); 2].map(watch::Sender::new);
        let second = Duration::from_secs(1);
        let mut wakeup = Wakeup::new(second).on(&inputs[0].subscribe()).on(&inputs[1].subscribe());
        let started = Instant::now();
        assert!(wakeup.wait(None).await);
        inputs.iter().for_each(|input| input.send_replace(()));
        assert_eq!((wakeup.wait(None).await, started.elapsed()), (true, second));
        let deadline = Some(started + 9 * second);
        assert_eq!((wakeup.wait(deadline).await, started.elapsed()), (false, 9 * second));
    }
}
