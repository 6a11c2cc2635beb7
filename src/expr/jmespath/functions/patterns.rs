//! Functions of a regular expression or a wildcard pattern.

use regex_syntax::hir::{Class, Hir, HirKind};
use ring::hmac;

use super::super::Env;
use super::super::value::Text;
use super::{Arguments, Error, Function, Outcome, SCALAR, STRING, failed, function};
use crate::expr::regex::{self, Regex};
use crate::expr::wildcard;
use crate::model::budget::Halt;
use crate::model::json::Json;

pub(super) const FUNCTIONS: &[Function] = &[
    function("regex_match", &[STRING, SCALAR], regex_match),
    function("regex_replace_all", &[STRING, SCALAR, SCALAR], |args| replace(args, true)),
    function("regex_replace_all_literal", &[STRING, SCALAR, SCALAR], |args| replace(args, false)),
    function("pattern_match", &[STRING, SCALAR], pattern_match),
    function("random", &[STRING], random),
];

/// The most copies that `*` and `+` make in `random`.
const MAX_REPEATS: u32 = 4096;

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
        Ok(Json::Bool(regex.map_err(failed)?.is_match(scalar(args, 1)?, args.env.budget)?))
    })
}

fn replace<'a>(args: &Arguments<'a, '_>, expand: bool) -> Outcome<'a> {
    with_regex(args, |regex| {
        let regex = regex.map_err(|error| args.error(error))?;
        let (text, replacement) = (scalar(args, 1)?, scalar(args, 2)?);
        let mut out = args.env.text();
        regex.replace_all(text, replacement, expand, args.env.budget, &mut |it| out.push(it))?;
        Ok(out.finish())
    })
}

fn pattern_match<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let (pattern, text) = (args.text(0), scalar(args, 1)?);
    args.env.budget.charge(wildcard::cost(pattern, text))?;
    Ok(Json::Bool(wildcard::matches(pattern, text)))
}

/// A text that matches the pattern. Policies make passwords with it.
fn random<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    if args.text(0).is_empty() {
        return Err(failed("no pattern provided"));
    }
    let pattern =
        Regex::parse(args.text(0), &|steps| args.env.budget.charge(steps))?.map_err(failed)?;
    let key = hmac::Key::new(hmac::HMAC_SHA256, args.env.seed);
    let mut generator = Generator { env: args.env, key, out: args.env.text() };
    generator.write(&pattern)?;
    Ok(generator.out.finish())
}

struct Generator<'a, 'e> {
    env: &'e Env<'a>,
    key: hmac::Key,
    out: Text<'a>,
}

impl Generator<'_, '_> {
    /// A number below `bound`.
    fn draw(&self, bound: usize) -> Result<usize, Halt> {
        if bound <= 1 {
            return Ok(0);
        }
        self.env.budget.charge(32)?;
        let count = self.env.draws.replace(self.env.draws.get().wrapping_add(1));
        let tag = hmac::sign(&self.key, &count.to_le_bytes());
        let bits = tag.as_ref().first_chunk().copied().map_or(0, u64::from_le_bytes);
        Ok((bits % bound as u64) as usize)
    }

    fn write(&mut self, pattern: &Hir) -> Result<(), Halt> {
        self.env.budget.charge(1)?;
        match pattern.kind() {
            HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => Ok(()),
            HirKind::Literal(literal) => self.out.push(&String::from_utf8_lossy(&literal.0)),
            HirKind::Class(Class::Unicode(class)) => {
                self.env.budget.charge(class.ranges().len())?;
                let mut place = self.draw(class.iter().map(|range| range.len()).sum())?;
                for range in class.iter() {
                    if place < range.len() {
                        let chosen = char::from_u32(u32::from(range.start()) + place as u32);
                        return self
                            .out
                            .push(chosen.unwrap_or(range.end()).encode_utf8(&mut [0; 4]));
                    }
                    place -= range.len();
                }
                Ok(())
            }
            HirKind::Repetition(repeat) => {
                let spread = repeat.max.unwrap_or(MAX_REPEATS).saturating_sub(repeat.min);
                let copies = repeat.min as usize + self.draw(spread as usize + 1)?;
                (0..copies).try_for_each(|_| self.write(&repeat.sub))
            }
            HirKind::Capture(group) => self.write(&group.sub),
            HirKind::Concat(parts) => parts.iter().try_for_each(|part| self.write(part)),
            HirKind::Alternation(choices) => {
                choices.get(self.draw(choices.len())?).map_or(Ok(()), |choice| self.write(choice))
            }
        }
    }
}
