//! The operators, sizes, and tests of text.

use super::arguments::{MISMATCH, texts};
use super::{Check, Function};
use crate::cel::operators::OVERFLOW;
use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Value};

const ORDER: &[&str] = &[
    "bool bool -> bool",
    "int int -> bool",
    "int uint -> bool",
    "int double -> bool",
    "uint int -> bool",
    "uint uint -> bool",
    "uint double -> bool",
    "double int -> bool",
    "double uint -> bool",
    "double double -> bool",
    "string string -> bool",
    "bytes bytes -> bool",
    "duration duration -> bool",
    "timestamp timestamp -> bool",
];
const NUMBERS: &[&str] = &["int int -> int", "uint uint -> uint", "double double -> double"];
const TEXT_TEST: &[&str] = &["string . string -> bool"];

pub const FUNCTIONS: &[Function] = &[
    Function::intrinsic("!_", &["bool -> bool"]),
    Function::intrinsic("_?_:_", &["bool A A -> A"]),
    Function::intrinsic("_==_", &["A A -> bool"]),
    Function::intrinsic("_!=_", &["A A -> bool"]),
    Function::intrinsic("_<_", ORDER),
    Function::intrinsic("_<=_", ORDER),
    Function::intrinsic("_>_", ORDER),
    Function::intrinsic("_>=_", ORDER),
    Function::intrinsic("@in", &["A list<A> -> bool", "A map<A,B> -> bool"]),
    Function::intrinsic("_+_", NUMBERS),
    Function::intrinsic(
        "_+_",
        &[
            "string string -> string",
            "bytes bytes -> bytes",
            "list<A> list<A> -> list<A>",
            "duration duration -> duration",
            "duration timestamp -> timestamp",
            "timestamp duration -> timestamp",
        ],
    ),
    Function::intrinsic("_-_", NUMBERS),
    Function::intrinsic(
        "_-_",
        &[
            "duration duration -> duration",
            "timestamp duration -> timestamp",
            "timestamp timestamp -> duration",
        ],
    ),
    Function::intrinsic("_*_", NUMBERS),
    Function::intrinsic("_/_", NUMBERS),
    Function::intrinsic("_%_", &["int int -> int", "uint uint -> uint"]),
    Function::intrinsic(
        "_[_]",
        &[
            "list<A> int -> A",
            "map<A,B> A -> B",
            "optional<list<A>> int -> optional<A>",
            "optional<map<A,B>> A -> optional<B>",
        ],
    ),
    Function::intrinsic(
        "_[?_]",
        &[
            "list<A> int -> optional<A>",
            "map<A,B> A -> optional<B>",
            "optional<list<A>> int -> optional<A>",
            "optional<map<A,B>> A -> optional<B>",
        ],
    ),
    Function::intrinsic("dyn", &["A -> dyn"]),
    Function::new("-_", &["int -> int", "double -> double"], |site, arguments| match *arguments {
        [Value::Int(value)] => value.checked_neg().map(Value::Int).ok_or(OVERFLOW),
        [Value::Double(value)] => Ok(Value::Double(-value)),
        [Value::Duration(nanos)] => nanos.checked_neg().map(Value::Duration).ok_or(OVERFLOW),
        _ => Err(unfit(site, arguments)),
    }),
    Function::new("type", &["A -> type"], |_, arguments| {
        arguments.first().map(|value| Value::Type(value.type_name())).ok_or(Error::NoOverload)
    }),
    Function::new(
        "size",
        &[
            "string -> int",
            "bytes -> int",
            "list<A> -> int",
            "map<A,B> -> int",
            "string . -> int",
            "bytes . -> int",
            "list<A> . -> int",
            "map<A,B> . -> int",
        ],
        |site, arguments| match *arguments {
            [Value::String(text)] => {
                site.work(text.len() / 16).map(|()| Value::Int(text.chars().count() as i64))
            }
            [Value::Bytes(bytes)] => Ok(Value::Int(bytes.len() as i64)),
            [value] if value.is_list() || value.is_map() => Ok(Value::Int(value.count() as i64)),
            _ => Err(unfit(site, arguments)),
        },
    ),
    Function::new("contains", TEXT_TEST, |site, arguments| {
        let [text, part] = texts(arguments).map_err(|_| MISMATCH)?;
        site.spend(text.len().div_ceil(10) * part.len().div_ceil(10))?;
        Ok(Value::Bool(text.contains(part)))
    }),
    Function::new("startsWith", TEXT_TEST, |site, arguments| {
        test_end(site, arguments, |text, part| text.starts_with(part))
    }),
    Function::new("endsWith", TEXT_TEST, |site, arguments| {
        test_end(site, arguments, |text, part| text.ends_with(part))
    }),
    Function::new(
        "matches",
        &["string . string -> bool", "string string -> bool"],
        |site, arguments| match *arguments {
            [Value::String(text), Value::String(pattern)] => {
                site.with_regex(pattern, text, |regex| {
                    Ok(Value::Bool(regex.is_match(text, site.cx.budget)?))
                })
            }
            _ => Err(if site.has_regex() { MISMATCH } else { unfit(site, arguments) }),
        },
    )
    .checking(Check::Pattern(1)),
];

fn test_end<'a>(
    site: &CallSite<'_, 'a>,
    arguments: &[Value<'a>],
    test: fn(&str, &str) -> bool,
) -> Evaluated<'a> {
    let [text, part] = texts(arguments).map_err(|_| MISMATCH)?;
    site.spend_on_text(part.len()).map(|()| Value::Bool(test(text, part)))
}

/// Upstream names the function, unless the operand is of a type that has methods of its own.
fn unfit<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Error<'a> {
    match arguments {
        [Value::String(_) | Value::Duration(_) | Value::Timestamp(..), ..] => MISMATCH,
        _ => site.fail(format_args!("no such overload: {}", site.name)),
    }
}
