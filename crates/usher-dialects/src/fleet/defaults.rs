//! The mutating phase: fills an empty service account or secret name.
//!
//! It never denies. The validating phase checks a default like a value that the user wrote.

use std::sync::Arc;

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::outcome::{Outcome, Status};
use usher_core::program::{Context, Evaluate};
use usher_core::trace::{self, Step};

use super::merged::Merged;
use super::subject::{Kind, text_at};

/// The mutating program of one namespace.
pub struct Defaults(pub Arc<Merged>);

impl Evaluate for Defaults {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let Some(kind) = Kind::governed(&self.0, cx) else { return Ok(()) };
        let mut object = cx.object;
        for default in kind.defaults() {
            let keys = ["spec", default.key];
            let Some(entry) = self.0.list(kind, default.rule).first() else { continue };
            let is_empty = text_at(object, &keys) == Ok("");
            cx.trace.begin(&entry.policy, entry.field);
            cx.trace.record(|| {
                let step = Step::new(trace::Kind::Match, keys.join(".")).holds(is_empty);
                step.compared("not set", object.at_path(&keys))
            });
            if is_empty {
                object = object.with_path(cx.arena, &keys, Json::String(&entry.text));
                outcomes.push(Outcome {
                    message: cx
                        .format(format_args!("defaulted {} to {}", default.key, entry.text))?,
                    path: cx.format(format_args!("spec.{}", default.key))?,
                    mutated: Some(object),
                    ..Outcome::new(&entry.policy, entry.field, Status::Pass)
                });
            }
        }
        Ok(())
    }
}
