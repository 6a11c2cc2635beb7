//! Regular expressions and globs.

use super::strings::strings;
use super::{Arguments, BuiltIn, Run, Site, function};
use crate::regex::Regex;
use crate::rego::value::{Evaluated, Fault, OrUndefined, Value, if_defined};

/// A function whose argument at `position` is a regular expression.
const fn of_regex(name: &'static str, position: usize, run: Run) -> BuiltIn {
    BuiltIn { name, run, pattern: Some(position) }
}

pub const FUNCTIONS: &[BuiltIn] = &[
    of_regex("regex.match", 0, is_match),
    of_regex("re_match", 0, is_match),
    function("regex.is_valid", |site, [pattern, ..]| {
        let parse =
            |pattern| Ok(Regex::parse(pattern, &|steps| site.budget.charge(steps))?.is_ok());
        Ok(Value::Bool(if_defined(pattern.string().and_then(parse))? == Some(true)))
    }),
    of_regex("regex.find_n", 0, |site, arguments| {
        site.array(
            find(site, arguments)?
                .iter()
                .filter_map(|groups| groups.first().copied())
                .map(Value::String),
        )
    }),
    of_regex("regex.find_all_string_submatch_n", 0, |site, arguments| {
        let each = find(site, arguments)?
            .into_iter()
            .map(|groups| site.array(groups.into_iter().map(Value::String)));
        site.array(each.collect::<Evaluated<Vec<_>>>()?)
    }),
    of_regex("regex.split", 0, |site, [pattern, text, ..]| {
        let text = text.string()?;
        let mut parts = Vec::new();
        let (mut start, mut end) = (0, 0);
        with_regex(site, pattern, |regex| {
            for found in regex.matches(text, site.budget)? {
                let (at, groups) = found?;
                let after = at + groups.first().map_or(0, |whole| whole.len());
                parts.extend(text.get(start..at).filter(|_| after != 0));
                (start, end) = (after, at);
            }
            Ok(())
        })?;
        let has_last = end != text.len() || text.is_empty() && !pattern.string()?.is_empty();
        site.array(
            parts.into_iter().chain(text.get(start..).filter(|_| has_last)).map(Value::String),
        )
    }),
    of_regex("regex.replace", 1, |site, [text, pattern, replacement, _]| {
        let mut replaced = String::new();
        let mut emit =
            |piece: &str| site.budget.charge(piece.len()).map(|()| replaced.push_str(piece));
        with_regex(site, pattern, |regex| {
            Ok(regex.replace_all(
                text.string()?,
                replacement.string()?,
                true,
                site.budget,
                &mut emit,
            )?)
        })?;
        site.text(&replaced)
    }),
    function("regex.template_match", |site, [template, text, open, close]| {
        let [open, close] = [open, close].map(|it| match it.string()?.as_bytes() {
            [byte] => Ok(char::from(*byte)),
            _ => Err(Fault::Undefined),
        });
        let pattern = template_to_regex(site.read(template)?, open?, close?).or_undefined()?;
        Ok(Value::Bool(compile(site, &pattern)?.is_match(text.string()?, site.budget)?))
    }),
    function("glob.match", |site, [glob, delimiters, text, _]| {
        let delimiters = match delimiters {
            Value::Null => Vec::new(),
            _ if delimiters.list()?.len() == 0 => vec!["."],
            _ => strings(site, delimiters)?,
        };
        delimiters.iter().all(|it| it.chars().count() == 1).then_some(()).or_undefined()?;
        let glob = site.read(glob)?;
        site.budget.charge(glob.len().saturating_mul(1 + delimiters.len()))?;
        let pattern = glob_to_regex(glob, &delimiters.concat()).or_undefined()?;
        Ok(Value::Bool(compile(site, &pattern)?.is_match(text.string()?, site.budget)?))
    }),
    function("glob.quote_meta", |site, [text, ..]| {
        let quoted = site
            .read(text)?
            .chars()
            .flat_map(|c| "*?\\[]{}".contains(c).then_some('\\').into_iter().chain([c]));
        site.text(&String::from_iter(quoted))
    }),
];

