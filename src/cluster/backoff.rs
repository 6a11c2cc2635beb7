//! The pauses between attempts at something that keeps failing.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(500);

/// Doubles from half a second up to a ceiling.
pub struct Backoff {
    next: Duration,
    ceiling: Duration,
}

impl Backoff {
    pub fn up_to(ceiling: Duration) -> Self {
        Self { next: FIRST, ceiling }
    }

    pub fn reset(&mut self) {
        self.next = FIRST;
    }

    pub fn next_pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = (pause * 2).min(self.ceiling);
        pause
    }

    /// The pause after a failure with this HTTP status. An attempt that reached no server has cost
    /// it nothing, so the next one comes soon.
    pub fn pause_after(&mut self, status: Option<u16>) -> Duration {
        if status.is_some() { self.next_pause() } else { FIRST }
    }
}
