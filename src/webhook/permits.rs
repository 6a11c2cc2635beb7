//! Caps concurrent evaluations, lane by lane, so that costly requests wait behind each other and
//! not in front of ordinary ones.

use std::time::Duration;

use tokio::time::Instant;

use super::pool::{Permit, Pool, TIMED_OUT};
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
    /// The general permits that may be held off the async workers.
    threads: Pool,
    heavy: Pool,
    compile: Pool,
    tokens: Pool,
}

impl Permits {
    pub fn new(max_concurrency: usize) -> Self {
        Self {
            general: Pool::new(max_concurrency, MAX_QUEUED),
            threads: Pool::new(max_concurrency.saturating_sub(1).max(1), MAX_QUEUED).shedding(),
            heavy: Pool::new((max_concurrency / 4).max(1), MAX_QUEUED).shedding(),
            compile: Pool::new(MAX_COMPILING, MAX_QUEUED_POLICIES),
            tokens: Pool::new(TOKENS, MAX_QUEUED_POLICIES),
        }
    }

    pub fn queued(&self) -> usize {
        let pools = [&self.general, &self.threads, &self.heavy, &self.compile, &self.tokens];
        pools.into_iter().map(Pool::queued).sum()
    }

    /// Whether what leaves an async worker is likely to be refused.
    pub fn is_overloaded(&self) -> bool {
        self.threads.is_overloaded()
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
            Lane::Token => {
                return match self
                    .tokens
                    .acquire(deadline.min(Instant::now() + TOKEN_PATIENCE))
                    .await
                {
                    Err(refusal) if refusal == TIMED_OUT => Err(Refusal::NoToken),
                    token => Ok((token?, None)),
                };
            }
        };
        Ok((pool.acquire(deadline).await?, thread))
    }
}

#[cfg(test)]
mod tests {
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
