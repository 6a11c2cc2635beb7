//! A mutation: an expression that gives a JSON patch, or a part of an object to merge in.

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::spec::Field;
use usher_core::trace::Kind;

use super::reader::object_type;
use super::{Expression, Frame, Reader, apply};
use crate::cel::{Type, Value};
use crate::json_patch::{self, Leniency, Patcher};

/// One item of `spec.mutations`.
pub struct Mutation {
    /// What gives its result.
    pub expression: Expression,
    is_patch: bool,
}

/// Whether an apply configuration may set a list or a map that merges only as a whole.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Atomics {
    /// That is an error, as in Kubernetes.
    Refused,
    /// The new value replaces the old one.
    Replaced,
}

impl Mutation {
    pub(crate) fn read_all(reader: &Reader, field: &Field<'_>) -> Vec<Self> {
        let read = |item: &Field<'_>| {
            let patch_type =
                item.only(&["patchType", "applyConfiguration", "jsonPatch"]).get("patchType");
            patch_type.required_string();
            let is_patch =
                patch_type.one_of(&[("ApplyConfiguration", false), ("JSONPatch", true)])?;
            let (key, result) = if is_patch {
                ("jsonPatch", Type::list(Type::record("JSONPatch", [])))
            } else {
                ("applyConfiguration", object_type())
            };
            Some(Self {
                expression: reader
                    .result(&item.get(key).only(&["expression"]).get("expression"), result),
                is_patch,
            })
        };
        field.items().iter().filter_map(read).collect()
    }

    /// `object` with the mutation made to what stands below the keys `within`, or the error.
    pub fn apply<'a>(
        &'a self,
        frame: &Frame<'_, 'a>,
        object: Json<'a>,
        within: &[&'a str],
        atomics: Atomics,
    ) -> Result<Result<Json<'a>, &'a str>, Halt> {
        let cx = frame.cx;
        let value = match frame.evaluate(&self.expression, Kind::Mutation)? {
            Ok(value) => value,
            Err(cause) => return Ok(Err(cause)),
        };
        let change = match frame.export(value)? {
            Ok(change) => change,
            failed => return Ok(failed),
        };
        let mut within = if self.is_patch && leads_through(change, within) { &[] } else { within };
        let mutated = match (self.is_patch, value) {
            (true, _) if value.is_list() => match patch(frame, change, object.at_path(within))? {
                // Kyverno patches the controller itself, which may have what its template lacks.
                Err(cause) if !within.is_empty() => {
                    within = &[];
                    patch(frame, change, object)?.or(Err(cause))
                }
                patched => patched,
            },
            (false, Value::Tagged(_)) => match misnamed(value, "Object") {
                Some(mismatch) => Err(format!("type mismatch: {mismatch}")),
                None => apply::merge(cx, change, object, within, atomics)?
                    .map_err(|cause| format!("error applying patch: {cause}")),
            },
            _ => Err(format!("type mismatch: the expression gives {}", value.type_name())),
        };
        let mutated = mutated
            .map(|part| object.with_path(cx.arena, within, part))
            .and_then(|whole| json_patch::check_result(object, whole));
        Ok(mutated.map_err(|cause| &*cx.arena.alloc_str(&cause)))
    }
}

/// Whether a patch spells out the path to the template, and so is written for the whole controller.
fn leads_through(operations: Json<'_>, template: &[&str]) -> bool {
    operations.items().iter().any(|operation| {
        operation.at("path").text().split('/').skip(1).take(2).eq(template.iter().copied().take(2))
    })
}

/// A `test` that fails makes the whole patch change nothing.
fn patch<'a>(
    frame: &Frame<'_, 'a>,
    operations: Json<'a>,
    original: Json<'a>,
) -> Result<Result<Json<'a>, String>, Halt> {
    let patcher =
        Patcher { arena: frame.cx.arena, budget: frame.cx.budget, leniency: Leniency::Strict };
    let mut object = original;
    for operation in operations.items() {
        let applied = match patcher.apply(object, *operation) {
            // Upstream's `replace` sets a key that a map lacks.
            Err(failed @ json_patch::Error::Failed(_)) if replaces_a_key(*operation) => patcher
                .apply(object, operation.with(patcher.arena, "op", Json::String("add")))
                .map_err(
                    |error| if let json_patch::Error::Halt(_) = error { error } else { failed },
                ),
            applied => applied,
        };
        object = match applied {
            Ok(patched) => patched,
            Err(json_patch::Error::Halt(halt)) => return Err(halt),
            Err(json_patch::Error::TestFailed(_)) => return Ok(Ok(original)),
            Err(json_patch::Error::Failed(cause)) => {
                return Ok(Err(format!("JSON Patch: {cause}")));
            }
        };
    }
    Ok(Ok(object))
}

fn replaces_a_key(operation: Json<'_>) -> bool {
    let last = operation.at("path").text().rsplit('/').next().unwrap_or_default();
    operation.at("op").text() == "replace" && last != "-" && last.parse::<isize>().is_err()
}

/// The first struct whose type is not named after the field that it stands in.
fn misnamed(value: Value<'_>, path: &str) -> Option<String> {
    match value {
        Value::Tagged(tagged) if tagged.name != path => Some(format!(
            "unexpected type name {:?}, expected {path:?}, which matches field name path from root Object type",
            tagged.name
        )),
        Value::Tagged(tagged) => tagged.content.entries().find_map(|(key, field)| match key {
            Value::String(key) => misnamed(field, &format!("{path}.{key}")),
            _ => None,
        }),
        Value::List(_) | Value::Map(_) => value.items().find_map(|item| misnamed(item, path)),
        _ => None,
    }
}
