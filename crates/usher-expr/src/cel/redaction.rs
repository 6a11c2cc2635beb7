//! Tells the redactor what an expression computes from Secret data, and keeps that data out of
//! errors. Nothing here runs unless a Secret takes part.

use usher_core::json::Json;
use usher_core::redact::{Concatenation, Leaf, Traversable};
use usher_core::text::REDACTED;

use super::eval::Evaluator;
use super::node::Node;
use super::{Error, Evaluated, Value};

impl<'a> Traversable<'a> for Value<'a> {
    fn split(self, leaves: &mut Vec<Leaf<'a>>, parts: &mut Vec<Self>) {
        match self {
            Self::Null | Self::Bool(_) | Self::Type(_) | Self::Optional(None) => {}
            Self::Int(number) => leaves.push(Leaf::Number(number.to_string())),
            Self::Uint(number) => leaves.push(Leaf::Number(number.to_string())),
            Self::Double(number) => leaves.push(Leaf::Number(Json::Float(number).to_string())),
            Self::Duration(nanos) => leaves.push(Leaf::Number(format!("{nanos}ns"))),
            Self::Timestamp(seconds, nanos) => {
                leaves.push(Leaf::Number(format!("{seconds}s{nanos}ns")));
            }
            Self::String(text) => leaves.push(Leaf::Text(text)),
            Self::Bytes(bytes) => leaves.push(Leaf::Bytes(bytes)),
            Self::JsonList(_) | Self::List(_) => parts.extend(self.items()),
            Self::JsonMap(_) | Self::Map(_) => {
                for (key, value) in self.entries() {
                    match key {
                        Self::String(key) => leaves.push(Leaf::Key(key)),
                        other => parts.push(other),
                    }
                    parts.push(value);
                }
            }
            Self::Optional(Some(inner)) => parts.push(*inner),
            Self::Tagged(tagged) => parts.push(tagged.content),
        }
    }
}

/// Whether a call gives nothing of the texts in its arguments: a count of items, or a lookup's answer.
fn is_independent(name: &str, arguments: &[Value<'_>]) -> bool {
    let is_of_collection = arguments.iter().all(|it| it.is_list() || it.is_map());
    let last_word = name.rsplit('.').next().unwrap_or(name);
    name == "size" && is_of_collection
        || ["get", "list", "post"].iter().any(|verb| last_word.eq_ignore_ascii_case(verb))
}

impl<'a> Evaluator<'_, 'a> {
    /// The result of a function, with an error that does not quote a secret argument.
    #[cold]
    pub fn track_call(
        &self,
        name: &str,
        arguments: &[Value<'a>],
        result: Evaluated<'a>,
    ) -> Evaluated<'a> {
        match result {
            Ok(_) if is_independent(name, arguments) => {}
            Ok(value) => self.derive(arguments, value),
            Err(Error::Failed(_) | Error::NoSuchKey(_))
                if self.cx.redactor.is_any_secret(arguments) =>
            {
                let message = format!("{name}() failed on {REDACTED}");
                return Err(Error::Failed(self.arena().alloc_str(&message)));
            }
            Err(_) => {}
        }
        result
    }

    /// `values` are those of `operands`.
    #[cold]
    pub fn track_operator(&self, operands: &[Node; 2], values: [Value<'a>; 2], result: Value<'a>) {
        let Value::String(whole) = result else {
            // A sum of lists has only the items of its operands.
            if !result.is_list() {
                self.derive(&values, result);
            }
            return;
        };
        let mut concatenation = Concatenation::new(self.cx.redactor, "");
        for (operand, value) in operands.iter().zip(values) {
            let Value::String(piece) = value else { continue };
            if let Node::Literal(_) = operand {
                self.cx.redactor.add_public(piece);
            }
            concatenation.push(piece);
        }
        concatenation.finish(whole);
    }

    /// The error of reading `key` from a map or a list.
    #[cold]
    pub fn index_error(&self, key: Value<'a>, error: Error<'a>) -> Error<'a> {
        let is_secret = error.is_ordinary() && self.cx.redactor.is_secret(key);
        if is_secret { Error::NoSuchKey(REDACTED) } else { error }
    }

    fn derive(&self, inputs: &[Value<'a>], output: Value<'a>) {
        let redactor = self.cx.redactor;
        redactor.derive(inputs, output);
        // These are written in another form when they leave the language.
        if matches!(output, Value::Double(_) | Value::Duration(_) | Value::Timestamp(..))
            && redactor.is_secret(output)
            && let Ok(json) = output.to_json(self.arena())
        {
            redactor.add_value(json);
        }
    }
}
