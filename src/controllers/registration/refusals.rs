//! Finds, by dry runs, the parts of a registration that the API server refuses, so that the rest can
//! be stored. GKE Autopilot, for one, refuses a rule with a wildcard.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::{ApiError, Backoff};

/// The dry runs of one search, besides those for parts that are stored. A later search goes on.
const MAX_DRY_RUNS: usize = 64;
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// The parts that are left out of one webhook configuration.
pub struct Refusals<P>(BTreeMap<P, Refusal>);

struct Refusal {
    /// The API server's words. Absent for a part that no search has come to yet.
    cause: Option<String>,
    retry_at: Instant,
    backoff: Backoff,
}

impl<P: Clone + Ord> Refusals<P> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn contains(&self, part: &P) -> bool {
        self.0.contains_key(part)
    }

    /// The parts that are known to be refused, each with the API server's words.
    pub fn causes(&self) -> impl Iterator<Item = (&P, &str)> {
        self.0.iter().filter_map(|(part, refusal)| Some((part, refusal.cause.as_deref()?)))
    }

    /// Forgets the parts that are no longer wanted.
    pub fn retain(&mut self, is_wanted: impl Fn(&P) -> bool) {
        self.0.retain(|part, _| is_wanted(part));
    }

    /// Whether it is time to try a part again.
    pub fn are_due(&self) -> bool {
        self.0.values().any(|refusal| refusal.retry_at <= Instant::now())
    }

    /// Tries the parts that are `stored` and then the `new` ones, in halves, on top of those that have
    /// passed. It fails if the API server refuses a configuration without any part.
    pub async fn search<F: Future<Output = Result<(), ApiError>>>(
        &mut self,
        stored: Vec<P>,
        mut new: Vec<P>,
        dry_run: impl Fn(Vec<P>) -> F,
    ) -> Result<(), ApiError> {
        dry_run(Vec::new()).await?;
        let now = Instant::now();
        new.retain(|part| self.0.get(part).is_none_or(|refusal| refusal.retry_at <= now));
        let (again, new): (Vec<_>, Vec<_>) = new.into_iter().partition(|part| self.contains(part));
        let mut passed = Vec::new();
        // A stored part is in force, so it must never be left out for want of dry runs.
        let mut unlimited = usize::MAX;
        self.bisect(&stored, &mut passed, &mut unlimited, &dry_run).await?;
        let mut allowed = MAX_DRY_RUNS;
        self.bisect(&new, &mut passed, &mut allowed, &dry_run).await?;
        self.bisect(&again, &mut passed, &mut allowed, &dry_run).await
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
                    some.iter().for_each(|part| drop(self.0.remove(part)));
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
        self.0.entry(part.clone()).or_insert_with(|| Refusal {
            cause: None,
            retry_at: Instant::now(),
            backoff: Backoff::up_to(LONGEST_PAUSE),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::collections::BTreeSet;
    use std::future::ready;

    use super::*;

    fn refusal(code: u16) -> ApiError {
        ApiError { code: Some(code), message: "no".into() }
    }

    #[tokio::test(start_paused = true)]
    async fn searches_find_exactly_the_refused_parts_and_never_leave_out_a_good_stored_one() {
        for seed in 0..40 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (count, stored) = (random.u32(100..300), random.u32(0..100));
            let bad = BTreeSet::from_iter((0..random.u32(1..60)).map(|_| random.u32(0..count)));
            let (mut refusals, dry_runs) = (Refusals::new(), Cell::new(0));
            let dry_run = |parts: Vec<u32>| {
                dry_runs.set(dry_runs.get() + 1);
                ready(if parts.iter().any(|it| bad.contains(it)) {
                    Err(refusal(400))
                } else {
                    Ok(())
                })
            };
            refusals
                .search((0..stored).collect(), (stored..count).collect(), dry_run)
                .await
                .unwrap();
            assert!(bad.iter().all(|part| refusals.contains(part)));
            assert!((0..stored).all(|part| refusals.contains(&part) == bad.contains(&part)));
            while refusals.are_due() {
                let (new, stored) = (0..count).partition(|part| refusals.contains(part));
                dry_runs.set(0);
                refusals.search(stored, new, dry_run).await.unwrap();
                assert!(dry_runs.get() <= MAX_DRY_RUNS + 2);
            }
            assert_eq!(BTreeSet::from_iter(refusals.causes().map(|(part, _)| *part)), bad);
            assert_eq!(refusals.0.len(), bad.len());

            tokio::time::advance(LONGEST_PAUSE).await;
            refusals.search(Vec::new(), (0..count).collect(), |_| ready(Ok(()))).await.unwrap();
            assert!(refusals.0.is_empty());
        }
    }

    #[tokio::test]
    async fn no_part_is_blamed_for_a_missing_right_or_an_outage() {
        for (code, refuses_all) in [(403, true), (503, false)] {
            let mut refusals = Refusals::new();
            let dry_run = |parts: Vec<u32>| {
                ready(if refuses_all || !parts.is_empty() { Err(refusal(code)) } else { Ok(()) })
            };
            let error = refusals.search(vec![1], vec![2], dry_run).await.unwrap_err();
            assert!(error.code == Some(code) && refusals.0.is_empty());
        }
    }
}
