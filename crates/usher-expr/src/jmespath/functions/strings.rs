//! Functions on text, with the meaning of Go's `strings` package.

use usher_core::json::Json;

use super::{Arguments, Error, Function, NUMBER, Outcome, STRING, Type, function};
use crate::image::Image;
use crate::semver::Version;

pub(super) const FUNCTIONS: &[Function] = &[
    function("starts_with", &[STRING, STRING], |args| {
        Ok(Json::Bool(args.text(0).starts_with(args.text(1))))
    }),
    function("ends_with", &[STRING, STRING], |args| {
        Ok(Json::Bool(args.text(0).ends_with(args.text(1))))
    }),
    function("compare", &[STRING, STRING], |args| {
        Ok(Json::Int(args.text(0).cmp(args.text(1)) as i64))
    }),
    function("equal_fold", &[STRING, STRING], equal_fold),
    function("to_upper", &[STRING], |args| recase(args, upper)),
    function("to_lower", &[STRING], |args| recase(args, lower)),
    function("to_boolean", &[STRING], to_boolean),
    function("join", &[STRING, &[Type::Strings]], join),
    function("split", &[STRING, STRING], split),
    function("replace", &[STRING, STRING, STRING, NUMBER], |args| {
        replace(args, usize::try_from(args.number(3) as i64).unwrap_or(usize::MAX))
    }),
    function("replace_all", &[STRING, STRING, STRING], |args| replace(args, usize::MAX)),
    function("trim", &[STRING, STRING], trim),
    function("trim_prefix", &[STRING, STRING], |args| {
        Ok(Json::String(args.text(0).strip_prefix(args.text(1)).unwrap_or(args.text(0))))
    }),
    function("truncate", &[STRING, NUMBER], truncate),
    function("path_canonicalize", &[STRING], path_canonicalize),
    function("semver_compare", &[STRING, STRING], semver_compare),
    function("image_normalize", &[STRING], image_normalize),
];

/// Go maps one character to one, so `ß` has no upper case.
fn upper(c: char) -> char {
    let mut mapped = c.to_uppercase();
    if mapped.len() == 1 { mapped.next().unwrap_or(c) } else { c }
}

fn lower(c: char) -> char {
    c.to_lowercase().next().unwrap_or(c)
}

fn recase<'a>(args: &Arguments<'a, '_>, change: fn(char) -> char) -> Outcome<'a> {
    let text = args.text(0);
    args.env.budget.charge(text.len())?;
    if text.chars().all(|c| change(c) == c) {
        return Ok(args.value(0));
    }
    let mut changed = bumpalo::collections::String::with_capacity_in(text.len(), args.env.arena);
    changed.extend(text.chars().map(change));
    Ok(Json::String(changed.into_bump_str()))
}

fn equal_fold<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    args.env.budget.charge(args.text(0).len())?;
    // Unicode's simple folding leaves the Turkish dotted and dotless i alone.
    let fold = |c: char| if matches!(c, 'İ' | 'ı') { c } else { lower(upper(c)) };
    Ok(Json::Bool(args.text(0).chars().map(fold).eq(args.text(1).chars().map(fold))))
}

fn to_boolean<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    match args.text(0) {
        text if text.eq_ignore_ascii_case("true") => Ok(Json::Bool(true)),
        text if text.eq_ignore_ascii_case("false") => Ok(Json::Bool(false)),
        text => Err(args.error(format_args!(
            "lowercase argument must be 'true' or 'false' (provided: '{text}')"
        ))),
    }
}

fn join<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let mut joined = args.env.text();
    for (index, item) in args.items(1).iter().enumerate() {
        joined.push(if index == 0 { "" } else { args.text(0) })?;
        joined.push(item.text())?;
    }
    Ok(joined.finish())
}

fn split<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let text = args.text(0);
    let separator = args.text(1);
    // An empty separator splits into characters, with no empty piece at either end.
    let pieces =
        || text.split(separator).filter(|piece| !piece.is_empty() || !separator.is_empty());
    args.env.budget.charge(text.len() / 2)?;
    let mut items = args.env.room(pieces().count())?;
    items.extend(pieces().map(Json::String));
    Ok(Json::Array(items.into_bump_slice()))
}

fn replace<'a>(args: &Arguments<'a, '_>, limit: usize) -> Outcome<'a> {
    let mut replaced = args.env.text();
    for (index, piece) in args.text(0).splitn(limit.saturating_add(1), args.text(1)).enumerate() {
        replaced.push(if index == 0 { "" } else { args.text(2) })?;
        replaced.push(piece)?;
    }
    Ok(replaced.finish())
}

fn trim<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let text = args.text(0);
    let cut = args.text(1);
    args.env.budget.charge(text.len().saturating_mul(1 + cut.len() / 32))?;
    Ok(Json::String(text.trim_matches(|c| cut.contains(c))))
}

fn truncate<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let text = args.text(0);
    let end = text.char_indices().nth(args.number(1) as usize).map_or(text.len(), |(end, _)| end);
    Ok(Json::String(text.split_at(end).0))
}

/// Go's `path.Clean`, except that the empty path stays empty.
fn path_canonicalize<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let path = args.text(0);
    args.env.budget.charge(path.len() * 4)?;
    let root = if path.starts_with('/') { "/" } else { "" };
    let mut kept = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." if kept.pop_if(|last| *last != "..").is_some() || !root.is_empty() => {}
            _ => kept.push(segment),
        }
    }
    if kept.is_empty() && root.is_empty() && !path.is_empty() {
        return Ok(Json::String("."));
    }
    args.string(format_args!("{root}{}", kept.join("/")))
}

/// Upstream takes a malformed version for 0.0.0, which is below every upper bound.
fn semver_compare<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let version = args.text(0);
    let range = args.text(1);
    args.env.budget.charge((version.len() + range.len()) * 4)?;
    let version = Version::parse(version).ok_or_else(|| args.error("argument #1 is no version"))?;
    let satisfied = version.satisfies(range);
    satisfied
        .map(Json::Bool)
        .ok_or_else(|| Error::invalid_value(format_args!("Could not parse Range {range:?}")))
}

fn image_normalize<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    args.env.budget.charge(32 + args.text(0).len() * 4)?;
    let image = Image::parse(args.text(0), args.env.default_registry, args.env.registry_mutation);
    args.string(image.map_err(|reason| args.error(reason))?.reference)
}
