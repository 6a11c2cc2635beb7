//! Merges an apply configuration into an object, as server-side apply does: maps by key, lists by
//! their merge keys, and nothing is removed.
//!
//! The keys of a built-in kind are known. Those of a custom kind come from its definition.

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::lookup::LookupQuery;
use usher_core::program::Context;

use super::Atomics;
use crate::merge_keys::Position;

/// The maps and structs of built-in kinds that merge only as a whole.
const ATOMIC_MAPS: [&str; 12] = [
    "configMapKeyRef",
    "fieldRef",
    "labelSelector",
    "namespaceSelector",
    "nodeSelector",
    "objectSelector",
    "podSelector",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "resourceFieldRef",
    "roleRef",
    "secretKeyRef",
    "selector",
];

#[derive(Clone, Copy)]
enum Shape<'a> {
    BuiltIn(Position<'a>),
    /// A part of an OpenAPI schema; null where there is none.
    Custom(Json<'a>),
}

impl<'a> Shape<'a> {
    fn below(self, key: &'a str) -> Self {
        match self {
            Self::BuiltIn(position) => Self::BuiltIn(position.below(key)),
            Self::Custom(schema) => Self::Custom(
                schema.at("properties").get(key).unwrap_or(schema.at("additionalProperties")),
            ),
        }
    }

    fn item(self) -> Self {
        if let Self::Custom(schema) = self { Self::Custom(schema.at("items")) } else { self }
    }

    /// The keys of a list; none for a set. Absent for an atomic one.
    fn keys(self) -> Option<Vec<&'a str>> {
        match self {
            Self::BuiltIn(position) => position
                .keys()
                .or((position.field() == "claims").then_some(&["name"]))
                .map(<[_]>::to_vec),
            Self::Custom(schema) => {
                matches!(schema.at("x-kubernetes-list-type").text(), "map" | "set").then(|| {
                    schema
                        .at("x-kubernetes-list-map-keys")
                        .items()
                        .iter()
                        .map(|key| key.text())
                        .collect()
                })
            }
        }
    }

    fn is_atomic_map(self) -> bool {
        match self {
            Self::BuiltIn(position) => ATOMIC_MAPS.contains(&position.field()),
            Self::Custom(schema) => schema.at("x-kubernetes-map-type").text() == "atomic",
        }
    }
}

/// What stands below the keys `within` of `object`, with `change` merged in.
pub fn merge<'a>(
    cx: &Context<'a>,
    change: Json<'a>,
    object: Json<'a>,
    within: &[&'a str],
    atomics: Atomics,
) -> Result<Result<Json<'a>, String>, Halt> {
    let position = Position::default().entering(object);
    let mut shape = Shape::BuiltIn(position);
    if !position.is_built_in() {
        let resource = cx.request.resource;
        let name = &format!("{}.{}", resource.name, resource.group);
        let versions = match cx.lookup.get(&LookupQuery::definition(name))? {
            Ok(definition) => definition.at_path(&["spec", "versions"]).items(),
            Err(cause) => return Ok(Err(format!("the schema of {name} is not known: {cause}"))),
        };
        let version = versions.iter().find(|version| version.at("name").text() == resource.version);
        shape = Shape::Custom(
            version.map_or(Json::Null, |version| version.at_path(&["schema", "openAPIV3Schema"])),
        );
    }
    let mut merger = Merger { cx, path: Vec::new(), atomic: Vec::new(), mistake: None };
    let merged = merger.value(
        change,
        object.at_path(within),
        within.iter().fold(shape, |shape, key| shape.below(key)),
    )?;
    Ok(match merger.mistake {
        Some(cause) => Err(cause),
        None if atomics == Atomics::Refused && !merger.atomic.is_empty() => Err(format!(
            "invalid ApplyConfiguration: may not mutate atomic arrays, maps or structs: {}",
            merger.atomic.join(", ")
        )),
        None => Ok(merged),
    })
}

struct Merger<'m, 'a> {
    cx: &'m Context<'a>,
    path: Vec<&'a str>,
    /// The paths of the atomic values that were set.
    atomic: Vec<String>,
    mistake: Option<String>,
}

