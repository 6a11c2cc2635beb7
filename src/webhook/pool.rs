//! A number of permits, and the queue in front of them.
//!
//! A waiter that is dropped, because its client has gone, leaves the queue at once. Where permits
//! are held for long, a request that would wait too long is refused before it waits at all.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use super::refusal::Refusal;

/// A burst that can be served in this time is no overload.
const BURST_WAIT: Duration = Duration::from_secs(4);
/// In an overload a long queue serves no more requests than a short one, and outlasts its cause.
const OVERLOAD_WAIT: Duration = Duration::from_millis(250);
/// An overload is over when nothing has been shed for this long.
const CALM: Duration = Duration::from_secs(1);

pub const TIMED_OUT: Refusal =
    Refusal::Overloaded("no permit came free before the request's timeout");
const SHED: Refusal = Refusal::Overloaded("too many costly requests wait for a permit");

pub struct Pool {
    semaphore: Arc<Semaphore>,
    permits: u32,
    queued: AtomicUsize,
    max_queued: usize,
    /// Absent in a pool that does not shed.
    pace: Option<Arc<Pace>>,
}

pub struct Permit {
    _held: OwnedSemaphorePermit,
    since: Option<(Instant, Arc<Pace>)>,
}

#[derive(Default)]
struct Pace(Mutex<Recent>);

#[derive(Default)]
struct Recent {
    /// A moving average of the time for which a permit is held.
    hold: Duration,
    last_shed: Option<Instant>,
}

impl Pace {
    fn lock(&self) -> MutexGuard<'_, Recent> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if let Some((since, pace)) = &self.since {
            let (held, mut recent) = (since.elapsed(), pace.lock());
            recent.hold = if recent.hold.is_zero() { held } else { (recent.hold * 7 + held) / 8 };
        }
    }
}

impl Pool {
    pub fn new(permits: usize, max_queued: usize) -> Self {
        let semaphore = Arc::new(Semaphore::new(permits));
        let permits = u32::try_from(permits).unwrap_or(u32::MAX).max(1);
        Self { semaphore, permits, queued: AtomicUsize::new(0), max_queued, pace: None }
    }

    pub fn shedding(self) -> Self {
        Self { pace: Some(Arc::default()), ..self }
    }

    pub fn queued(&self) -> usize {
        self.queued.load(Ordering::Relaxed)
    }

    pub fn is_overloaded(&self) -> bool {
        self.pace.as_ref().is_some_and(|pace| pace.lock().is_overloaded())
    }

    pub async fn acquire(&self, deadline: Instant) -> Result<Permit, Refusal> {
        let held = match Arc::clone(&self.semaphore).try_acquire_owned() {
            Ok(held) => held,
            // Boxed, so that requests which never wait do not carry its state.
            Err(_) => Box::pin(self.wait(deadline)).await?,
        };
        Ok(Permit { _held: held, since: self.pace.clone().map(|pace| (Instant::now(), pace)) })
    }

    async fn wait(&self, deadline: Instant) -> Result<OwnedSemaphorePermit, Refusal> {
        let (_queued, ahead) = Counted::new(&self.queued);
        if ahead >= self.max_queued {
            return Err(Refusal::Overloaded("the queue is full"));
        }
        if self.sheds(ahead, deadline) {
            return Err(SHED);
        }
        let mut turn = std::pin::pin!(Arc::clone(&self.semaphore).acquire_owned());
        // Those that came before the pace was known must not keep the queue long either.
        if self.pace.is_some()
            && let Ok(held) = timeout_at(deadline.min(Instant::now() + BURST_WAIT), &mut turn).await
        {
            return held.map_err(|_| Refusal::Internal);
        }
        if self.is_overloaded() {
            return Err(SHED);
        }
        let held = timeout_at(deadline, turn).await.map_err(|_| TIMED_OUT)?;
        held.map_err(|_| Refusal::Internal)
    }

    fn sheds(&self, ahead: usize, deadline: Instant) -> bool {
        let Some(pace) = &self.pace else { return false };
        let (now, mut recent) = (Instant::now(), pace.lock());
        let wait = recent.hold * u32::try_from(ahead).unwrap_or(u32::MAX) / self.permits;
        if wait > if recent.is_overloaded() { OVERLOAD_WAIT } else { BURST_WAIT } {
            recent.last_shed = Some(now);
            return true;
        }
        // One caller's short timeout is no sign of an overload.
        now + wait > deadline
    }
}

impl Recent {
    fn is_overloaded(&self) -> bool {
        self.last_shed.is_some_and(|last| last.elapsed() < CALM)
    }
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

#[cfg(test)]
mod tests {
    use std::pin::Pin;

    use futures::FutureExt;
    use tokio::time::advance;

    use super::*;

    type Waiter<'p> = Pin<Box<dyn Future<Output = Result<Permit, Refusal>> + 'p>>;

    /// All that get a place in the queue before one is shed.
    fn fill(pool: &Pool, seconds: u64) -> Vec<Waiter<'_>> {
        let (mut waiters, deadline) = (Vec::new(), Instant::now() + Duration::from_secs(seconds));
        loop {
            let mut waiter: Waiter<'_> =
                Box::pin(tokio::task::unconstrained(pool.acquire(deadline)));
            match (&mut waiter).now_or_never() {
                None => waiters.push(waiter),
                Some(refused) => {
                    assert_eq!(refused.err(), Some(SHED));
                    return waiters;
                }
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_may_wait_long_and_an_overload_may_not() {
        let (pool, far) = (Pool::new(1, 1024).shedding(), Instant::now() + 100 * CALM);
        let first = pool.acquire(far).await.unwrap();
        advance(Duration::from_millis(100)).await;
        drop(first);
        let _taken = pool.acquire(far).await.unwrap();

        assert_eq!(fill(&pool, 1).len(), 11, "as many as can start within their timeout");
        assert_eq!(fill(&pool, 9).len(), 41);
        assert_eq!(fill(&pool, 9).len(), 3);
        advance(CALM).await;
        let mut waiters = fill(&pool, 9);
        assert_eq!(waiters.len(), 41);

        advance(BURST_WAIT).await;
        assert!((&mut waiters[0]).now_or_never().is_none(), "it may use all of its timeout");
        assert_eq!(fill(&pool, 9).len(), 0);
        assert_eq!((&mut waiters[1]).now_or_never().unwrap().err(), Some(SHED));
    }
}
