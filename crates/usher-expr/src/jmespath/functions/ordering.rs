//! Functions that sort, or pick the least or greatest. Keys are all numbers or all strings.

use std::cmp::Ordering;

use usher_core::json::Json;

use super::super::value::as_number;
use super::{ARRAY, Arguments, Error, Function, Outcome, REFERENCE, Type, function};

pub(super) const FUNCTIONS: &[Function] = &[
    function("max", &[&[Type::Numbers, Type::Strings]], |args| pick(args, Ordering::Greater)),
    function("min", &[&[Type::Numbers, Type::Strings]], |args| pick(args, Ordering::Less)),
    function("max_by", &[ARRAY, REFERENCE], |args| pick(args, Ordering::Greater)),
    function("min_by", &[ARRAY, REFERENCE], |args| pick(args, Ordering::Less)),
    function("sort", &[&[Type::Strings, Type::Numbers]], sort),
    function("sort_by", &[ARRAY, REFERENCE], sort),
];

/// A total order, with NaN first as in Go's sort.
fn compare(a: Json<'_>, b: Json<'_>) -> Ordering {
    match as_number(a).zip(as_number(b)) {
        Some((a, b)) => a.partial_cmp(&b).unwrap_or_else(|| b.is_nan().cmp(&a.is_nan())),
        None => a.text().cmp(b.text()),
    }
}

fn key<'a>(args: &Arguments<'a, '_>, item: Json<'a>) -> Outcome<'a> {
    if args.values.len() == 1 { Ok(item) } else { args.apply(1, item) }
}

/// The first item's key, and the type that it sets for the others.
fn first_key<'a>(args: &Arguments<'a, '_>, item: Json<'a>) -> Result<(Json<'a>, Type), Error> {
    let key = key(args, item)?;
    let kind = [Type::Number, Type::String].into_iter().find(|kind| kind.allows(key));
    Ok((key, kind.ok_or_else(|| Error::invalid_type("invalid type, must be number of string"))?))
}

fn pick<'a>(args: &Arguments<'a, '_>, wanted: Ordering) -> Outcome<'a> {
    let (mut best, rest) = match args.items(0) {
        [] => return Ok(Json::Null),
        [only] => return Ok(*only),
        [first, rest @ ..] => (*first, rest),
    };
    let (mut best_key, kind) = first_key(args, best)?;
    for item in rest {
        let key = key(args, *item)?;
        if !kind.allows(key) {
            return Err(Error::invalid_type(format_args!("invalid type, must be {}", kind.name())));
        }
        args.env.budget.charge(1 + key.text().len() / 32)?;
        if compare(key, best_key) == wanted {
            (best, best_key) = (*item, key);
        }
    }
    Ok(best)
}

fn sort<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let [first, rest @ ..] = args.items(0) else { return Ok(args.value(0)) };
    if rest.is_empty() {
        return Ok(args.value(0));
    }
    let (first_key, kind) = first_key(args, *first)?;
    let rounds = 1 + rest.len().ilog2() as usize;
    let mut keyed = args.env.room(args.items(0).len())?;
    keyed.push((first_key, *first));
    for item in rest {
        let key = match key(args, *item) {
            Ok(key) if kind.allows(key) => key,
            Ok(_) | Err(Error::Failed(..)) => {
                return Err(Error::invalid_type("error in sort_by comparison"));
            }
            Err(error) => return Err(error),
        };
        args.env.budget.charge(rounds * (1 + key.text().len() / 32))?;
        keyed.push((key, *item));
    }
    keyed.sort_by(|(a, _), (b, _)| compare(*a, *b));
    Ok(args.env.list(keyed.iter().map(|(_, item)| *item))?)
}
