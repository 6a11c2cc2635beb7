//! Keeps Secret data out of an explanation.
//!
//! A policy can decode, split and recombine a value. So where a Secret takes part, a computed text or
//! number is shown only if it also stands outside the data, in the request or in that Secret.

use serde_json::{Value, json};

use crate::engine::secrets::{SHORTEST, secret_values, without};
use crate::model::json::{Arena, Json};
use crate::model::manifest::LAST_APPLIED;
use crate::model::program::Context;
use crate::model::request::Request;
use crate::model::text::REDACTED;
use crate::model::trace::{Kind, Step};

/// The member under which one evaluation hands its derived texts to the next.
const DERIVED: &str = "derived";
const MAX_DERIVED: usize = 1000;
const DATA: [&str; 3] = ["data", "stringData", LAST_APPLIED];

#[derive(Clone, Default)]
pub struct Concealment {
    /// Encoded and not.
    values: Vec<String>,
    /// What policies have computed or written where a Secret takes part, and may have made of it.
    derived: Vec<String>,
    /// The texts and numbers that may be shown. Absent if all may.
    harmless: Option<foldhash::HashSet<String>>,
}

fn gather(json: Json<'_>, harmless: &mut foldhash::HashSet<String>) {
    match json {
        Json::Array(items) => items.iter().for_each(|item| gather(*item, harmless)),
        Json::Object(members) => {
            for (key, value) in members {
                harmless.insert((*key).to_owned());
                match DATA.contains(key) {
                    true => harmless.extend(value.members().iter().map(|it| it.0.to_owned())),
                    false => gather(*value, harmless),
                }
            }
        }
        Json::String(text) => _ = harmless.insert(text.to_owned()),
        other => _ = harmless.insert(other.to_string()),
    }
}

fn hide(values: &[String], text: &mut String) {
    if let Some(hidden) = without(values, text, text.len()) {
        *text = hidden;
    }
}

impl Concealment {
    pub(super) fn new(request: &Request<'_>, looked_up: &[Value]) -> Self {
        let arena = Arena::new();
        let mut secrets = Vec::from_iter(looked_up.iter().map(|it| Json::of(&arena, it)));
        if request.is_about_a_secret() {
            secrets.extend([request.object, request.old_object]);
        }
        if secrets.is_empty() {
            return Self::default();
        }
        let derived = secrets.iter().flat_map(|it| it.at(DERIVED).items());
        let derived = Vec::from_iter(derived.map(|text| text.text().to_owned()));
        let mut harmless = foldhash::HashSet::from_iter(["", "..."].map(str::to_owned));
        secrets.iter().chain([&request.json]).for_each(|json| gather(*json, &mut harmless));
        let values = secrets.iter().flat_map(|secret| secret_values([*secret, Json::Null]));
        derived.iter().for_each(|text| _ = harmless.remove(text));
        Self { values: values.collect(), derived, harmless: Some(harmless) }
    }

    /// Has the next evaluation in `cx` hide all that this one does.
    pub fn hand_on(&self, cx: &Context<'_>) {
        if let Some(trace) = cx.trace.0.filter(|_| self.harmless.is_some()) {
            let numbered = self.values.iter().enumerate();
            let data =
                Value::from_iter(numbered.map(|(at, value)| (at.to_string(), value.as_str())));
            trace.secrets.borrow_mut().push(json!({"stringData": data, DERIVED: self.derived}));
        }
    }

    /// Notes the texts in what a policy has computed or written.
    pub(super) fn derive(&mut self, json: Json<'_>) {
        let Some(harmless) = &self.harmless else { return };
        let text = json.text();
        if text.len() >= SHORTEST
            && !harmless.contains(text)
            && self.derived.len() < MAX_DERIVED
            && !self.derived.iter().any(|known| known == text)
        {
            self.derived.push(text.to_owned());
        }
        json.items().iter().for_each(|item| self.derive(*item));
        json.members().iter().for_each(|(_, value)| self.derive(*value));
    }

    pub(super) fn derive_from(&mut self, step: &Step) {
        if self.harmless.is_none() {
            return;
        }
        if let (Kind::Expression | Kind::Variable, Some(value)) = (step.kind, &step.value) {
            self.derive(Json::of(&Arena::new(), value));
        }
        step.steps.iter().for_each(|step| self.derive_from(step));
    }

    /// For text that has values put into it.
    pub fn text(&self, text: &mut String) {
        if self.harmless.is_some() {
            hide(&[&self.values[..], &self.derived].concat(), text);
        }
    }

    /// As [`Self::text`], for each text within `value`.
    pub fn texts(&self, value: Value) -> Value {
        match value {
            Value::String(mut text) => {
                self.text(&mut text);
                text.into()
            }
            Value::Array(items) => items.into_iter().map(|item| self.texts(item)).collect(),
            Value::Object(members) => {
                members.into_iter().map(|(key, member)| (key, self.texts(member))).collect()
            }
            other => other,
        }
    }

    fn value(&self, value: &mut Value) {
        let Some(harmless) = &self.harmless else { return };
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(members) => {
                for (mut key, mut member) in std::mem::take(members) {
                    self.text(&mut key);
                    self.value(&mut member);
                    members.insert(key, member);
                }
            }
            Value::String(text) if harmless.contains(text) => self.text(text),
            Value::Number(number) if harmless.contains(&number.to_string()) => {}
            Value::String(_) | Value::Number(_) => *value = REDACTED.into(),
            Value::Null | Value::Bool(_) => {}
        }
    }

    pub(super) fn apply(&self, step: &mut Step) {
        // These read nothing but the attributes of the request and the labels of objects.
        if !matches!(step.kind, Kind::Match | Kind::Exclude) {
            let values = [&mut step.value, &mut step.found, &mut step.against];
            values.into_iter().flatten().for_each(|value| self.value(value));
        }
        if let (Some(expected), Some(against)) = (&mut step.expected, step.against.take()) {
            *expected = format!("{expected} {against}");
        }
        [&mut step.expected, &mut step.error].into_iter().flatten().for_each(|it| self.text(it));
        // This is the policy's own, and a constant in it is among the derived texts.
        hide(&self.values, &mut step.text);
        step.error.take_if(|error| error.is_empty());
        step.steps.iter_mut().for_each(|step| self.apply(step));
    }
}
