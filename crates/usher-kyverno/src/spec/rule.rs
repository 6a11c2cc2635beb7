//! One item of `spec.rules`.

use usher_core::json::Json;
use usher_core::spec::{Field, Severity};

use super::{
    Conditions, Entry, FailureAction, Generation, Mutation, Role, Selection, Targeted,
    ValidateSpec, VerifyImages,
};
use crate::variables::Template;

/// A rule with one effect.
pub struct RuleSpec {
    /// Where it stands in its policy.
    pub field: Box<str>,
    pub name: Box<str>,
    pub matching: Selection,
    pub excluding: Selection,
    pub context: Vec<Entry>,
    pub properties: Properties,
    /// Absent if the key is. Upstream treats empty ones differently.
    pub preconditions: Option<Conditions>,
    /// Of a validation, with what it inherits from its policy.
    pub action: FailureAction,
    pub skips_background_requests: bool,
    pub effect: EffectSpec,
    /// The mistakes that keep it from running, if it has any. The other fields may then lack parts.
    pub breakage: Option<String>,
}

/// What a rule does.
pub enum EffectSpec {
    Validate(ValidateSpec),
    Mutate(Mutation),
    MutateTargets(Targeted),
    Generate(Generation),
    VerifyImages(VerifyImages),
    /// It has none that usher can run.
    Missing,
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

/// The `reportProperties` of a rule.
pub struct Properties(pub Vec<(Box<str>, Template)>);

impl Properties {
    /// They change no verdict, so one that does not parse is only left out.
    pub fn parse(field: &Field<'_>) -> Self {
        let members = field.json.members().iter();
        let compiled = members.filter_map(|(key, value)| {
            Some((Box::from(*key), Template::parse(value.as_str()?, &|| None).ok()?))
        });
        Self(compiled.collect())
    }
}

impl RuleSpec {
    /// Usually one. A rule of Kyverno 1.1 may both mutate and validate, and is then two.
    pub fn parse(field: &Field<'_>, inherited: &FailureAction) -> Vec<Self> {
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
        let parse = |effect| {
            let (rule, breakage) = field.watch(|| Self::parse_with(field, effect, inherited));
            Self { breakage, ..rule }
        };
        given.into_iter().map(parse).collect()
    }

    /// `key` is the one of [`EFFECTS`] to read.
    fn parse_with(field: &Field<'_>, key: &str, inherited: &FailureAction) -> Self {
        let name = field.only(&[&FIELDS[..], &EFFECTS].concat()).get("name").required_string();
        let skips_background_requests = field.get("skipBackgroundRequests").boolean();
        let action = parse_action(field, key, inherited);
        let effect = EffectSpec::parse(field, key, inherited);
        let excluding = Some(field.get("exclude")).filter(Field::is_set);
        let excluding = excluding.map(|block| Selection::parse(&block, Role::Exclude));
        let preconditions = Some(field.get("preconditions")).filter(Field::is_set);
        Self {
            field: field.path().into(),
            name: name.into(),
            matching: Selection::parse(&field.get("match"), Role::Match),
            excluding: excluding.unwrap_or_default(),
            context: Entry::parse_all(&field.get("context"), Severity::Refused),
            properties: Properties::parse(&field.get("reportProperties")),
            preconditions: preconditions.as_ref().map(Conditions::parse),
            action,
            skips_background_requests: skips_background_requests.unwrap_or(true),
            effect,
            breakage: None,
        }
    }
}

fn parse_action(rule: &Field<'_>, key: &str, inherited: &FailureAction) -> FailureAction {
    let action_of = |body: &Field<'_>| {
        let overrides = body.get("failureActionOverrides");
        FailureAction::parse(&body.get("failureAction"), &overrides, inherited)
    };
    match key {
        "validate" => action_of(&rule.get(key)),
        "verifyImages" => {
            let actions = Vec::from_iter(rule.get(key).items().iter().map(action_of));
            actions.into_iter().max_by_key(FailureAction::may_enforce).unwrap_or_default()
        }
        _ => inherited.clone(),
    }
}

impl EffectSpec {
    fn parse(rule: &Field<'_>, key: &str, inherited: &FailureAction) -> Self {
        let body = rule.get(key);
        match key {
            "validate" => ValidateSpec::parse(rule).map_or(Self::Missing, Self::Validate),
            "mutate" if body.get("targets").items().is_empty() => {
                Self::Mutate(Mutation::parse(&body))
            }
            "mutate" => Self::MutateTargets(Targeted::parse(&body)),
            "generate" => Self::Generate(Generation::parse(&body)),
            "verifyImages" => Self::VerifyImages(VerifyImages::parse(rule, inherited)),
            _ => {
                rule.fail("one of validate, mutate, generate and verifyImages is required");
                Self::Missing
            }
        }
    }
}
