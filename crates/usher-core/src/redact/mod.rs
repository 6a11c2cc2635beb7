//! Keeps the data of Secrets out of everything that usher shows: answers, logs, reports, Events,
//! statuses and the output of commands. It never changes a verdict, a patch or a generated object.
//!
//! A [`Redactor`] works in three steps:
//!
//! 1. It learns the values of each Secret that reaches an evaluation (`sources`).
//! 2. Evaluators tell it what they compute from those values (`derivation`).
//! 3. Each output goes through it: text here, objects in `documents`, explanations in `steps`.
//!
//! A value is recognized in two ways. Its address in memory identifies it exactly, however short it
//! is, while an evaluator passes it around. A search for its text finds the copies that errors quote.

mod credentials;
mod derivation;
mod documents;
mod known;
mod search;
mod sources;
mod steps;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::cell::{Cell, RefCell};

pub use credentials::is_credential;
pub use derivation::{Concatenation, Leaf, Traversable};
pub use sources::secrets_in;

use self::known::Known;
use self::search::SHORTEST;
use super::budget::{Budget, Lane};
use super::json::Arena;

/// The steps that a redactor may take on an async worker, and anywhere else. A step is a byte that
/// is searched or stored. They are apart from the steps of policies, so that no verdict changes.
const INLINE_STEPS: usize = 1 << 20;
const MAX_STEPS: usize = 64 << 20;

/// Knows the Secret data that one evaluation has seen or computed, and removes it from output.
///
/// It is inactive, and holds no memory, until it learns a value. Once it has used up its steps, it
/// takes every text for secret.
#[derive(Clone, Default)]
pub struct Redactor {
    is_active: Cell<bool>,
    is_inline: Cell<bool>,
    known: RefCell<Option<Box<Known>>>,
}

impl Redactor {
    /// Whether any Secret takes part. Evaluators ask this before they call anything else.
    #[inline(always)]
    pub fn is_active(&self) -> bool {
        self.is_active.get()
    }

    /// Limits its steps to those that the lane of `budget` allows.
    #[inline]
    pub fn start(&self, budget: &Budget<'_>) {
        self.is_inline.set(budget.require(Lane::Blocking).is_err());
    }

    /// Whether it has used up its steps.
    pub fn is_exhausted(&self) -> bool {
        self.read(|known| known.steps.are_used_up()).unwrap_or(false)
    }

    /// Moves what it knows out of the arena, which frees no memory of the heap. Unless the result is
    /// exhausted, it has new steps for the outputs that follow.
    #[inline]
    pub fn take(&self) -> Self {
        let known = self.known.take();
        if let Some(known) = &known {
            known.steps.renew(MAX_STEPS);
        }
        Self { is_active: self.is_active.take().into(), known: known.into(), ..Self::default() }
    }

    /// Starts from what an earlier evaluation in the same arena has learned.
    pub fn inherit(&self, earlier: &Self) {
        self.is_active.set(earlier.is_active());
        self.known.replace(earlier.known.borrow().clone());
    }

    /// Takes `text` for secret wherever it occurs.
    pub fn add_secret(&self, text: &str) {
        self.write(|known| known.add_text(text));
    }

    /// Leaves `text` readable even if a secret value happens to occur in it. This is for names, and
    /// for what a policy itself spells out.
    #[inline]
    pub fn add_public(&self, text: &str) {
        if self.is_active() {
            self.write(|known| known.add_public(text));
        }
    }

    /// `text` with a mark in the place of each secret value in it, even of one that is cut short.
    pub fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let redacted = self.read(|known| known.redact(text, SHORTEST));
        redacted.flatten().map_or(Cow::Borrowed(text), Cow::Owned)
    }

    /// As [`Self::text`], in place.
    pub fn edit(&self, text: &mut String) {
        if let Cow::Owned(redacted) = self.text(text) {
            *text = redacted;
        }
    }

    /// For text that a policy has computed for people to read, before anything copies or trims it.
    /// Each secret part becomes a mark, however short it is.
    #[inline]
    pub fn message<'a>(&self, arena: &'a Arena, text: &'a str) -> &'a str {
        if !self.is_active() {
            return text;
        }
        let shown = self.read(|known| known.shown(text).map(|shown| &*arena.alloc_str(shown)));
        shown.flatten().unwrap_or(text)
    }

    fn read<T>(&self, read: impl FnOnce(&Known) -> T) -> Option<T> {
        self.known.borrow().as_deref().map(read)
    }

    #[cold]
    fn write<T>(&self, write: impl FnOnce(&mut Known) -> T) -> T {
        let steps = if self.is_inline.get() { INLINE_STEPS } else { MAX_STEPS };
        self.is_active.set(true);
        write(self.known.borrow_mut().get_or_insert_with(|| Box::new(Known::new(steps))))
    }
}
