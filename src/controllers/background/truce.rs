//! Slows down what keeps happening: a fight over an object, or a rule that feeds on its own writes.

use std::cell::RefCell;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

pub const LONGEST: Duration = Duration::from_secs(30);

/// When each thing last happened, and how often in a row.
#[derive(Default)]
pub struct Truces(RefCell<HashMap<String, (Instant, u32)>>);

fn is_recent((at, _): &(Instant, u32)) -> bool {
    at.elapsed() < LONGEST * 3
}

impl Truces {
    /// It doubles each time.
    pub fn pause(&self, key: &str) -> Duration {
        let count = self.0.borrow().get(key).filter(|it| is_recent(it)).map_or(0, |it| it.1);
        (Duration::from_millis(10) * (1 << count.min(12))).min(LONGEST)
    }

    pub fn note(&self, key: &str) {
        let mut all = self.0.borrow_mut();
        if all.len() == all.capacity() {
            all.retain(|_, it| is_recent(it));
        }
        let count = all.get(key).filter(|it| is_recent(it)).map_or(0, |it| it.1);
        all.insert(key.to_owned(), (Instant::now(), count.saturating_add(1)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn pauses_double_up_to_a_limit_and_are_forgotten() {
        let truces = Truces::default();
        let pauses = [(); 14].map(|()| (truces.pause("a").as_millis(), truces.note("a")).0);
        assert_eq!(
            (&pauses[..3], &pauses[11..]),
            (&[10, 20, 40][..], &[20_480, 30_000, 30_000][..])
        );
        assert_eq!(truces.pause("b").as_millis(), 10);
        tokio::time::advance(LONGEST * 3).await;
        assert_eq!(truces.pause("a").as_millis(), 10);
    }
}