impl<'a> Merger<'_, 'a> {
    fn here(&self) -> String {
        self.path.iter().flat_map(|key| [".", key]).collect()
    }

    fn value(
        &mut self,
        change: Json<'a>,
        mut target: Json<'a>,
        shape: Shape<'a>,
    ) -> Result<Json<'a>, Halt> {
        self.cx.budget.charge(8 * (1 + change.members().len()) * (1 + target.members().len()))?;
        match (change, shape.keys()) {
            (Json::Null, _) => Ok(target),
            (Json::Object(members), _) if !shape.is_atomic_map() => {
                for (key, value) in members {
                    // Every kind has the same metadata, which a definition does not describe.
                    let below = if self.path.is_empty() && *key == "metadata" {
                        Shape::BuiltIn(Position::metadata())
                    } else {
                        shape.below(key)
                    };
                    self.path.push(key);
                    let merged = self.value(*value, target.at(key), below)?;
                    self.path.pop();
                    if merged != target.at(key) {
                        target = target.with(self.cx.arena, key, merged);
                    }
                }
                Ok(if matches!(target, Json::Object(_)) { target } else { Json::Object(&[]) })
            }
            (Json::Array(entries), Some(keys)) => self.list(entries, target, &keys, shape.item()),
            (Json::Object(_) | Json::Array(_), _) => {
                self.atomic.push(self.here());
                Ok(change)
            }
            _ => Ok(change),
        }
    }

    /// The entries come out in their own order. An item that none names stays before the named
    /// item that followed it, and a new one goes before the next entry that the list has already.
    fn list(
        &mut self,
        entries: &[Json<'a>],
        target: Json<'a>,
        keys: &[&str],
        shape: Shape<'a>,
    ) -> Result<Json<'a>, Halt> {
        let old = target.items();
        self.cx.budget.charge(8 * (1 + entries.len()) * (old.len() + entries.len()))?;
        self.check_keys(entries, keys);
        let is_named = |item: &Json<'a>| entries.iter().any(|it| is_same_item(*it, *item, keys));
        let matching = |entry: &Json<'a>| {
            let entry = *entry;
            old.iter().enumerate().filter(move |(_, item)| is_same_item(entry, **item, keys))
        };
        let mut items = Vec::with_capacity(old.len() + entries.len());
        let mut passed = 0;
        for (index, entry) in entries.iter().enumerate() {
            let next_known = entries.iter().skip(index).find(|it| matching(it).next().is_some());
            let ahead = next_known.and_then(|it| matching(it).find(|(at, _)| *at >= passed));
            let end = ahead.map_or(old.len(), |(at, _)| at);
            items.extend(old.iter().take(end).skip(passed).filter(|item| !is_named(item)));
            passed = end;
            // Items with the same keys give way to the entry.
            let mut same = matching(entry).map(|(_, item)| *item);
            let existing = same.next().filter(|_| same.next().is_none());
            items.push(self.value(*entry, existing.unwrap_or_default(), shape)?);
        }
        items.extend(old.iter().skip(passed).filter(|item| !is_named(item)));
        Ok(if items == old { target } else { Json::array(self.cx.arena, &items) })
    }

    fn check_keys(&mut self, entries: &[Json<'a>], keys: &[&str]) {
        for (index, entry) in entries.iter().enumerate() {
            if let Some(key) = keys.first().filter(|key| entry.at(key).is_null()) {
                self.mistake = Some(format!(
                    "{}: associative list with keys has an element that omits key field {key:?}",
                    self.here()
                ));
            } else if entries.iter().take(index).any(|it| is_same_item(*it, *entry, keys)) {
                self.mistake = Some(format!("{}: duplicate entries for key", self.here()));
            }
        }
    }
}

/// Whether two items of a list have the same `keys`, or are equal if the list is a set.
fn is_same_item<'a>(a: Json<'a>, b: Json<'a>, keys: &[&str]) -> bool {
    let key_of = |item: Json<'a>, key: &str| {
        item.get(key).unwrap_or(if key == "protocol" { Json::String("TCP") } else { Json::Null })
    };
    if keys.is_empty() { a == b } else { keys.iter().all(|key| key_of(a, key) == key_of(b, key)) }
}
