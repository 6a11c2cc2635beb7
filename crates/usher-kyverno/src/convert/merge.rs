//! `patchStrategicMerge`, as a list of `JSONPatch`.

use usher_expr::merge_keys::Position;
use usher_expr::wildcard::has_wildcard;

use super::cel::{self, Cel, EMPTY_LIST, EMPTY_MAP, FALSE, TRUE, choose, concatenation, literal};
use super::json_patch::{add, add_unless, at_index, below, for_items, remove_if};
use super::pattern::{Member, Part};
use super::scope::Scope;
use super::types::Type;
use super::value::{Missing, Value};
use super::wildcard::Glob;
use super::{BY_HAND, Converted, CornerCase, refuse};
use crate::anchor::Anchor;

const DIRECTIVE: &str = "$patch";

/// Merges the parts of one patch.
pub struct Merger<'m> {
    pub scope: &'m Scope<'m>,
    /// Each element of an enclosing `foreach`, under its list at its index.
    pub elements: &'m [(Cel, Value)],
}

/// What a part of a patch is merged into.
#[derive(Clone)]
pub struct Place<'p> {
    pub value: Value,
    pub path: Cel,
    pub position: Position<'p>,
}

struct Merged {
    patches: Cel,
    /// Whether a conditional anchor leaves the enclosing item alone.
    is_unmet: Cel,
    /// Whether a global anchor leaves the whole object alone.
    is_stopped: Cel,
}

impl From<Cel> for Merged {
    fn from(patches: Cel) -> Self {
        Self { patches, is_unmet: FALSE, is_stopped: FALSE }
    }
}

impl Merged {
    fn add(&mut self, other: Self) {
        self.patches = concatenation([self.patches.clone(), other.patches]);
        self.is_unmet = self.is_unmet.clone() | other.is_unmet;
        self.is_stopped = self.is_stopped.clone() | other.is_stopped;
    }
}

fn is_condition(anchor: Anchor) -> bool {
    matches!(anchor, Anchor::Condition | Anchor::Global)
}

impl Part {
    fn members(&self) -> &[Member] {
        if let Self::Map(members) = self { members } else { &[] }
    }

    fn leaf(&self, key: &str, anchor: Anchor) -> Option<&Value> {
        let member =
            self.members().iter().find(|it| it.key.text() == Some(key) && it.anchor == anchor)?;
        if let Self::Leaf(value) = &member.value { Some(value) } else { None }
    }

    fn directive(&self) -> &str {
        self.leaf(DIRECTIVE, Anchor::None).and_then(|it| it.get.text()).unwrap_or("merge")
    }

    fn adds_directly(&self) -> bool {
        self.members().iter().any(|it| it.anchor == Anchor::AddIfAbsent)
    }

    /// What it makes where there was nothing, if it makes anything.
    fn as_new(&self) -> Option<Cel> {
        match self {
            Self::Leaf(value) => Some(value.whole()).filter(|_| !value.present.is(false)),
            Self::List(items) if items.is_empty() => Some(EMPTY_LIST),
            Self::List(items) => {
                let plain = Vec::from_iter(
                    items
                        .iter()
                        .filter(|it| !it.has_anchor(&is_condition))
                        .filter_map(Self::as_new),
                );
                (!plain.is_empty()).then(|| cel::list(plain))
            }
            Self::Map(_) if self.directive() == "delete" => None,
            Self::Map(members) => {
                let written = members
                    .iter()
                    .filter(|it| !is_condition(it.anchor) && it.key.text() != Some(DIRECTIVE));
                let new = Vec::from_iter(
                    written.filter_map(|it| Some((it.key.clone(), it.value.as_new()?))),
                );
                (members.is_empty() || !new.is_empty()).then(|| cel::map(new))
            }
        }
    }
}

