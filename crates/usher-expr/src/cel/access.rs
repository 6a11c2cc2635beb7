//! Reads a field, a key or an index of a value, with cel-go's errors.

use usher_core::json::{Json, Member};

use super::eval::Evaluator;
use super::{Error, Evaluated, Value};

/// The entries of a map that are searched without a charge.
const FREE_SCAN: usize = 64;

#[inline(always)]
pub fn is_free(members: &[Member<'_>], name: &str) -> bool {
    members.len() <= FREE_SCAN && name.len() < 64
}

/// Nothing if `parent` has no such field, which includes every value that is no map.
#[inline(always)]
pub fn field<'a>(
    evaluator: &Evaluator<'_, 'a>,
    parent: Value<'a>,
    name: &'a str,
) -> Result<Option<Value<'a>>, Error<'a>> {
    match parent {
        Value::JsonMap(members) if is_free(members, name) => {
            Ok(Json::Object(members).get(name).map(Value::from))
        }
        _ => other_field(evaluator, parent, name),
    }
}

#[inline(never)]
fn other_field<'a>(
    evaluator: &Evaluator<'_, 'a>,
    parent: Value<'a>,
    name: &'a str,
) -> Result<Option<Value<'a>>, Error<'a>> {
    match parent {
        Value::JsonMap(_) | Value::Map(_) => lookup(evaluator, parent, Value::String(name)),
        Value::Tagged(tagged) => Ok(tagged.content.get(Value::String(name))),
        Value::JsonList(_) | Value::List(_) => {
            Err(Error::Failed("unsupported index type 'string' in list"))
        }
        _ => Ok(None),
    }
}

/// A key is found by a scan, which for a large map is work worth counting.
#[inline]
pub fn lookup<'a>(
    evaluator: &Evaluator<'_, 'a>,
    map: Value<'a>,
    key: Value<'a>,
) -> Result<Option<Value<'a>>, Error<'a>> {
    let per_entry = match key {
        Value::String(name) => 1 + name.len() / 64,
        Value::Bool(_) | Value::Int(_) | Value::Uint(_) | Value::Double(_) => 1,
        _ => {
            let position = evaluator.position(map.entries().map(|(known, _)| known), key)?;
            return Ok(position.and_then(|position| map.entry(position)).map(|(_, value)| value));
        }
    };
    if map.count() * per_entry > FREE_SCAN {
        evaluator.work(map.count() * per_entry / 4)?;
    }
    Ok(map.get(key))
}

pub fn has<'a>(
    evaluator: &Evaluator<'_, 'a>,
    parent: Value<'a>,
    name: &'a str,
) -> Result<bool, Error<'a>> {
    match parent {
        Value::Optional(inner) => inner.map_or(Ok(false), |inner| has(evaluator, *inner, name)),
        _ => Ok(field(evaluator, parent, name)?.is_some()),
    }
}

pub fn index<'a>(
    evaluator: &Evaluator<'_, 'a>,
    operand: Value<'a>,
    key: Value<'a>,
    optional: bool,
) -> Evaluated<'a> {
    evaluator.spend(1)?;
    let (operand, optional) = match operand {
        Value::Optional(None) => return Ok(operand),
        Value::Optional(Some(inner)) => (*inner, true),
        _ => (operand, optional),
    };
    let found = match key {
        Value::String(name) => field(evaluator, operand, name)?.ok_or(Error::NoSuchKey(name)),
        _ if !key.is_number() && !matches!(key, Value::Bool(_)) => {
            return Err(no_key(evaluator, key));
        }
        _ if operand.is_list() => {
            let position = match key {
                Value::Int(position) => i128::from(position),
                Value::Uint(position) => position.into(),
                Value::Double(position) if position.fract() == 0.0 => position as i128,
                Value::Double(_) => {
                    return Err(evaluator.fail(format_args!(
                        "unsupported index value {} in list",
                        evaluator.show(key)?
                    )));
                }
                _ => {
                    return Err(evaluator.fail(format_args!(
                        "unsupported index type '{}' in list",
                        key.type_name()
                    )));
                }
            };
            let item = usize::try_from(position).ok().and_then(|position| operand.entry(position));
            item.map(|(_, item)| item)
                .ok_or_else(|| evaluator.fail(format_args!("index out of bounds: {position}")))
        }
        _ => match lookup(evaluator, operand, key)? {
            Some(found) => Ok(found),
            None => Err(Error::NoSuchKey(evaluator.show(key)?)),
        },
    };
    match found {
        Err(error) if !optional || !error.is_ordinary() => Err(error),
        _ if optional => Ok(Value::optional(evaluator.arena(), found.ok())),
        found => found,
    }
}

/// Upstream names the Go type of what cannot be a key.
#[cold]
fn no_key<'a>(evaluator: &Evaluator<'_, 'a>, key: Value<'a>) -> Error<'a> {
    let name = match key {
        Value::Null => "<nil>",
        Value::JsonList(_) => "[]interface {}",
        Value::JsonMap(_) => "map[string]interface {}",
        other => other.type_name(),
    };
    evaluator.fail(format_args!("invalid qualifier type: {name}"))
}
