//! All objects of one kind, for policies that search them, and the indexes that keep a search short.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Bound;
use std::sync::{Arc, Weak};

use super::json::{Json, OwnedJson};
use super::text::digest;

/// The keys of an object. Nothing if they cannot be told, and then every search finds it.
type KeysOf = dyn Fn(Json<'_>) -> Option<Vec<u64>> + Send + Sync;

/// A way to file objects. Whoever has built an index by it drops that when the last `Arc` of it goes.
pub struct Index {
    /// It must give the same for the same object.
    pub keys_of: Box<KeysOf>,
    /// The same in each process that has compiled the same policy.
    pub fingerprint: u64,
}

impl PartialEq for Index {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Index {}

impl Hash for Index {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fingerprint.hash(state);
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "index {:016x}", self.fingerprint)
    }
}

/// Selects objects of one kind. An answer has all that it selects, and may have more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SyncedQuery<'n> {
    /// Such as `apps/v1`.
    pub api_version: &'n str,
    /// Such as `Deployment`.
    pub kind: &'n str,
    /// Absent for any, and empty for the objects that have none.
    pub namespace: Option<&'n str>,
    /// Absent for any.
    pub name: Option<&'n str>,
    /// Only the objects that this index files under one of these keys.
    pub search: Option<(&'n Arc<Index>, &'n [u64])>,
}

/// Decision logs hold it as the key of an answer, so it must not change.
impl fmt::Display for SyncedQuery<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [namespace, name] = [self.namespace, self.name].map(|it| it.unwrap_or("*"));
        write!(f, "synced {} {} {namespace}/{name}", self.api_version, self.kind)?;
        self.search.map_or(Ok(()), |(index, keys)| {
            let all = keys.iter().chain([&index.fingerprint]).flat_map(|it| it.to_le_bytes());
            write!(f, " by {:016x}", digest(&Vec::from_iter(all)))
        })
    }
}

/// `namespace/name`, also where the namespace is empty.
type Place = Arc<str>;
/// Each key with each object that has it. An absent key stands for all.
type Entries = BTreeSet<(Option<u64>, Place)>;

/// The objects of one kind, with indexes.
#[derive(Clone, Default)]
pub struct SyncedObjects {
    objects: BTreeMap<Place, Arc<OwnedJson>>,
    indexes: Vec<(Weak<Index>, Entries)>,
}

fn place_of(object: Json<'_>) -> Place {
    let metadata = object.at("metadata");
    format!("{}/{}", metadata.at("namespace").text(), metadata.at("name").text()).into()
}

fn entries_of(index: &Index, place: &Place, object: &OwnedJson) -> Vec<(Option<u64>, Place)> {
    match (index.keys_of)(object.get()) {
        Some(keys) => keys.into_iter().map(|key| (Some(key), Arc::clone(place))).collect(),
        None => vec![(None, Arc::clone(place))],
    }
}

impl SyncedObjects {
    /// Gives the object that `object` takes the place of.
    pub fn insert(&mut self, object: Json<'_>) -> Option<Arc<OwnedJson>> {
        let replaced = self.remove(object);
        let (place, object) = (place_of(object), OwnedJson::new(object));
        for (index, entries) in &mut self.indexes {
            entries.extend(index.upgrade().iter().flat_map(|it| entries_of(it, &place, &object)));
        }
        self.objects.insert(place, object.into());
        replaced
    }

    /// Takes out the object that has the namespace and the name of `object`.
    pub fn remove(&mut self, object: Json<'_>) -> Option<Arc<OwnedJson>> {
        let place = place_of(object);
        let removed = self.objects.remove(&place)?;
        self.indexes.retain_mut(|(index, entries)| {
            let Some(index) = index.upgrade() else { return false };
            entries_of(&index, &place, &removed).iter().for_each(|it| _ = entries.remove(it));
            true
        });
        Some(removed)
    }

    fn entries(&self, index: &Arc<Index>) -> Option<&Entries> {
        let found = self.indexes.iter().find(|(known, _)| known.as_ptr() == Arc::as_ptr(index));
        found.map(|(_, entries)| entries)
    }

