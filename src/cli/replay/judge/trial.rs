//! Runs chosen programs on a version of a record's object, and sets aside those that need what the
//! log does not have.

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::outcome::{Action, Outcome, Status};
use usher_core::policy::PolicyId;
use usher_core::program::{Context, Phase, Program};
use usher_core::request::{Operation, Request};
use usher_core::time_and_seed::TimeAndSeed;
use usher_engine::{Answer, Evaluation};

use super::answers::{Answers, Missing};
use super::policy_words::BlindSpot;
use super::reasons::Reasons;
use super::{Cause, Judge};

/// As long as what the API server appends to a `generateName`.
const GENERATED: &str = "xxxxx";

/// Runs programs one by one on a recorded request.
#[derive(Clone, Copy)]
pub struct Trial<'a> {
    pub judge: &'a Judge,
    pub cx: Context<'a>,
    pub answers: &'a Answers<'a>,
    pub blind_spot: Option<BlindSpot<'a>>,
    pub reasons: Option<&'a Reasons<'a>>,
}

/// What the programs have made of the request so far.
#[derive(Default)]
pub struct Run<'a> {
    /// As the API server would get it back.
    pub object: Json<'a>,
    pub denials: Vec<Outcome<'a>>,
    pub mutations: Vec<Outcome<'a>>,
    pub unsure: Vec<Unsure<'a>>,
    /// The policies that have any outcome.
    pub speakers: Vec<&'a PolicyId>,
    pub drew_random: bool,
}

/// A program whose result depends on something that the record lacks.
pub struct Unsure<'a> {
    pub program: &'a Program,
    pub missing: Missing,
}

impl From<&Outcome<'_>> for Cause {
    fn from(outcome: &Outcome<'_>) -> Self {
        Self::new(outcome.policy, outcome.rule, outcome.message)
    }
}

impl From<&Unsure<'_>> for Cause {
    fn from(unsure: &Unsure<'_>) -> Self {
        Self::new(&unsure.program.policy, "", &unsure.missing.what)
    }
}

pub fn gave(program: &Program, outcome: &Outcome<'_>) -> bool {
    program.documents().any(|id| std::ptr::eq(id, outcome.policy))
}

