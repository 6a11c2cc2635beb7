//! Arithmetic on numbers, quantities and durations.
//!
//! A string that reads as both, such as `5m`, is a quantity, unless another operand can only be a
//! duration.

use usher_core::json::Json;

use super::super::value::{as_number, number};
use super::{ANY, ARRAY, Arguments, Error, ErrorKind, Function, NUMBER, Outcome, Type, function};
use crate::quantity::Quantity;
use crate::{duration, golang};

pub(super) const FUNCTIONS: &[Function] = &[
    function("abs", &[NUMBER], |args| Ok(number(args.number(0).abs()))),
    function("ceil", &[NUMBER], |args| Ok(number(args.number(0).ceil()))),
    function("floor", &[NUMBER], |args| Ok(number(args.number(0).floor()))),
    function("round", &[NUMBER, NUMBER], round),
    function("avg", &[&[Type::Numbers]], average),
    function("sum", &[ARRAY], sum),
    function("add", &[ANY, ANY], |args| add(args, operands(args)?)),
    function("subtract", &[ANY, ANY], subtract),
    function("multiply", &[ANY, ANY], multiply),
    function("divide", &[ANY, ANY], divide),
    function("modulo", &[ANY, ANY], modulo),
    function("to_number", &[ANY], to_number),
];

const MISMATCH: &str = "Types mismatch";
const ZERO_DIVISOR: &str = "Zero divisor passed";

#[derive(Clone, Copy)]
enum Operand {
    Number(f64),
    Amount(Quantity),
    Span(i64),
}

use Operand::{Amount, Number, Span};

fn operand(args: &Arguments<'_, '_>, value: Json<'_>) -> Result<Operand, Error> {
    let text = value.text();
    args.env.budget.charge(4 + text.len())?;
    (as_number(value).map(Number))
        .or_else(|| Quantity::parse(text).map(Amount))
        .or_else(|| duration::parse(text).map(Span))
        .ok_or_else(|| args.error_of(ErrorKind::InvalidType, "invalid operand"))
}

fn operands(args: &Arguments<'_, '_>) -> Result<(Operand, Operand), Error> {
    pair(args, args.value(0), args.value(1))
}

fn pair(args: &Arguments<'_, '_>, a: Json<'_>, b: Json<'_>) -> Result<(Operand, Operand), Error> {
    let as_span = |value: Json<'_>, amount| duration::parse(value.text()).map_or(amount, Span);
    Ok(match (operand(args, a)?, operand(args, b)?) {
        (amount @ Amount(_), span @ Span(_)) => (as_span(a, amount), span),
        (span @ Span(_), amount @ Amount(_)) => (span, as_span(b, amount)),
        others => others,
    })
}

fn amount<'a>(args: &Arguments<'a, '_>, result: Option<Quantity>) -> Outcome<'a> {
    args.string(result.ok_or_else(|| args.error("the quantity is out of range"))?)
}

fn span<'a>(args: &Arguments<'a, '_>, nanos: i64) -> Outcome<'a> {
    args.string(duration::format(nanos))
}

/// The conversion as Go does it on amd64, where anything out of range is the least integer.
fn to_integer(value: f64) -> i64 {
    if value.abs() < i64::MAX as f64 { value as i64 } else { i64::MIN }
}

fn whole(value: f64) -> Option<i64> {
    Some(to_integer(value)).filter(|integer| *integer as f64 == value)
}

fn factor(value: f64) -> Option<Quantity> {
    Quantity::parse(&golang::Value(Json::Float(value)).to_string())
}

fn add<'a>(args: &Arguments<'a, '_>, operands: (Operand, Operand)) -> Outcome<'a> {
    match operands {
        (Number(a), Number(b)) => Ok(number(a + b)),
        (Amount(a), Amount(b)) => amount(args, a.checked_add(b)),
        (Span(a), Span(b)) => span(args, a.wrapping_add(b)),
        _ => Err(args.error_of(ErrorKind::InvalidType, MISMATCH)),
    }
}

