//! Caps concurrent evaluations, lane by lane, so that costly requests wait behind each other and
//! not in front of ordinary ones.

use tokio::time::Instant;

use super::pool::{Permit, Pool};
use super::refusal::Refusal;
use crate::model::budget::Lane;

const MAX_QUEUED: usize = 1024;
const MAX_COMPILING: usize = 3;
/// Policies wait in a short queue of their own, so that they cannot fill the other.
const MAX_QUEUED_POLICIES: usize = 128;

pub struct Permits {
    general: Pool,
    /// The general permits that may be held off the async workers.
    threads: Pool,
    heavy: Pool,
    compile: Pool,
}

impl Permits {
    pub fn new(max_concurrency: usize) -> Self {
        Self {
            general: Pool::new(max_concurrency, MAX_QUEUED),
            threads: Pool::new(max_concurrency.saturating_sub(1).max(1), MAX_QUEUED).shedding(),
            heavy: Pool::new((max_concurrency / 4).max(1), MAX_QUEUED).shedding(),
            compile: Pool::new(MAX_COMPILING, MAX_QUEUED_POLICIES),
        }
    }

    pub fn queued(&self) -> usize {
        [&self.general, &self.threads, &self.heavy, &self.compile].map(Pool::queued).iter().sum()
    }

    pub async fn acquire(
        &self,
        lane: Lane,
        deadline: Instant,
    ) -> Result<(Permit, Option<Permit>), Refusal> {
        let thread = match lane {
            Lane::Blocking => Some(self.threads.acquire(deadline).await?),
            _ => None,
        };
        let pool = match lane {
            Lane::Inline | Lane::Blocking => &self.general,
            Lane::Heavy => &self.heavy,
            Lane::Compile => &self.compile,
        };
        Ok((pool.acquire(deadline).await?, thread))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn costly_work_leaves_a_permit_for_ordinary_requests() {
        let (permits, deadline) = (Permits::new(4), Instant::now() + Duration::from_secs(9));
        let take_all = |lane| {
            let next = || permits.acquire(lane, deadline).now_or_never()?.ok();
            std::iter::from_fn(next).collect::<Vec<_>>()
        };
        let held = [Lane::Heavy, Lane::Blocking, Lane::Inline].map(take_all);
        assert_eq!(held.each_ref().map(Vec::len), [1, 3, 1]);
    }

    #[tokio::test(start_paused = true)]
    async fn waiting_is_bounded_in_time_and_in_count() {
        let (permits, deadline) = (Permits::new(1), Instant::now() + Duration::from_secs(9));
        let _taken = permits.acquire(Lane::Inline, deadline).await.unwrap();
        assert!(permits.acquire(Lane::Compile, deadline).await.is_ok());

        let wait = || Box::pin(tokio::task::unconstrained(permits.acquire(Lane::Inline, deadline)));
        let mut waiters: Vec<_> = (0..MAX_QUEUED).map(|_| wait()).collect();
        assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
        assert_eq!(wait().await.err(), Some(Refusal::Overloaded("the queue is full")));

        waiters.clear();
        assert_eq!(permits.queued(), 0);
        assert!(matches!(wait().await, Err(Refusal::Overloaded(_))));
        assert_eq!(Instant::now(), deadline);
    }
}
