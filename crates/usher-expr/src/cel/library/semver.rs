//! Kubernetes' semantic versions. A value holds its text, without the build metadata, which leaves
//! one way to write each version.

use std::cmp::Ordering;

use super::Function;
use super::arguments::{receiver, texts};
use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Value};
use crate::semver::{Version, mistake};

const SEMVER: &str = "kubernetes.Semver";
const TEST: &[&str] = &["kubernetes.Semver . kubernetes.Semver -> bool"];
const NUMBER: &[&str] = &["kubernetes.Semver . -> int"];

pub const FUNCTIONS: &[Function] = &[
    Function::new(
        "semver",
        &["string -> kubernetes.Semver", "string bool -> kubernetes.Semver"],
        |site, arguments| {
            let text = parse(site, arguments)?.map_err(|cause| site.error(cause))?;
            Ok(Value::tagged(
                site.arena(),
                SEMVER,
                site.string(text.split('+').next().unwrap_or_default())?,
            ))
        },
    ),
    Function::new("isSemver", &["string -> bool", "string bool -> bool"], |site, arguments| {
        Ok(Value::Bool(parse(site, arguments)?.is_ok()))
    }),
    Function::new("isGreaterThan", TEST, |site, arguments| {
        Ok(Value::Bool(compare(site, arguments)?.is_gt()))
    }),
    Function::new("isLessThan", TEST, |site, arguments| {
        Ok(Value::Bool(compare(site, arguments)?.is_lt()))
    }),
    Function::new(
        "compareTo",
        &["kubernetes.Semver . kubernetes.Semver -> int"],
        |site, arguments| Ok(Value::Int(compare(site, arguments)? as i64)),
    ),
    Function::new("major", NUMBER, |site, arguments| {
        number(site, arguments, |[major, _, _]| major)
    }),
    Function::new("minor", NUMBER, |site, arguments| {
        number(site, arguments, |[_, minor, _]| minor)
    }),
    Function::new("patch", NUMBER, |site, arguments| {
        number(site, arguments, |[_, _, patch]| patch)
    }),
];

/// The text of a valid version, or why it is none.
fn parse<'a>(
    site: &CallSite<'_, 'a>,
    arguments: &[Value<'a>],
) -> Result<Result<String, String>, Error<'a>> {
    let (text, normalizes) = match *arguments {
        [Value::String(text)] => (text, false),
        [Value::String(text), Value::Bool(normalizes)] => (text, normalizes),
        _ => return Err(Error::NoOverload),
    };
    site.spend_on_text(text.len()).and(site.work(4 * text.len()))?;
    let text = if normalizes { normalize(text) } else { Ok(text.to_owned()) };
    Ok(text.and_then(
        |text| if Version::parse(&text).is_some() { Ok(text) } else { Err(mistake(&text)) },
    ))
}

/// Drops a `v` and leading zeros, and supplies the numbers that are missing.
fn normalize(text: &str) -> Result<String, String> {
    let trimmed = |part: &str| match part.trim_start_matches('0') {
        _ if part.len() < 2 => part.to_owned(),
        rest if rest.starts_with(|c: char| c.is_ascii_digit()) => rest.to_owned(),
        rest => format!("0{rest}"),
    };
    let mut parts: Vec<_> =
        text.strip_prefix('v').unwrap_or(text).splitn(3, '.').map(trimmed).collect();
    if parts.len() < 3 && parts.last().is_some_and(|last| last.contains(['+', '-'])) {
        return Err("short version cannot contain PreRelease/Build meta data".to_owned());
    }
    parts.resize(3, "0".to_owned());
    Ok(parts.join("."))
}

fn first<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Result<Version, Error<'a>> {
    let [text] = texts(&[receiver(SEMVER, arguments)?.0])?;
    site.work(4 * text.len()).and_then(|()| Version::parse(text).ok_or(Error::NoOverload))
}

fn compare<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Result<Ordering, Error<'a>> {
    Ok(first(site, arguments)?.cmp(&first(site, receiver(SEMVER, arguments)?.1)?))
}

fn number<'a>(
    site: &CallSite<'_, 'a>,
    arguments: &[Value<'a>],
    pick: fn([u64; 3]) -> u64,
) -> Evaluated<'a> {
    Ok(Value::Int(pick(first(site, arguments)?.numbers) as i64))
}
