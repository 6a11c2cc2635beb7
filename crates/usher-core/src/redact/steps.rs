//! Redacts the steps of an explanation. They hold copies of values, which may be cut short.

use serde_json::Value;

use super::Redactor;
use crate::text::REDACTED;
use crate::trace::{Kind, Step};

impl Redactor {
    /// Redacts `step` and all the steps within it, and completes what each expects.
    pub fn step(&self, step: &mut Step) {
        // These read nothing but the attributes of the request and the labels of objects.
        if self.is_active() && !matches!(step.kind, Kind::Match | Kind::Exclude) {
            let values = [&mut step.value, &mut step.found, &mut step.against];
            values.into_iter().flatten().for_each(|value| self.copied_value(value));
        }
        if let (Some(expected), Some(against)) = (&mut step.expected, step.against.take()) {
            *expected = format!("{expected} {against}");
        }
        [&mut step.expected, &mut step.error].into_iter().flatten().for_each(|it| self.edit(it));
        self.edit(&mut step.text);
        step.error.take_if(|error| error.is_empty());
        step.steps.iter_mut().for_each(|step| self.step(step));
    }

    fn copied_value(&self, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.copied_value(item)),
            Value::Object(members) => {
                for (mut key, mut member) in std::mem::take(members) {
                    self.copied_text(&mut key);
                    self.copied_value(&mut member);
                    members.insert(key, member);
                }
            }
            Value::String(text) => self.copied_text(text),
            Value::Number(number) => {
                if self.read(|known| known.has_number(&number.to_string())) == Some(true) {
                    *value = REDACTED.into();
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn copied_text(&self, text: &mut String) {
        if self.read(|known| known.has_unsought(text)) == Some(true) {
            REDACTED.clone_into(text);
        } else {
            self.edit(text);
        }
    }
}
