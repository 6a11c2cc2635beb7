//! Judges one write of an audit log: all mutations, and then all validations.

use usher_core::json::{PatchOperation, diff};
use usher_core::outcome::Outcome;
use usher_core::program::Phase;

use super::policy_words::BlindSpot;
use super::trial::{Run, Trial};
use super::{Cause, Change, Difference, patches};
use crate::cli::replay::read::audit::Write;

pub fn judge<'a>(mut trial: Trial<'a>, write: &'a Write<'a>) -> Option<Difference> {
    trial.blind_spot = write.lacks_old.then_some(BlindSpot::OldObject);
    let (mut mutated, patched) = mutate(trial, write);
    let mut validations = trial.validations();
    // An object that lacks a mutation could be denied for that.
    if !mutated.denials.is_empty() || !mutated.unsure.is_empty() {
        validations.clear();
    }
    let mut run = trial.validate_ahead(&validations, mutated.object);
    let mut unsure = Vec::from_iter(mutated.unsure.iter().chain(&run.unsure).map(Cause::from));
    if write.lacks_old && !run.denials.is_empty() {
        // Kyverno lets an update keep a violation that the old object had.
        let kept = trial.with_old(mutated.object).validate_ahead(&validations, mutated.object);
        let stays = |it: &Outcome<'_>| {
            kept.denials
                .iter()
                .any(|other| std::ptr::eq(other.policy, it.policy) && other.rule == it.rule)
        };
        let lifted = run.denials.extract_if(.., |it| !stays(it));
        unsure.extend(
            lifted.map(|it| Cause::new(it.policy, it.rule, BlindSpot::OldObject.describe())),
        );
    }
    run.denials.append(&mut mutated.denials);
    match (&write.denial, run.denials.is_empty()) {
        (Some(_), false) => None,
        (None, false) => Change::NewlyDenied.through(run.denials.iter().map(Cause::from)),
        (Some((author, message)), true) => (Change::Undecided.through(unsure))
            .or_else(|| Change::NewlyAllowed.through([Cause::new(author, "", message)])),
        (None, true) => Change::Undecided.through(unsure).or(patched),
    }
}

/// The object of the run is the best guess at what validation would see.
fn mutate<'a>(trial: Trial<'a>, write: &'a Write<'a>) -> (Run<'a>, Option<Difference>) {
    let request = trial.cx.request;
    let programs = trial.select(Phase::Mutate);
    let trial = if write.lacks_old { trial.with_old(request.object) } else { trial };
    let mut run = trial.run(&programs, Phase::Mutate, request.object);
    let before = write.patched;
    let after = run.object;
    let mut is_same = patches::is_as_recorded([before, after], || trial.redraw(&run, &programs));
    // The body lacks what the API server's own plugins and policies add. The response has that.
    if !write.stored.is_null() {
        let only_adds =
            || diff(before, after).iter().all(|it| matches!(it, PatchOperation::Add { .. }));
        if is_same {
            run.object = write.stored;
        } else if write.patchers.is_empty() || only_adds() {
            run.object = trial.run(&programs, Phase::Mutate, write.stored).object;
            is_same = run.object == write.stored;
        }
    }
    if is_same {
        return (run, None);
    }
    let message = patches::describe(request, before, after);
    let differences = diff(before, after);
    let mut last = request.object;
    let has_a_part = |outcome: &&Outcome<'a>| {
        let object = outcome.mutated.unwrap_or(last);
        patches::overlap(&diff(std::mem::replace(&mut last, object), object), &differences)
    };
    let cause = |it: &Outcome<'_>| Cause::new(it.policy, it.rule, &message);
    let mut causes = Vec::from_iter(run.mutations.iter().filter(has_a_part).map(cause));
    let is_lost = |it: &PatchOperation<'_>| matches!(it, PatchOperation::Remove { .. });
    if causes.is_empty() || differences.iter().any(is_lost) {
        causes.extend(write.patchers.iter().map(|webhook| Cause::new(webhook, "", &message)));
    }
    if causes.is_empty() {
        causes.extend(run.mutations.iter().map(cause));
    }
    (run, Change::PatchedDifferently.through(causes))
}
