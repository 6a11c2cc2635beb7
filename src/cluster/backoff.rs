//! The pauses between attempts at something that keeps failing.

use std::cell::RefCell;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;
const FIRST: Duration = Duration::from_millis(500);

/// A pause that doubles after each failure, up to a ceiling.
#[derive(Clone, Copy)]
pub struct Backoff {
    first: Duration,
    next: Duration,
    ceiling: Duration,
}

impl Backoff {
    pub fn new(first: Duration, ceiling: Duration) -> Self {
        Self { first, next: first, ceiling }
    }

    /// One that starts at half a second.
    pub fn up_to(ceiling: Duration) -> Self {
        Self::new(FIRST, ceiling)
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }

    /// Counts a failure, and returns the pause after it.
    pub fn next_pause(&mut self) -> Duration {
        let pause = self.next;
        self.next = (pause * 2).min(self.ceiling);
        pause
    }

    /// The pause after a failure with this HTTP status. An attempt that reached no server has cost
    /// it nothing, so the next one comes soon.
    pub fn pause_after(&mut self, status: Option<u16>) -> Duration {
        if status.is_some() { self.next_pause() } else { self.first }
    }
}

/// A [`Backoff`] for each key, for the tasks of one thread. It forgets a key that has not failed for
/// three times the ceiling.
pub struct KeyedBackoff {
    initial: Backoff,
    /// Each with the time at which it is forgotten.
    by_key: RefCell<HashMap<String, (Backoff, Instant)>>,
}

impl KeyedBackoff {
    pub fn new(first: Duration, ceiling: Duration) -> Self {
        Self { initial: Backoff::new(first, ceiling), by_key: RefCell::default() }
    }

    fn get(&self, key: &str) -> Backoff {
        let known = self.by_key.borrow().get(key).copied();
        known.filter(|(_, until)| Instant::now() < *until).map_or(self.initial, |(it, _)| it)
    }

    /// What [`Self::next_pause`] would return.
    pub fn peek(&self, key: &str) -> Duration {
        self.get(key).next
    }

    /// Counts a failure, and returns the pause after it.
    pub fn next_pause(&self, key: &str) -> Duration {
        let mut backoff = self.get(key);
        let pause = backoff.next_pause();
        let now = Instant::now();
        let mut by_key = self.by_key.borrow_mut();
        if by_key.len() == by_key.capacity() {
            by_key.retain(|_, (_, until)| now < *until);
        }
        by_key.insert(key.to_owned(), (backoff, now + backoff.ceiling * 3));
        pause
    }

    pub fn reset(&self, key: &str) {
        self.by_key.borrow_mut().remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_pauses_of_each_key_double_up_to_the_ceiling_and_are_forgotten() {
        let backoff = KeyedBackoff::new(Duration::from_secs(10), Duration::from_secs(30));
        assert_eq!([(); 4].map(|()| backoff.next_pause("a").as_secs()), [10, 20, 30, 30]);
        assert_eq!(["a", "b"].map(|key| backoff.peek(key).as_secs()), [30, 10]);
        tokio::time::advance(Duration::from_secs(90)).await;
        assert_eq!(backoff.peek("a").as_secs(), 10);
    }
}
