//! The standard conversions between types.

use usher_core::json::Json;

use super::{Check, Function, Run};
use crate::cel::operators::{OVERFLOW, UNSIGNED_OVERFLOW, timestamp};
use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Value};
use crate::time::{RFC_3339, SECOND, layout};
use crate::{duration, golang};

/// Gives nothing for a type that it does not take. Its result never borrows, so the compiler can
/// apply it to a literal.
pub type Convert = fn(Value<'_>) -> Option<Result<Value<'static>, Error<'static>>>;

const fn conversion(
    name: &'static str,
    signatures: &'static [&'static str],
    run: Run,
    convert: Convert,
) -> Function {
    Function::new(name, signatures, run).checking(Check::Conversion(convert))
}

pub const FUNCTIONS: &[Function] = &[
    conversion(
        "bool",
        &["bool -> bool", "string -> bool"],
        |site, arguments| apply(site, arguments, to_bool),
        to_bool,
    ),
    conversion(
        "int",
        &[
            "int -> int",
            "uint -> int",
            "double -> int",
            "string -> int",
            "duration -> int",
            "timestamp -> int",
        ],
        |site, arguments| apply(site, arguments, to_int),
        to_int,
    ),
    conversion(
        "uint",
        &["int -> uint", "uint -> uint", "double -> uint", "string -> uint"],
        |site, arguments| apply(site, arguments, to_uint),
        to_uint,
    ),
    conversion(
        "double",
        &["int -> double", "uint -> double", "double -> double", "string -> double"],
        |site, arguments| apply(site, arguments, to_double),
        to_double,
    ),
    conversion(
        "duration",
        &["duration -> duration", "string -> duration"],
        |site, arguments| apply(site, arguments, to_duration),
        to_duration,
    ),
    conversion(
        "timestamp",
        &["timestamp -> timestamp", "string -> timestamp", "int -> timestamp"],
        |site, arguments| apply(site, arguments, to_timestamp),
        to_timestamp,
    ),
    Function::new("bytes", &["bytes -> bytes", "string -> bytes"], |site, arguments| {
        match *arguments {
            [bytes @ Value::Bytes(_)] => Ok(bytes),
            _ => Ok(Value::Bytes(site.read(arguments)?.as_bytes())),
        }
    }),
    Function::new(
        "string",
        &[
            "string -> string",
            "bool -> string",
            "int -> string",
            "uint -> string",
            "double -> string",
            "bytes -> string",
            "duration -> string",
            "timestamp -> string",
        ],
        |site, arguments| match *arguments {
            [value] => to_text(site, value).map(Value::String),
            _ => Err(Error::NoOverload),
        },
    ),
];

fn apply<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>], convert: Convert) -> Evaluated<'a> {
    if let [Value::String(text)] = arguments {
        site.work(text.len())?;
    }
    arguments.first().copied().and_then(convert).unwrap_or(Err(Error::NoOverload))
}

fn to_bool(value: Value<'_>) -> Option<Evaluated<'static>> {
    Some(match value {
        Value::Bool(true) | Value::String("1" | "t" | "T" | "true" | "TRUE" | "True") => {
            Ok(Value::Bool(true))
        }
        Value::Bool(false) | Value::String("0" | "f" | "F" | "false" | "FALSE" | "False") => {
            Ok(Value::Bool(false))
        }
        Value::String(_) => Err(Error::Failed("type conversion error from 'string' to 'bool'")),
        _ => return None,
    })
}

fn to_int(value: Value<'_>) -> Option<Evaluated<'static>> {
    let converted = match value {
        Value::Int(number) | Value::Duration(number) | Value::Timestamp(number, _) => Ok(number),
        Value::Uint(number) => number.try_into().map_err(|_| OVERFLOW),
        Value::Double(number) => {
            (number.abs() < i64::MAX as f64).then_some(number as i64).ok_or(OVERFLOW)
        }
        Value::String(text) => {
            text.parse().map_err(|_| Error::Failed("type conversion error from 'string' to 'int'"))
        }
        _ => return None,
    };
    Some(converted.map(Value::Int))
}

fn to_uint(value: Value<'_>) -> Option<Evaluated<'static>> {
    let converted = match value {
        Value::Uint(number) => Ok(number),
        Value::Int(number) => number.try_into().map_err(|_| UNSIGNED_OVERFLOW),
        Value::Double(number) => (0.0..u64::MAX as f64)
            .contains(&number)
            .then_some(number as u64)
            .ok_or(UNSIGNED_OVERFLOW),
        Value::String(text) => text
            .parse()
            .ok()
            .filter(|_| !text.starts_with('+'))
            .ok_or(Error::Failed("type conversion error from 'string' to 'uint'")),
        _ => return None,
    };
    Some(converted.map(Value::Uint))
}

fn to_double(value: Value<'_>) -> Option<Evaluated<'static>> {
    let converted = match value {
        Value::Double(number) => Ok(number),
        Value::Int(number) => Ok(number as f64),
        Value::Uint(number) => Ok(number as f64),
        // Go reads the name of infinity, and refuses digits that round to it.
        Value::String(text) => text
            .parse()
            .ok()
            .filter(|number: &f64| {
                number.is_finite() || !text.contains(|c: char| c.is_ascii_digit())
            })
            .ok_or(Error::Failed("type conversion error from 'string' to 'double'")),
        _ => return None,
    };
    Some(converted.map(Value::Double))
}

fn to_duration(value: Value<'_>) -> Option<Evaluated<'static>> {
    let converted = match value {
        Value::Duration(nanos) => Ok(nanos),
        Value::String(text) => duration::parse(text).ok_or(Error::Failed(
            "type conversion error from 'string' to 'google.protobuf.Duration'",
        )),
        _ => return None,
    };
    Some(converted.map(Value::Duration))
}

fn to_timestamp(value: Value<'_>) -> Option<Evaluated<'static>> {
    Some(match value {
        Value::Timestamp(seconds, nanos) => Ok(Value::Timestamp(seconds, nanos)),
        Value::Int(seconds) => timestamp(i128::from(seconds) * SECOND),
        Value::String(text) => match layout::parse(RFC_3339, text) {
            Ok(time) => timestamp(time.nanos),
            Err(_) => Err(Error::Failed(
                "type conversion error from 'string' to 'google.protobuf.Timestamp'",
            )),
        },
        _ => return None,
    })
}

pub fn to_text<'a>(site: &CallSite<'_, 'a>, value: Value<'a>) -> Result<&'a str, Error<'a>> {
    match value {
        Value::String(text) => Ok(text),
        Value::Bytes(bytes) => {
            site.spend_on_text(bytes.len())?;
            str::from_utf8(bytes)
                .map_err(|_| Error::Failed("invalid UTF-8 in bytes, cannot convert to string"))
        }
        Value::Bool(value) => Ok(if value { "true" } else { "false" }),
        Value::Int(number) => site.keep(&number.to_string()),
        Value::Uint(number) => site.keep(&number.to_string()),
        Value::Double(number) => site.keep(&golang::Value(Json::Float(number)).to_string()),
        Value::Duration(_) | Value::Timestamp(..) => {
            site.work(32).and_then(|()| Ok(value.to_json(site.arena())?.text()))
        }
        _ => Err(Error::NoOverload),
    }
}
