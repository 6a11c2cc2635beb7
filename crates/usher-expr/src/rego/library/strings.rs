//! The functions on text. Positions count characters.

use super::sprintf::sprintf;
use super::{Arguments, BuiltIn, Site, function};
use crate::rego::value::{Evaluated, OrUndefined, Value};

pub const FUNCTIONS: &[BuiltIn] = &[
    function("sprintf", |site, [format, arguments, ..]| {
        sprintf(site, site.read(format)?, arguments.list()?)
    }),
    // Each part is a text, or the list of the values that an expression has.
    function("internal.template_string", |site, [parts, ..]| {
        let mut text = String::new();
        for part in parts.list()?.iter() {
            site.weigh(part, 16)?;
            match part.list().map_or(Some(part), |values| values.get(0)) {
                Some(Value::String(piece)) => text += piece,
                Some(value) => text += &value.to_string(),
                None => text += "<undefined>",
            }
        }
        site.text(&text)
    }),
    function("concat", |site, [separator, parts, ..]| {
        let (separator, parts) = (separator.string()?, strings(site, parts)?);
        site.budget.charge(separator.len().saturating_mul(parts.len()))?;
        site.text(&parts.join(separator))
    }),
    function("contains", |site, arguments| {
        holds(site, arguments, |text, part| text.contains(part))
    }),
    function("startswith", |site, arguments| {
        holds(site, arguments, |text, part| text.starts_with(part))
    }),
    function("endswith", |site, arguments| {
        holds(site, arguments, |text, part| text.ends_with(part))
    }),
    function("strings.any_prefix_match", |site, arguments| {
        holds_for_any(site, arguments, |text, part| text.starts_with(part))
    }),
    function("strings.any_suffix_match", |site, arguments| {
        holds_for_any(site, arguments, |text, part| text.ends_with(part))
    }),
    function("strings.count", |site, [text, part, ..]| {
        Ok(Value::int(site.read(text)?.matches(site.read(part)?).count()))
    }),
    function("indexof", |site, arguments| {
        Ok(positions(site, arguments)?.next().map_or(Value::int(-1), Value::int))
    }),
    function("indexof_n", |site, arguments| {
        site.array(positions(site, arguments)?.map(Value::int))
    }),
    function("substring", |site, [text, start, length, _]| {
        let after = |text: &str, count: usize| {
            text.char_indices().nth(count).map_or(text.len(), |(at, _)| at)
        };
        let text = site.read(text)?;
        let rest = text.get(after(text, start.integer()?)..).unwrap_or_default();
        let length = usize::try_from(length.integer::<i64>()?).unwrap_or(usize::MAX);
        rest.get(..after(rest, length)).map(Value::String).or_undefined()
    }),
    function("split", |site, [text, separator, ..]| {
        let (text, separator) = (site.read(text)?, site.read(separator)?);
        let parts = text.split(separator).filter(|part| !separator.is_empty() || !part.is_empty());
        site.array(parts.map(Value::String))
    }),
    function("replace", |site, [text, old, new, _]| {
        let (text, old, new) = (site.read(text)?, site.read(old)?, new.string()?);
        site.budget.charge(text.matches(old).count().saturating_mul(new.len()))?;
        site.text(&text.replace(old, new))
    }),
    function("strings.replace_n", replace_n),
    function("strings.reverse", |site, [text, ..]| {
        site.text(&String::from_iter(site.read(text)?.chars().rev()))
    }),
    function("lower", |site, [text, ..]| with_case(site, text, char::to_lowercase)),
    function("upper", |site, [text, ..]| with_case(site, text, char::to_uppercase)),
    function("trim_space", |site, [text, ..]| Ok(Value::String(site.read(text)?.trim()))),
    function("trim", |site, arguments| {
        trimmed(site, arguments, |text, set| text.trim_matches(|c| set.contains(c)))
    }),
    function("trim_left", |site, arguments| {
        trimmed(site, arguments, |text, set| text.trim_start_matches(|c| set.contains(c)))
    }),
    function("trim_right", |site, arguments| {
        trimmed(site, arguments, |text, set| text.trim_end_matches(|c| set.contains(c)))
    }),
    function("trim_prefix", |site, arguments| {
        trimmed(site, arguments, |text, part| text.strip_prefix(part).unwrap_or(text))
    }),
    function("trim_suffix", |site, arguments| {
        trimmed(site, arguments, |text, part| text.strip_suffix(part).unwrap_or(text))
    }),
];

