//! Evaluates one record with the new policies, and holds the result against what was recorded.

mod answers;
mod call;
mod coverage;
mod patches;
mod policy_words;
mod reasons;
mod trial;
mod write;

use std::sync::Arc;

use serde::Serialize;
use usher_core::budget::Budget;
use usher_core::json::Arena;
use usher_core::program::{Context, Target};
use usher_core::request::Operation;
use usher_core::text::shorten;
use usher_core::time_and_seed::TimeAndSeed;
use usher_engine::snapshot::Snapshot;

pub use self::answers::Answers;
use self::coverage::Coverage;
pub use self::coverage::NeverMatched;
pub use self::policy_words::{BlindSpot, PolicyWords};
use self::reasons::Reasons;
use self::trial::Trial;
use super::read::audit::Lost;
use super::read::{Past, Record};
use crate::cli::grading::Grading;
use crate::cli::simulation::Source;

const MAX_NAME_BYTES: usize = 320;
const MAX_MESSAGE_BYTES: usize = 1024;

/// How a verdict differs from the recorded one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    NewlyDenied,
    NewlyAllowed,
    PatchedDifferently,
    /// The log lacks something that the verdict depends on.
    Undecided,
}

/// The part that one rule has in a change.
#[derive(Clone, PartialEq, Eq)]
pub struct Cause {
    /// `Kind namespace/name`.
    pub policy: String,
    pub rule: String,
    /// For an undecided request, what is missing.
    pub message: String,
    /// Its lines, where one was asked for and the rule has run.
    pub explanation: Option<Arc<[String]>>,
}

/// A changed verdict, and the rules that cause it.
pub struct Difference {
    pub change: Change,
    pub causes: Vec<Cause>,
}

/// What replaying one record has found.
#[derive(Default)]
pub struct Judgement {
    pub difference: Option<Difference>,
    /// Of a mutating call: the policies whose validation of the write it has foreseen.
    pub settled: Vec<String>,
}

/// Replays records against the policies under test.
pub struct Judge {
    pub snapshot: Snapshot,
    coverage: Coverage,
    policy_words: PolicyWords,
}

/// Text from a log, at a length that many rows can hold.
pub fn as_name(text: impl ToString) -> String {
    shorten(&text.to_string(), MAX_NAME_BYTES).into_owned()
}

impl Cause {
    fn new(policy: impl ToString, rule: &str, message: &str) -> Self {
        let message = shorten(message, MAX_MESSAGE_BYTES).into_owned();
        Self { policy: as_name(policy), rule: as_name(rule), message, explanation: None }
    }
}

impl Change {
    /// Nothing without a cause.
    fn through(self, causes: impl IntoIterator<Item = Cause>) -> Option<Difference> {
        let mut causes = Vec::from_iter(causes);
        causes.dedup();
        (!causes.is_empty()).then_some(Difference { change: self, causes })
    }
}

impl Judge {
    pub fn new(snapshot: Snapshot, sources: &[Source<'_>]) -> Self {
        Self {
            coverage: Coverage::new(&snapshot),
            policy_words: PolicyWords::new(sources),
            snapshot,
        }
    }

    /// A record that differs is run once more with a trace: with `grading`, to explain the difference,
    /// and where a Secret takes part, to learn what must not be shown.
    pub fn judge(
        &self,
        arena: &Arena,
        record: &Record<'_>,
        grading: Option<&Grading<'_>>,
    ) -> Judgement {
        let time_and_seed = TimeAndSeed { now: record.time, ..TimeAndSeed::now() };
        let (mut judgement, has_secret) = self.try_out(arena, record, &time_and_seed, None);
        if let Some(difference) = &mut judgement.difference
            && (has_secret || grading.is_some())
        {
            let reasons = Reasons::new(grading);
            self.try_out(&Arena::new(), record, &time_and_seed, Some(&reasons));
            reasons.add_to(difference);
        }
        judgement
    }

    /// A program may run several times, on the object with its old mutations and with its new ones.
    /// Also tells whether a Secret took part.
    fn try_out(
        &self,
        arena: &Arena,
        record: &Record<'_>,
        time_and_seed: &TimeAndSeed,
        reasons: Option<&Reasons<'_>>,
    ) -> (Judgement, bool) {
        let budget = Budget::offline().watching(arena);
        let answers = &Answers::new(arena, &self.snapshot.local_objects, record.lookups);
        let cx = Context::new(arena, &budget, &record.request, answers, time_and_seed);
        let cx = if reasons.is_some() { usher_engine::explained(cx) } else { cx };
        let trial = Trial { judge: self, cx, answers, blind_spot: None, reasons };
        let judgement = match &record.past {
            Past::Call(recorded) => call::judge(trial, recorded),
            Past::Write(recorded) => {
                Judgement { difference: write::judge(trial, recorded), settled: Vec::new() }
            }
        };
        (judgement, answers.gave_secret.get() || record.request.is_about_a_secret())
    }

    /// It is undecided for each policy that the API server would have asked about it.
    pub fn miss(&self, lost: &Lost<'_>) -> Option<Difference> {
        let (Lost { group, resource, .. }, kinds) = (lost, self.snapshot.local_objects.kinds());
        let is_for_it = |target: &Target| {
            let is_kind = |kind| kinds.resource(group, kind).0 == *resource;
            target.operations.contains(lost.operation)
                && target.group.admits(group)
                && target.resource.admits(resource)
                && target.subresource.admits(lost.subresource)
                && (target.kind.spelt() == "*"
                    || !lost.subresource.is_empty()
                    || is_kind(target.kind.spelt()))
        };
        let programs = self.snapshot.programs().iter().filter(|program| {
            program.class.phase.is_of_admission()
                && !program.is_ushers_own()
                && (lost.operation != Operation::Delete
                    || self.policy_words.may_deny_deletions(program))
                && program.namespace.as_deref().is_none_or(|only| only == lost.namespace)
                && program.targets.iter().any(is_for_it)
        });
        let what = format!("the object of {}", lost.reason);
        Change::Undecided.through(programs.map(|program| {
            self.coverage.give_up_on(program);
            Cause::new(&program.policy, "", &what)
        }))
    }

    /// By all records so far.
    pub fn never_matched(&self) -> NeverMatched {
        self.coverage.never_matched(&self.snapshot)
    }
}
