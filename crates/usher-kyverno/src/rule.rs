//! One compiled rule, and the variants of it that run for Pods and for their controllers.

use usher_core::json::Json;
use usher_core::program::{Context, Phase, Target};
use usher_core::request::{Operation, Operations};
use usher_core::spec::{Field, Severity};
use usher_core::text::is_same;

use super::action::FailureAction;
use super::conditions::Conditions;
use super::context::Entry;
use super::fault::Result;
use super::generate::Generation;
use super::mutate::{Mutation, Targeted};
use super::remarks::Properties;
use super::selection::{Candidate, Role, Selection};
use super::validate::Validation;

pub struct Rule {
    /// Where it stands in its policy.
    pub field: Box<str>,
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
    /// Present where these alone decide for a main resource, as in most rules.
    plain_kinds: Option<Vec<(Box<str>, Operations)>>,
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
            plain_kinds: matching.plain_kinds().filter(|_| excluding.filters.is_empty()),
            matching,
            excluding,
            template,
            passed: format!("validation rule '{name}' passed.").into(),
        }
    }

    #[inline]
    pub fn selects(&self, candidate: &Candidate<'_, '_>) -> Result<bool> {
        let Context { request, trace, .. } = candidate.cx;
        if let Some(kinds) = &self.plain_kinds
            && request.subresource.is_empty()
            && !trace.is_on()
        {
            return Ok(kinds.iter().any(|(kind, operations)| {
                is_same(kind, request.kind.name) && operations.contains(candidate.operation)
            }));
        }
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

    pub fn targets(&self) -> impl Iterator<Item = Target> {
        self.variants.iter().flat_map(|variant| match self.phase {
            Phase::Mutate => variant.matching.targets(Operations::WRITES),
            Phase::Validate => variant.matching.targets(Operations::ALL),
            Phase::Background => variant.matching.triggers(),
        })
    }

    /// Whether it can fail or change a request with this operation.
    pub fn may_act_on(&self, operation: Operation) -> bool {
        let may_apply = self.preconditions.may_hold_for(operation)
            && !self.variants.iter().all(|variant| variant.excluding.covers(operation));
        match &self.effect {
            Effect::Validate(validation) => may_apply && validation.may_fail_for(operation),
            Effect::Mutate(_) => may_apply && operation != Operation::Delete,
            Effect::MutateTargets(_) | Effect::Generate(_) | Effect::Broken(_) => true,
        }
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
            field: field.path().into(),
            variants: vec![Variant::new(
                name,
                Selection::compile(&field.get("match"), Role::Match),
                excluding,
                &[],
            )],
            context: Entry::compile_all(&field.get("context"), Severity::Refused),
            properties: Properties::compile(&field.get("reportProperties")),
            preconditions: Conditions::compile(&field.get("preconditions")),
            action,
            phase,
            effect: effect.unwrap_or(Effect::Broken(String::new())),
        }
    }
}
