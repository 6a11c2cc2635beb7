//! What the operators do to values, with cel-go's errors.

use std::cmp::Ordering;

use usher_core::text::is_same;

use super::access::lookup;
use super::eval::Evaluator;
use super::node::{OPERATORS, Operator};
use super::{Error, Evaluated, Value};
use crate::time::{SECOND, Time};

/// The seconds of the years 1 to 9999.
pub const TIMESTAMP_RANGE: std::ops::RangeInclusive<i64> = -62_135_596_800..=253_402_300_799;

pub const OVERFLOW: Error<'static> = Error::Failed("integer overflow");
pub const UNSIGNED_OVERFLOW: Error<'static> = Error::Failed("unsigned integer overflow");

pub fn instant(seconds: i64, nanos: u32) -> Time {
    Time { nanos: i128::from(seconds) * SECOND + i128::from(nanos), offset: 0 }
}

/// The timestamp at `nanos` since 1970.
pub fn timestamp<'a>(nanos: i128) -> Evaluated<'a> {
    let seconds = i64::try_from(nanos.div_euclid(SECOND))
        .ok()
        .filter(|seconds| TIMESTAMP_RANGE.contains(seconds));
    seconds
        .map(|seconds| Value::Timestamp(seconds, nanos.rem_euclid(SECOND) as u32))
        .ok_or(Error::Failed("timestamp overflow"))
}

#[inline]
pub fn equal<'a>(
    evaluator: &Evaluator<'_, 'a>,
    left: Value<'a>,
    right: Value<'a>,
) -> Result<bool, Error<'a>> {
    match (left, right) {
        (Value::String(a), Value::String(b)) => {
            return evaluator.spend_on_text(a.len().min(b.len())).map(|()| is_same(a, b));
        }
        (Value::Int(a), Value::Int(b)) => return evaluator.spend(1).map(|()| a == b),
        (Value::Bool(a), Value::Bool(b)) => return evaluator.spend(1).map(|()| a == b),
        (Value::Null | Value::Bool(_) | Value::Int(_), _)
        | (_, Value::Null | Value::Bool(_) | Value::Int(_)) => evaluator.spend(1)?,
        _ => {
            evaluator.spend_on_text(left.count().min(right.count()).max(1))?;
            return evaluator.same(left, right);
        }
    }
    Ok(left == right)
}

pub fn binary<'a>(
    evaluator: &Evaluator<'_, 'a>,
    operator: Operator,
    left: Value<'a>,
    right: Value<'a>,
) -> Evaluated<'a> {
    let ordered = |accepts: fn(Ordering) -> bool| {
        evaluator.spend_on_text(match (left, right) {
            (Value::String(a), Value::String(b)) => a.len().min(b.len()),
            (Value::Bytes(a), Value::Bytes(b)) => a.len().min(b.len()),
            _ => 1,
        })?;
        let unordered = || {
            if left.is_number() && right.is_number() {
                Error::Failed("NaN values cannot be ordered")
            } else {
                no_overload(evaluator, operator, left)
            }
        };
        left.compare(right).map(accepts).ok_or_else(unordered)
    };
    Ok(Value::Bool(match operator {
        Operator::Equal => equal(evaluator, left, right)?,
        Operator::NotEqual => !equal(evaluator, left, right)?,
        Operator::Less => ordered(Ordering::is_lt)?,
        Operator::LessOrEqual => ordered(Ordering::is_le)?,
        Operator::Greater => ordered(Ordering::is_gt)?,
        Operator::GreaterOrEqual => ordered(Ordering::is_ge)?,
        Operator::In if right.is_map() => {
            evaluator.spend(1).and_then(|()| lookup(evaluator, right, left))?.is_some()
        }
        // Upstream's cost is the length of the list only where that is typed and no constant.
        Operator::In if right.is_list() => {
            evaluator.spend(1).and_then(|()| evaluator.position(right.items(), left))?.is_some()
        }
        Operator::In => return Err(Error::NoOverload),
        _ => return evaluator.spend(1).and_then(|()| arithmetic(evaluator, operator, left, right)),
    }))
}

pub fn arithmetic<'a>(
    evaluator: &Evaluator<'_, 'a>,
    operator: Operator,
    left: Value<'a>,
    right: Value<'a>,
) -> Evaluated<'a> {
    let arena = evaluator.arena();
    let whole = |a: i128, b: i128| match operator {
        Operator::Add => Ok(a + b),
        Operator::Subtract => Ok(a - b),
        Operator::Multiply => a.checked_mul(b).ok_or(UNSIGNED_OVERFLOW),
        Operator::Divide => a.checked_div(b).ok_or(Error::Failed("division by zero")),
        _ if (a, b) == (i64::MIN.into(), -1) => Err(OVERFLOW),
        _ => a.checked_rem(b).ok_or(Error::Failed("modulus by zero")),
    };
    let signed = |value: i128| i64::try_from(value).map_err(|_| OVERFLOW);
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
            timestamp(whole(instant(seconds, nanos).nanos, span.into())?)
        }
        (Operator::Subtract, Value::Timestamp(a, x), Value::Timestamp(b, y)) => {
            signed(instant(a, x).nanos - instant(b, y).nanos).map(Value::Duration)
        }
        (Operator::Add, Value::String(a), Value::String(b)) => {
            evaluator.spend_on_text(a.len() + b.len()).and(evaluator.work(a.len() + b.len()))?;
            Ok(Value::String(arena.alloc_str(&[a, b].concat())))
        }
        (Operator::Add, Value::Bytes(a), Value::Bytes(b)) => {
            evaluator.spend_on_text(a.len() + b.len()).and(evaluator.work(a.len() + b.len()))?;
            Ok(Value::Bytes(arena.alloc_slice_copy(&[a, b].concat())))
        }
        (Operator::Add, ..) if left.is_list() && right.is_list() => {
            Ok(match (left.count(), right.count()) {
                (_, 0) => left,
                (0, _) => right,
                (first, second) => {
                    evaluator.work(8 * (first + second))?;
                    if let (Value::JsonList(left), Value::JsonList(right)) = (left, right) {
                        let mut all = bumpalo::collections::Vec::new_in(arena);
                        all.extend_from_slices_copy(&[left, right]);
                        return Ok(Value::JsonList(all.into_bump_slice()));
                    }
                    let item = |position: usize| {
                        left.entry(position).or_else(|| right.entry(position - first))
                    };
                    Value::List(arena.alloc_slice_fill_with(first + second, |position| {
                        item(position).map_or(Value::Null, |(_, item)| item)
                    }))
                }
            })
        }
        _ => Err(no_overload(evaluator, operator, left)),
    }
}

/// Upstream names the operator if no value of the left operand's type can take it.
#[cold]
fn no_overload<'a>(
    evaluator: &Evaluator<'_, 'a>,
    operator: Operator,
    left: Value<'a>,
) -> Error<'a> {
    let takes = match (operator, left) {
        (
            _,
            Value::Int(_)
            | Value::Uint(_)
            | Value::String(_)
            | Value::Duration(_)
            | Value::Timestamp(..),
        ) => true,
        (Operator::Remainder, _) => false,
        (_, Value::Double(_)) => true,
        (Operator::Add, _) => left.is_list() || matches!(left, Value::Bytes(_)),
        (Operator::Subtract | Operator::Multiply | Operator::Divide, _) => false,
        _ => left.has_order(),
    };
    match OPERATORS.iter().find(|(_, known)| *known == operator && !takes) {
        Some((name, _)) => evaluator.fail(format_args!("no such overload: {name}")),
        None => Error::NoOverload,
    }
}
