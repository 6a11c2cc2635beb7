//! JSON pointers, RFC 6901.

use std::borrow::Cow;

use super::{Json, MemberIndex};

/// A key as one step of a pointer: `~` becomes `~0`, and `/` becomes `~1`.
pub fn escape(key: &str) -> Cow<'_, str> {
    let is_plain = !key.bytes().any(|byte| matches!(byte, b'~' | b'/'));
    if is_plain { key.into() } else { key.replace('~', "~0").replace('/', "~1").into() }
}

/// The key that one step of a pointer stands for.
pub fn unescape(step: &str) -> Cow<'_, str> {
    if step.contains('~') { step.replace("~1", "/").replace("~0", "~").into() } else { step.into() }
}

/// Null where there is nothing.
pub fn resolve<'a>(root: Json<'a>, pointer: &str) -> Json<'a> {
    pointer.split('/').skip(1).fold(root, |parent, step| match parent {
        Json::Array(items) => {
            step.parse().ok().and_then(|index: usize| items.get(index)).copied().unwrap_or_default()
        }
        _ => parent.at(&unescape(step)),
    })
}

/// The first `limit` places where `new` differs from `old`, each with its new value. A list is one
/// value, and null stands for absent.
pub fn changes<'a>(
    [old, new]: [Json<'a>; 2],
    limit: usize,
    is_ignored: fn(&str) -> bool,
) -> Vec<(String, Json<'a>)> {
    let mut found = Vec::new();
    let mut open = vec![(String::new(), old, new)];
    while let Some((path, old, new)) = open.pop().filter(|_| found.len() < limit) {
        if is_ignored(&path) || old == new {
            continue;
        }
        if [old, new].iter().any(|side| !matches!(side, Json::Object(_) | Json::Null)) {
            found.push((path, new));
            continue;
        }
        let [before, after] = [old, new].map(|side| MemberIndex::new(side.members()));
        let removed = old.members().iter().filter(|(key, _)| after.get(key).is_none());
        for (key, _) in new.members().iter().chain(removed).rev() {
            let [old, new] = [&before, &after].map(|side| side.get(key).unwrap_or_default());
            open.push((format!("{path}/{}", escape(key)), old, new));
        }
    }
    found
}
