//! What requests count. Counting takes no lock, and no request can add labels without bound.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use usher_core::program::Phase;
use usher_core::request::Operation;
use usher_engine::{Answer, Evaluation};

use super::preview::RESULTS;
use super::refusal::Refusal;

/// Kinds past this many, and names that no kind can have, count as `other`.
const MAX_KINDS: usize = 200;
pub const VERDICTS: [&str; 3] = ["allowed", "patched", "denied"];
pub const BUCKET_MICROS: [u64; 14] = [
    50, 100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 100_000, 250_000, 1_000_000, 5_000_000,
    10_000_000,
];

/// By phase, operation and verdict.
pub type Requests = [[[AtomicU64; VERDICTS.len()]; Operation::ALL.len()]; Phase::ALL.len()];

/// The counters of the webhook. Counting takes no lock.
#[derive(Default)]
pub struct Metrics {
    pub(super) requests: ArcSwap<HashMap<Box<str>, Arc<Requests>>>,
    pub(super) other_requests: Requests,
    pub(super) durations: [Histogram; Phase::ALL.len()],
    pub(super) permit_wait: Histogram,
    pub(super) refusals: [AtomicU64; Refusal::CAUSES.len()],
    pub(super) in_flight: AtomicUsize,
    pub(super) unlogged_denials: AtomicU64,
    pub(super) previews: [AtomicU64; RESULTS.len()],
}

/// Counts durations in fixed buckets.
#[derive(Default)]
pub struct Histogram {
    /// One for each of [`BUCKET_MICROS`], and one for all that is slower.
    pub counts: [AtomicU64; BUCKET_MICROS.len() + 1],
    pub nanos: AtomicU64,
}

fn bump(counter: Option<&AtomicU64>) {
    if let Some(counter) = counter {
        counter.fetch_add(1, Ordering::Relaxed);
    }
}

impl Histogram {
    pub fn observe(&self, duration: Duration) {
        let nanos = duration.as_nanos() as u64;
        bump(self.counts.get(BUCKET_MICROS.partition_point(|bound| bound * 1000 < nanos)));
        self.nanos.fetch_add(nanos, Ordering::Relaxed);
    }
}

impl Metrics {
    pub(super) fn answered(&self, phase: Phase, duration: Duration) {
        if let Some(histogram) = self.durations.get(phase as usize) {
            histogram.observe(duration);
        }
    }

    pub(super) fn refused(&self, refusal: &Refusal) {
        bump(self.refusals.get(refusal.classify().0));
    }

    pub(super) fn decided(&self, phase: Phase, evaluation: &Evaluation<'_>, answer: &Answer<'_>) {
        for outcome in &evaluation.outcomes {
            outcome.policy.count(outcome.status);
        }
        let verdict =
            if answer.denial.is_some() { 2 } else { usize::from(!answer.patch.is_empty()) };
        let kind = evaluation.request.kind.name;
        let operation = evaluation.request.operation;
        let mut kinds = self.requests.load();
        if !kinds.contains_key(kind) && kinds.len() < MAX_KINDS && is_kind_name(kind) {
            self.requests.rcu(|kinds| {
                let mut kinds = HashMap::clone(kinds);
                kinds.entry(kind.into()).or_default();
                kinds
            });
            kinds = self.requests.load();
        }
        let counters = kinds.get(kind).map_or(&self.other_requests, |counters| counters);
        bump(counters.get(phase as usize).and_then(|by| by.get(operation as usize)?.get(verdict)));
    }
}

/// Adds one to a count for as long as it lives.
pub struct Counted<'c>(&'c AtomicUsize);

impl<'c> Counted<'c> {
    /// Also returns the count before this one.
    pub fn new(count: &'c AtomicUsize) -> (Self, usize) {
        (Self(count), count.fetch_add(1, Ordering::Relaxed))
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

fn is_kind_name(name: &str) -> bool {
    name.len() <= 63
        && name != "other"
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}
