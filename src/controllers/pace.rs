//! A limit on how often something is done.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

pub struct Pace {
    interval: Duration,
    /// How far ahead of the steady rate a burst may get.
    lead: Duration,
    /// When the next turn would come at the steady rate.
    next: Mutex<Instant>,
}

impl Pace {
    /// After a pause, `burst` turns come at once.
    pub fn new(per_second: u32, burst: u32) -> Self {
        let interval = Duration::from_secs(1) / per_second.max(1);
        Self { interval, lead: interval * burst.saturating_sub(1), next: Instant::now().into() }
    }

    /// Turns are given in the order in which they are asked for.
    pub async fn wait(&self) {
        sleep_until(self.take(Instant::now())).await;
    }

    /// False, at once, if the turn is further off than `longest`.
    pub async fn wait_up_to(&self, longest: Duration) -> bool {
        let next = *self.next.lock().unwrap_or_else(PoisonError::into_inner);
        let is_near = next <= Instant::now() + self.lead + longest;
        if is_near {
            self.wait().await;
        }
        is_near
    }

    fn take(&self, now: Instant) -> Instant {
        let mut next = self.next.lock().unwrap_or_else(PoisonError::into_inner);
        let steady = now.max(*next);
        *next = steady + self.interval;
        steady.checked_sub(self.lead).map_or(now, |turn| turn.max(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_the_steady_rate_and_a_pause_saves_up_one_burst() {
        let pace = Pace::new(10, 3);
        for now in [0, 60].map(|seconds| Instant::now() + Duration::from_secs(seconds)) {
            assert_eq!([(); 5].map(|()| (pace.take(now) - now).as_millis()), [0, 0, 0, 100, 200]);
        }
    }
}
