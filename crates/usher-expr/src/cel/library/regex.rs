//! Kubernetes' `find` and `findAll`, and cel-go's regex extension, which only Kyverno enables.

use super::arguments::{MISMATCH, limit, texts, texts_and_number};
use super::{Check, Function};
use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Value};
use crate::golang::Quoted;

pub const FUNCTIONS: &[Function] = &[
    Function::new("find", &["string . string -> string"], |site, arguments| {
        let [text, pattern] = texts(arguments).map_err(|_| unfit(site))?;
        Ok(Value::String(find(site, text, pattern, 1)?.pop().unwrap_or_default()))
    })
    .checking(Check::Pattern(1)),
    Function::new(
        "findAll",
        &["string . string -> list<string>", "string . string int -> list<string>"],
        |site, arguments| {
            let ([text, pattern], count) = texts_and_number(arguments).map_err(|_| unfit(site))?;
            site.collect(find(site, text, pattern, limit(count))?.into_iter().map(Value::String))
        },
    )
    .checking(Check::Pattern(1)),
];

pub const EXTENSION: &[Function] = &[
    Function::new("regex.extract", &["string string -> optional<string>"], |site, arguments| {
        Ok(Value::optional(site.arena(), extract(site, arguments, 1)?.pop()))
    })
    .checking(Check::UncheckedPattern(1)),
    Function::new("regex.extractAll", &["string string -> list<string>"], |site, arguments| {
        site.collect(extract(site, arguments, usize::MAX)?)
    })
    .checking(Check::UncheckedPattern(1)),
    Function::new(
        "regex.replace",
        &["string string string -> string", "string string string int -> string"],
        replace,
    )
    .checking(Check::UncheckedPattern(1)),
];

fn unfit<'a>(site: &CallSite<'_, 'a>) -> Error<'a> {
    if site.has_regex() { MISMATCH } else { Error::NoOverload }
}

fn find<'a>(
    site: &CallSite<'_, 'a>,
    text: &'a str,
    pattern: &str,
    most: usize,
) -> Result<Vec<&'a str>, Error<'a>> {
    let found = site.with_regex(pattern, text, |regex| {
        let matches = regex.matches(text, site.cx.budget)?.take(most);
        matches.map(|found| Ok(found?.1.first().copied().unwrap_or_default())).collect()
    });
    found.map_err(|error| match error {
        Error::Failed(cause) => site.fail(format_args!("Illegal regex: {cause}")),
        other => other,
    })
}

/// Of the first `most` matches, the whole of each, or its only group where that is not empty.
fn extract<'a>(
    site: &CallSite<'_, 'a>,
    arguments: &[Value<'a>],
    most: usize,
) -> Result<Vec<Value<'a>>, Error<'a>> {
    let [text, pattern] = texts(arguments)?;
    site.with_regex(pattern, text, |regex| {
        if regex.groups() > 1 {
            return Err(site.fail(format_args!(
                "regular expression has more than one capturing group: {}",
                Quoted(pattern)
            )));
        }
        let mut found = Vec::new();
        for each in regex.matches(text, site.cx.budget)?.take(most) {
            let part = each?.1.pop().filter(|part| regex.groups() == 0 || !part.is_empty());
            found.extend(part.map(Value::String));
        }
        site.spend(found.len()).map(|()| found)
    })
}

fn replace<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let ([text, pattern, template], count) = texts_and_number(arguments)?;
    site.with_regex(pattern, text, |regex| {
        let mut result = String::new();
        let mut copied = 0;
        for found in regex.matches(text, site.cx.budget)?.take(limit(count)) {
            let (start, groups) = found?;
            site.append(&mut result, text.get(copied..start).unwrap_or_default())?;
            expand(site, &mut result, template, &groups)?;
            copied = start + groups.first().map_or(0, |whole| whole.len());
        }
        site.append(&mut result, text.get(copied..).unwrap_or_default())?;
        site.spend(result.len()).and_then(|()| site.string(&result))
    })
}

/// Appends `template`, in which `\1` stands for a group.
fn expand<'a>(
    site: &CallSite<'_, 'a>,
    result: &mut String,
    template: &str,
    groups: &[&str],
) -> Result<(), Error<'a>> {
    let invalid =
        |rule| site.fail(format_args!("invalid replacement string: '{template}' \\ {rule}"));
    let mut rest = template;
    while let Some((before, after)) = rest.split_once('\\') {
        let mut characters = after.chars();
        let piece = match characters.next().ok_or_else(|| invalid("not allowed at end"))? {
            '\\' => "\\",
            other => {
                let group = other
                    .to_digit(10)
                    .ok_or_else(|| invalid("must be followed by a digit or \\"))?;
                groups.get(group as usize).ok_or_else(|| {
                    let only = format!("regex has only {} group(s)", groups.len() - 1);
                    site.error(format!("replacement string references group {group} but {only}"))
                })?
            }
        };
        site.append(result, before).and_then(|()| site.append(result, piece))?;
        rest = characters.as_str();
    }
    site.append(result, rest)
}
