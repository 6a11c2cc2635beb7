//! Caps concurrent evaluations, and the queue in front of them.
//!
//! A waiter that is dropped, because its client has gone, leaves the queue at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::refusal::Refusal;
use crate::model::budget::Lane;

const MAX_QUEUED: usize = 1024;
const MAX_COMPILING: usize = 3;
/// Policies wait in a short queue of their own, so that they cannot fill the other.
const MAX_QUEUED_POLICIES: usize = 128;

pub struct Permits {
    general: Pool,
    compile: Pool,
}

struct Pool {
    semaphore: Arc<Semaphore>,
    queued: AtomicUsize,
    max_queued: usize,
}

/// Adds one to a count for as long as it lives.
pub struct Counted<'c>(&'c AtomicUsize);

impl<'c> Counted<'c> {
    /// Also returns the count before this one.
    pub fn new(count: &'c AtomicUsize) -> (Self, usize) {
        (Self(count), count.fetch_add(1, Ordering::Relaxed))
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Permits {
    pub fn new(max_concurrency: usize) -> Self {
        let pool = |permits, max_queued| Pool {
            semaphore: Arc::new(Semaphore::new(permits)),
            queued: AtomicUsize::new(0),
            max_queued,
        };
        Self {
            general: pool(max_concurrency, MAX_QUEUED),
            compile: pool(MAX_COMPILING, MAX_QUEUED_POLICIES),
        }
    }

    pub fn queued(&self) -> usize {
        self.general.queued.load(Ordering::Relaxed) + self.compile.queued.load(Ordering::Relaxed)
    }

    pub async fn acquire(
        &self,
        lane: Lane,
        deadline: Instant,
    ) -> Result<OwnedSemaphorePermit, Refusal> {
        let pool = if lane == Lane::Compile { &self.compile } else { &self.general };
        if let Ok(permit) = Arc::clone(&pool.semaphore).try_acquire_owned() {
            return Ok(permit);
        }
        let (_queued, ahead) = Counted::new(&pool.queued);
        if ahead >= pool.max_queued {
            return Err(Refusal::Overloaded("the queue is full"));
        }
        match timeout_at(deadline, Arc::clone(&pool.semaphore).acquire_owned()).await {
            Ok(Ok(permit)) => Ok(permit),
            _ => Err(Refusal::Overloaded("no permit came free before the request's timeout")),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn waiting_is_bounded_in_time_and_in_count() {
        let (permits, deadline) = (Permits::new(1), Instant::now() + Duration::from_secs(9));
        let _taken = permits.acquire(Lane::Inline, deadline).await.unwrap();
        assert!(permits.acquire(Lane::Compile, deadline).await.is_ok());

        let wait =
            || Box::pin(tokio::task::unconstrained(permits.acquire(Lane::Blocking, deadline)));
        let mut waiters: Vec<_> = (0..MAX_QUEUED).map(|_| wait()).collect();
        assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
        assert_eq!(wait().await.err(), Some(Refusal::Overloaded("the queue is full")));

        waiters.clear();
        assert_eq!(permits.queued(), 0);
        assert!(matches!(wait().await, Err(Refusal::Overloaded(_))));
        assert_eq!(Instant::now(), deadline);
    }
}
