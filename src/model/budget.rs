//! Bounds the work of one evaluation, and says when it must stop.
//!
//! A step is roughly the work of visiting one value or a few bytes of text. Evaluators charge
//! steps before they do work that grows with their input.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use super::json::Json;

/// Steps that a request may take on an async worker: about a millisecond.
const INLINE_STEPS: u64 = 100_000;
/// Steps that one policy may take for one request.
const POLICY_STEPS: u64 = 50_000_000;

/// Where an evaluation runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// On the async worker that read the request.
    Inline,
    /// On a thread of its own, under the general permit.
    Blocking,
    /// On a thread of its own, under the separate cap for compiling policies.
    Compile,
    /// On a thread of its own, with one of the tokens for validating an Aperture Policy.
    Token,
}

/// Why an evaluation stopped without an outcome. It is no error of the policy's language, so no
/// default or `||` in a policy can absorb it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Halt {
    #[error("the evaluation must start again in another lane")]
    Move(Lane),
    #[error("the evaluation must start again once a lookup is answered")]
    Suspended,
    #[error("nobody waits for the answer any more")]
    Abandoned,
    /// The engine turns this into an error of the policy that ran.
    #[error("the evaluation is past the limit of {0}")]
    Limit(&'static str),
}

pub struct Budget<'a> {
    lane: Lane,
    abandoned: Option<&'a AtomicBool>,
    steps: Cell<u64>,
    /// The count of steps at which the running policy has had its share.
    policy_ends: Cell<u64>,
    /// The count of steps at which to look at the limits again.
    next_check: Cell<u64>,
}

impl<'a> Budget<'a> {
    pub fn new(lane: Lane, abandoned: Option<&'a AtomicBool>) -> Self {
        let (policy_ends, next_check) = (Cell::new(POLICY_STEPS), Cell::new(INLINE_STEPS));
        Self { lane, abandoned, steps: Cell::new(0), policy_ends, next_check }
    }

    /// For a command that has its thread to itself.
    pub fn offline() -> Self {
        Self::new(Lane::Token, None)
    }

    /// Gives the next policy its own share, so that one costly policy cannot fail the others.
    pub fn start_policy(&self) {
        self.policy_ends.set(self.steps.get().saturating_add(POLICY_STEPS));
    }

    #[inline]
    pub fn charge(&self, steps: usize) -> Result<(), Halt> {
        let total = self.steps.get().saturating_add(steps as u64);
        self.steps.set(total);
        if total < self.next_check.get() { Ok(()) } else { self.check() }
    }

    /// Charges for visiting all of `value`, which may repeat one subtree very many times.
    pub fn charge_for(&self, value: Json<'_>) -> Result<(), Halt> {
        self.charge(1 + value.text().len())?;
        value.items().iter().try_for_each(|item| self.charge_for(*item))?;
        value.members().iter().try_for_each(|(key, value)| {
            self.charge(key.len())?;
            self.charge_for(*value)
        })
    }

    #[cold]
    fn check(&self) -> Result<(), Halt> {
        self.require(Lane::Blocking)?;
        if self.abandoned.is_some_and(|flag| flag.load(Ordering::Relaxed)) {
            return Err(Halt::Abandoned);
        }
        if self.steps.get() > self.policy_ends.get() {
            return Err(Halt::Limit("50,000,000 steps"));
        }
        self.next_check.set(self.steps.get() + INLINE_STEPS);
        Ok(())
    }

    /// Halts unless this evaluation runs in `lane` or a heavier one.
    pub fn require(&self, lane: Lane) -> Result<(), Halt> {
        if self.lane < lane { Err(Halt::Move(lane)) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heavy_work_moves_then_ends() {
        let inline = Budget::new(Lane::Inline, None);
        assert_eq!(inline.charge(1000), Ok(()));
        assert_eq!(inline.charge(100_000), Err(Halt::Move(Lane::Blocking)));

        let abandoned = AtomicBool::new(false);
        let blocking = Budget::new(Lane::Blocking, Some(&abandoned));
        assert_eq!(blocking.charge(50_000_001), Err(Halt::Limit("50,000,000 steps")));
        blocking.start_policy();
        assert_eq!(blocking.charge(200_000), Ok(()));
        abandoned.store(true, Ordering::Relaxed);
        assert_eq!(blocking.charge(200_000), Err(Halt::Abandoned));
    }
}
