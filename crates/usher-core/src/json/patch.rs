//! The difference between two values, as RFC 6902 operations.
//!
//! Applied in order to the first value they give exactly the second, and they name nothing that
//! is equal in both.

use std::fmt::Write;

use serde::Serialize;

use super::{Json, Member, MemberIndex, is_same, pointer};

/// One operation of a JSON patch. It serializes as RFC 6902 writes it.
#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum PatchOperation<'a> {
    /// Sets a new key, or inserts an item into a list.
    Add {
        /// A JSON pointer to the new place.
        path: String,
        /// What goes there.
        value: Json<'a>,
    },
    /// Changes a value that exists.
    Replace {
        /// A JSON pointer to the old value.
        path: String,
        /// What takes its place.
        value: Json<'a>,
    },
    /// Deletes a key or an item.
    Remove {
        /// A JSON pointer to it.
        path: String,
    },
}

/// The patch that turns `from` into `to`. It is empty if they are equal.
pub fn diff<'a>(from: Json<'a>, to: Json<'a>) -> Vec<PatchOperation<'a>> {
    let mut differ = Differ { path: String::new(), operations: Vec::new() };
    differ.values(from, to);
    differ.operations
}

struct Differ<'a> {
    path: String,
    operations: Vec<PatchOperation<'a>>,
}

impl<'a> Differ<'a> {
    fn values(&mut self, from: Json<'a>, to: Json<'a>) {
        match (from, to) {
            (Json::Object(from), Json::Object(to)) if !std::ptr::eq(from, to) => {
                self.objects(from, to);
            }
            (Json::Array(from), Json::Array(to)) if !std::ptr::eq(from, to) => {
                self.arrays(from, to)
            }
            _ if from == to => {}
            _ => {
                self.operations.push(PatchOperation::Replace { path: self.path.clone(), value: to })
            }
        }
    }

    /// Compares what stands at the current path on each side, then leaves that path's last step.
    fn child(&mut self, parent: usize, from: Option<Json<'a>>, to: Option<Json<'a>>) {
        match (from, to) {
            (Some(from), Some(to)) => self.values(from, to),
            (None, Some(value)) => {
                self.operations.push(PatchOperation::Add { path: self.path.clone(), value });
            }
            (Some(_), None) => {
                self.operations.push(PatchOperation::Remove { path: self.path.clone() })
            }
            (None, None) => {}
        }
        self.path.truncate(parent);
    }

    fn member(&mut self, key: &str, from: Option<Json<'a>>, to: Option<Json<'a>>) {
        let parent = self.path.len();
        self.path.push('/');
        self.path += &pointer::escape(key);
        self.child(parent, from, to);
    }

    fn item(&mut self, index: usize, from: Option<Json<'a>>, to: Option<Json<'a>>) {
        let parent = self.path.len();
        // Writing to a string cannot fail.
        let _ = write!(self.path, "/{index}");
        self.child(parent, from, to);
    }

    fn objects(&mut self, from: &'a [Member<'a>], to: &'a [Member<'a>]) {
        let old = MemberIndex::new(from);
        let new = MemberIndex::new(to);
        // An edit leaves the other members in their places, where they need not be sought.
        let kept = from.iter().zip(to).take_while(|(a, b)| is_same(a.0, b.0)).count();
        for (key, value) in from.iter().skip(kept).filter(|(key, _)| new.get(key).is_none()) {
            self.member(key, Some(*value), None);
        }
        for (position, (key, value)) in to.iter().enumerate() {
            let before = from.get(position).filter(|_| position < kept && kept == from.len());
            if !before.is_some_and(|(_, before)| before.is(*value)) {
                self.member(key, old.get(key), new.get(key));
            }
        }
    }

    fn arrays(&mut self, from: &'a [Json<'a>], to: &'a [Json<'a>]) {
        let head = from.iter().zip(to).take_while(|(a, b)| a == b).count();
        let from = from.split_at(head).1;
        let to = to.split_at(head).1;
        let tail = from.iter().rev().zip(to.iter().rev()).take_while(|(a, b)| a == b).count();
        let from = from.split_at(from.len() - tail).0;
        let to = to.split_at(to.len() - tail).0;
        let mut from = from;
        let mut to = to;
        let mut index = head;
        while !from.is_empty() || !to.is_empty() {
            let (old, new) = match (from.first(), to.first()) {
                (Some(old), Some(new)) if is_same_item(old, new) => (Some(*old), Some(*new)),
                (Some(old), Some(new)) if comes_up(old, to) => (None, Some(*new)),
                (Some(old), Some(new)) if comes_up(new, from) => (Some(*old), None),
                (old, new) => (old.copied(), new.copied()),
            };
            self.item(index, old, new);
            from = from.split_at(usize::from(old.is_some())).1;
            to = to.split_at(usize::from(new.is_some())).1;
            index += usize::from(new.is_some());
        }
    }
}

/// Whether one is the other, perhaps changed. Most lists of Kubernetes name their items.
fn is_same_item(a: &Json<'_>, b: &Json<'_>) -> bool {
    match (a.get("name"), b.get("name")) {
        (Some(a), Some(b)) => a == b,
        _ => a == b,
    }
}

/// Looking only so far ahead keeps the time linear. Beyond it the patch is longer, never wrong.
fn comes_up(item: &Json<'_>, items: &[Json<'_>]) -> bool {
    items.iter().take(64).any(|other| is_same_item(item, other))
}

#[cfg(test)]
mod tests {
    use super::super::Arena;
    use super::*;
    use crate::testing::{random, yaml};

    #[test]
    fn names_only_what_changed() {
        let arena = Arena::new();
        for (from, to, patch) in [
            ("{a: 1, b: null}", "{b: null, a: 1}", "[]"),
            ("{m: {}}", "{m: {a/b~: 1}}", r#"[{"op":"add","path":"/m/a~1b~0","value":1}]"#),
            ("[a, b]", "[x, a, b]", r#"[{"op":"add","path":"/0","value":"x"}]"#),
            (
                "[{name: a}, {name: b}]",
                "[{name: x}, {name: a, k: 1}]",
                r#"[{"op":"add","path":"/0","value":{"name":"x"}},{"op":"add","path":"/1/k","value":1},{"op":"remove","path":"/2"}]"#,
            ),
            ("[a, b, c]", "[a, c]", r#"[{"op":"remove","path":"/1"}]"#),
            ("[{a: 1}]", "[{a: 2}]", r#"[{"op":"replace","path":"/0/a","value":2}]"#),
        ] {
            let operations = diff(yaml(&arena, from), yaml(&arena, to));
            assert_eq!(serde_json::to_string(&operations).unwrap(), patch);
        }
    }

    #[test]
    fn the_patch_turns_one_value_into_the_other() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..5000 {
            let arena = Arena::new();
            let from = random(&arena, &mut rng, 3);
            let to = random(&arena, &mut rng, 3);
            let patch: json_patch::Patch =
                serde_json::from_value(serde_json::to_value(diff(from, to)).unwrap()).unwrap();
            let mut value = serde_json::to_value(from).unwrap();
            json_patch::patch(&mut value, &patch).unwrap();
            assert_eq!(value, serde_json::to_value(to).unwrap(), "{from} -> {to}");
        }
    }
}
