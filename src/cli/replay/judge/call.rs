//! Judges one line of a decision log, which is one of the calls that a write makes to usher.
//!
//! A policy runs on the call that ran it then, and a new one on the lead call of its phase. The
//! programs of other calls run only to learn what a change here means for the whole write.

use usher_core::json::Json;
use usher_core::outcome::Outcome;
use usher_core::program::{Phase, Program};

use super::policy_words::BlindSpot;
use super::trial::{Run, Trial, Unsure, gave};
use super::{Cause, Change, Difference, Judgement, as_name, patches};
use crate::cli::replay::read::decision::{Call, Named, Selected};

/// The dialects whose validators are turned on by flags, and are no documents that could be gone.
const BUILT_IN: [&str; 3] = ["usher", "hnc", "aperture"];

const HIDDEN_INPUT: &str = "what the mutation has read, which is kept out of the log";

struct Replay<'a> {
    trial: Trial<'a>,
    call: &'a Call<'a>,
    /// The programs of the call's phase that run on it, and those that run on another.
    here: Vec<&'a Program>,
    elsewhere: Vec<&'a Program>,
}

pub fn judge<'a>(mut trial: Trial<'a>, call: &'a Call<'a>) -> Judgement {
    if call.is_redacted {
        trial.blind_spot = BlindSpot::in_redacted(trial.cx.arena, trial.cx.request);
    }
    let runs_here = |program: &&Program| match first_entry(call, program) {
        None => call.is_lead && trial.reaches(program),
        // Of a policy with programs in several classes, the first is the one that may deny.
        Some((_, entry)) => {
            entry.ran || call.denials().chain(call.mutations()).any(|it| it.is(&program.policy))
        }
    };
    let (here, elsewhere) = trial.select(call.phase).into_iter().partition(runs_here);
    let replay = Replay { trial, call, here, elsewhere };
    match call.phase {
        Phase::Mutate => replay.mutation(),
        _ => Judgement { difference: replay.validation(), settled: Vec::new() },
    }
}

fn first_entry<'c>(call: &'c Call<'c>, program: &Program) -> Option<(usize, &'c Selected<'c>)> {
    let is_it =
        |it: &Selected<'_>| it.phase == program.class.phase && it.policy.is(&program.policy);
    call.programs.iter().enumerate().find(|(_, entry)| is_it(entry))
}

fn names(result: Named<'_>, program: &Program) -> bool {
    program.documents().any(|id| result.is(id))
}

fn recorded_cause(result: Named<'_>, message: &str) -> Cause {
    Cause::new(result, result.json.at("rule").text(), message)
}

