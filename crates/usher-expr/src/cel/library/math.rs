//! cel-go's math extension, and Kyverno's rounding to a number of places.

use std::cmp::Ordering;

use super::Function;
use super::aggregates::extreme;
use crate::cel::operators::OVERFLOW;
use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Value};

const EXTREME: &[&str] = &[
    "int -> int",
    "uint -> uint",
    "double -> double",
    "list<int> -> int",
    "list<uint> -> uint",
    "list<double> -> double",
    "int int -> int",
    "uint uint -> uint",
    "double double -> double",
    "int uint -> dyn",
    "int double -> dyn",
    "uint int -> dyn",
    "uint double -> dyn",
    "double int -> dyn",
    "double uint -> dyn",
];
const ROUND: &[&str] = &["double -> double"];
const TEST: &[&str] = &["double -> bool"];
const NUMBER: &[&str] = &["int -> int", "uint -> uint", "double -> double"];
const BITS: &[&str] = &["int int -> int", "uint uint -> uint"];
const SHIFT: &[&str] = &["int int -> int", "uint int -> uint"];

pub const FUNCTIONS: &[Function] = &[
    Function::new("math.greatest", EXTREME, |site, arguments| {
        pick(site, arguments, Ordering::Greater, "math.@max")
    }),
    Function::new("math.least", EXTREME, |site, arguments| {
        pick(site, arguments, Ordering::Less, "math.@min")
    }),
    Function::new("math.ceil", ROUND, |_, arguments| Ok(Value::Double(double(arguments)?.ceil()))),
    Function::new("math.floor", ROUND, |_, arguments| {
        Ok(Value::Double(double(arguments)?.floor()))
    }),
    Function::new("math.trunc", ROUND, |_, arguments| {
        Ok(Value::Double(double(arguments)?.trunc()))
    }),
    Function::new("math.round", &["double -> double", "double int -> double"], |_, arguments| {
        match *arguments {
            [Value::Double(number), Value::Int(places)] => {
                let scale = 10f64.powf(places as f64);
                Ok(Value::Double((number * scale).round() / scale))
            }
            _ => Ok(Value::Double(double(arguments)?.round())),
        }
    }),
    Function::new("math.isInf", TEST, |_, arguments| {
        Ok(Value::Bool(double(arguments)?.is_infinite()))
    }),
    Function::new("math.isNaN", TEST, |_, arguments| Ok(Value::Bool(double(arguments)?.is_nan()))),
    Function::new("math.isFinite", TEST, |_, arguments| {
        Ok(Value::Bool(double(arguments)?.is_finite()))
    }),
    Function::new("math.abs", NUMBER, |_, arguments| match *arguments {
        [Value::Int(number)] => number.checked_abs().map(Value::Int).ok_or(OVERFLOW),
        [number @ Value::Uint(_)] => Ok(number),
        _ => Ok(Value::Double(double(arguments)?.abs())),
    }),
    Function::new("math.sign", NUMBER, |_, arguments| match *arguments {
        [Value::Int(number)] => Ok(Value::Int(number.signum())),
        [Value::Uint(number)] => Ok(Value::Uint(number.min(1))),
        [Value::Double(0.0)] => Ok(Value::Double(0.0)),
        _ => Ok(Value::Double(double(arguments)?.signum())),
    }),
    Function::new(
        "math.sqrt",
        &["int -> double", "uint -> double", "double -> double"],
        |_, arguments| {
            Ok(Value::Double(f64::sqrt(match *arguments {
                [Value::Int(number)] => number as f64,
                [Value::Uint(number)] => number as f64,
                _ => double(arguments)?,
            })))
        },
    ),
    Function::new("math.bitAnd", BITS, |_, arguments| bitwise(arguments, |a, b| a & b)),
    Function::new("math.bitOr", BITS, |_, arguments| bitwise(arguments, |a, b| a | b)),
    Function::new("math.bitXor", BITS, |_, arguments| bitwise(arguments, |a, b| a ^ b)),
    Function::new(
        "math.bitNot",
        &["int -> int", "uint -> uint"],
        |_, arguments| match *arguments {
            [number] => bitwise(&[number, number], |bits, _| !bits),
            _ => Err(Error::NoOverload),
        },
    ),
    Function::new("math.bitShiftLeft", SHIFT, |site, arguments| {
        shift(site, arguments, u64::unbounded_shl)
    }),
    Function::new("math.bitShiftRight", SHIFT, |site, arguments| {
        shift(site, arguments, u64::unbounded_shr)
    }),
];

fn double<'a>(arguments: &[Value<'a>]) -> Result<f64, Error<'a>> {
    if let [Value::Double(number)] = *arguments { Ok(number) } else { Err(Error::NoOverload) }
}

/// Errors have `name`, that of the function which upstream's macro expands to.
fn pick<'a>(
    site: &CallSite<'_, 'a>,
    arguments: &[Value<'a>],
    beyond: Ordering,
    name: &str,
) -> Evaluated<'a> {
    let numbers = match *arguments {
        [list] if list.is_list() => list,
        _ => Value::list(site.arena(), arguments),
    };
    site.work(numbers.count())?;
    if !numbers.items().all(Value::is_number) {
        return Err(site.fail(format_args!("no such overload: {name}")));
    }
    if numbers.count() > 1 && numbers.items().any(|number| number.compare(number).is_none()) {
        return Err(Error::Failed("NaN values cannot be ordered"));
    }
    extreme(numbers, beyond)
        .ok_or_else(|| site.fail(format_args!("{name}(list) argument must not be empty")))
}

fn bitwise<'a>(arguments: &[Value<'a>], operation: fn(u64, u64) -> u64) -> Evaluated<'a> {
    match *arguments {
        [Value::Int(a), Value::Int(b)] => Ok(Value::Int(operation(a as u64, b as u64) as i64)),
        [Value::Uint(a), Value::Uint(b)] => Ok(Value::Uint(operation(a, b))),
        _ => Err(Error::NoOverload),
    }
}

/// Zeros come in from either side, whatever the sign.
fn shift<'a>(
    site: &CallSite<'_, 'a>,
    arguments: &[Value<'a>],
    operation: fn(u64, u32) -> u64,
) -> Evaluated<'a> {
    match *arguments {
        [_, Value::Int(offset @ ..0)] => {
            Err(site.fail(format_args!("{}() negative offset: {offset}", site.name)))
        }
        [Value::Int(bits), Value::Int(offset)] => {
            Ok(Value::Int(operation(bits as u64, offset.min(64) as u32) as i64))
        }
        [Value::Uint(bits), Value::Int(offset)] => {
            Ok(Value::Uint(operation(bits, offset.min(64) as u32)))
        }
        _ => Err(Error::NoOverload),
    }
}