    /// Whether a search by `index` is answered without a pass over all objects.
    pub fn has_index(&self, index: &Arc<Index>) -> bool {
        self.entries(index).is_some()
    }

    /// Files all objects by `index`, now and from now on. False if they are filed by it already.
    pub fn add_index(&mut self, index: &Arc<Index>) -> bool {
        if self.has_index(index) {
            return false;
        }
        self.indexes.retain(|(index, _)| index.strong_count() > 0);
        let entries = self.objects.iter().flat_map(|(place, it)| entries_of(index, place, it));
        self.indexes.push((Arc::downgrade(index), entries.collect()));
        true
    }

    /// The answer to `query`, whatever its kind, in the order of a list.
    pub fn select(&self, query: &SyncedQuery<'_>) -> Vec<Json<'_>> {
        let start = query.namespace.map(|it| format!("{it}/")).unwrap_or_default();
        let end = query.name.map(|it| format!("/{it}")).unwrap_or_default();
        let indexed = query.search.and_then(|(index, keys)| Some((self.entries(index)?, keys)));
        let found: Vec<_> = match (query.namespace.zip(query.name), indexed) {
            (Some((_, name)), _) => Vec::from_iter(self.objects.get(&*(start + name))),
            (None, Some((entries, keys))) => {
                let filed_under = |key| {
                    let from = entries.range((key, Place::default())..);
                    from.take_while(move |(own, _)| *own == key).map(|(_, place)| place)
                };
                let places = keys.iter().copied().map(Some).chain([None]).flat_map(filed_under);
                let places = places.filter(|it| it.starts_with(&start) && it.ends_with(&end));
                BTreeSet::from_iter(places)
                    .into_iter()
                    .filter_map(|it| self.objects.get(it))
                    .collect()
            }
            (None, None) => {
                let from =
                    self.objects.range::<str, _>((Bound::Included(&*start), Bound::Unbounded));
                let within = from.take_while(|(place, _)| place.starts_with(&start));
                within.filter(|(place, _)| place.ends_with(&end)).map(|(_, it)| it).collect()
            }
        };
        found.into_iter().map(|object| object.get()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::Arena;
    use crate::testing::yaml;

    #[test]
    fn an_index_follows_each_change_and_a_search_without_it_gives_all() {
        let arena = Arena::new();
        let object = |namespace: &str, name: &str, key: &str| {
            yaml(
                &arena,
                &format!("{{metadata: {{namespace: {namespace}, name: {name}}}, key: {key}}}"),
            )
        };
        let keys_of = |object: Json<'_>| match object.at("key") {
            Json::Int(key) => Some(vec![key.unsigned_abs()]),
            _ => None,
        };
        let index = Arc::new(Index { keys_of: Box::new(keys_of), fingerprint: 0 });
        let names = |all: &SyncedObjects, namespace, name| {
            let search = Some((&index, &[1][..]));
            let found =
                all.select(&SyncedQuery { api_version: "", kind: "", namespace, name, search });
            String::from_iter(found.iter().map(|it| it.at_path(&["metadata", "name"]).text()))
        };
        let mut all = SyncedObjects::default();
        for (namespace, name, key) in
            [("a", "p", "1"), ("a", "q", "2"), ("ab", "r", "1"), ("b", "s", "x")]
        {
            all.insert(object(namespace, name, key));
        }
        assert_eq!([names(&all, None, None), names(&all, Some("a"), None)], ["pqrs", "pq"]);
        assert!(all.add_index(&index) && !all.add_index(&index));
        assert_eq!([names(&all, None, None), names(&all, Some("a"), None)], ["prs", "p"]);
        all.insert(object("a", "p", "2"));
        all.insert(object("a", "q", "1"));
        all.remove(object("b", "s", "1"));
        assert_eq!([names(&all, None, None), names(&all, None, Some("r"))], ["qr", "r"]);
        assert_eq!(names(&all, Some("a"), Some("p")), "p");
    }
}