impl Merger<'_> {
    pub fn patches<'p>(&self, patch: &'p Part, place: &Place<'p>) -> Converted<Cel> {
        let Merged { patches, is_unmet, is_stopped } = self.merge(patch, place)?;
        Ok(choose(!is_unmet & !is_stopped, patches, EMPTY_LIST))
    }

    fn merge<'p>(&self, patch: &'p Part, place: &Place<'p>) -> Converted<Merged> {
        match patch {
            Part::Leaf(new) => Ok(leaf(new, place).into()),
            Part::Map(members) => self.map(patch, &Vec::from_iter(members), place),
            Part::List(entries) => self.list(patch, entries, place),
        }
    }

    fn map<'p>(
        &self,
        patch: &'p Part,
        members: &[&'p Member],
        place: &Place<'p>,
    ) -> Converted<Merged> {
        let Place { value, path, position } = place;
        let mut merged =
            Merged::from(patch.as_new().map_or(EMPTY_LIST, |_| {
                add_unless(value.present.clone(), path.clone(), EMPTY_MAP)
            }));
        for Member { anchor, key, value: part } in
            members.iter().filter(|it| it.key.text() != Some(DIRECTIVE))
        {
            let child = Place {
                value: value.member(key, Missing::Null),
                path: below(path, key),
                position: position.below(key.text().unwrap_or_default()),
            };
            if is_condition(*anchor) {
                let matches = if part.adds_directly() {
                    TRUE
                } else {
                    self.scope.compare(part, &child.value.assumed())?.matches()
                };
                let is_unmet = !(child.value.present.clone() & matches);
                merged.add(if *anchor == Anchor::Global {
                    Merged { is_stopped: is_unmet, ..EMPTY_LIST.into() }
                } else {
                    Merged { is_unmet, ..EMPTY_LIST.into() }
                });
            }
            match (anchor, part.as_new()) {
                (Anchor::AddIfAbsent, Some(new)) => {
                    let is_null = if let Part::Leaf(it) = part {
                        !it.present.clone() & literal(it.otherwise.is_none())
                    } else {
                        FALSE
                    };
                    merged.add(add_unless(child.value.present | is_null, child.path, new).into())
                }
                (Anchor::None, _) => merged.add(self.merge(part, &child)?),
                (Anchor::Condition | Anchor::Global, _) if part.adds_directly() => {
                    merged.add(self.merge(part, &child)?)
                }
                (Anchor::AddIfAbsent | Anchor::Condition | Anchor::Global, _) => {}
                _ => return refuse("a patch has an anchor that is only for patterns", BY_HAND),
            }
        }
        let patches = match patch.directive() {
            "delete" => remove_if(value.present.clone(), path.clone()),
            "replace" => add(path.clone(), patch.as_new().unwrap_or(EMPTY_MAP)),
            _ => merged.patches,
        };
        Ok(Merged { patches, ..merged })
    }

    fn list<'p>(
        &self,
        patch: &'p Part,
        entries: &'p [Part],
        place: &Place<'p>,
    ) -> Converted<Merged> {
        let is_directive = |it: &&Part| it.members().len() == 1 && it.directive() != "merge";
        let key = match entries.iter().find(is_directive).map(Part::directive) {
            Some("delete") => {
                return Ok(remove_if(place.value.present.clone(), place.path.clone()).into());
            }
            Some(_) => None,
            None => place.position.keys().and_then(|keys| keys.first().copied()),
        };
        let names_one = |it: &Part| {
            key.and_then(|key| it.leaf(key, Anchor::None))
                .is_some_and(|it| !it.get.text().is_some_and(has_wildcard))
        };
        let is_plain = |it: &&Part| {
            !it.has_anchor(&is_condition)
                && (names_one(it) || !it.has_anchor(&|it| it == Anchor::AddIfAbsent))
        };
        let (plain, anchored): (Vec<_>, Vec<_>) =
            entries.iter().filter(|it| !is_directive(it)).partition(is_plain);
        let mut merged = Merged::from(EMPTY_LIST);
        for entry in &anchored {
            merged.add(self.matching_items(entry, "name", place)?);
        }
        let whole = cel::list(plain.iter().filter_map(|it| it.as_new()));
        merged.add(match key {
            _ if plain.is_empty() && !anchored.is_empty() => return Ok(merged),
            Some(key) => self.joined(&plain, key, place, patch.as_new().is_some())?.into(),
            None => add(place.path.clone(), whole).into(),
        });
        Ok(merged)
    }

    /// Merges `entry` into each item that meets its conditions and has its `key`.
    fn matching_items<'p>(
        &self,
        entry: &'p Part,
        key: &str,
        place: &Place<'p>,
    ) -> Converted<Merged> {
        let list = place.value.or(EMPTY_LIST);
        let named = entry.leaf(key, Anchor::None);
        let picked = named.or(entry.leaf(key, Anchor::Condition));
        let is_element = |(at, element): &&(Cel, Value)| {
            matches!(at, Cel::Index(own, ..) if **own == list)
                && picked.is_some_and(|it| it.get == element.field(key).get)
        };
        let element = self.elements.iter().find(is_element);
        let (index, item) = match element {
            Some((Cel::Index(_, index, _), element)) => (Cel::clone(index), element.clone()),
            _ => (Cel::item(), Value::new(Cel::item(), place.value.of_type.item())),
        };
        let is_key = |it: &&Member| {
            it.key.text() == Some(key) && (it.anchor == Anchor::None || element.is_some())
        };
        let members = Vec::from_iter(entry.members().iter().filter(|it| !is_key(it)));
        let of_item = self.map(
            entry,
            &members,
            &Place {
                value: item.clone(),
                path: at_index(&place.path, index.clone()),
                position: place.position,
            },
        )?;
        if element.is_some() {
            return Ok(Merged::from(choose(!of_item.is_unmet, of_item.patches, EMPTY_LIST)));
        }
        if entry.has_anchor(&|it| it == Anchor::Global) {
            let is_met = list.over("exists", &item.get, !of_item.is_unmet & !of_item.is_stopped);
            return Ok(Merged { is_stopped: !is_met, ..EMPTY_LIST.into() });
        }
        let own = item.field(key);
        let has_key = named.map_or(TRUE, |it| {
            if it.of_type.is_text() {
                Glob::of(it, false).matches(own.get.clone())
            } else {
                own.get.clone().equals(it.get.clone())
            }
        });
        // Variables may repeat a name. An entry without anchors is merged into the first item that has its key.
        let is_first = match named.filter(|_| {
            self.scope.shared.spells(CornerCase::Order)
                && !entry.has_anchor(&|it| it != Anchor::None)
        }) {
            Some(name) => list
                .clone()
                .each("map", |it| Value::new(it, item.of_type.clone()).field(key).or(literal("")))
                .method("indexOf", [name.get.clone()])
                .equals(index.clone()),
            None => TRUE,
        };
        let removes = entry.directive() == "delete";
        Ok(for_items(
            self.scope.shared,
            list,
            [&index, &item.get],
            own.present & has_key & is_first & !of_item.is_unmet,
            of_item.patches,
            removes,
        )
        .into())
    }

    /// Merges each entry into the item with its key. A new one goes after the entry before it, and the first to the front.
    fn joined<'p>(
        &self,
        entries: &[&'p Part],
        key: &str,
        place: &Place<'p>,
        adds: bool,
    ) -> Converted<Cel> {
        let list = place.value.or(EMPTY_LIST);
        let key_of =
            |item: Cel| Value::new(item, place.value.of_type.item()).field(key).or(literal(""));
        let mut changes = vec![if adds {
            add_unless(place.value.present.clone(), place.path.clone(), EMPTY_LIST)
        } else {
            EMPTY_LIST
        }];
        let mut insertions = Vec::new();
        let mut earlier = Vec::new();
        for entry in entries {
            let Some(name) = entry.leaf(key, Anchor::None) else {
                return refuse(format!("an item of a patch has no {key}"), "Give it one.");
            };
            changes.push(self.matching_items(entry, key, place)?.patches);
            let is_element = self.elements.iter().any(|(at, it)| {
                matches!(at, Cel::Index(own, ..) if **own == list) && it.field(key).get == name.get
            });
            let exists = literal(is_element)
                | list.clone().each("exists", |it| key_of(it).equals(name.get.clone()));
            let position = if earlier.is_empty() {
                literal(0)
            } else {
                Cel::Chain("+", vec![Cel::List(earlier.clone()).method("max", []), literal(1)])
            };
            insertions.extend(
                entry.as_new().map(|new| add_unless(exists, at_index(&place.path, position), new)),
            );
            earlier.extend(
                self.scope.shared.spells(CornerCase::Order).then(|| {
                    list.clone().each("map", key_of).method("indexOf", [name.get.clone()])
                }),
            );
        }
        Ok(concatenation(changes.into_iter().chain(insertions.into_iter().rev())))
    }
}

fn leaf(new: &Value, Place { value: old, path, .. }: &Place<'_>) -> Cel {
    let set = match (&new.of_type, &old.of_type) {
        (Type::Map(_) | Type::Record(..), _) => {
            let each = new.get.clone().each("map", |key| {
                match add(below(path, &key), new.get.clone().at(key, false)) {
                    Cel::List(mut only) => only.swap_remove(0),
                    other => other,
                }
            });
            concatenation([add_unless(old.present.clone(), path.clone(), EMPTY_MAP), each])
        }
        (Type::Bool | Type::Int | Type::Float, Type::Text(_)) => add(
            path.clone(),
            choose(old.present.clone(), new.as_text().dynamic(), new.get.clone().dynamic()),
        ),
        _ if new.otherwise.is_some() => return add(path.clone(), new.whole()),
        _ => add(path.clone(), new.get.clone()),
    };
    choose(new.present.clone(), set, remove_if(old.present.clone(), path.clone()))
}
