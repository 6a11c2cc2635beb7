//! Finds, by dry runs, the parts of a registration that the API server refuses, so that the rest can
//! be stored. GKE Autopilot, for one, refuses a rule with a wildcard.
//!
//! A stored rule is in force. It is given up only if that lets a new rule in, and the API server has
//! taken another rule in the same webhook. Otherwise the refusal may be of the webhook as a whole.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::{ApiError, Backoff};

/// The dry runs of one search, besides those for parts that are stored. A later search goes on.
const MAX_DRY_RUNS: usize = 64;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The parts that are left out of one webhook configuration.
pub struct Refusals<P> {
    parts: BTreeMap<P, Refusal>,
    /// After a search that has failed, when the next may start.
    search_at: Instant,
    backoff: Backoff,
}

/// The parts of one configuration, in the order in which they are tried.
pub struct Candidates<P> {
    /// Labels and annotations.
    pub metadata: Vec<P>,
    pub stored_rules: Vec<P>,
    pub new_rules: Vec<P>,
    /// They show only in a webhook that has rules.
    pub selectors: Vec<P>,
    /// Whether two rules are in the same webhook.
    pub are_together: fn(&P, &P) -> bool,
}

struct Refusal {
    /// The API server's words. Absent for a part that no search has come to yet.
    cause: Option<String>,
    retry_at: Instant,
    backoff: Backoff,
}

impl<P: Clone + Ord> Refusals<P> {
    pub fn new() -> Self {
        Self {
            parts: BTreeMap::new(),
            search_at: Instant::now(),
            backoff: Backoff::up_to(LONGEST_PAUSE),
        }
    }

    pub fn contains(&self, part: &P) -> bool {
        self.parts.contains_key(part)
    }

    /// The parts that are known to be refused, each with the API server's words.
    pub fn causes(&self) -> impl Iterator<Item = (&P, &str)> {
        self.parts.iter().filter_map(|(part, refusal)| Some((part, refusal.cause.as_deref()?)))
    }

    /// Forgets the parts that are no longer wanted.
    pub fn retain(&mut self, is_wanted: impl Fn(&P) -> bool) {
        self.parts.retain(|part, _| is_wanted(part));
    }

    /// Whether it is time to try a part again.
    pub fn are_due(&self) -> bool {
        self.parts.values().any(|refusal| refusal.retry_at <= Instant::now())
    }

    /// Tries the parts in halves, on top of those that have passed. It fails, and blames no rule, if
    /// leaving some out is no remedy. After that it backs off, and meanwhile returns `Ok(false)`.
    pub async fn search<F: Future<Output = Result<(), ApiError>>>(
        &mut self,
        candidates: Candidates<P>,
        dry_run: impl Fn(Vec<P>) -> F,
    ) -> Result<bool, ApiError> {
        if Instant::now() < self.search_at {
            return Ok(false);
        }
        let known = BTreeSet::from_iter(self.parts.keys().cloned());
        let searched = self.try_all(candidates, &dry_run).await;
        match &searched {
            Ok(()) => self.backoff.reset(),
            Err(error) => {
                self.parts.retain(|part, _| known.contains(part));
                if !error.is_outdated() {
                    self.search_at = Instant::now() + self.backoff.next_pause();
                }
            }
        }
        searched.map(|()| true)
    }

    async fn try_all<F: Future<Output = Result<(), ApiError>>>(
        &mut self,
        candidates: Candidates<P>,
        dry_run: &impl Fn(Vec<P>) -> F,
    ) -> Result<(), ApiError> {
        let now = Instant::now();
        let due = |mut parts: Vec<P>| {
            parts.retain(|part| self.parts.get(part).is_none_or(|it| it.retry_at <= now));
            parts
        };
        let [metadata, new, selectors] =
            [candidates.metadata, candidates.new_rules, candidates.selectors].map(due);
        let (again, new): (Vec<_>, Vec<_>) = new.into_iter().partition(|part| self.contains(part));
        let mut passed = Vec::new();
        let mut unlimited = usize::MAX;
        let mut allowed = MAX_DRY_RUNS;

        self.bisect(&metadata, &mut passed, &mut unlimited, dry_run).await?;
        if passed.is_empty() {
            dry_run(Vec::new()).await?;
        }
        let rules_start = passed.len();
        self.bisect(&candidates.stored_rules, &mut passed, &mut unlimited, dry_run).await?;
        let stored_end = passed.len();
        self.bisect(&new, &mut passed, &mut allowed, dry_run).await?;
        self.bisect(&again, &mut passed, &mut allowed, dry_run).await?;
        for rule in &candidates.stored_rules {
            let Some(refusal) = self.parts.get(rule) else { continue };
            let mut accepted = passed.iter().skip(rules_start);
            if passed.len() == stored_end || !accepted.any(|it| (candidates.are_together)(rule, it))
            {
                return Err(refusal.cause.clone().unwrap_or_default().into());
            }
        }
        self.bisect(&selectors, &mut passed, &mut unlimited, dry_run).await
    }