impl<'a> Trial<'a> {
    /// usher's own check of a policy is left out: it does not depend on the policies given.
    pub fn select(&self, phase: Phase) -> Vec<&'a Program> {
        let request = self.cx.request;
        let mut programs = self.judge.snapshot.select(phase, request);
        programs.retain(|program| !program.is_policy_check());
        programs
    }

    /// Whether the API server would send the request to the webhook of `program`.
    pub fn reaches(&self, program: &Program) -> bool {
        let Request { object, old_object, .. } = self.cx.request;
        program.class.own.and_then(|hook| hook.object_label).is_none_or(|(key, value)| {
            [object, old_object]
                .iter()
                .any(|it| it.at_path(&["metadata", "labels", key]).text() == value)
        })
    }

    /// The validations that the API server would ask about the request.
    pub fn validations(&self) -> Vec<&'a Program> {
        let mut programs = self.select(Phase::Validate);
        programs.retain(|program| self.reaches(program));
        programs
    }

    pub fn with_old(self, old_object: Json<'a>) -> Self {
        let arena = self.cx.arena;
        let request = self.cx.request;
        let json = request.json.with(arena, "oldObject", old_object);
        let request = arena.alloc(Request { old_object, json, ..*request });
        Self { cx: Context { request, ..self.cx }, ..self }
    }

    /// Validates an object that the API server has not passed on yet, and so may still have to name.
    pub fn validate_ahead(&self, programs: &[&'a Program], mut object: Json<'a>) -> Run<'a> {
        let arena = self.cx.arena;
        let metadata = object.at("metadata");
        let prefix = metadata.at("generateName").text();
        if metadata.at("name").text().is_empty() && !prefix.is_empty() {
            let name = Json::String(arena.alloc_str(&format!("{prefix}{GENERATED}")));
            object = object.with_path(arena, &["metadata", "name"], name);
        }
        self.run(programs, Phase::Validate, object)
    }

    pub fn run(&self, programs: &[&'a Program], phase: Phase, object: Json<'a>) -> Run<'a> {
        let mut run = Run { object, ..Run::default() };
        if programs.is_empty() {
            return run;
        }
        let cx = self.context(object);
        let draws = self.cx.draws.get();
        self.answers.takes_redacted.set(false);
        let together = if programs.iter().any(|program| self.blindness(program).is_some()) {
            None
        } else {
            self.evaluate(programs.to_vec(), phase, cx).ok()
        };
        match together {
            Some(evaluation) => self.take(&evaluation, &mut run),
            None => {
                programs.iter().for_each(|program| self.run_alone(program, phase, cx, &mut run))
            }
        }
        run.drew_random = self.cx.draws.get() != draws;
        if !run.mutations.is_empty() {
            // An answer takes back what must not change, once for all programs.
            let all = usher_engine::run(Vec::new(), phase, Context { object: run.object, ..cx });
            run.object = all.map_or(run.object, |all| Answer::new(&all).object);
        }
        run
    }

    /// The object that the mutations give with other random numbers, if `run` has drawn any.
    pub fn redraw(&self, run: &Run<'a>, programs: &[&'a Program]) -> Option<Json<'a>> {
        let time_and_seed = self
            .cx
            .arena
            .alloc(TimeAndSeed { now: self.cx.time_and_seed.now, ..TimeAndSeed::now() });
        let other = Self { cx: Context { time_and_seed, ..self.cx }, ..*self };
        run.drew_random.then(|| other.run(programs, Phase::Mutate, self.cx.request.object).object)
    }

    fn evaluate(
        &self,
        programs: Vec<&'a Program>,
        phase: Phase,
        cx: Context<'a>,
    ) -> Result<Evaluation<'a>, Halt> {
        self.reasons.inspect(|reasons| cx.redactor.inherit(&reasons.redactor.borrow()));
        usher_engine::run(programs, phase, cx)
    }

    fn context(&self, object: Json<'a>) -> Context<'a> {
        let arena = self.cx.arena;
        let request = self.cx.request;
        if std::ptr::eq(object.members(), request.object.members()) || object.is_null() {
            return self.cx;
        }
        let mut request =
            Request { object, json: request.json.with(arena, "object", object), ..*request };
        let name = object.at_path(&["metadata", "name"]);
        if request.operation == Operation::Create && request.name.is_empty() && !name.is_null() {
            (request.name, request.json) = (name.text(), request.json.with(arena, "name", name));
        }
        Context { request: arena.alloc(request), object, ..self.cx }
    }

    fn blindness(&self, program: &Program) -> Option<BlindSpot<'a>> {
        self.blind_spot.filter(|spot| self.judge.policy_words.may_read(program, *spot))
    }

    fn run_alone(&self, program: &'a Program, phase: Phase, cx: Context<'a>, run: &mut Run<'a>) {
        let reads_data = self.judge.policy_words.may_read(program, BlindSpot::SecretAnnotations);
        self.answers.takes_redacted.set(!reads_data);
        let ended = self.evaluate(vec![program], phase, Context { object: run.object, ..cx });
        let missing = match (ended, self.blindness(program)) {
            (Ok(evaluation), Some(spot)) if !evaluation.outcomes.is_empty() => {
                self.judge.coverage.note(&evaluation);
                let is_withheld = !matches!(spot, BlindSpot::OldObject);
                Missing { what: spot.describe().to_owned(), is_withheld }
            }
            (Ok(evaluation), _) => return self.take(&evaluation, run),
            (Err(halt), _) => {
                self.judge.coverage.give_up_on(program);
                let unexplained = || Missing { what: halt.to_string(), is_withheld: false };
                self.answers.missing.take().unwrap_or_else(unexplained)
            }
        };
        run.unsure.push(Unsure { program, missing });
    }

    fn take(&self, evaluation: &Evaluation<'a>, run: &mut Run<'a>) {
        self.judge.coverage.note(evaluation);
        self.reasons.inspect(|reasons| reasons.note(evaluation));
        run.object = evaluation.object;
        run.speakers.extend(evaluation.outcomes.iter().map(|outcome| outcome.policy));
        for (position, outcome) in evaluation.outcomes.iter().enumerate() {
            if matches!(outcome.status, Status::Fail | Status::Error)
                && evaluation.action_of(position, outcome) == Action::Deny
            {
                run.denials.push(*outcome);
            } else if outcome.mutated.is_some() && evaluation.phase == Phase::Mutate {
                run.mutations.push(*outcome);
            }
        }
    }
}
