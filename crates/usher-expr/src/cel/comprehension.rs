//! Runs the macros that go over a list or a map.

use usher_core::text::REDACTED;

use super::eval::{Evaluator, decide};
use super::node::{Fold, Loop};
use super::{DecidingItem, Error, Evaluated, Value};

impl<'a> Evaluator<'_, 'a> {
    #[inline(never)]
    pub fn fold(&self, comprehension: &'a Loop) -> Evaluated<'a> {
        let Loop { fold, local, two_variables, filter, body, .. } = comprehension;
        let range = self.eval(&comprehension.range)?;
        let is_map = range.is_map();
        if !is_map && !range.is_list() {
            return Err(self.fail(format_args!("got '{}', expected iterable type", go_type(range))));
        }
        let enter = |(key, value): (Value<'a>, Value<'a>)| {
            self.set(*local, if *two_variables || is_map { key } else { value });
            if *two_variables {
                self.set(local + 1, value);
            }
            // What reading and testing the accumulator costs upstream.
            self.spend(3)
        };
        if let Fold::All | Fold::Exists = fold {
            let decisive = *fold == Fold::Exists;
            let test = |entry| enter(entry).and_then(|()| self.test(body));
            let answer = match range {
                Value::JsonList(items) if !two_variables => {
                    decide(decisive, items.iter().map(|item| test((Value::Null, (*item).into()))))
                }
                _ => decide(decisive, range.entries().map(test)),
            };
            if answer == Ok(decisive)
                && let Some(item) = self.locals.get(local + usize::from(*two_variables))
            {
                self.activation.note(DecidingItem { comprehension, value: item.get() });
            }
            return answer.map(Value::Bool);
        }
        let mut results = Vec::new();
        for entry in range.entries() {
            enter(entry)?;
            if filter.as_ref().map_or(Ok(true), |filter| self.test(filter))? {
                self.spend(if *fold == Fold::ExistsOne { 0 } else { 10 })?;
                results.push((
                    if *fold == Fold::Sorted { entry.1 } else { entry.0 },
                    self.eval(body)?,
                ));
            }
        }
        collect(self, *fold, results)
    }
}

/// The type that cel-go holds a value in, which it names where a list or a map was wanted.
fn go_type(value: Value<'_>) -> &str {
    match value {
        Value::Null => "types.Null",
        Value::Bool(_) => "types.Bool",
        Value::Int(_) => "types.Int",
        Value::Uint(_) => "types.Uint",
        Value::Double(_) => "types.Double",
        Value::String(_) => "types.String",
        Value::Bytes(_) => "types.Bytes",
        Value::Optional(_) => "*types.Optional",
        other => other.type_name(),
    }
}

/// The result of a comprehension, from the value of its body for each key or, in a sort, each item.
fn collect<'a>(
    evaluator: &Evaluator<'_, 'a>,
    fold: Fold,
    mut results: Vec<(Value<'a>, Value<'a>)>,
) -> Evaluated<'a> {
    let arena = evaluator.arena();
    evaluator.work(16 * results.len())?;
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
                    evaluator.work(16)?;
                    if evaluator.position(entries.iter().map(|(known, _)| *known), key)?.is_some() {
                        let is_secret = evaluator.cx.redactor.is_secret(key);
                        let key = if is_secret { Value::String(REDACTED) } else { key };
                        return Err(evaluator.fail(format_args!(
                            "insert failed: key {} already exists",
                            evaluator.show(key)?
                        )));
                    }
                    entries.push((key, value));
                }
            }
            Ok(Value::Map(arena.alloc_slice_copy(&entries)))
        }
        Fold::Sorted => {
            sort_by_key(evaluator, &mut results)?;
            Ok(Value::List(arena.alloc_slice_fill_iter(results.iter().map(|(item, _)| *item))))
        }
    }
}

/// Orders pairs by their second value. Those must be of one type that has an order.
pub fn sort_by_key<'a>(
    evaluator: &Evaluator<'_, 'a>,
    pairs: &mut [(Value<'a>, Value<'a>)],
) -> Result<(), Error<'a>> {
    evaluator.spend(2 * pairs.len().saturating_mul(pairs.len()))?;
    let Some((_, first)) = pairs.first().copied() else { return Ok(()) };
    for (_, key) in pairs.iter() {
        evaluator.weigh(*key)?;
        if !key.has_order() {
            return Err(Error::Failed("list elements must be comparable"));
        }
        if key.type_name() != first.type_name() {
            return Err(Error::Failed("list elements must have the same type"));
        }
    }
    // NaN goes last, since the sort needs a total order.
    let is_nan = |value: &Value<'_>| matches!(value, Value::Double(number) if number.is_nan());
    pairs.sort_by(|(_, a), (_, b)| a.compare(*b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b))));
    Ok(())
}