/// Those of an array or a set.
pub fn strings<'a>(site: &Site<'a>, collection: Value<'a>) -> Evaluated<Vec<&'a str>> {
    let items = collection.items()?;
    site.budget.charge(items.len())?;
    items.iter().map(|item| site.read(item)).collect()
}

fn holds<'a>(
    site: &Site<'a>,
    [text, part, ..]: Arguments<'a>,
    test: fn(&str, &str) -> bool,
) -> Evaluated<Value<'a>> {
    Ok(Value::Bool(test(site.read(text)?, site.read(part)?)))
}

fn holds_for_any<'a>(
    site: &Site<'a>,
    [texts, parts, ..]: Arguments<'a>,
    test: fn(&str, &str) -> bool,
) -> Evaluated<Value<'a>> {
    let each =
        |value| if let Value::String(text) = value { Ok(vec![text]) } else { strings(site, value) };
    let (all_texts, all_parts) = (each(texts)?, each(parts)?);
    site.weigh(parts, all_texts.len())?;
    Ok(Value::Bool(all_texts.iter().any(|text| all_parts.iter().any(|part| test(text, part)))))
}

/// Where the part starts, also within an earlier match.
fn positions<'a>(
    site: &Site<'a>,
    [text, part, ..]: Arguments<'a>,
) -> Evaluated<impl Iterator<Item = usize>> {
    let (text, part) =
        (site.read(text)?, Some(part.string()?).filter(|it| !it.is_empty()).or_undefined()?);
    site.budget.charge(text.len().saturating_mul(1 + part.len() / 32))?;
    let starts = text.char_indices().enumerate();
    Ok(starts
        .filter(move |(_, (at, _))| text.get(*at..).is_some_and(|rest| rest.starts_with(part)))
        .map(|(position, _)| position))
}

fn trimmed<'a>(
    site: &Site<'a>,
    [text, other, ..]: Arguments<'a>,
    trim: for<'t> fn(&'t str, &str) -> &'t str,
) -> Evaluated<Value<'a>> {
    let (text, other) = (site.read(text)?, site.read(other)?);
    site.budget.charge(text.len().saturating_mul(other.len() / 32))?;
    Ok(Value::String(trim(text, other)))
}

/// As in Go, a character stays if its other case has several.
fn with_case<'a, C: ExactSizeIterator<Item = char>>(
    site: &Site<'a>,
    text: Value<'a>,
    case: fn(char) -> C,
) -> Evaluated<Value<'a>> {
    let one = |c| {
        Some(case(c))
            .filter(|other| other.len() == 1)
            .and_then(|mut other| other.next())
            .unwrap_or(c)
    };
    site.text(&String::from_iter(site.read(text)?.chars().map(one)))
}

/// At each position, the first key in order that is there is replaced.
fn replace_n<'a>(site: &Site<'a>, [pairs, text, ..]: Arguments<'a>) -> Evaluated<Value<'a>> {
    let mut rest = site.read(text)?;
    site.weigh(pairs, 1 + rest.len())?;
    let pairs =
        pairs.map()?.sorted().into_iter().map(|(old, new)| Ok((old.string()?, new.string()?)));
    let pairs = pairs.collect::<Evaluated<Vec<_>>>()?;
    let mut replaced = String::new();
    let mut follows_empty = false;
    loop {
        let found = pairs
            .iter()
            .find(|(old, _)| rest.starts_with(old) && !(follows_empty && old.is_empty()));
        follows_empty = found.is_some_and(|(old, _)| old.is_empty());
        let (old, new) = match (found, rest.chars().next()) {
            (Some(pair), _) => *pair,
            (None, Some(first)) => {
                <(_, _)>::from([rest.get(..first.len_utf8()).unwrap_or(rest); 2])
            }
            (None, None) => return site.text(&replaced),
        };
        site.budget.charge(new.len())?;
        replaced.push_str(new);
        rest = rest.get(old.len()..).unwrap_or_default();
    }
}
