//! What the operators do to values, with cel-go's errors.

use std::cmp::Ordering;

use super::eval::Machine;
use super::node::{Fold, Operator};
use super::{Error, Evaluated, Value};

const NANOS: i128 = 1_000_000_000;
/// The seconds of the years 1 to 9999.
pub const TIMESTAMP_RANGE: std::ops::RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;

const OVERFLOW: Error<'static> = Error::Failed("integer overflow");
const UNSIGNED_OVERFLOW: Error<'static> = Error::Failed("unsigned integer overflow");

/// Nothing if `parent` has no such field, which includes every value that is no map.
#[inline]
pub fn field<'a>(
    machine: &Machine<'_, 'a>,
    parent: Value<'a>,
    name: &'a str,
) -> Result<Option<Value<'a>>, Error<'a>> {
    match parent {
        Value::JsonMap(_) | Value::Map(_) => lookup(machine, parent, Value::String(name)),
        Value::Tagged(tagged) => Ok(tagged.content.get(Value::String(name))),
        Value::JsonList(_) | Value::List(_) => {
            Err(Error::Failed("unsupported index type 'string' in list"))
        }
        _ => Ok(None),
    }
}

/// A key is found by a scan, which for a large map is work worth counting.
#[inline]
fn lookup<'a>(
    machine: &Machine<'_, 'a>,
    map: Value<'a>,
    key: Value<'a>,
) -> Result<Option<Value<'a>>, Error<'a>> {
    if map.count() > 64 {
        machine.work(map.count() / 4)?;
    }
    Ok(map.get(key))
}

pub fn has<'a>(
    machine: &Machine<'_, 'a>,
    parent: Value<'a>,
    name: &'a str,
) -> Result<bool, Error<'a>> {
    match parent {
        Value::Optional(inner) => inner.map_or(Ok(false), |inner| has(machine, *inner, name)),
        _ => Ok(field(machine, parent, name)?.is_some()),
    }
}

pub fn index<'a>(
    machine: &Machine<'_, 'a>,
    operand: Value<'a>,
    key: Value<'a>,
    optional: bool,
) -> Evaluated<'a> {
    machine.spend(1)?;
    let (operand, optional) = match operand {
        Value::Optional(None) => return Ok(operand),
        Value::Optional(Some(inner)) => (*inner, true),
        _ => (operand, optional),
    };
    let found = match key {
        Value::String(name) => field(machine, operand, name)?.ok_or(Error::NoSuchKey(name)),
        _ if operand.is_list() => {
            let position = match key {
                Value::Int(position) => i128::from(position),
                Value::Uint(position) => position.into(),
                Value::Double(position) if position.fract() == 0.0 => position as i128,
                _ => {
                    return Err(machine.fail(format_args!(
                        "unsupported index type '{}' in list",
                        key.type_name()
                    )));
                }
            };
            let item = usize::try_from(position).ok().and_then(|position| operand.entry(position));
            item.map(|(_, item)| item)
                .ok_or_else(|| machine.fail(format_args!("index out of bounds: {position}")))
        }
        Value::Bool(_) | Value::Int(_) | Value::Uint(_) | Value::Double(_) => {
            lookup(machine, operand, key)?.ok_or_else(|| {
                machine.fail(format_args!(
                    "no such key: {}",
                    key.to_json(machine.arena()).unwrap_or_default()
                ))
            })
        }
        _ => return Err(machine.fail(format_args!("invalid qualifier type: {}", key.type_name()))),
    };
    match found {
        Err(error) if !optional || !error.is_ordinary() => Err(error),
        _ if optional => Ok(Value::optional(machine.arena(), found.ok())),
        found => found,
    }
}

#[inline]
fn equal<'a>(
    machine: &Machine<'_, 'a>,
    left: Value<'a>,
    right: Value<'a>,
) -> Result<bool, Error<'a>> {
    match (left, right) {
        (Value::String(a), Value::String(b)) => {
            return machine.spend_on_text(a.len().min(b.len())).map(|()| a == b);
        }
        (Value::Null | Value::Bool(_) | Value::Int(_), _)
        | (_, Value::Null | Value::Bool(_) | Value::Int(_)) => machine.spend(1)?,
        _ => machine
            .spend_on_text(left.count().min(right.count()).max(1))
            .and_then(|()| machine.visit(left))?,
    }
    Ok(left == right)
}

