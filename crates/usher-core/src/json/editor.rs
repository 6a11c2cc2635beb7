//! Changes many members of one map, in time that grows with the sum of the two counts.

use foldhash::{HashMap, HashSet};

use super::{Arena, Json, Member, is_same};

/// Up to this many changes, a scan for each beats hashing all keys.
const SCAN_LIMIT: usize = 16;

/// A map that is being changed. It is copied once, at the first change, and keeps its order.
pub struct MapEditor<'a> {
    arena: &'a Arena,
    original: &'a [Member<'a>],
    copy: Option<bumpalo::collections::Vec<'a, Member<'a>>>,
    /// The number of changes that are expected.
    changes: usize,
    /// Only for many changes.
    positions: Option<HashMap<&'a str, usize>>,
    removed: Option<HashSet<&'a str>>,
}

impl<'a> MapEditor<'a> {
    /// Any value but a map counts as an empty one.
    pub fn new(arena: &'a Arena, map: Json<'a>, changes: usize) -> Self {
        let original = map.members();
        let positions = (changes > SCAN_LIMIT)
            .then(|| original.iter().enumerate().map(|(at, (key, _))| (*key, at)).collect());
        Self { arena, original, copy: None, changes, positions, removed: None }
    }

    fn members(&self) -> &[Member<'a>] {
        self.copy.as_deref().unwrap_or(self.original)
    }

    fn position(&self, key: &str) -> Option<usize> {
        match &self.positions {
            Some(positions) => positions.get(key).copied(),
            None => self.members().iter().rposition(|(name, _)| is_same(name, key)),
        }
    }

    fn copy(&mut self) -> &mut bumpalo::collections::Vec<'a, Member<'a>> {
        self.copy.get_or_insert_with(|| {
            let room = self.original.len() + self.changes;
            let mut copy = bumpalo::collections::Vec::with_capacity_in(room, self.arena);
            copy.extend_from_slice_copy(self.original);
            copy
        })
    }

    /// The value under `key`, with the edits so far.
    pub fn get(&self, key: &str) -> Option<Json<'a>> {
        if self.removed.as_ref().is_some_and(|removed| removed.contains(key)) {
            return None;
        }
        self.members().get(self.position(key)?).map(|(_, value)| *value)
    }

    /// In place if the key exists, and last if not.
    pub fn set(&mut self, key: &'a str, value: Json<'a>) {
        if let Some(removed) = &mut self.removed {
            removed.remove(key);
        }
        let end = self.members().len();
        let position = self.position(key).unwrap_or(end);
        if let Some(member) = self.copy().get_mut(position) {
            *member = (key, value);
            return;
        }
        self.copy().push((key, value));
        if let Some(positions) = &mut self.positions {
            positions.insert(key, end);
        }
    }

    /// Leaves `key` out of the result.
    pub fn remove(&mut self, key: &'a str) {
        self.removed.get_or_insert_default().insert(key);
    }

    /// The edited map. Without any edit it is the original, not a copy.
    pub fn finish(mut self) -> Json<'a> {
        if let Some(removed) = self.removed.take() {
            self.copy().retain(|(key, _)| !removed.contains(key));
        }
        Json::Object(self.copy.map_or(self.original, |copy| copy.into_bump_slice()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn edits_keep_the_order_with_and_without_an_index() {
        let arena = Arena::new();
        for changes in [1, 100] {
            let mut editor = MapEditor::new(&arena, yaml(&arena, "{a: 1, b: 2, c: 3}"), changes);
            editor.set("d", Json::Int(0));
            editor.set("d", Json::Int(4));
            editor.remove("b");
            editor.remove("a");
            editor.set("a", Json::Int(5));
            assert_eq!([editor.get("b"), editor.get("c")], [None, Some(Json::Int(3))]);
            assert_eq!(editor.finish().to_string(), r#"{"a":5,"c":3,"d":4}"#);
        }
    }

    /// A copy or a scan for each key would take hours.
    #[test]
    fn very_many_keys_are_set_in_one_pass() {
        let arena = Arena::new();
        let mut editor = MapEditor::new(&arena, Json::Null, 500_000);
        for index in 0..500_000 {
            editor.set(arena.alloc_str(&index.to_string()), Json::Null);
        }
        assert_eq!(editor.finish().members().len(), 500_000);
    }
}
