//! Optional values. The evaluator does `or`, `orValue` and the macros itself.

use super::Function;
use super::arguments::list;
use crate::cel::operators::TIMESTAMP_RANGE;
use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Value};

pub const FUNCTIONS: &[Function] = &[
    Function::intrinsic("or", &["optional<A> . optional<A> -> optional<A>"]),
    Function::intrinsic("orValue", &["optional<A> . A -> A"]),
    Function::new("optional.none", &["-> optional<A>"], |_, _| Ok(Value::Optional(None))),
    Function::new("optional.of", &["A -> optional<A>"], |site, arguments| {
        Ok(Value::optional(site.arena(), arguments.first().copied()))
    }),
    Function::new("optional.ofNonZeroValue", &["A -> optional<A>"], |site, arguments| {
        Ok(Value::optional(
            site.arena(),
            arguments.first().copied().filter(|value| !is_zero(*value)),
        ))
    }),
    Function::new("hasValue", &["optional<A> . -> bool"], |_, arguments| match *arguments {
        [Value::Optional(inner)] => Ok(Value::Bool(inner.is_some())),
        _ => Err(Error::NoOverload),
    }),
    Function::new("value", &["optional<A> . -> A"], |_, arguments| match *arguments {
        [Value::Optional(inner)] => {
            inner.copied().ok_or(Error::Failed("optional.none() dereference"))
        }
        _ => Err(Error::NoOverload),
    }),
    Function::new("first", &["list<A> . -> optional<A>"], |site, arguments| {
        Ok(Value::optional(site.arena(), list(arguments)?.0.items().next()))
    }),
    Function::new("last", &["list<A> . -> optional<A>"], |site, arguments| {
        Ok(Value::optional(site.arena(), list(arguments)?.0.items().next_back()))
    }),
    Function::new("optional.unwrap", &["list<optional<A>> -> list<A>"], unwrap),
    Function::new("unwrapOpt", &["list<optional<A>> . -> list<A>"], unwrap),
];

fn is_zero(value: Value<'_>) -> bool {
    match value {
        Value::Null | Value::Bool(false) | Value::Int(0) | Value::Uint(0) | Value::Duration(0) => {
            true
        }
        Value::String("") | Value::Bytes([]) => true,
        Value::Double(number) => number == 0.0,
        Value::Timestamp(seconds, 0) => seconds == *TIMESTAMP_RANGE.start(),
        _ => (value.is_list() || value.is_map()) && value.count() == 0,
    }
}

fn unwrap<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let (list, _) = list(arguments)?;
    site.work(list.count())?;
    let mut values = Vec::new();
    for (position, item) in list.items().enumerate() {
        match item {
            Value::Optional(inner) => values.extend(inner.copied()),
            _ if position == 0 => return Err(Error::NoOverload),
            _ => return Err(site.fail(format_args!("value {} is not optional", site.show(item)?))),
        }
    }
    site.collect(values)
}