pub fn binary<'a>(
    machine: &Machine<'_, 'a>,
    operator: Operator,
    left: Value<'a>,
    right: Value<'a>,
) -> Evaluated<'a> {
    let ordered = |accepts: fn(Ordering) -> bool| {
        machine.spend_on_text(if let (Value::String(a), Value::String(b)) = (left, right) {
            a.len().min(b.len())
        } else {
            1
        })?;
        let is_number = |value| matches!(value, Value::Int(_) | Value::Uint(_) | Value::Double(_));
        let unordered = if is_number(left) && is_number(right) {
            Error::Failed("NaN values cannot be ordered")
        } else {
            Error::NoOverload
        };
        left.compare(right).map(accepts).ok_or(unordered)
    };
    Ok(Value::Bool(match operator {
        Operator::Equal => equal(machine, left, right)?,
        Operator::NotEqual => !equal(machine, left, right)?,
        Operator::Less => ordered(Ordering::is_lt)?,
        Operator::LessOrEqual => ordered(Ordering::is_le)?,
        Operator::Greater => ordered(Ordering::is_gt)?,
        Operator::GreaterOrEqual => ordered(Ordering::is_ge)?,
        Operator::In if right.is_map() => machine
            .spend(1)
            .and(machine.visit(left))
            .and_then(|()| lookup(machine, right, left))?
            .is_some(),
        Operator::In if right.is_list() => {
            // Upstream's cost is the length of the list only where its type is known and it is no constant.
            machine.spend(1).and(machine.work(right.count()))?;
            let is_plain = matches!(left, Value::Null | Value::Bool(_) | Value::Int(_))
                || matches!(left, Value::String(text) if text.len() < 256);
            for item in right.items() {
                if !is_plain {
                    machine.visit(left)?;
                }
                if item == left {
                    return Ok(Value::Bool(true));
                }
            }
            false
        }
        Operator::In => return Err(Error::NoOverload),
        _ => return machine.spend(1).and_then(|()| arithmetic(machine, operator, left, right)),
    }))
}

fn arithmetic<'a>(
    machine: &Machine<'_, 'a>,
    operator: Operator,
    left: Value<'a>,
    right: Value<'a>,
) -> Evaluated<'a> {
    let arena = machine.arena();
    let whole = |a: i128, b: i128| match operator {
        Operator::Add => Ok(a + b),
        Operator::Subtract => Ok(a - b),
        Operator::Multiply => a.checked_mul(b).ok_or(UNSIGNED_OVERFLOW),
        Operator::Divide => a.checked_div(b).ok_or(Error::Failed("division by zero")),
        _ if (a, b) == (i64::MIN.into(), -1) => Err(OVERFLOW),
        _ => a.checked_rem(b).ok_or(Error::Failed("modulus by zero")),
    };
    let signed = |value: i128| i64::try_from(value).map_err(|_| OVERFLOW);
    let instant = |seconds: i64, nanos: u32| i128::from(seconds) * NANOS + i128::from(nanos);
    let timestamp = |nanos: i128| {
        let seconds = signed(nanos.div_euclid(NANOS))
            .ok()
            .filter(|seconds| TIMESTAMP_RANGE.contains(seconds));
        seconds
            .map(|seconds| Value::Timestamp(seconds, nanos.rem_euclid(NANOS) as u32))
            .ok_or(Error::Failed("timestamp overflow"))
    };
    match (operator, left, right) {
        (_, Value::Int(a), Value::Int(b)) => signed(whole(a.into(), b.into())?).map(Value::Int),
        (_, Value::Uint(a), Value::Uint(b)) => u64::try_from(whole(a.into(), b.into())?)
            .map(Value::Uint)
            .map_err(|_| UNSIGNED_OVERFLOW),
        (Operator::Add, Value::Double(a), Value::Double(b)) => Ok(Value::Double(a + b)),
        (Operator::Subtract, Value::Double(a), Value::Double(b)) => Ok(Value::Double(a - b)),
        (Operator::Multiply, Value::Double(a), Value::Double(b)) => Ok(Value::Double(a * b)),
        (Operator::Divide, Value::Double(a), Value::Double(b)) => Ok(Value::Double(a / b)),
        (Operator::Add | Operator::Subtract, Value::Duration(a), Value::Duration(b)) => {
            signed(whole(a.into(), b.into())?).map(Value::Duration)
        }
        (
            Operator::Add | Operator::Subtract,
            Value::Timestamp(seconds, nanos),
            Value::Duration(span),
        )
        | (Operator::Add, Value::Duration(span), Value::Timestamp(seconds, nanos)) => {
            timestamp(whole(instant(seconds, nanos), span.into())?)
        }
        (Operator::Subtract, Value::Timestamp(a, x), Value::Timestamp(b, y)) => {
            signed(instant(a, x) - instant(b, y)).map(Value::Duration)
        }
        (Operator::Add, Value::String(a), Value::String(b)) => {
            machine.spend_on_text(a.len() + b.len()).and(machine.work(a.len() + b.len()))?;
            Ok(Value::String(arena.alloc_str(&[a, b].concat())))
        }
        (Operator::Add, Value::Bytes(a), Value::Bytes(b)) => {
            machine.spend_on_text(a.len() + b.len()).and(machine.work(a.len() + b.len()))?;
            Ok(Value::Bytes(arena.alloc_slice_copy(&[a, b].concat())))
        }
        (Operator::Add, ..) if left.is_list() && right.is_list() => {
            Ok(match (left.count(), right.count()) {
                (_, 0) => left,
                (0, _) => right,
                (first, second) => {
                    machine.work(8 * (first + second))?;
                    let item = |position: usize| {
                        left.entry(position).or_else(|| right.entry(position - first))
                    };
                    Value::List(arena.alloc_slice_fill_with(first + second, |position| {
                        item(position).map_or(Value::Null, |(_, item)| item)
                    }))
                }
            })
        }
        _ => Err(Error::NoOverload),
    }
}

