//! One thing that an evaluation did, in a form that outlives its request.

use std::fmt::Display;

use serde::Serialize;
use serde_json::Value;

use crate::json::Json;
use crate::text::shorten;

/// Of the steps directly within one, besides as many again that did not hold.
const MAX_PARTS: usize = 30;
/// The values within one value, and the bytes of one text.
const MAX_NODES: usize = 100;
const MAX_BYTES: usize = 1000;

/// What a [`Step`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Whether a part of the policy selects the request.
    Match,
    /// Whether an `exclude` block takes the request out.
    Exclude,
    /// Whether a policy exception applies.
    Exception,
    /// One that the policy declares.
    Variable,
    /// A `{{ }}` of Kyverno, or an expression of CEL or a part of one.
    Expression,
    /// A read from the cluster or from a service.
    Lookup,
    /// The conditions that decide whether a rule runs.
    Preconditions,
    /// The conditions under which a rule denies.
    Deny,
    /// One condition among others.
    Condition,
    /// One item of a list that a rule goes over.
    Element,
    /// A pattern that the object is compared with.
    Pattern,
    /// An anchor in a pattern, such as `(name)` or `=(name)`.
    Anchor,
    /// A field of the object against what is asked of it.
    Field,
    /// One rule or function of Rego.
    Rule,
    /// One check that the object must pass.
    Validation,
    /// One change to the object.
    Mutation,
    /// A remark for the reader, such as that steps were left out.
    Note,
}

impl Kind {
    /// Whether it can have variables of its own.
    pub(super) fn is_scope(self) -> bool {
        matches!(self, Self::Element | Self::Exception | Self::Rule | Self::Note)
    }
}

/// One line of an explanation, with the steps that it consists of.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Step {
    /// What it is about.
    pub kind: Kind,
    /// As the policy writes it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// The answer, where it asks a question.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holds: Option<bool>,
    /// What it evaluated to, shortened.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Value>,
    /// What the policy asks for, where it compares.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<String>,
    /// The end of `expected`, where that is computed. It is apart until it is known to be no secret.
    #[serde(skip)]
    pub against: Option<Value>,
    /// Null for what is not set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub found: Option<Value>,
    /// While it is being recorded, empty where one of `steps` has the cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Whether the result was known without it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unevaluated: bool,
    /// Its parts, in the order in which they ran.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<Step>,
}

fn bounded(text: impl Display) -> String {
    shorten(&text.to_string(), MAX_BYTES).into_owned()
}

impl Step {
    /// A step without a result yet. A long `text` is shortened.
    pub fn new(kind: Kind, text: impl Display) -> Self {
        let (holds, value, expected, against, found, error, unevaluated, steps) =
            Default::default();
        let text = bounded(text);
        Self { kind, text, holds, value, expected, against, found, error, unevaluated, steps }
    }

    /// Sets the answer to its question.
    pub fn holds(self, holds: bool) -> Self {
        Self { holds: Some(holds), ..self }
    }

    /// Sets what it evaluated to.
    pub fn value(self, value: Json<'_>) -> Self {
        Self { value: Some(excerpt(value)), ..self }
    }

    /// Sets what was asked for and what was found.
    pub fn compared(self, expected: impl Display, found: Json<'_>) -> Self {
        Self { expected: Some(bounded(expected)), found: Some(excerpt(found)), ..self }
    }

    /// Sets why it could not be evaluated.
    pub fn error(self, cause: impl Display) -> Self {
        Self { error: Some(bounded(cause)), ..self }
    }

    /// Marks it as not needed for the result.
    pub fn unevaluated(self) -> Self {
        Self { unevaluated: true, ..self }
    }

    /// Sets its answer, or why there is none.
    pub fn answered(self, answer: Result<bool, impl Display>) -> Self {
        match answer {
            Ok(holds) => self.holds(holds),
            Err(cause) => self.error(cause),
        }
    }

    /// Sets its value, or why there is none.
    pub fn valued(self, value: Result<Json<'_>, impl Display>) -> Self {
        match value {
            Ok(value) => self.value(value),
            Err(cause) => self.error(cause),
        }
    }

    pub(super) fn declares(&self, name: &str) -> bool {
        self.kind == Kind::Variable && self.text == name
            || self.steps.iter().any(|step| step.declares(name))
    }

    /// Makes `steps` its parts, less those that say nothing new.
    pub fn adopt(&mut self, mut steps: Vec<Self>) {
        steps.retain(|step| !self.repeats(step));
        // An error is told where it arose.
        if self.error.as_ref().is_some_and(|error| steps.iter().any(|step| step.causes(error))) {
            self.error = Some(String::new());
        }
        self.steps.extend(Self::abridged(steps));
    }

    fn causes(&self, outer: &str) -> bool {
        self.error.as_ref().is_some_and(|error| outer.contains(error))
    }

    /// Whether `part` only gives a value that this shows itself.
    fn repeats(&self, part: &Self) -> bool {
        let value = part.value.clone().or(part.holds.map(Value::Bool));
        part.kind == Kind::Expression
            && part.steps.is_empty()
            && part.found.is_none()
            && value.is_some()
            && self.text.contains(&part.text)
            && [&self.found, &self.against].contains(&&value)
    }

    /// The first of many steps, and the first that went wrong.
    pub fn abridged(steps: Vec<Self>) -> Vec<Self> {
        let mut kept = Vec::<Self>::new();
        let mut left_out = 0;
        for step in steps {
            if matches!(step.kind, Kind::Expression | Kind::Lookup) && kept.contains(&step) {
                continue;
            }
            let went_wrong = step.holds == Some(false) || step.error.is_some();
            let is_repetitive = matches!(step.kind, Kind::Element | Kind::Anchor | Kind::Field);
            let room = MAX_PARTS * if is_repetitive { 1 + usize::from(went_wrong) } else { 10 };
            if kept.len() < room { kept.push(step) } else { left_out += 1 }
        }
        kept.extend((left_out > 0).then(|| Self::new(Kind::Note, format!("and {left_out} more"))));
        kept
    }
}

/// As much of a value as is worth showing. `...` stands for the rest.
pub fn excerpt(json: Json<'_>) -> Value {
    excerpt_of(json, &mut { MAX_NODES })
}

fn excerpt_of(json: Json<'_>, left: &mut usize) -> Value {
    *left = left.saturating_sub(1);
    match json {
        Json::Null => Value::Null,
        Json::Bool(value) => value.into(),
        Json::Int(value) => value.into(),
        Json::Float(value) => value.into(),
        Json::String(text) => shorten(text, MAX_BYTES).into(),
        Json::Array(items) => {
            let mut shown = Vec::from_iter(
                items.iter().map_while(|item| (*left > 0).then(|| excerpt_of(*item, left))),
            );
            shown.extend((shown.len() < items.len()).then(|| "...".into()));
            shown.into()
        }
        Json::Object(members) => {
            let mut shown = serde_json::Map::new();
            for (key, value) in members {
                if *left == 0 {
                    shown.insert("...".to_owned(), "...".into());
                    break;
                }
                shown.insert(shorten(key, MAX_BYTES).into_owned(), excerpt_of(*value, left));
            }
            shown.into()
        }
    }
}
