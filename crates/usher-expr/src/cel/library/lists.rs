//! cel-go's list extension, version 3, which makes lists from lists. `sortBy` is a macro.

use super::Function;
use super::arguments::list;
use crate::cel::comprehension::sort_by_key;
use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Value};

/// What a call that makes a list costs, besides its items.
const BASE_COST: usize = 11;
const MAX_RANGE: i64 = 1_000_000;
const SAME: &[&str] = &["list<A> . -> list<A>"];

pub const FUNCTIONS: &[Function] = &[
    Function::new("slice", &["list<A> . int int -> list<A>"], slice),
    Function::new(
        "flatten",
        &["list<list<A>> . -> list<A>", "list<dyn> . int -> list<dyn>"],
        flatten,
    ),
    Function::new("distinct", SAME, |site, arguments| {
        let (list, _) = list(arguments)?;
        site.spend(BASE_COST + 2 * list.count().pow(2))?;
        let mut kept = Vec::new();
        for item in list.items() {
            if site.position(kept.iter().copied(), item)?.is_none() {
                kept.push(item);
            }
        }
        site.collect(kept)
    }),
    Function::new("reverse", SAME, |site, arguments| {
        let (list, _) = list(arguments)?;
        site.spend(BASE_COST + list.count()).and_then(|()| site.collect(list.items().rev()))
    }),
    Function::new(
        "sort",
        &[
            "list<int> . -> list<int>",
            "list<uint> . -> list<uint>",
            "list<double> . -> list<double>",
            "list<bool> . -> list<bool>",
            "list<duration> . -> list<duration>",
            "list<timestamp> . -> list<timestamp>",
            "list<string> . -> list<string>",
            "list<bytes> . -> list<bytes>",
        ],
        |site, arguments| {
            let mut pairs: Vec<_> = list(arguments)?.0.entries().collect();
            sort_by_key(site, &mut pairs)?;
            site.collect(pairs.into_iter().map(|(_, item)| item))
        },
    ),
    Function::new("lists.range", &["int -> list<int>"], |site, arguments| match *arguments {
        [Value::Int(size @ 0..=MAX_RANGE)] => site
            .spend(BASE_COST + size as usize)
            .and_then(|()| site.collect((0..size).map(Value::Int))),
        [Value::Int(size @ ..0)] => {
            Err(site.fail(format_args!("lists.range: size must be non-negative, got {size}")))
        }
        [Value::Int(size)] => Err(site
            .fail(format_args!("lists.range: size {size} exceeds maximum allowed ({MAX_RANGE})"))),
        _ => Err(Error::NoOverload),
    }),
];

fn slice<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let (list, &[Value::Int(start), Value::Int(end)]) = list(arguments)? else {
        return Err(Error::NoOverload);
    };
    let cause = if start < 0 || end < 0 {
        "negative indexes not supported"
    } else if start > end {
        "start index must be less than or equal to end index"
    } else if end as usize > list.count() {
        &format!("list is length {}", list.count())
    } else {
        site.spend(BASE_COST + (end - start) as usize)?;
        return site
            .collect((start..end).filter_map(|position| Some(list.entry(position as usize)?.1)));
    };
    Err(site.fail(format_args!("cannot slice({start}, {end}), {cause}")))
}

fn flatten<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let (list, depth) = match list(arguments)? {
        (list, []) => (list, 1),
        (list, &[Value::Int(depth)]) => {
            (list, usize::try_from(depth).map_err(|_| Error::Failed("level must be non-negative"))?)
        }
        _ => return Err(Error::NoOverload),
    };
    site.spend(list.count().saturating_mul(depth).saturating_add(BASE_COST))?;
    let mut flat = Vec::new();
    let mut open = vec![list.items()];
    while let Some(next) = open.last_mut().map(Iterator::next) {
        site.work(8)?;
        match next {
            Some(item) if item.is_list() && open.len() <= depth => open.push(item.items()),
            Some(item) => flat.push(item),
            None => drop(open.pop()),
        }
    }
    Ok(Value::list(site.arena(), &flat))
}
