//! What the rules of one policy have done since the counts were last taken. Counting takes no lock.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use super::outcome::Status;
use super::program::Phase;

/// The first runs of a policy's rules are all timed, and after that one in so many.
const FIRST_TIMED: u64 = 64;
const SAMPLE: u32 = 64;

/// The live counters of one policy, which all request threads add to.
#[derive(Debug, Default)]
pub struct Statistics {
    /// By name. Absent for a kind of policy that has no statistics.
    rules: OnceLock<Vec<(String, Counters)>>,
    /// By phase. Only the times are used.
    phases: [Counters; 3],
    blocked: AtomicU64,
    timed: AtomicU64,
}

/// What one rule, or one phase, has done.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts<T = u64> {
    /// How often it passed.
    pub passes: T,
    /// How often it failed.
    pub violations: T,
    /// How many of the passes changed the object.
    pub mutations: T,
    /// How many runs were timed, and how long they took together.
    pub samples: T,
    /// The time of the sampled runs together.
    pub nanos: T,
}

type Counters = Counts<AtomicU64>;

/// Counts that have been taken.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    /// By the rule's name. A rule that did nothing is left out.
    pub rules: std::collections::BTreeMap<String, Counts>,
    /// Indexed by [`Phase`]. Only the times are used.
    pub phases: [Counts; 3],
    /// How many requests the policy has denied.
    pub blocked: u64,
}

fn add(counter: &AtomicU64, amount: u64) {
    counter.fetch_add(amount, Ordering::Relaxed);
}

impl Counters {
    fn move_into(&self, sum: &mut Counts) {
        let take = |counter: &AtomicU64| counter.swap(0, Ordering::Relaxed);
        sum.passes += take(&self.passes);
        sum.violations += take(&self.violations);
        sum.mutations += take(&self.mutations);
        sum.samples += take(&self.samples);
        sum.nanos += take(&self.nanos);
    }
}

/// A counter would fall into step with requests that alternate, so this is a xorshift.
fn is_drawn() -> bool {
    thread_local!(static STATE: Cell<u32> = const { Cell::new(0x9e37_79b9) });
    let mut state = STATE.get();
    state ^= state << 13;
    state ^= state >> 17;
    state ^= state << 5;
    STATE.set(state);
    state.is_multiple_of(SAMPLE)
}

impl Statistics {
    /// Sets the rules that are counted. Only the first call with any names has an effect.
    pub fn name_rules(&self, mut names: Vec<String>) {
        names.sort();
        names.dedup();
        if !names.is_empty() {
            drop(self.rules.set(names.into_iter().map(|name| (name, Counts::default())).collect()));
        }
    }

    fn rule(&self, name: &str) -> Option<&Counters> {
        let rules = self.rules.get()?;
        let position = rules.binary_search_by(|(known, _)| known.as_str().cmp(name)).ok()?;
        Some(&rules.get(position)?.1)
    }

    /// Counts a pass or a failure of `rule`. Any other result, and an unknown rule, is ignored.
    pub fn count(&self, rule: &str, status: Status, has_mutated: bool) {
        match (status, self.rule(rule)) {
            (Status::Fail, Some(rule)) => add(&rule.violations, 1),
            (Status::Pass, Some(rule)) => {
                add(&rule.passes, 1);
                if has_mutated {
                    add(&rule.mutations, 1);
                }
            }
            _ => {}
        }
    }

    /// Counts a request that the policy has denied.
    pub fn count_blocked(&self) {
        add(&self.blocked, 1);
    }

    /// The time, if the rule that now starts is to be timed.
    pub fn start(&self, phase: Phase) -> Option<Instant> {
        let is_rare =
            phase == Phase::Background || self.timed.load(Ordering::Relaxed) < FIRST_TIMED;
        (is_rare || is_drawn()).then(Instant::now)
    }

    /// Adds the time since [`Self::start`] to the rule and its phase, if the run is a sample.
    pub fn stop(&self, started: Option<Instant>, phase: Phase, rule: &str) {
        let Some(started) = started else { return };
        let nanos = started.elapsed().as_nanos() as u64;
        add(&self.timed, 1);
        for counts in self.rule(rule).into_iter().chain(self.phases.get(phase as usize)) {
            add(&counts.samples, 1);
            add(&counts.nanos, nanos);
        }
    }

    /// Adds the counts to `tally`, and starts again from zero.
    pub fn move_into(&self, tally: &mut Tally) {
        let Some(rules) = self.rules.get() else { return };
        for (name, counts) in rules {
            let mut sum = tally.rules.get(name).copied().unwrap_or_default();
            counts.move_into(&mut sum);
            if sum != Counts::default() {
                tally.rules.insert(name.clone(), sum);
            }
        }
        self.phases.iter().zip(&mut tally.phases).for_each(|(counts, sum)| counts.move_into(sum));
        tally.blocked += self.blocked.swap(0, Ordering::Relaxed);
    }

    /// Whether a rule of this name is counted.
    pub fn has_rule(&self, name: &str) -> bool {
        self.rule(name).is_some()
    }
}

impl Tally {
    /// Times alone are not worth a write: a scan that finds nothing new has some too.
    pub fn has_results(&self) -> bool {
        self.blocked > 0 || self.rules.values().any(|rule| rule.passes + rule.violations > 0)
    }
}
