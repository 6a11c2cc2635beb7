//! cel-go's string extension, version 2, and `jsonpatch.escapeKey`. Positions count code points.

use super::Function;
use super::arguments::{limit, list, texts_and_number};
use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Value};
use crate::golang::short_escape;

const CHANGE: &[&str] = &["string . -> string"];
const SEARCH: &[&str] = &["string . string -> int", "string . string int -> int"];

pub const FUNCTIONS: &[Function] = &[
    Function::new("charAt", &["string . int -> string"], |site, arguments| {
        let ([text], Some(index)) = texts_and_number(arguments)? else {
            return Err(Error::NoOverload);
        };
        site.work(text.len() / 8)?;
        let rest = text.split_at(within(site, text, index)?).1;
        Ok(Value::String(rest.split_at(offset(rest, 1).unwrap_or(0)).0))
    }),
    Function::new("indexOf", SEARCH, |site, arguments| {
        search(site, arguments, 0, |text, part, from| Some(from + text.get(from..)?.find(part)?))
    }),
    Function::new("lastIndexOf", SEARCH, |site, arguments| {
        search(site, arguments, usize::MAX, |text, part, from| {
            text.get(..text.floor_char_boundary(from + part.len()))?.rfind(part)
        })
    }),
    Function::new("lowerAscii", CHANGE, |site, arguments| {
        site.string(&site.read(arguments)?.to_ascii_lowercase())
    }),
    Function::new("upperAscii", CHANGE, |site, arguments| {
        site.string(&site.read(arguments)?.to_ascii_uppercase())
    }),
    Function::new("trim", CHANGE, |site, arguments| {
        Ok(Value::String(site.read(arguments)?.trim()))
    }),
    Function::new(
        "replace",
        &["string . string string -> string", "string . string string int -> string"],
        replace,
    ),
    Function::new(
        "split",
        &["string . string -> list<string>", "string . string int -> list<string>"],
        split,
    ),
    Function::new(
        "substring",
        &["string . int -> string", "string . int int -> string"],
        substring,
    ),
    Function::new("join", &["list<string> . -> string", "list<string> . string -> string"], join),
    Function::new("strings.quote", &["string -> string"], |site, arguments| {
        let mut quoted = String::from('"');
        for c in site.read(arguments)?.chars() {
            match short_escape(c) {
                Some(letter) => quoted.extend(['\\', letter]),
                None => quoted.push(c),
            }
        }
        site.string(&(quoted + "\""))
    }),
    Function::new("jsonpatch.escapeKey", &["string -> string"], |site, arguments| {
        site.string(&usher_core::json::pointer::escape(site.read(arguments)?))
    }),
];

/// The byte at which a code point starts. The position after the last has one too.
fn offset(text: &str, index: i64) -> Option<usize> {
    text.char_indices().map(|(at, _)| at).chain([text.len()]).nth(index.try_into().ok()?)
}

fn out_of_range<'a>(site: &CallSite<'_, 'a>, index: i64) -> Error<'a> {
    site.fail(format_args!("index out of range: {index}"))
}

fn within<'a>(site: &CallSite<'_, 'a>, text: &str, index: i64) -> Result<usize, Error<'a>> {
    offset(text, index).ok_or_else(|| out_of_range(site, index))
}

/// `find` works in bytes, and starts at the byte `default` unless the call gives a position.
fn search<'a>(
    site: &CallSite<'_, 'a>,
    arguments: &[Value<'a>],
    default: usize,
    find: fn(&str, &str, usize) -> Option<usize>,
) -> Evaluated<'a> {
    let ([text, part], start) = texts_and_number(arguments)?;
    site.spend(text.len() / 10).and(site.work((text.len() + part.len()) / 8))?;
    let from = match start {
        Some(start @ ..0) => return Err(out_of_range(site, start)),
        Some(start) => offset(text, start).unwrap_or(text.len()),
        None => default.min(text.len()),
    };
    let is_past_the_end = start.is_some() && from == text.len() && !part.is_empty();
    let found = find(text, part, from).filter(|_| !is_past_the_end);
    Ok(Value::Int(found.map_or(-1, |at| text.split_at(at).0.chars().count() as i64)))
}

fn replace<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let ([text, old, new], count) = texts_and_number(arguments)?;
    site.spend_on_text(2 * text.len()).and(site.work(text.len() + old.len()))?;
    let count = text.matches(old).take(limit(count)).count();
    site.work(count.saturating_mul(new.len()))?;
    Ok(Value::String(if count == 0 {
        text
    } else {
        site.arena().alloc_str(&text.replacen(old, new, count))
    }))
}

fn split<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let ([text, separator], count) = texts_and_number(arguments)?;
    site.spend_on_text(2 * text.len()).and(site.work(separator.len()))?;
    if !separator.is_empty() {
        return site.collect(text.splitn(limit(count), separator).map(Value::String));
    }
    let pieces = text.char_indices().take(limit(count)).enumerate().map(|(index, (at, c))| {
        let rest = text.split_at(at).1;
        Value::String(if index + 1 == limit(count) { rest } else { rest.split_at(c.len_utf8()).0 })
    });
    site.collect(pieces)
}

fn substring<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let (text, start, end) = match *arguments {
        [Value::String(text), Value::Int(start)] => (text, start, None),
        [Value::String(text), Value::Int(start), Value::Int(end)] => (text, start, Some(end)),
        _ => return Err(Error::NoOverload),
    };
    site.spend_on_text(text.len())?;
    if let Some(end) = end.filter(|end| *end < start) {
        return Err(site.fail(format_args!("invalid substring range. start: {start}, end: {end}")));
    }
    let start = within(site, text, start)?;
    let end = end.map_or(Ok(text.len()), |end| within(site, text, end))?;
    Ok(Value::String(text.get(start..end).unwrap_or_default()))
}

fn join<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let (list, separator) = match list(arguments)? {
        (list, []) => (list, ""),
        (list, [Value::String(separator)]) => (list, *separator),
        _ => return Err(Error::NoOverload),
    };
    let mut joined = String::new();
    for (position, item) in list.items().enumerate() {
        let text = match item {
            Value::String(text) => text,
            _ if position == 0 => return Err(Error::NoOverload),
            _ => return Err(site.fail(format_args!("join: invalid input: {}", site.show(item)?))),
        };
        site.append(&mut joined, if position == 0 { "" } else { separator })?;
        site.append(&mut joined, text)?;
    }
    site.spend_on_text(2 * joined.len()).map(|()| Value::String(site.arena().alloc_str(&joined)))
}
