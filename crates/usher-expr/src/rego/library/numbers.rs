//! Arithmetic, ranges, bits, units and versions.

use super::collections::difference;
use super::{Arguments, BuiltIn, Site, function};
use crate::rego::value::{Evaluated, Fault, Number, OrUndefined, Value};
use crate::semver::Version;

/// Of arithmetic on a number with a fraction.
const DECIMAL_STEPS: usize = 40;

pub const FUNCTIONS: &[BuiltIn] = &[
    function("plus", |site, [a, b, ..]| combine(site, a, b, Number::plus)),
    function("minus", |site, [a, b, ..]| match a {
        Value::Set(_) => difference(site, a, b),
        _ => combine(site, a, b, |a, b| a.plus(b.negated()?)),
    }),
    function("mul", |site, [a, b, ..]| combine(site, a, b, Number::times)),
    function("div", |site, [a, b, ..]| combine(site, a, b, Number::divided_by)),
    function("rem", |_, arguments| of_integers(arguments, i128::checked_rem)),
    function("abs", |_, [value, ..]| match value.number()? {
        negative if negative.to_float() < 0.0 => {
            negative.negated().map(Value::Number).or_undefined()
        }
        _ => Ok(value),
    }),
    function("round", |_, [value, ..]| rounded(value, f64::round)),
    function("ceil", |_, [value, ..]| rounded(value, f64::ceil)),
    function("floor", |_, [value, ..]| rounded(value, f64::floor)),
    function("sum", |site, [all, ..]| {
        all.items()?.iter().try_fold(Value::int(0), |a, b| combine(site, a, b, Number::plus))
    }),
    function("product", |site, [all, ..]| {
        all.items()?.iter().try_fold(Value::int(1), |a, b| combine(site, a, b, Number::times))
    }),
    function("numbers.range", |site, [first, last, ..]| {
        range(site, first.integer()?, last.integer()?, 1)
    }),
    function("numbers.range_step", |site, [first, last, step, _]| {
        range(site, first.integer()?, last.integer()?, step.integer()?)
    }),
    function("bits.and", |_, arguments| of_integers(arguments, |a, b| Some(a & b))),
    function("bits.or", |_, arguments| of_integers(arguments, |a, b| Some(a | b))),
    function("bits.xor", |_, arguments| of_integers(arguments, |a, b| Some(a ^ b))),
    function("bits.negate", |_, [value, ..]| Ok(Value::int(!value.integer::<i128>()?))),
    function("bits.lsh", |_, arguments| {
        of_integers(arguments, |a, b| a.checked_mul(2i128.checked_pow(b.try_into().ok()?)?))
    }),
    function("bits.rsh", |_, arguments| {
        of_integers(arguments, |a, b| (b >= 0).then(|| a >> b.min(127)))
    }),
    function("format_int", |site, [value, base, ..]| {
        let whole: i128 = rounded(value, f64::trunc)?.integer()?;
        let (sign, size) = (if whole < 0 { "-" } else { "" }, whole.unsigned_abs());
        site.text(&match base.integer()? {
            2u8 => format!("{sign}{size:b}"),
            8 => format!("{sign}{size:o}"),
            10 => whole.to_string(),
            16 => format!("{sign}{size:x}"),
            _ => return Err(Fault::Undefined),
        })
    }),
    function("units.parse", |site, [text, ..]| {
        let (amount, unit) = amount_and_unit(site, text)?;
        let factor = if unit == "m" { Number::Float(0.001) } else { factor(&unit.to_lowercase())? };
        amount.times(factor).map(Value::Number).or_undefined()
    }),
    function("units.parse_bytes", |site, [text, ..]| {
        let (amount, unit) = amount_and_unit(site, text)?;
        let unit = unit.to_lowercase();
        let prefix = unit.strip_suffix('b').filter(|prefix| !prefix.is_empty()).unwrap_or(&unit);
        rounded(Value::Number(amount.times(factor(prefix)?).or_undefined()?), f64::trunc)
    }),
    function("semver.is_valid", |site, [text, ..]| Ok(Value::Bool(version(site, text).is_ok()))),
    function("semver.compare", |site, [a, b, ..]| {
        Ok(Value::int(version(site, a)?.cmp(&version(site, b)?) as i8))
    }),
];

fn combine<'a>(
    site: &Site<'a>,
    a: Value<'a>,
    b: Value<'a>,
    operator: fn(Number, Number) -> Option<Number>,
) -> Evaluated<Value<'a>> {
    let (a, b) = (a.number()?, b.number()?);
    site.budget.charge(if let (Number::Int(_), Number::Int(_)) = (a, b) {
        1
    } else {
        DECIMAL_STEPS
    })?;
    operator(a, b).map(Value::Number).or_undefined()
}

fn of_integers<'a>(
    [a, b, ..]: Arguments<'a>,
    operator: fn(i128, i128) -> Option<i128>,
) -> Evaluated<Value<'a>> {
    operator(a.integer()?, b.integer()?).map(Value::int).or_undefined()
}

fn rounded(value: Value<'_>, round: fn(f64) -> f64) -> Evaluated<Value<'_>> {
    value.number()?.rounded(round).map(Value::Number).or_undefined()
}

fn range<'a>(site: &Site<'a>, first: i128, last: i128, step: i128) -> Evaluated<Value<'a>> {
    let step =
        Some(step).filter(|step| *step > 0).or_undefined()? * if last < first { -1 } else { 1 };
    let all = std::iter::successors(Some(first), |it| it.checked_add(step));
    site.array(
        all.take_while(|it| (first.min(last)..=first.max(last)).contains(it)).map(Value::int),
    )
}

fn amount_and_unit<'a>(site: &Site<'a>, text: Value<'a>) -> Evaluated<(Number, String)> {
    site.budget.charge(DECIMAL_STEPS)?;
    let text = site.read(text)?.replace('"', "");
    let amount = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    Ok((
        Number::parse(amount).or_undefined()?,
        text.get(amount.len()..).unwrap_or_default().to_owned(),
    ))
}

/// Of a unit in lower case, such as `k` or `mi`.
fn factor(unit: &str) -> Evaluated<Number> {
    let (base, prefix) = unit
        .strip_suffix('i')
        .filter(|it| !it.is_empty())
        .map_or((1000i128, unit), |it| (1024, it));
    let power = ["", "k", "m", "g", "t", "p", "e"].iter().position(|known| *known == prefix);
    Ok(Number::Int(base.pow(power.or_undefined()? as u32)))
}

/// It may start with `v`, and its numbers with zeros.
fn version<'a>(site: &Site<'a>, text: Value<'a>) -> Evaluated<Version> {
    let text = site.read(text)?;
    let text = text.strip_prefix('v').unwrap_or(text);
    let (numbers, rest) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let plain = numbers.split('.').map(|number| number.parse::<u64>().map(|it| it.to_string()));
    Version::parse(&(plain.collect::<Result<Vec<_>, _>>().or_undefined()?.join(".") + rest))
        .or_undefined()
}
