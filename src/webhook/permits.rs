//! Caps concurrent evaluations, lane by lane, so that costly requests wait behind each other and
//! not in front of ordinary ones.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};
use usher_core::budget::Lane;

use super::lane::{LaneQueue, QUEUE_FULL, TIMED_OUT};
use super::metrics::Counted;
use super::refusal::Refusal;
use crate::fair::{Flow, Permit};

const MAX_QUEUED: usize = 1024;
const MAX_COMPILING: usize = 3;
/// Policies wait in a short queue of their own, so that they cannot fill the other.
const MAX_QUEUED_POLICIES: usize = 128;
/// For Aperture's validations, as upstream has them.
const TOKENS: usize = 3;
const TOKEN_PATIENCE: Duration = Duration::from_secs(5);

/// The permits of all lanes.
pub struct Permits {
    /// An ordinary request holds one for microseconds, so these go to whoever comes first.
    general: Arc<Semaphore>,
    queued_for_general: AtomicUsize,
    /// The general permits that may be held off the async workers.
    threads: LaneQueue,
    heavy: LaneQueue,
    compile: LaneQueue,
    tokens: LaneQueue,
}

/// What an evaluation holds while it runs on a thread of its own.
pub struct ThreadPermit {
    lane: Permit,
    heavy: Option<Permit>,
    _general: Option<OwnedSemaphorePermit>,
}

impl ThreadPermit {
    /// Set when the evaluation should stop, so that another namespace gets its turn.
    pub fn interrupt(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.heavy.as_ref().unwrap_or(&self.lane).interrupt)
    }
}

impl Permits {
    pub fn new(max_concurrency: usize) -> Self {
        Self {
            general: Arc::new(Semaphore::new(max_concurrency)),
            queued_for_general: AtomicUsize::new(0),
            threads: LaneQueue::new(max_concurrency.saturating_sub(1), MAX_QUEUED).shedding(),
            heavy: LaneQueue::new(max_concurrency / 4, MAX_QUEUED).shedding(),
            compile: LaneQueue::new(MAX_COMPILING, MAX_QUEUED_POLICIES),
            tokens: LaneQueue::new(TOKENS, MAX_QUEUED_POLICIES),
        }
    }

    pub fn queued(&self) -> usize {
        let lanes = [&self.threads, &self.heavy, &self.compile, &self.tokens];
        let in_lanes: usize = lanes.into_iter().map(LaneQueue::queued).sum();
        in_lanes + self.queued_for_general.load(Ordering::Relaxed)
    }

    /// Whether a request of the flow is likely to be refused if it leaves an async worker.
    pub fn is_overloaded(&self, flow: impl FnOnce() -> Flow) -> bool {
        self.threads.is_overloaded(flow)
    }

    /// The permit for an evaluation on an async worker.
    pub async fn general(&self, deadline: Instant) -> Result<OwnedSemaphorePermit, Refusal> {
        match Arc::clone(&self.general).try_acquire_owned() {
            Ok(permit) => Ok(permit),
            // Boxed, so that requests which never wait do not carry its state.
            Err(_) => Box::pin(self.wait_for_general(deadline)).await,
        }
    }

    async fn wait_for_general(&self, deadline: Instant) -> Result<OwnedSemaphorePermit, Refusal> {
        let (_queued, ahead) = Counted::new(&self.queued_for_general);
        if ahead >= MAX_QUEUED {
            return Err(QUEUE_FULL);
        }
        let permit = timeout_at(deadline, Arc::clone(&self.general).acquire_owned()).await;
        permit.map_err(|_| TIMED_OUT)?.map_err(|_| Refusal::Internal)
    }

    /// The permit for an evaluation in `lane`. What `was_heavy` is no lighter in a lane beyond.
    pub async fn thread(
        &self,
        lane: Lane,
        was_heavy: bool,
        flow: Flow,
        deadline: Instant,
    ) -> Result<ThreadPermit, Refusal> {
        let mut heavy = None;
        if was_heavy && lane > Lane::Heavy {
            heavy = Some(self.heavy.acquire(flow, deadline).await?);
        }
        let permit = match lane {
            Lane::Inline | Lane::Blocking => self.threads.acquire(flow, deadline).await?,
            Lane::Heavy => self.heavy.acquire(flow, deadline).await?,
            Lane::Compile => self.compile.acquire(flow, deadline).await?,
            Lane::Token => self.token(flow, deadline).await?,
        };
        let general = if lane < Lane::Heavy { Some(self.general(deadline).await?) } else { None };
        Ok(ThreadPermit { lane: permit, heavy, _general: general })
    }

    async fn token(&self, flow: Flow, deadline: Instant) -> Result<Permit, Refusal> {
        let token = self.tokens.acquire(flow, deadline.min(Instant::now() + TOKEN_PATIENCE)).await;
        token.map_err(|refusal| if refusal == TIMED_OUT { Refusal::NoToken } else { refusal })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    async fn thread(
        permits: &Permits,
        lane: Lane,
        deadline: Instant,
    ) -> Result<ThreadPermit, Refusal> {
        permits.thread(lane, false, Flow::new("shop", ""), deadline).await
    }

    #[tokio::test]
    async fn costly_work_leaves_a_permit_for_ordinary_requests() {
        let permits = Permits::new(4);
        let deadline = Instant::now() + Duration::from_secs(9);
        let take_all = |lane| {
            let next = || thread(&permits, lane, deadline).now_or_never()?.ok();
            std::iter::from_fn(next).collect::<Vec<_>>()
        };
        let held = [Lane::Heavy, Lane::Blocking].map(take_all);
        assert_eq!(held.each_ref().map(Vec::len), [1, 3]);
        assert_eq!(permits.general.available_permits(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn waiting_is_bounded_in_time_and_in_count() {
        let permits = Permits::new(1);
        let deadline = Instant::now() + Duration::from_secs(9);
        let _taken = permits.general(deadline).await.unwrap();
        assert!(thread(&permits, Lane::Compile, deadline).await.is_ok());

        let wait = || Box::pin(tokio::task::unconstrained(permits.general(deadline)));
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
        let permits = Permits::new(1);
        let start = Instant::now();
        let acquire = |lane| thread(&permits, lane, start + Duration::from_secs(9));
        let mut held = Vec::new();
        for lane in [Lane::Token, Lane::Token, Lane::Token, Lane::Blocking, Lane::Compile] {
            held.push(acquire(lane).await.unwrap());
        }
        assert_eq!(acquire(Lane::Token).await.err(), Some(Refusal::NoToken));
        assert_eq!(start.elapsed(), Duration::from_secs(5));
        drop(held.swap_remove(0));
        assert!(acquire(Lane::Token).await.is_ok());
    }
}
