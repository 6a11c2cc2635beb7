//! The limits of lookups, each with the words for a lookup that is past it.

use std::sync::Arc;

use super::past_the_limit;
use crate::fair::{Allowance, Claim, Flow};

/// An amount that the lookups of all namespaces share fairly.
#[derive(Clone)]
pub struct Quota {
    allowance: Arc<Allowance>,
    /// The limit in words.
    name: &'static str,
}

/// A part of a [`Quota`], with a limit of its own. It is given back when it is dropped.
pub struct Reservation {
    claim: Claim,
    quota: &'static str,
    limit: usize,
    name: &'static str,
}

impl Quota {
    pub fn new(limit: usize, name: &'static str) -> Self {
        Self { allowance: Allowance::new(limit), name }
    }

    pub fn used(&self) -> usize {
        self.allowance.used()
    }

    /// An empty reservation. One without a flow may grow to the whole quota.
    pub fn reserve(&self, flow: Option<Flow>) -> Reservation {
        Reservation {
            claim: self.allowance.claim(flow),
            quota: self.name,
            limit: usize::MAX,
            name: "",
        }
    }
}

impl Reservation {
    pub fn up_to(self, limit: usize, name: &'static str) -> Self {
        Self { limit, name, ..self }
    }

    pub fn flow(&self) -> Option<Flow> {
        self.claim.flow()
    }

    pub fn take(&self, amount: usize) -> Result<(), String> {
        if self.claim.amount().saturating_add(amount) > self.limit {
            return Err(past_the_limit(self.name));
        }
        self.claim.grow(amount).map_err(|_| past_the_limit(self.quota))
    }

    /// `amount` must have been taken.
    pub fn give_back(&self, amount: usize) {
        self.claim.shrink(amount);
    }

    /// Charges a reservation that has no flow to `flow`.
    pub fn assign(&mut self, flow: Flow) -> Result<(), String> {
        self.claim.assign(flow).map_err(|_| past_the_limit(self.quota))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_that_is_met_is_named() {
        let quota = Quota::new(10, "ten");
        let small = quota.reserve(None).up_to(4, "four");
        let large = quota.reserve(None);
        assert_eq!(small.take(5).unwrap_err(), "the lookup is past the limit of four");
        large.take(8).unwrap();
        assert_eq!(small.take(3).unwrap_err(), "the lookup is past the limit of ten");
        drop(large);
        small.take(4).unwrap();
        assert_eq!(quota.used(), 4);
    }
}
