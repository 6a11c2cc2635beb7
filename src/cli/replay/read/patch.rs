//! Applies the patches that logs hold: those of webhooks, and the bodies of PATCH requests.

use usher_core::budget::Budget;
use usher_core::json::{Arena, Json};
use usher_expr::json_patch::{Leniency, Patcher};
use usher_expr::merge_keys::Position;

/// Nothing if one of them does not apply.
pub fn apply_operations<'a>(
    arena: &'a Arena,
    object: Json<'a>,
    operations: &[Json<'a>],
) -> Option<Json<'a>> {
    if operations.is_empty() {
        return Some(object);
    }
    let budget = arena.alloc(Budget::offline().watching(arena));
    let patcher = Patcher { leniency: Leniency::Strict, arena, budget };
    operations.iter().try_fold(object, |object, operation| patcher.apply(object, *operation).ok())
}

/// An audit log does not say which type a patch has. A list is a JSON patch, and a map is taken to
/// be what kubectl sends by default: a strategic merge for a built-in kind, else a JSON merge.
pub fn apply_body<'a>(arena: &'a Arena, old: Json<'a>, body: Json<'a>) -> Option<Json<'a>> {
    match body {
        Json::Array(operations) => apply_operations(arena, old, operations),
        Json::Object(_) => {
            let merger = Merger { arena, budget: Budget::offline().watching(arena) };
            merger.merge(Position::default().entering(old), old, body)
        }
        _ => None,
    }
}

struct Merger<'a> {
    arena: &'a Arena,
    budget: Budget<'a>,
}

impl<'a> Merger<'a> {
    /// Nothing if it is past the budget.
    fn merge(&self, at: Position<'a>, old: Json<'a>, patch: Json<'a>) -> Option<Json<'a>> {
        match (patch, at.keys()) {
            (Json::Object(_), _) => self.maps(at, old, patch),
            (Json::Array(items), Some(keys)) => self.lists(at, keys.first().copied(), old, items),
            _ => Some(patch),
        }
    }

    fn maps(&self, at: Position<'a>, old: Json<'a>, patch: Json<'a>) -> Option<Json<'a>> {
        let arena = self.arena;
        let is_strategic = at.is_built_in();
        let mut members = old.members().to_vec();
        if is_strategic {
            match patch.at("$patch").text() {
                "delete" => return Some(Json::Null),
                "replace" => members.clear(),
                _ => {}
            }
            if let Json::Array(kept) = patch.at("$retainKeys") {
                self.budget.charge(members.len() * kept.len()).ok()?;
                members.retain(|(key, _)| kept.contains(&Json::String(key)));
            }
        }
        for &(key, value) in patch.members() {
            self.budget.charge(members.len()).ok()?;
            let directive = key.strip_prefix('$').filter(|_| is_strategic);
            let shortened = directive.and_then(|it| it.strip_prefix("deleteFromPrimitiveList/"));
            if directive.is_some() && shortened.is_none() {
                continue;
            }
            let key = shortened.unwrap_or(key);
            let known = members.iter_mut().find(|(name, _)| *name == key);
            let before = known.as_ref().map_or(Json::Null, |(_, value)| *value);
            let after = if shortened.is_some() {
                self.budget.charge(before.items().len() * value.items().len()).ok()?;
                let kept = before.items().iter().filter(|item| !value.items().contains(item));
                Json::array(arena, &Vec::from_iter(kept.copied()))
            } else {
                self.merge(at.below(key), before, value)?
            };
            match known {
                Some((_, value)) => *value = after,
                None => members.push((key, after)),
            }
        }
        members.retain(|(_, value)| !value.is_null());
        Some(Json::object(arena, &members))
    }

    /// Without a `key`, the list is a set of plain values.
    fn lists(
        &self,
        at: Position<'a>,
        key: Option<&str>,
        old: Json<'a>,
        patch: &[Json<'a>],
    ) -> Option<Json<'a>> {
        let replaces =
            |item: &Json<'_>| matches!(item.members(), [("$patch", Json::String("replace"))]);
        let mut items = if patch.iter().any(replaces) { Vec::new() } else { old.items().to_vec() };
        let identity = |item: Json<'a>| key.map_or(item, |key| item.at(key));
        for &item in patch.iter().filter(|item| !replaces(item)) {
            self.budget.charge(items.len()).ok()?;
            match items.iter_mut().find(|known| identity(**known) == identity(item)) {
                Some(known) => *known = self.merge(at, *known, item)?,
                None => items.push(self.merge(at, Json::Null, item)?),
            }
        }
        items.retain(|item| !item.is_null());
        Some(Json::array(self.arena, &items))
    }
}

#[cfg(test)]
mod tests {
    use usher_core::testing::yaml;

    use super::*;

    #[test]
    fn a_body_is_applied_as_its_shape_and_the_kind_suggest() {
        let pod = "apiVersion: v1, kind: Pod";
        let custom = "apiVersion: a.test/v1, kind: Pod";
        let two = "spec: {containers: [{name: a, image: x}, {name: b}]}";
        for (kind, old, body, new) in [
            (
                pod,
                two,
                "{spec: {$setElementOrder/containers: [], containers: [{name: a, image: z}]}}",
                "spec: {containers: [{name: a, image: z}, {name: b}]}",
            ),
            (
                pod,
                two,
                "{spec: {containers: [{name: a, $patch: delete}]}}",
                "spec: {containers: [{name: b}]}",
            ),
            (
                pod,
                two,
                "{spec: {containers: [{name: c}, {$patch: replace}]}}",
                "spec: {containers: [{name: c}]}",
            ),
            (custom, two, "{spec: {containers: [{name: c}]}}", "spec: {containers: [{name: c}]}"),
            (
                pod,
                "metadata: {finalizers: [a, b], labels: {k: v}}",
                "{metadata: {$deleteFromPrimitiveList/finalizers: [a], finalizers: [c], labels: null}}",
                "metadata: {finalizers: [b, c]}",
            ),
            (
                pod,
                "spec: {a: 1, b: 2}",
                "{spec: {$retainKeys: [b, c], c: 3}}",
                "spec: {b: 2, c: 3}",
            ),
            (custom, "spec: {a: 1}", "[{op: replace, path: /spec/a, value: 2}]", "spec: {a: 2}"),
        ] {
            let arena = Arena::new();
            let [old, new] = [old, new].map(|fields| format!("{{{kind}, {fields}}}"));
            let patched = apply_body(&arena, yaml(&arena, &old), yaml(&arena, body));
            assert_eq!(patched, Some(yaml(&arena, &new)), "{body}");
        }
    }
}