fn compile(site: &Site<'_>, pattern: &str) -> Evaluated<Regex> {
    Regex::new(pattern, &|steps| site.budget.charge(steps))?.or(Err(Fault::Undefined))
}

fn with_regex<T>(
    site: &Site<'_>,
    pattern: Value<'_>,
    work: impl FnOnce(&Regex) -> Evaluated<T>,
) -> Evaluated<T> {
    match site.regex {
        Some(regex) => work(regex),
        None => work(&compile(site, pattern.string()?)?),
    }
}

fn is_match<'a>(site: &Site<'a>, [pattern, text, ..]: Arguments<'a>) -> Evaluated<Value<'a>> {
    with_regex(site, pattern, |regex| Ok(Value::Bool(regex.is_match(text.string()?, site.budget)?)))
}

/// The groups of each match. A negative count is no limit.
fn find<'a>(
    site: &Site<'a>,
    [pattern, text, count, _]: Arguments<'a>,
) -> Evaluated<Vec<Vec<&'a str>>> {
    let count = usize::try_from(count.integer::<i64>()?).unwrap_or(usize::MAX);
    with_regex(site, pattern, |regex| {
        regex.matches(text.string()?, site.budget)?.take(count).map(|found| Ok(found?.1)).collect()
    })
}

fn literal(character: char) -> String {
    format!("\\x{{{:x}}}", u32::from(character))
}

/// Only what is between `open` and `close` is a regular expression. Nothing if those are not balanced.
fn template_to_regex(template: &str, open: char, close: char) -> Option<String> {
    let (mut regex, mut depth) = ("^".to_owned(), 0usize);
    for character in template.chars() {
        if character == open {
            regex.push(if depth == 0 { '(' } else { open });
            depth += 1;
        } else if character == close {
            depth = depth.checked_sub(1)?;
            regex.push(if depth == 0 { ')' } else { close });
        } else if depth == 0 {
            regex += &literal(character);
        } else {
            regex.push(character);
        }
    }
    (depth == 0).then(|| regex + "$")
}

/// Nothing for a malformed glob. `*` and `?` match none of the `delimiters`.
fn glob_to_regex(glob: &str, delimiters: &str) -> Option<String> {
    let one = if delimiters.is_empty() {
        ".".to_owned()
    } else {
        format!("[^{}]", String::from_iter(delimiters.chars().map(literal)))
    };
    let mut regex = "(?s)^(?:".to_owned();
    let mut open_braces = 0;
    let mut characters = glob.chars().peekable();
    while let Some(character) = characters.next() {
        regex += &match character {
            '*' if characters.next_if_eq(&'*').is_some() => ".*".to_owned(),
            '*' => format!("{one}*"),
            '?' => one.clone(),
            '\\' => characters.next().map(literal).unwrap_or_default(),
            '{' => {
                open_braces += 1;
                "(?:".to_owned()
            }
            ',' if open_braces > 0 => "|".to_owned(),
            '}' if open_braces > 0 => {
                open_braces -= 1;
                ")".to_owned()
            }
            '[' => {
                let negation = if characters.next_if_eq(&'!').is_some() { "^" } else { "" };
                let mut listed = Vec::new();
                while characters.next_if_eq(&']').is_none() {
                    characters.next_if_eq(&'\\');
                    listed.push(characters.next()?);
                }
                match listed[..] {
                    [] => return None,
                    [low, '-', high] => format!("[{negation}{}-{}]", literal(low), literal(high)),
                    [_, '-', ..] => return None,
                    _ => format!(
                        "[{negation}{}]",
                        String::from_iter(listed.into_iter().map(literal))
                    ),
                }
            }
            other => literal(other),
        };
    }
    Some(regex + &")".repeat(open_braces) + ")$")
}