fn sum<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let [first, rest @ ..] = args.items(0) else {
        return Err(args.error("at least one element in the array is required"));
    };
    let mut total = *first;
    for item in rest {
        total = add(args, pair(args, total, *item)?)?;
    }
    Ok(total)
}

fn subtract<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    match operands(args)? {
        (Number(a), Number(b)) => Ok(number(a - b)),
        (Amount(a), Amount(b)) => amount(args, a.checked_sub(b)),
        (Span(a), Span(b)) => span(args, a.wrapping_sub(b)),
        _ => Err(args.error_of(ErrorKind::InvalidType, MISMATCH)),
    }
}

fn multiply<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    match operands(args)? {
        (Number(a), Number(b)) => Ok(number(a * b)),
        (Amount(a), Number(b)) | (Number(b), Amount(a)) => {
            amount(args, factor(b).and_then(|b| a.checked_mul(b)))
        }
        (Span(a), Number(b)) | (Number(b), Span(a)) => {
            span(args, to_integer(duration::seconds(a) * b * 1e9))
        }
        _ => Err(args.error_of(ErrorKind::InvalidType, MISMATCH)),
    }
}

fn divide<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let (dividend, divisor) = match operands(args)? {
        (_, Number(0.0)) => return Err(args.error(ZERO_DIVISOR)),
        (Amount(a), Number(b)) => return amount(args, factor(b).and_then(|b| a.checked_div(b))),
        (Span(a), Number(b)) => return span(args, to_integer(duration::seconds(a) / b * 1e9)),
        (Number(a), Number(b)) => (a, b),
        (Amount(a), Amount(b)) => (a.to_f64(), b.to_f64()),
        (Span(a), Span(b)) => (duration::seconds(a), duration::seconds(b)),
        _ => return Err(args.error_of(ErrorKind::InvalidType, MISMATCH)),
    };
    if divisor == 0.0 { Err(args.error(ZERO_DIVISOR)) } else { Ok(number(dividend / divisor)) }
}

fn modulo<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let remainder = |a: Option<i64>, b: Option<i64>| match a.zip(b) {
        None => Err(args.error("Non-integer argument(s) passed for modulo")),
        Some((_, 0)) => Err(args.error(ZERO_DIVISOR)),
        Some((a, b)) => Ok(a.wrapping_rem(b)),
    };
    match operands(args)? {
        (Number(a), Number(b)) => Ok(number(remainder(whole(a), whole(b))? as f64)),
        (Amount(a), Amount(b)) => {
            args.string(a.whole(remainder(whole(a.to_f64()), whole(b.to_f64()))?))
        }
        (Span(a), Span(b)) => span(args, remainder(Some(a), Some(b))?),
        _ => Err(args.error_of(ErrorKind::InvalidType, MISMATCH)),
    }
}

fn round<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    match whole(args.number(1)) {
        None => Err(args.error("Non-integer argument(s) passed for round off")),
        Some(..0) => Err(args.error("argument #2 is out of bounds")),
        Some(places) => {
            let unit = 10f64.powi(places.min(400) as i32);
            Ok(number((args.number(0) * unit).round() / unit))
        }
    }
}

fn average<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let total = args.items(0).iter().filter_map(|item| as_number(*item)).fold(0.0, |a, b| a + b);
    Ok(number(total / args.items(0).len() as f64))
}

fn to_number<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    Ok(match args.value(0) {
        value @ (Json::Int(_) | Json::Float(_)) => value,
        // Go reads the word `inf`, and refuses digits that are too large.
        Json::String(text) => (text.parse::<f64>().ok())
            .filter(|value| value.is_finite() || !text.contains(|c: char| c.is_ascii_digit()))
            .map_or(Json::Null, number),
        _ => Json::Null,
    })
}

/// An index into a list, which must be a whole number.
pub fn index(value: f64) -> Result<i64, Error> {
    whole(value).ok_or_else(|| {
        let reason = if value.fract() == 0.0 {
            "number is outside the range of integer numbers"
        } else {
            "expected an integer number but got"
        };
        Error::invalid_value(format_args!("{reason}: {}", golang::Value(Json::Float(value))))
    })
}
