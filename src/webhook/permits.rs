//! Caps concurrent evaluations, and the queue in front of them.
//!
//! A waiter that is dropped, because its client has gone, leaves the queue at once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::refusal::Refusal;
use crate::model::budget::Lane;

const MAX_QUEUED: usize = 1024;
const MAX_COMPILING: usize = 3;
/// Policies wait in a short queue of their own, so that they cannot fill the other.
const MAX_QUEUED_POLICIES: usize = 128;
/// For Aperture's validations, as upstream has them.
const TOKENS: usize = 3;
const TOKEN_PATIENCE: Duration = Duration::from_secs(5);

pub struct Permits {
    general: Pool,
    compile: Pool,
    tokens: Pool,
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
            tokens: pool(TOKENS, MAX_QUEUED_POLICIES),
        }
    }

    pub fn queued(&self) -> usize {
        let pools = [&self.general, &self.compile, &self.tokens];
        pools.iter().map(|pool| pool.queued.load(Ordering::Relaxed)).sum()
    }

    pub async fn acquire(
        &self,
        lane: Lane,
        deadline: Instant,
    ) -> Result<OwnedSemaphorePermit, Refusal> {
        let pool = match lane {
            Lane::Inline | Lane::Blocking => &self.general,
            Lane::Compile => &self.compile,
            Lane::Token => &self.tokens,
        };
        if let Ok(permit) = Arc::clone(&pool.semaphore).try_acquire_owned() {
            return Ok(permit);
        }
        let (_queued, ahead) = Counted::new(&pool.queued);
        if ahead >= pool.max_queued {
            return Err(Refusal::Overloaded("the queue is full"));
        }
        let (deadline, refusal) = match lane {
            Lane::Token => (deadline.min(Instant::now() + TOKEN_PATIENCE), Refusal::NoToken),
            _ => {
                (deadline, Refusal::Overloaded("no permit came free before the request's timeout"))
            }
        };
        match timeout_at(deadline, Arc::clone(&pool.semaphore).acquire_owned()).await {
            Ok(Ok(permit)) => Ok(permit),
            _ => Err(refusal),
        }
    }
}

#[cfg(test)]
mod tests {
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

    #[tokio::test(start_paused = true)]
    async fn a_fourth_validation_waits_five_seconds_and_holds_up_no_other_lane() {
        let (permits, start) = (Permits::new(1), Instant::now());
        let acquire = |lane| permits.acquire(lane, start + Duration::from_secs(9));
        let mut held = Vec::new();
        for lane in [Lane::Token, Lane::Token, Lane::Token, Lane::Inline, Lane::Compile] {
            held.push(acquire(lane).await.unwrap());
        }
        assert_eq!(acquire(Lane::Token).await.err(), Some(Refusal::NoToken));
        assert_eq!(start.elapsed(), Duration::from_secs(5));
        drop(held.swap_remove(0));
        assert!(acquire(Lane::Token).await.is_ok());
    }
}
