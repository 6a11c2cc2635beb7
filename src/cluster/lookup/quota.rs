//! A bounded amount that many holders share, and that each gives back when it is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::past_the_limit;

pub struct Quota {
    used: AtomicUsize,
    limit: usize,
    /// The limit in words.
    name: &'static str,
}

impl Quota {
    pub fn new(limit: usize, name: &'static str) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), limit, name })
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// An empty share that may grow up to the whole.
    pub fn share(self: &Arc<Self>) -> Share {
        self.share_up_to(usize::MAX, "")
    }

    pub fn share_up_to(self: &Arc<Self>, limit: usize, name: &'static str) -> Share {
        Share { own: Self { used: AtomicUsize::new(0), limit, name }, whole: Arc::clone(self) }
    }

    fn take(&self, amount: usize) -> Result<(), String> {
        let grow = |used: usize| used.checked_add(amount).filter(|used| *used <= self.limit);
        self.used.fetch_update(Relaxed, Relaxed, grow).map_err(|_| past_the_limit(self.name))?;
        Ok(())
    }
}

pub struct Share {
    own: Quota,
    whole: Arc<Quota>,
}

impl Share {
    pub fn take(&self, amount: usize) -> Result<(), String> {
        self.own.take(amount)?;
        self.whole.take(amount).inspect_err(|_| {
            self.own.used.fetch_sub(amount, Relaxed);
        })
    }

    /// `amount` must have been taken.
    pub fn give_back(&self, amount: usize) {
        self.own.used.fetch_sub(amount, Relaxed);
        self.whole.used.fetch_sub(amount, Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.give_back(self.own.used());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_that_is_met_is_named() {
        let quota = Quota::new(10, "ten");
        let (small, large) = (quota.share_up_to(4, "four"), quota.share());
        assert_eq!(small.take(5).unwrap_err(), "the lookup is past the limit of four");
        large.take(8).unwrap();
        assert_eq!(small.take(3).unwrap_err(), "the lookup is past the limit of ten");
        drop(large);
        small.take(4).unwrap();
        assert_eq!(quota.used(), 4);
    }
}
