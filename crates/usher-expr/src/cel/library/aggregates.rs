//! Kubernetes' list library, which answers questions about a list.

use std::cmp::Ordering;

use super::Function;
use super::arguments::{MISMATCH, list};
use crate::cel::node::Operator;
use crate::cel::operators::arithmetic;
use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Value};

const EXTREME: &[&str] = &[
    "list<int> . -> int",
    "list<uint> . -> uint",
    "list<double> . -> double",
    "list<bool> . -> bool",
    "list<duration> . -> duration",
    "list<timestamp> . -> timestamp",
    "list<string> . -> string",
    "list<bytes> . -> bytes",
];
const SEARCH: &[&str] = &["list<A> . A -> int"];

pub const FUNCTIONS: &[Function] = &[
    Function::new(
        "isSorted",
        &[
            "list<int> . -> bool",
            "list<uint> . -> bool",
            "list<double> . -> bool",
            "list<bool> . -> bool",
            "list<duration> . -> bool",
            "list<timestamp> . -> bool",
            "list<string> . -> bool",
            "list<bytes> . -> bool",
        ],
        |site, arguments| {
            let items = ordered(site, arguments)?.items();
            Ok(Value::Bool(items.is_sorted_by(|a, b| a.compare(*b) != Some(Ordering::Greater))))
        },
    ),
    Function::new("min", EXTREME, |site, arguments| {
        extreme(ordered(site, arguments)?, Ordering::Less)
            .ok_or(Error::Failed("min called on empty list"))
    }),
    Function::new("max", EXTREME, |site, arguments| {
        extreme(ordered(site, arguments)?, Ordering::Greater)
            .ok_or(Error::Failed("max called on empty list"))
    }),
    // One function to each type, so that the checker's choice decides the sum of no items.
    Function::new("sum", &["list<int> . -> int"], |site, arguments| {
        sum(site, arguments, Value::Int(0))
    }),
    Function::new("sum", &["list<uint> . -> uint"], |site, arguments| {
        sum(site, arguments, Value::Uint(0))
    }),
    Function::new("sum", &["list<double> . -> double"], |site, arguments| {
        sum(site, arguments, Value::Double(0.0))
    }),
    Function::new("sum", &["list<duration> . -> duration"], |site, arguments| {
        sum(site, arguments, Value::Duration(0))
    }),
    Function::new("indexOf", SEARCH, |site, arguments| {
        let (list, wanted) = searched(site, arguments)?;
        Ok(Value::Int(site.position(list.items(), wanted)?.map_or(-1, |position| position as i64)))
    }),
    Function::new("lastIndexOf", SEARCH, |site, arguments| {
        let (list, wanted) = searched(site, arguments)?;
        let from_the_end = site.position(list.items().rev(), wanted)?;
        Ok(Value::Int(from_the_end.map_or(-1, |position| (list.count() - 1 - position) as i64)))
    }),
    Function::new("includes", &["dyn . dyn -> bool"], |site, arguments| match *arguments {
        [single, wanted] if !single.is_list() => site.same(single, wanted).map(Value::Bool),
        _ => {
            let (list, wanted) = searched(site, arguments)?;
            Ok(Value::Bool(site.position(list.items(), wanted)?.is_some()))
        }
    }),
];

/// Spends what Kubernetes counts for one pass over `value`.
fn traverse<'a>(site: &CallSite<'_, 'a>, value: Value<'a>) -> Result<(), Error<'a>> {
    fn cost(value: Value<'_>) -> usize {
        match value {
            Value::String(text) => text.len() / 10,
            Value::Bytes(bytes) => bytes.len() / 10,
            _ if value.is_list() => value.items().map(cost).sum(),
            _ if value.is_map() => {
                value.entries().map(|(key, value)| cost(key) + cost(value)).sum()
            }
            _ => 1,
        }
    }
    site.visit(value).and_then(|()| site.spend(cost(value)))
}

fn searched<'a>(
    site: &CallSite<'_, 'a>,
    arguments: &[Value<'a>],
) -> Result<(Value<'a>, Value<'a>), Error<'a>> {
    let (list, &[wanted]) = list(arguments)? else { return Err(Error::NoOverload) };
    traverse(site, list).map(|()| (list, wanted))
}

/// A list whose items each have an order. Upstream picks the overload by the first alone.
fn ordered<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let (list, _) = list(arguments)?;
    traverse(site, list)?;
    match list.items().position(|item| !item.has_order()) {
        None => Ok(list),
        Some(0) => Err(Error::NoOverload),
        Some(_) => Err(MISMATCH),
    }
}

/// The first item that no later one is `beyond`. Items that cannot be compared are passed over.
pub fn extreme(list: Value<'_>, beyond: Ordering) -> Option<Value<'_>> {
    list.items().reduce(|best, item| if item.compare(best) == Some(beyond) { item } else { best })
}

fn sum<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>], zero: Value<'a>) -> Evaluated<'a> {
    let (list, _) = list(arguments)?;
    if list.items().next().is_some_and(|first| first.type_name() != zero.type_name()) {
        return Err(Error::NoOverload);
    }
    traverse(site, list)?;
    list.items().try_fold(zero, |total, item| {
        if item.type_name() == zero.type_name() {
            arithmetic(site, Operator::Add, total, item)
        } else {
            Err(MISMATCH)
        }
    })
}