/// The result of a comprehension, from the value of its body for each key or, in a sort, each item.
pub fn collect<'a>(
    machine: &Machine<'_, 'a>,
    fold: Fold,
    mut results: Vec<(Value<'a>, Value<'a>)>,
) -> Evaluated<'a> {
    let arena = machine.arena();
    machine.work(16 * results.len())?;
    match fold {
        Fold::All | Fold::Exists | Fold::ExistsOne => {
            let count = |count, (_, result): &(_, Value<'_>)| {
                if let Value::Bool(holds) = result {
                    Ok(count + usize::from(*holds))
                } else {
                    Err(Error::NoOverload)
                }
            };
            Ok(Value::Bool(results.iter().try_fold(0, count)? == 1))
        }
        Fold::List => {
            Ok(Value::List(arena.alloc_slice_fill_iter(results.iter().map(|(_, value)| *value))))
        }
        Fold::Map => Ok(Value::Map(arena.alloc_slice_copy(&results))),
        Fold::Entries => {
            let mut entries: Vec<(Value<'a>, Value<'a>)> = Vec::new();
            for (_, map) in results {
                for (key, value) in
                    Some(map).filter(|map| map.is_map()).ok_or(Error::NoOverload)?.entries()
                {
                    machine.work(16 + entries.len()).and(machine.visit(key))?;
                    if entries.iter().any(|(known, _)| *known == key) {
                        let key = key.to_json(arena).unwrap_or_default();
                        return Err(machine.fail(format_args!(
                            "insert failed: key {} already exists",
                            key.as_str().map_or(key.to_string(), str::to_owned)
                        )));
                    }
                    entries.push((key, value));
                }
            }
            Ok(Value::Map(arena.alloc_slice_copy(&entries)))
        }
        Fold::Sorted => {
            sort_by_key(machine, &mut results)?;
            Ok(Value::List(arena.alloc_slice_fill_iter(results.iter().map(|(item, _)| *item))))
        }
    }
}

/// Orders pairs by their second value. Those must be of one type that has an order.
pub fn sort_by_key<'a>(
    machine: &Machine<'_, 'a>,
    pairs: &mut [(Value<'a>, Value<'a>)],
) -> Result<(), Error<'a>> {
    machine.spend(2 * pairs.len().saturating_mul(pairs.len()))?;
    let Some((_, first)) = pairs.first().copied() else { return Ok(()) };
    for (_, key) in pairs.iter() {
        machine.visit(*key)?;
        if key.compare(*key).is_none() {
            return Err(Error::Failed("list elements must be comparable"));
        }
        if key.type_name() != first.type_name() {
            return Err(Error::Failed("list elements must have the same type"));
        }
    }
    pairs.sort_by(|(_, a), (_, b)| a.compare(*b).unwrap_or(Ordering::Equal));
    Ok(())
}
