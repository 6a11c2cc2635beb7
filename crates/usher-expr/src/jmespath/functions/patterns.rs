//! Functions of a regular expression or a wildcard pattern.

use usher_core::json::Json;

use super::{Arguments, Error, Function, Outcome, SCALAR, STRING, function};
use crate::regex::{self, Regex};
use crate::wildcard;

pub(super) const FUNCTIONS: &[Function] = &[
    function("regex_match", &[STRING, SCALAR], regex_match),
    function("regex_replace_all", &[STRING, SCALAR, SCALAR], |args| replace(args, true)),
    function("regex_replace_all_literal", &[STRING, SCALAR, SCALAR], |args| replace(args, false)),
    function("pattern_match", &[STRING, SCALAR], pattern_match),
    function("random", &[STRING], random),
];

fn scalar<'a>(args: &Arguments<'a, '_>, index: usize) -> Result<&'a str, Error> {
    Ok(args.stringify(args.value(index))?.unwrap_or_default())
}

fn with_regex<'a>(
    args: &Arguments<'a, '_>,
    run: impl FnOnce(Result<&Regex, &regex::Error>) -> Outcome<'a>,
) -> Outcome<'a> {
    match &args.call.regex {
        Some(compiled) => run(compiled.as_ref()),
        None => run(Regex::new(args.text(0), &|steps| args.env.budget.charge(steps))?.as_ref()),
    }
}

fn regex_match<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    with_regex(args, |regex| {
        Ok(Json::Bool(
            regex.map_err(Error::invalid_value)?.is_match(scalar(args, 1)?, args.env.budget)?,
        ))
    })
}

fn replace<'a>(args: &Arguments<'a, '_>, expand: bool) -> Outcome<'a> {
    with_regex(args, |regex| {
        let regex = regex.map_err(|error| args.error(error))?;
        let text = scalar(args, 1)?;
        let replacement = scalar(args, 2)?;
        let mut out = args.env.text();
        regex.replace_all(text, replacement, expand, args.env.budget, &mut |it| out.push(it))?;
        Ok(out.finish())
    })
}

fn pattern_match<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let pattern = args.text(0);
    let text = scalar(args, 1)?;
    args.env.budget.charge(wildcard::cost(pattern, text))?;
    Ok(Json::Bool(wildcard::matches(pattern, text)))
}

/// A text that matches the pattern. Policies make passwords with it.
fn random<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    if args.text(0).is_empty() {
        return Err(Error::invalid_value("no pattern provided"));
    }
    let pattern = Regex::parse(args.text(0), &|steps| args.env.budget.charge(steps))?
        .map_err(Error::invalid_value)?;
    let env = args.env;
    let mut out = args.env.text();
    regex::sample(&pattern, env.seed, env.draws, env.budget, &mut |piece| out.push(piece))?;
    Ok(out.finish())
}
