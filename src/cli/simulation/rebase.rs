//! Carries the changes of a decoded object over to its manifest, which so gets no defaults.

use usher_core::json::{Arena, Json, MemberIndex};

/// `written` with the changes that lead from `decoded`, which is what became of it, to `changed`.
pub fn rebase<'a>(
    arena: &'a Arena,
    written: Json<'a>,
    decoded: Json<'a>,
    changed: Json<'a>,
) -> Json<'a> {
    match (decoded, changed) {
        _ if decoded == changed => written,
        (Json::Object(_), Json::Object(_)) => rebase_map(arena, written, decoded, changed),
        (Json::Array(before), Json::Array(after)) if written.items().len() == before.len() => {
            let item = |(index, item): (usize, &Json<'a>)| {
                let origin = origin(before, after, index);
                match origin.and_then(|at| written.items().get(at).zip(before.get(at))) {
                    Some((written, decoded)) => rebase(arena, *written, *decoded, *item),
                    None => *item,
                }
            };
            Json::Array(arena.alloc_slice_fill_iter(after.iter().enumerate().map(item)))
        }
        _ => changed,
    }
}

fn rebase_map<'a>(
    arena: &'a Arena,
    written: Json<'a>,
    decoded: Json<'a>,
    changed: Json<'a>,
) -> Json<'a> {
    let [own, before, after] =
        [written, decoded, changed].map(|map| MemberIndex::new(map.members()));
    let mut members = Vec::new();
    for (key, value) in written.members() {
        let value = match (before.get(key), after.get(key)) {
            (Some(before), Some(after)) => rebase(arena, *value, before, after),
            (Some(_), None) => continue,
            (None, added) => added.unwrap_or(*value),
        };
        members.push((*key, value));
    }
    for (key, value) in changed.members().iter().filter(|(key, _)| own.get(key).is_none()) {
        match before.get(key) {
            Some(default) if default == *value => {}
            Some(default) => members.push((key, rebase(arena, Json::Null, default, *value))),
            None => members.push((key, *value)),
        }
    }
    Json::object(arena, &members)
}

/// The position in `before` of the item that has become the one at `index` of `after`.
fn origin(before: &[Json<'_>], after: &[Json<'_>], index: usize) -> Option<usize> {
    /// An item that has moved further counts as new, which keeps a long list from taking quadratic time.
    const MAX_MOVE: usize = 64;

    let item = *after.get(index)?;
    if before.get(index) == Some(&item) {
        return Some(index);
    }
    let near = || before.iter().enumerate().skip(index.saturating_sub(MAX_MOVE)).take(2 * MAX_MOVE);
    let name = item.get("name");
    let equal = near().find(|(_, old)| **old == item);
    let found = equal.or_else(|| near().find(|(_, old)| name.is_some() && old.get("name") == name));
    found.map(|(at, _)| at).or((before.len() == after.len()).then_some(index))
}
