//! Comparisons, and the functions about types.

use std::cmp::Ordering;

use super::{Arguments, BuiltIn, Site, function};
use crate::rego::value::{Evaluated, Fault, Number, OrUndefined, Value};

pub const FUNCTIONS: &[BuiltIn] = &[
    function("equal", |site, [a, b, ..]| Ok(Value::Bool(site.equal(a, b)?))),
    function("neq", |site, [a, b, ..]| Ok(Value::Bool(!site.equal(a, b)?))),
    function("lt", |site, arguments| ordered(site, arguments, Ordering::is_lt)),
    function("lte", |site, arguments| ordered(site, arguments, Ordering::is_le)),
    function("gt", |site, arguments| ordered(site, arguments, Ordering::is_gt)),
    function("gte", |site, arguments| ordered(site, arguments, Ordering::is_ge)),
    function("type_name", |_, [value, ..]| Ok(Value::String(value.type_of().1))),
    function("is_null", |_, [value, ..]| is(value, "null")),
    function("is_boolean", |_, [value, ..]| is(value, "boolean")),
    function("is_number", |_, [value, ..]| is(value, "number")),
    function("is_string", |_, [value, ..]| is(value, "string")),
    function("is_array", |_, [value, ..]| is(value, "array")),
    function("is_object", |_, [value, ..]| is(value, "object")),
    function("is_set", |_, [value, ..]| is(value, "set")),
    function("cast_null", |_, [value, ..]| only(value, "null")),
    function("cast_boolean", |_, [value, ..]| only(value, "boolean")),
    function("cast_string", |_, [value, ..]| only(value, "string")),
    function("cast_object", |_, [value, ..]| only(value, "object")),
    function("cast_array", |_, [value, ..]| value.items().map(Value::Array)),
    function("cast_set", |site, [value, ..]| site.set(value.items()?.iter())),
    function("to_number", |site, [value, ..]| match value {
        Value::Null => Ok(Value::int(0)),
        Value::Bool(value) => Ok(Value::int(value)),
        Value::Number(_) => Ok(value),
        Value::String(_) => Number::parse(site.read(value)?).map(Value::Number).or_undefined(),
        _ => Err(Fault::Undefined),
    }),
    // It writes only to OPA's own trace.
    function("trace", |_, [note, ..]| note.string().map(|_| Value::Bool(true))),
];

fn ordered<'a>(
    site: &Site<'a>,
    [a, b, ..]: Arguments<'a>,
    holds: fn(Ordering) -> bool,
) -> Evaluated<Value<'a>> {
    let (a, b) = site.compared(a, b)?;
    Ok(Value::Bool(holds(a.cmp(&b))))
}

fn is<'a>(value: Value<'a>, name: &str) -> Evaluated<Value<'a>> {
    Ok(Value::Bool(value.type_of().1 == name))
}

fn only<'a>(value: Value<'a>, name: &str) -> Evaluated<Value<'a>> {
    Some(value).filter(|_| value.type_of().1 == name).or_undefined()
}
