//! The functions `object.*`.

use super::collections::has;
use super::{BuiltIn, Site, function};
use crate::rego::value::{Evaluated, Value, Workspace, if_defined};

pub const FUNCTIONS: &[BuiltIn] = &[
    function("object.get", |site, [object, key, default, _]| {
        object.map()?;
        let found = match key {
            Value::Array(path) => path.iter().try_fold(object, |value, key| site.get(value, key)),
            _ => site.get(object, key),
        };
        Ok(if_defined(found)?.unwrap_or(default))
    }),
    function("object.keys", |site, [object, ..]| {
        site.set(object.map()?.unordered().map(|(key, _)| key))
    }),
    function("object.filter", |site, [object, keys, ..]| entries_if(site, object, keys, true)),
    function("object.remove", |site, [object, keys, ..]| entries_if(site, object, keys, false)),
    function("object.union", |site, [a, b, ..]| deep_union(site.work, a, b)),
    function("object.union_n", |site, [all, ..]| {
        all.list()?.iter().try_fold(Value::EMPTY_OBJECT, |a, b| deep_union(site.work, a, b))
    }),
    function("object.subset", |site, [whole, part, ..]| {
        site.weigh(part, 1)?;
        is_subset(site, whole, part).map(Value::Bool)
    }),
];

/// The entries whose keys are among `keys`, or those whose keys are not.
fn entries_if<'a>(
    site: &Site<'a>,
    object: Value<'a>,
    keys: Value<'a>,
    is_listed: bool,
) -> Evaluated<Value<'a>> {
    let keys = if let Value::Object(_) = keys { keys } else { site.set(keys.items()?.iter())? };
    let mut kept = Vec::new();
    for entry in object.map()?.unordered() {
        kept.extend((has(site, keys, entry.0)? == is_listed).then_some(entry));
    }
    site.object(kept)
}

/// Objects under one key are merged. Otherwise `b` wins.
pub fn deep_union<'a>(work: Workspace<'a>, a: Value<'a>, b: Value<'a>) -> Evaluated<Value<'a>> {
    work.weigh(b, 1)?;
    merged(work, a, b)
}

fn merged<'a>(work: Workspace<'a>, a: Value<'a>, b: Value<'a>) -> Evaluated<Value<'a>> {
    let mut later = Vec::new();
    for (key, value) in b.map()?.unordered() {
        later.push(match (if_defined(work.get(a, key))?, value) {
            (Some(earlier @ Value::Object(_)), Value::Object(_)) => {
                (key, merged(work, earlier, value)?)
            }
            _ => (key, value),
        });
    }
    work.object(a.map()?.unordered().chain(later))
}

fn is_subset<'a>(site: &Site<'a>, whole: Value<'a>, part: Value<'a>) -> Evaluated<bool> {
    match (whole, part) {
        (Value::Object(_), Value::Object(part)) => {
            for (key, value) in part.unordered() {
                let Some(other) = if_defined(site.get(whole, key))? else { return Ok(false) };
                let nests = other.type_of() == value.type_of()
                    && (value.map().is_ok() || value.items().is_ok());
                if !(if nests { is_subset(site, other, value)? } else { site.equal(other, value)? })
                {
                    return Ok(false);
                }
            }
            Ok(true)
        }
        // The items must follow each other.
        (Value::Array(whole), Value::Array(items)) => {
            site.weigh(part, whole.len())?;
            let is_at = |start| {
                items.iter().enumerate().all(|(index, item)| whole.get(start + index) == Some(item))
            };
            Ok((0..=whole.len()).any(is_at))
        }
        _ => {
            let whole = site.set(whole.items()?.iter())?;
            part.members()?
                .iter()
                .try_fold(true, |all, member| Ok(all && has(site, whole, *member)?))
        }
    }
}
