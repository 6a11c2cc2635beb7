//! The permits of one lane for costly requests, and the queue in front of them.
//!
//! Namespaces share both fairly. A waiter whose client has gone leaves the queue at once. A request
//! that would wait too long behind those of its own flow is refused before it waits at all.

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::{Instant, timeout_at};

use super::refusal::Refusal;
use crate::fair::{Allowance, Flow, Permit, Pool};

/// A burst that can be served in this time is no overload.
const BURST_WAIT: Duration = Duration::from_secs(4);
/// In an overload a long queue serves no more requests than a short one, and outlasts its cause.
const OVERLOAD_WAIT: Duration = Duration::from_millis(250);
/// An overload is over when nothing has been shed for this long.
const CALM: Duration = Duration::from_secs(1);
/// How often a waiter looks whether it should go on waiting.
const CHECK: Duration = Duration::from_millis(500);

pub const TIMED_OUT: Refusal =
    Refusal::Overloaded("no permit came free before the request's timeout");
pub const QUEUE_FULL: Refusal = Refusal::Overloaded("the queue is full");
const SHED: Refusal = Refusal::Overloaded("too many costly requests wait for a permit");

/// The way into one lane.
pub struct LaneQueue {
    pool: Pool,
    places: Arc<Allowance>,
    /// When a request of each overloaded flow was last shed. Absent in a lane that does not shed.
    overloads: Option<Mutex<HashMap<Flow, Instant>>>,
}

impl LaneQueue {
    pub fn new(permits: usize, places: usize) -> Self {
        Self { pool: Pool::new(permits), places: Allowance::new(places), overloads: None }
    }

    pub fn shedding(self) -> Self {
        Self { overloads: Some(Mutex::default()), ..self }
    }

    pub fn queued(&self) -> usize {
        self.pool.waiting()
    }

    fn overloads(&self) -> Option<MutexGuard<'_, HashMap<Flow, Instant>>> {
        Some(self.overloads.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Whether the flow's requests are being shed. It is asked for only while any are.
    pub fn is_overloaded(&self, flow: impl FnOnce() -> Flow) -> bool {
        let Some(mut overloads) = self.overloads() else { return false };
        overloads.retain(|_, shed| shed.elapsed() < CALM);
        !overloads.is_empty() && overloads.contains_key(&flow())
    }

    pub async fn acquire(&self, flow: Flow, deadline: Instant) -> Result<Permit, Refusal> {
        let _place = self.places.take(flow, 1).map_err(|_| QUEUE_FULL)?;
        if self.sheds(flow, deadline) {
            return Err(SHED);
        }
        let started = Instant::now();
        let mut turn = pin!(self.pool.acquire(flow));
        loop {
            if let Ok(permit) = timeout_at(deadline.min(Instant::now() + CHECK), &mut turn).await {
                return Ok(permit);
            }
            if Instant::now() >= deadline {
                return Err(TIMED_OUT);
            }
            // Those that came before the pace was known must not keep the queue long either.
            if started.elapsed() >= BURST_WAIT && self.is_overloaded(|| flow) {
                return Err(SHED);
            }
            self.pool.interrupt_for(flow);
        }
    }

    fn sheds(&self, flow: Flow, deadline: Instant) -> bool {
        let longest = if self.is_overloaded(|| flow) { OVERLOAD_WAIT } else { BURST_WAIT };
        let wait = self.pool.backlog(flow);
        let Some(mut overloads) = self.overloads() else { return false };
        if wait > longest {
            overloads.insert(flow, Instant::now());
            return true;
        }
        // One caller's short timeout is no sign of an overload.
        !wait.is_zero() && Instant::now() + wait > deadline
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;

    use futures::FutureExt;
    use tokio::time::advance;

    use super::*;

    type Waiter<'p> = Pin<Box<dyn Future<Output = Result<Permit, Refusal>> + 'p>>;

    fn shop() -> Flow {
        Flow::new("shop", "pods")
    }

    fn wait(lane: &LaneQueue, flow: Flow, seconds: u64) -> Waiter<'_> {
        let deadline = Instant::now() + Duration::from_secs(seconds);
        Box::pin(tokio::task::unconstrained(lane.acquire(flow, deadline)))
    }

    /// All that get a place in the queue before one is shed.
    fn fill(lane: &LaneQueue, seconds: u64) -> Vec<Waiter<'_>> {
        let mut waiters = Vec::new();
        loop {
            let mut waiter = wait(lane, shop(), seconds);
            match (&mut waiter).now_or_never() {
                None => waiters.push(waiter),
                Some(refused) => {
                    assert_eq!(refused.err(), Some(SHED));
                    return waiters;
                }
            }
        }
    }

    /// A lane whose one permit is taken, and in which a request of `shop` takes 100 ms.
    async fn busy_lane() -> (LaneQueue, Permit) {
        let lane = LaneQueue::new(1, 1024).shedding();
        let first = wait(&lane, shop(), 100).await.unwrap();
        advance(Duration::from_millis(100)).await;
        drop(first);
        let taken = wait(&lane, shop(), 100).await.unwrap();
        (lane, taken)
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_may_wait_long_and_an_overload_may_not() {
        let (lane, _taken) = busy_lane().await;
        assert_eq!(fill(&lane, 1).len(), 11, "as many as can start within their timeout");
        assert_eq!(fill(&lane, 9).len(), 41);
        assert_eq!(fill(&lane, 9).len(), 3);
        advance(CALM).await;
        let mut waiters = fill(&lane, 9);
        assert_eq!(waiters.len(), 41);

        advance(BURST_WAIT).await;
        assert!((&mut waiters[0]).now_or_never().is_none(), "it may use all of its timeout");
        assert_eq!(fill(&lane, 9).len(), 0);
        assert_eq!((&mut waiters[1]).now_or_never().unwrap().err(), Some(SHED));
    }

    #[tokio::test(start_paused = true)]
    async fn another_namespace_is_not_shed_in_an_overload_and_gets_the_next_permit() {
        let (lane, taken) = busy_lane().await;
        let _flood = fill(&lane, 9);
        let mut bystander = wait(&lane, Flow::new("bank", "pods"), 1);
        assert!((&mut bystander).now_or_never().is_none());
        drop(taken);
        assert!(bystander.now_or_never().unwrap().is_ok());
    }
}