    async fn bisect<F: Future<Output = Result<(), ApiError>>>(
        &mut self,
        parts: &[P],
        passed: &mut Vec<P>,
        allowed: &mut usize,
        dry_run: &impl Fn(Vec<P>) -> F,
    ) -> Result<(), ApiError> {
        let mut pending = Vec::from_iter(Some(parts).filter(|parts| !parts.is_empty()));
        while let Some(some) = pending.pop() {
            let Some(left) = allowed.checked_sub(1) else {
                some.iter().for_each(|part| _ = self.leave_out(part));
                continue;
            };
            *allowed = left;
            match (dry_run([passed, some].concat()).await, some) {
                (Ok(()), _) => {
                    some.iter().for_each(|part| drop(self.parts.remove(part)));
                    passed.extend_from_slice(some);
                }
                (Err(error), _) if !error.is_refusal() => return Err(error),
                (Err(error), [part]) => {
                    let refusal = self.leave_out(part);
                    refusal.retry_at = Instant::now() + refusal.backoff.next_pause();
                    // The words may differ each time, and each change is written to a status.
                    refusal.cause.get_or_insert(error.message);
                }
                (Err(_), _) => {
                    let (first, second) = some.split_at(some.len() / 2);
                    pending.extend([second, first]);
                }
            }
        }
        Ok(())
    }

    fn leave_out(&mut self, part: &P) -> &mut Refusal {
        self.parts.entry(part.clone()).or_insert_with(|| Refusal {
            cause: None,
            retry_at: Instant::now(),
            backoff: Backoff::up_to(LONGEST_PAUSE),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::future::ready;
    use std::ops::Range;

    use super::*;

    fn refusal(code: u16) -> ApiError {
        ApiError { code: Some(code), message: "no".into() }
    }

    /// Each thousand is one webhook.
    fn rules(
        stored: impl IntoIterator<Item = u32>,
        new: impl IntoIterator<Item = u32>,
    ) -> Candidates<u32> {
        Candidates {
            metadata: Vec::new(),
            stored_rules: Vec::from_iter(stored),
            new_rules: Vec::from_iter(new),
            selectors: Vec::new(),
            are_together: |a, b| a / 1000 == b / 1000,
        }
    }

    fn refusing(parts: &[u32], is_bad: impl Fn(&u32) -> bool) -> Result<(), ApiError> {
        if parts.iter().any(is_bad) { Err(refusal(400)) } else { Ok(()) }
    }

    #[tokio::test(start_paused = true)]
    async fn searches_find_exactly_the_refused_rules_and_never_leave_out_a_good_stored_one() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let count = random.u32(100..300);
            let stored = random.u32(0..100);
            let mut bad = BTreeSet::from_iter((0..random.u32(1..60)).map(|_| random.u32(0..count)));
            bad.remove(&stored);
            let mut refusals = Refusals::new();
            let dry_runs = Cell::new(0);
            let dry_run = |parts: Vec<u32>| {
                dry_runs.set(dry_runs.get() + 1);
                ready(refusing(&parts, |part| bad.contains(part)))
            };
            refusals.search(rules(0..stored, stored..count), dry_run).await.unwrap();
            assert!(bad.iter().all(|part| refusals.contains(part)));
            assert!((0..stored).all(|part| refusals.contains(&part) == bad.contains(&part)));
            while refusals.are_due() {
                let (new, stored): (Vec<_>, Vec<_>) =
                    (0..count).partition(|it| refusals.contains(it));
                dry_runs.set(0);
                refusals.search(rules(stored, new), dry_run).await.unwrap();
                assert!(dry_runs.get() <= MAX_DRY_RUNS + 2);
            }
            assert_eq!(BTreeSet::from_iter(refusals.causes().map(|(part, _)| *part)), bad);
            assert_eq!(refusals.parts.len(), bad.len());

            tokio::time::advance(LONGEST_PAUSE).await;
            refusals.search(rules([], 0..count), |_| ready(Ok(()))).await.unwrap();
            assert!(refusals.parts.is_empty());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_stored_rule_stays_unless_it_alone_keeps_a_new_one_out() {
        let cases: [(Range<u32>, &[u32]); 3] = [(0..2000, &[3]), (0..1000, &[1001]), (1..2, &[])];
        for (bad, new) in cases {
            let mut refusals = Refusals::new();
            let dry_run = |parts: Vec<u32>| ready(refusing(&parts, |part| bad.contains(part)));
            let candidates = || rules([1, 2, 1000], new.iter().copied());
            assert!(refusals.search(candidates(), dry_run).await.is_err(), "{bad:?}");
            assert!(refusals.parts.is_empty());
            assert!(!refusals.search(candidates(), dry_run).await.unwrap(), "it backs off");
        }
    }

    #[tokio::test]
    async fn a_selector_is_blamed_and_not_the_rules_that_make_it_show() {
        let mut refusals = Refusals::new();
        let candidates = Candidates { selectors: vec![9], ..rules([1], [2]) };
        let dry_run = |parts: Vec<u32>| ready(refusing(&parts, |it| *it == 9 && parts.len() > 1));
        refusals.search(candidates, dry_run).await.unwrap();
        assert_eq!(Vec::from_iter(refusals.parts.keys()), [&9]);
    }

    #[tokio::test]
    async fn no_part_is_blamed_for_a_missing_right_or_an_outage() {
        for (code, refuses_all) in [(403, true), (503, false)] {
            let mut refusals = Refusals::new();
            let dry_run = |parts: Vec<u32>| {
                ready(if refuses_all || !parts.is_empty() { Err(refusal(code)) } else { Ok(()) })
            };
            let candidates = Candidates { metadata: vec![9], ..rules([1], [2]) };
            let error = refusals.search(candidates, dry_run).await.unwrap_err();
            assert!(error.code == Some(code) && refusals.parts.is_empty());
        }
    }
}
