//! Arrays, sets, and what holds for any collection.

use std::collections::BTreeSet;

use super::{BuiltIn, Site, function};
use crate::rego::value::{Evaluated, Fault, List, OrUndefined, Value, if_defined};

pub const FUNCTIONS: &[BuiltIn] = &[
    function("count", |site, [value, ..]| match value {
        Value::String(_) => Ok(Value::int(site.read(value)?.chars().count())),
        Value::Object(map) => Ok(Value::int(map.len())),
        _ => Ok(Value::int(value.items()?.len())),
    }),
    function("max", |site, [all, ..]| weighed(site, all)?.iter().max().or_undefined()),
    function("min", |site, [all, ..]| weighed(site, all)?.iter().min().or_undefined()),
    function("sort", |site, [all, ..]| site.array(site.sorted(all.items()?.iter())?)),
    function("all", |site, [all, ..]| {
        Ok(Value::Bool(weighed(site, all)?.iter().all(|it| it == Value::Bool(true))))
    }),
    function("any", |site, [all, ..]| {
        Ok(Value::Bool(weighed(site, all)?.iter().any(|it| it == Value::Bool(true))))
    }),
    function("internal.member_2", |site, [wanted, collection, ..]| {
        if let Value::Set(_) = collection {
            return Ok(Value::Bool(has(site, collection, wanted)?));
        }
        for (_, value) in if_defined(site.entries(collection))?.into_iter().flatten() {
            site.budget.charge(1)?;
            if site.equal(wanted, value)? {
                return Ok(Value::Bool(true));
            }
        }
        Ok(Value::Bool(false))
    }),
    function("internal.member_3", |site, [key, wanted, collection, _]| {
        let found =
            if_defined(site.get(collection, key))?.filter(|_| collection.members().is_err());
        Ok(Value::Bool(found.map(|value| site.equal(wanted, value)).transpose()? == Some(true)))
    }),
    function("array.concat", |site, [a, b, ..]| {
        site.array(a.list()?.iter().chain(b.list()?.iter()))
    }),
    function("array.reverse", |site, [array, ..]| site.array(array.list()?.iter().rev())),
    function("array.slice", |site, [array, start, end, _]| {
        let list = array.list()?;
        let index = |value: Value<'_>| {
            value.integer::<i64>().map(|it| (it.max(0) as usize).min(list.len()))
        };
        site.array((index(start)?..index(end)?).filter_map(|index| list.get(index)))
    }),
    function("array.flatten", |site, [array, ..]| {
        let list = array.list()?;
        site.budget.charge(list.len())?;
        site.array(list.iter().flat_map(|item| {
            let (inner, alone) =
                item.list().map_or((List::Built(&[]), Some(item)), |inner| (inner, None));
            inner.iter().chain(alone)
        }))
    }),
    function("or", |site, [a, b, ..]| site.set(a.members()?.iter().chain(b.members()?).copied())),
    function("and", |site, [a, b, ..]| members_if(site, a, b, true)),
    function("set_diff", |site, [a, b, ..]| difference(site, a, b)),
    function("union", |site, [sets, ..]| {
        site.budget.charge(sets.members()?.len())?;
        let sets =
            sets.members()?.iter().map(|set| set.members()).collect::<Evaluated<Vec<_>>>()?;
        site.set(sets.into_iter().flatten().copied())
    }),
    function("intersection", |site, [sets, ..]| {
        let first = sets.members()?.first().copied().unwrap_or(Value::Set(&[]));
        sets.members()?.iter().try_fold(first, |common, set| members_if(site, common, *set, true))
    }),
    function("graph.reachable", |site, [graph, starts, ..]| {
        graph.map()?;
        let mut pending = Vec::from_iter(starts.items()?.iter());
        let mut reached = BTreeSet::new();
        while let Some(node) = pending.pop() {
            site.weigh(node, 16)?;
            if let Some(edges) = if_defined(site.get(graph, node))?
                && reached.insert(node)
            {
                let edges = edges.items().unwrap_or(List::Built(&[]));
                site.budget.charge(4 * edges.len())?;
                pending.extend(edges.iter());
            }
        }
        site.set(reached)
    }),
    // Each pair of a path and the value there. The plan iterates over them.
    function("walk", |site, [root, ..]| {
        site.weigh(root, 1)?;
        let mut pairs = Vec::new();
        let mut pending = vec![(List::Built(&[]), root)];
        while let Some((path, value)) = pending.pop() {
            pairs.push(site.array([Value::Array(path), value])?);
            let entries = Vec::from_iter(if_defined(site.entries(value))?.into_iter().flatten());
            for (key, child) in entries.into_iter().rev() {
                pending.push((site.array(path.iter().chain([key]))?.list()?, child));
            }
        }
        site.array(pairs)
    }),
];

fn weighed<'a>(site: &Site<'a>, collection: Value<'a>) -> Evaluated<List<'a>> {
    site.weigh(collection, 1)?;
    collection.items()
}

pub fn has<'a>(site: &Site<'a>, collection: Value<'a>, key: Value<'a>) -> Result<bool, Fault> {
    Ok(if_defined(site.get(collection, key))?.is_some())
}

pub fn difference<'a>(site: &Site<'a>, a: Value<'a>, b: Value<'a>) -> Evaluated<Value<'a>> {
    members_if(site, a, b, false)
}

/// The members of the set `a` that are in the set `b`, or those that are not.
fn members_if<'a>(
    site: &Site<'a>,
    a: Value<'a>,
    b: Value<'a>,
    is_in_b: bool,
) -> Evaluated<Value<'a>> {
    b.members()?;
    let mut kept = Vec::new();
    for member in a.members()? {
        kept.extend((has(site, b, *member)? == is_in_b).then_some(*member));
    }
    site.budget.charge(1 + 4 * kept.len())?;
    Ok(Value::Set(site.arena.alloc_slice_copy(&kept)))
}