fn undecided(unsure: &[Unsure<'_>]) -> Option<Difference> {
    Change::Undecided.through(unsure.iter().map(Cause::from))
}

impl<'a> Replay<'a> {
    fn is_unchanged(&self, program: &Program) -> bool {
        first_entry(self.call, program).is_some_and(|(_, entry)| {
            let is_listed =
                |id| entry.companions.iter().any(|it| Named::new(*it).is_this_version_of(id));
            entry.policy.is_this_version_of(&program.policy)
                && entry.companions.len() == program.companions.len()
                && program.companions.iter().all(|id| is_listed(id))
        })
    }

    /// Whether there was a call of this phase for certain.
    fn had(&self, phase: Phase) -> bool {
        self.call.programs.iter().any(|entry| entry.phase == phase)
    }

    /// Takes out the programs whose recorded results stand: they are as they were, and only the log
    /// keeps from them what they saw. `is_as_sent` says that no new mutation came before them.
    fn carry_over(&self, run: &mut Run<'a>, is_as_sent: bool) -> Vec<&'a Program> {
        let mut carried = Vec::new();
        if self.call.is_redacted && is_as_sent && !self.trial.answers.used_documents.get() {
            let stands = |it: &&&Program| self.is_unchanged(it) && self.applies_as_then(run, it);
            carried.extend(self.here.iter().filter(stands));
        }
        let withheld = run.unsure.iter().filter(|it| it.missing.is_withheld);
        carried.extend(withheld.map(|it| it.program).filter(|program| self.is_unchanged(program)));
        run.denials.retain(|outcome| !carried.iter().any(|program| gave(program, outcome)));
        run.unsure.retain(|it| !carried.iter().any(|program| std::ptr::eq(*program, it.program)));
        carried
    }

    /// A setting such as Kyverno's `resourceFilters` can take a request from a policy, or give it one.
    fn applies_as_then(&self, run: &Run<'a>, program: &Program) -> bool {
        let speaks =
            run.speakers.iter().any(|it| program.documents().any(|id| std::ptr::eq(id, *it)));
        run.unsure.iter().any(|it| std::ptr::eq(it.program, program))
            || speaks == self.call.results().any(|result| names(result, program))
    }

    /// Whether a recorded denial stands that nothing here could give again.
    fn is_still_denied(&self, carried: &[&Program]) -> bool {
        let stands = |result: Named<'_>| {
            carried.iter().any(|program| names(result, program))
                || BUILT_IN.contains(&result.json.at("dialect").text())
                    && !self.here.iter().any(|program| names(result, program))
        };
        !self.call.allowed
            && (self.call.denials().next().is_none() || self.call.denials().any(stands))
    }

    fn newly_allowed(&self) -> Option<Difference> {
        let cause = |result: Named<'_>| {
            recorded_cause(result, result.json.at("message").as_str().unwrap_or(self.call.message))
        };
        Change::NewlyAllowed.through(self.call.denials().map(cause))
    }

    fn validation(&self) -> Option<Difference> {
        let trial = &self.trial;
        let call = self.call;
        let sent = self.trial.cx.request.object;
        // The object has had the mutations that are as they were.
        let mut mutations = trial.select(Phase::Mutate);
        mutations.retain(|program| !self.is_unchanged(program));
        let mut mutated = trial.run(&mutations, Phase::Mutate, sent);
        // What a changed mutation has looked up is on the line of another call.
        mutated.unsure.retain(|it| first_entry(call, it.program).is_none());
        let mut run = trial.run(&self.here, Phase::Validate, mutated.object);
        let carried = self.carry_over(&mut run, mutated.object == sent);
        let speaks_for_mutation = call.is_lead && !self.had(Phase::Mutate);
        if speaks_for_mutation {
            run.denials.append(&mut mutated.denials);
        }
        let is_denied = !run.denials.is_empty() || self.is_still_denied(&carried);
        match (call.allowed, is_denied) {
            (false, true) => None,
            (true, true) => {
                let deny_as_they_were = |programs: &[&'a Program]| {
                    let mut programs = programs.to_vec();
                    programs.retain(|program| self.is_unchanged(program));
                    !trial.run(&programs, Phase::Validate, sent).denials.is_empty()
                };
                // If this call's have turned, a document has changed, and the others' may be new too.
                let was_allowed =
                    !deny_as_they_were(&self.elsewhere) || deny_as_they_were(&self.here);
                let denied = || Change::NewlyDenied.through(run.denials.iter().map(Cause::from));
                undecided(&mutated.unsure).or_else(denied).filter(|_| was_allowed)
            }
            (false, false) => {
                let others = trial.run(&self.elsewhere, Phase::Validate, mutated.object);
                let difference = undecided(&run.unsure).or_else(|| self.newly_allowed());
                difference.filter(|_| others.denials.is_empty())
            }
            (true, false) if speaks_for_mutation => {
                run.unsure.append(&mut mutated.unsure);
                undecided(&run.unsure)
                    .or_else(|| self.patched_differently(sent, &mutated, &mutations))
            }
            (true, false) => undecided(&run.unsure),
        }
    }

    fn mutation(&self) -> Judgement {
        let trial = &self.trial;
        let call = self.call;
        let mut run = trial.run(&self.here, Phase::Mutate, trial.cx.request.object);
        let is_as_before = self.runs_what_it_ran()
            && self.here.iter().all(|program| self.applies_as_then(&run, program));
        let carried = self.carry_over(&mut run, is_as_before);
        let only = |difference| Judgement { difference, settled: Vec::new() };
        if !run.denials.is_empty() || self.is_still_denied(&carried) {
            let denied = Change::NewlyDenied.through(run.denials.iter().map(Cause::from));
            let settled = run.denials.iter().map(|it| as_name(it.policy)).collect();
            return Judgement { difference: denied.filter(|_| call.allowed), settled };
        }
        // A patch cannot be taken apart by policy, so one that was not made again stands only whole.
        let mut unsure = Vec::from_iter(run.unsure.iter().map(Cause::from));
        let is_carried = |result: &Named<'_>| carried.iter().any(|it| names(*result, it));
        let mut hidden = call.mutations().filter(is_carried).peekable();
        if is_as_before && (hidden.peek().is_some() || carried.len() >= self.here.len()) {
            run.object = call.patched;
        } else {
            unsure.extend(hidden.map(|result| recorded_cause(result, HIDDEN_INPUT)));
        }
        if !unsure.is_empty() {
            return only(Change::Undecided.through(unsure));
        }
        if !call.allowed {
            let rest = self.rest_of_the_write(run.object);
            let difference = undecided(&rest.unsure).or_else(|| self.newly_allowed());
            return only(difference.filter(|_| rest.denials.is_empty()));
        }
        self.foresee(run.object, self.patched_differently(call.patched, &run, &self.here))
    }

    fn runs_what_it_ran(&self) -> bool {
        let is_here = |entry: &Selected<'_>| self.here.iter().any(|it| entry.policy.is(&it.policy));
        self.here.iter().all(|program| self.is_unchanged(program))
            && self.call.programs.iter().filter(|entry| entry.ran).all(is_here)
    }

    /// Tells of the denials that no validating call will show: those that come of another patch, and
    /// all of them where there may be no such call.
    fn foresee(&self, object: Json<'a>, patched: Option<Difference>) -> Judgement {
        let speaks_for_validation = self.call.is_lead && !self.had(Phase::Validate);
        if patched.is_none() && !speaks_for_validation {
            return Judgement::default();
        }
        let mut new = self.rest_of_the_write(object);
        let old = match patched {
            Some(_) => self.rest_of_the_write(self.call.patched).denials,
            None => new.denials.clone(),
        };
        let denies = |all: &[Outcome<'_>], one: &Outcome<'_>| {
            all.iter().any(|other| std::ptr::eq(other.policy, one.policy))
        };
        let mut settled =
            Vec::from_iter(old.iter().filter(|it| !denies(&new.denials, it)).copied());
        settled.retain(|it| !new.unsure.iter().any(|unsure| gave(unsure.program, it)));
        if !speaks_for_validation {
            new.denials.retain(|it| !denies(&old, it));
            new.unsure.clear();
        }
        let was_denied = self.trial.select(Phase::Validate).into_iter().any(|program| {
            old.iter().any(|outcome| gave(program, outcome)) && self.is_unchanged(program)
        });
        let denied = Change::NewlyDenied.through(new.denials.iter().map(Cause::from));
        Judgement {
            difference: denied
                .filter(|_| !was_denied)
                .or_else(|| undecided(&new.unsure))
                .or(patched),
            settled: settled.iter().chain(&new.denials).map(|it| as_name(it.policy)).collect(),
        }
    }

    /// The mutations of later calls, and then all validations.
    fn rest_of_the_write(&self, object: Json<'a>) -> Run<'a> {
        let validations = self.trial.validations();
        if validations.is_empty() && self.call.allowed {
            return Run::default();
        }
        let first = self.call.programs.iter().position(|entry| entry.ran).unwrap_or(0);
        let mut later = self.elsewhere.clone();
        later.retain(|program| first_entry(self.call, program).is_none_or(|(at, _)| at >= first));
        let mutated = self.trial.run(&later, Phase::Mutate, object);
        if !mutated.denials.is_empty() || !mutated.unsure.is_empty() {
            return mutated;
        }
        self.trial.validate_ahead(&validations, mutated.object)
    }

    fn patched_differently(
        &self,
        before: Json<'a>,
        run: &Run<'a>,
        programs: &[&'a Program],
    ) -> Option<Difference> {
        let request = self.trial.cx.request;
        let call = self.call;
        if patches::is_as_recorded([before, run.object], || self.trial.redraw(run, programs)) {
            return None;
        }
        let message = patches::describe(request, before, run.object);
        let is_rule = |result: Named<'_>, outcome: &Outcome<'_>| {
            result.is(outcome.policy) && result.json.at("rule").text() == outcome.rule
        };
        let is_old = |outcome: &Outcome<'_>| {
            call.mutations().any(|result| is_rule(result, outcome))
                && self.here.iter().any(|it| gave(it, outcome) && self.is_unchanged(it))
        };
        let cause = |outcome: &Outcome<'_>| Cause::new(outcome.policy, outcome.rule, &message);
        let gone =
            call.mutations().filter(|result| !run.mutations.iter().any(|it| is_rule(*result, it)));
        let causes = (run.mutations.iter().filter(|it| !is_old(it)).map(cause))
            .chain(gone.map(|result| recorded_cause(result, &message)));
        // With the same rules, it is a lookup that has changed.
        let change = Change::PatchedDifferently;
        (change.through(causes))
            .or_else(|| change.through(run.mutations.iter().map(cause)))
            .or_else(|| change.through([Cause::new("unknown", "", &message)]))
    }
}
