//! One compiled rule, and the variants of it that run for Pods and for their controllers.

use super::action::FailureAction;
use super::conditions::Conditions;
use super::context::Entry;
use super::fault::{Explain, Result};
use super::generate::Generation;
use super::mutate::{Mutation, Targeted};
use super::remarks::Properties;
use super::selection::{Candidate, Role, Selection};
use super::validate::Validation;
use crate::model::budget::Halt;
use crate::model::json::Json;
use crate::model::outcome::{Action, Outcome, Remarks, Status, Write};
use crate::model::policy::PolicyId;
use crate::model::program::{Context, Phase};
use crate::model::spec::Field;

pub struct Rule {
    /// The rule as it was written comes first.
    pub variants: Vec<Variant>,
    pub context: Vec<Entry>,
    pub properties: Properties,
    pub preconditions: Conditions,
    pub action: FailureAction,
    pub phase: Phase,
    pub effect: Effect,
}

pub enum Effect {
    Validate(Validation),
    Mutate(Mutation),
    MutateTargets(Targeted),
    Generate(Generation),
    /// The rule cannot run, for this reason. Each request that it matches is an error.
    Broken(String),
}

pub struct Variant {
    pub name: Box<str>,
    pub matching: Selection,
    pub excluding: Selection,
    /// The keys of the Pod template; none in the rule as it was written.
    pub template: &'static [&'static str],
    /// The message of a pass.
    pub passed: Box<str>,
}

/// What a rule made of a request.
#[derive(Clone, Copy)]
pub struct Judged<'a> {
    pub status: Status,
    pub message: &'a str,
    pub path: &'a str,
    pub findings: &'a [&'a str],
    pub mutated: Option<Json<'a>>,
    pub writes: &'a [Write<'a>],
    pub sources: &'a [Json<'a>],
    pub deferred: bool,
    pub annotations: &'a [(&'a str, &'a str)],
    pub remarks: Option<&'a Remarks<'a>>,
}

impl<'a> Judged<'a> {
    pub fn new(status: Status, message: &'a str) -> Self {
        Self {
            status,
            message,
            path: "",
            findings: &[],
            mutated: None,
            writes: &[],
            sources: &[],
            deferred: false,
            annotations: &[],
            remarks: None,
        }
    }

    /// Says that the request triggers the rule.
    pub fn deferred() -> Self {
        Self { deferred: true, ..Self::new(Status::Pass, "") }
    }

    pub fn outcome(self, policy: &'a PolicyId, rule: &'a str, action: Action) -> Outcome<'a> {
        let Self {
            status,
            message,
            path,
            findings,
            mutated,
            writes,
            sources,
            deferred,
            annotations,
            remarks,
        } = self;
        Outcome {
            action,
            message,
            path,
            findings,
            mutated,
            writes,
            sources,
            deferred,
            annotations,
            remarks,
            ..Outcome::new(policy, rule, status)
        }
    }

    /// Turns an error into a result of that status.
    pub fn or_error(cx: &Context<'a>, result: Result<Option<Self>>) -> Result<Option<Self>, Halt> {
        Ok(result
            .caught()?
            .unwrap_or_else(|cause| Some(Self::new(Status::Error, cx.arena.alloc_str(&cause)))))
    }
}

impl Variant {
    pub fn new(
        name: &str,
        matching: Selection,
        excluding: Selection,
        template: &'static [&'static str],
    ) -> Self {
        Self {
            name: name.into(),
            matching,
            excluding,
            template,
            passed: format!("validation rule '{name}' passed.").into(),
        }
    }

    pub fn selects(&self, candidate: &Candidate<'_, '_>) -> Result<bool> {
        Ok(self.matching.matches(candidate, Role::Match)?
            && !self.excluding.matches(candidate, Role::Exclude)?)
    }
}

const EFFECTS: [&str; 4] = ["validate", "mutate", "generate", "verifyImages"];
const FIELDS: [&str; 9] = [
    "name",
    "match",
    "exclude",
    "context",
    "preconditions",
    "celPreconditions",
    "imageExtractors",
    "reportProperties",
    "skipBackgroundRequests",
];

impl Rule {
    /// Usually one. A rule of Kyverno 1.1 may both mutate and validate, and is then two.
    pub fn compile(field: &Field<'_>, inherited: &FailureAction) -> Vec<Self> {
        let is_given = |key: &&str| {
            !matches!(field.json.at(key), Json::Null | Json::Array([]) | Json::Object([]))
        };
        let mut given: Vec<_> = EFFECTS.into_iter().filter(is_given).collect();
        if given.is_empty() {
            given.push("");
        }
        let is_old =
            ["overlay", "patches"].iter().any(|key| field.json.at("mutate").get(key).is_some());
        if given.len() > 1 && !is_old {
            field.refuse(format!("a rule has one operation, and this has {}", given.join(" and ")));
        }
        let compile = |effect| {
            let (mut rule, broken) = field.watch(|| Self::read(field, effect, inherited));
            if let Some(cause) = broken {
                rule.effect = Effect::Broken(cause);
            }
            rule
        };
        given.into_iter().map(compile).collect()
    }

    fn read(field: &Field<'_>, key: &str, inherited: &FailureAction) -> Self {
        let name = field.only(&[&FIELDS[..], &EFFECTS].concat()).get("name").required_string();
        field.get("skipBackgroundRequests").boolean();

        let body = field.get(key);
        let action_of = |body: &Field<'_>| {
            FailureAction::compile(
                &body.get("failureAction"),
                &body.get("failureActionOverrides"),
                inherited,
            )
        };
        // The policy sets this, from the duty of the rule.
        let later = FailureAction::default();
        let (phase, action, effect) = match key {
            "validate" => (
                Phase::Validate,
                action_of(&body),
                Validation::compile(field).map(Effect::Validate),
            ),
            "mutate" if body.get("targets").items().is_empty() => (
                Phase::Mutate,
                FailureAction::always(),
                Some(Effect::Mutate(Mutation::compile(&body))),
            ),
            "mutate" => {
                (Phase::Background, later, Some(Effect::MutateTargets(Targeted::compile(&body))))
            }
            "verifyImages" => {
                body.unsupported(key);
                let strongest =
                    body.items().iter().map(action_of).max_by_key(FailureAction::may_enforce);
                (Phase::Validate, strongest.unwrap_or_default(), None)
            }
            "generate" => {
                (Phase::Background, later, Some(Effect::Generate(Generation::compile(&body))))
            }
            _ => {
                field.fail("one of validate, mutate, generate and verifyImages is required");
                (Phase::Validate, inherited.clone(), None)
            }
        };
        let excluding = field.get("exclude");
        let excluding = if excluding.is_set() {
            Selection::compile(&excluding, Role::Exclude)
        } else {
            Selection::default()
        };
        Self {
            variants: vec![Variant::new(
                name,
                Selection::compile(&field.get("match"), Role::Match),
                excluding,
                &[],
            )],
            context: Entry::compile_all(&field.get("context")),
            properties: Properties::compile(&field.get("reportProperties")),
            preconditions: Conditions::compile(&field.get("preconditions")),
            action,
            phase,
            effect: effect.unwrap_or(Effect::Broken(String::new())),
        }
    }
}
