//! The functions that take paths into a value: `json.filter`, `json.remove` and `json.patch`.

use usher_core::json::pointer::unescape;

use super::{BuiltIn, Site, function};
use crate::rego::value::{Evaluated, Fault, OrUndefined, Value, if_defined};

pub const FUNCTIONS: &[BuiltIn] = &[
    function("json.filter", |site, [object, paths, ..]| cut(site, object, paths, true)),
    function("json.remove", |site, [object, paths, ..]| cut(site, object, paths, false)),
    function("json.patch", |site, [value, operations, ..]| {
        operations
            .list()?
            .iter()
            .try_fold(value, |value, operation| patched(site, value, operation))
    }),
];

/// A path is a list of keys, or a JSON pointer whose first slash may be missing.
fn keys<'a>(site: &Site<'a>, path: Value<'a>) -> Evaluated<Vec<Value<'a>>> {
    site.weigh(path, 4)?;
    match path {
        Value::String("") => Ok(Vec::new()),
        Value::String(text) => {
            text.trim_start_matches('/').split('/').map(|key| site.text(&unescape(key))).collect()
        }
        _ => Ok(path.list()?.iter().collect()),
    }
}

/// Only what the paths lead to, or only the rest.
fn cut<'a>(
    site: &Site<'a>,
    object: Value<'a>,
    paths: Value<'a>,
    keeps_named: bool,
) -> Evaluated<Value<'a>> {
    object.map()?;
    let paths =
        paths.items()?.iter().map(|path| keys(site, path)).collect::<Evaluated<Vec<_>>>()?;
    site.weigh(object, 1 + paths.len())?;
    cut_below(site, object, &Vec::from_iter(paths.iter().map(Vec::as_slice)), keeps_named)
}

fn cut_below<'a>(
    site: &Site<'a>,
    value: Value<'a>,
    paths: &[&[Value<'a>]],
    keeps_named: bool,
) -> Evaluated<Value<'a>> {
    let Some(entries) = if_defined(site.entries(value))? else { return Ok(value) };
    let mut kept = Vec::new();
    for (key, member) in entries {
        let name = if let Value::Array(_) = value { site.text(&key.to_string())? } else { key };
        let below = Vec::from_iter(paths.iter().filter_map(|path| path.strip_prefix(&[name])));
        let is_named = below.iter().any(|rest| rest.is_empty());
        if !is_named && !below.is_empty() {
            kept.push((key, cut_below(site, member, &below, keeps_named)?));
        } else if is_named == keeps_named {
            kept.push((key, member));
        }
    }
    rebuilt(site, value, kept)
}

/// A collection of the type of `like`.
fn rebuilt<'a>(
    site: &Site<'a>,
    like: Value<'a>,
    entries: Vec<(Value<'a>, Value<'a>)>,
) -> Evaluated<Value<'a>> {
    match like {
        Value::Object(_) => site.object(entries),
        Value::Set(_) => site.set(entries.into_iter().map(|(_, member)| member)),
        _ => site.array(entries.into_iter().map(|(_, item)| item)),
    }
}

fn patched<'a>(site: &Site<'a>, whole: Value<'a>, operation: Value<'a>) -> Evaluated<Value<'a>> {
    site.weigh(whole, 1)?;
    let field = |name| site.get(operation, Value::String(name));
    let path = keys(site, field("path")?)?;
    let at = |path: &[Value<'a>]| {
        path.iter().try_fold(whole, |value, key| site.get(value, key_in(value, *key)?))
    };
    match field("op")?.string()? {
        "add" => edited(site, whole, &path, Some(field("value")?)),
        "remove" => edited(site, whole, &path, None),
        "replace" if path.is_empty() => field("value"),
        "replace" => edited(site, edited(site, whole, &path, None)?, &path, Some(field("value")?)),
        "copy" => edited(site, whole, &path, Some(at(&keys(site, field("from")?)?)?)),
        "move" => {
            let from = keys(site, field("from")?)?;
            edited(site, edited(site, whole, &from, None)?, &path, Some(at(&from)?))
        }
        "test" => site.equal(at(&path)?, field("value")?)?.then_some(whole).or_undefined(),
        _ => Err(Fault::Undefined),
    }
}

/// For an array, a text is a position, and `-` is that after its end.
fn key_in<'a>(collection: Value<'a>, key: Value<'a>) -> Evaluated<Value<'a>> {
    match (collection, key) {
        (Value::Array(list), Value::String("-")) => Ok(Value::int(list.len())),
        (Value::Array(_), Value::String(text)) => text
            .parse::<usize>()
            .ok()
            .filter(|it| it.to_string() == text)
            .map(Value::int)
            .or_undefined(),
        _ => Ok(key),
    }
}

/// `whole` with `new` added at `path`, or without what is there.
fn edited<'a>(
    site: &Site<'a>,
    whole: Value<'a>,
    path: &[Value<'a>],
    new: Option<Value<'a>>,
) -> Evaluated<Value<'a>> {
    let [key, rest @ ..] = path else { return new.or_undefined() };
    let key = key_in(whole, *key)?;
    let mut entries = Vec::from_iter(site.entries(whole)?);
    let position = entries.iter().position(|(own, _)| *own == key);
    match (rest, new, whole) {
        ([_, ..], ..) => {
            let (_, member) = position.and_then(|it| entries.get_mut(it)).or_undefined()?;
            *member = edited(site, *member, rest, new)?;
        }
        (_, None, _) => _ = entries.remove(position.or_undefined()?),
        (_, Some(new), Value::Array(list)) => {
            entries.insert(
                Some(key.integer()?).filter(|it| *it <= list.len()).or_undefined()?,
                (key, new),
            );
        }
        (_, Some(new), Value::Set(_)) if new != key => return Err(Fault::Undefined),
        (_, Some(new), _) => entries.push((key, new)),
    }
    rebuilt(site, whole, entries)
}
