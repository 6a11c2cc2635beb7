//! The compiled policies of one watched kind.
//!
//! A relist takes effect whole when it ends; until then the policies of the last one stay.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use foldhash::HashMap;
use serde_json::json;
use usher_core::compile_budget;
use usher_core::json::{Json, OwnedJson};
use usher_core::manifest::Document;
use usher_core::policy::Policy;
use usher_core::profile::UNREPORTED;
use usher_core::reference::Reference;

use super::{MemoryLeft, Registry};

/// A status may weigh this much more than the rules that it repeats. usher writes none that is larger.
const STATUS_BYTES: usize = 256 << 10;

#[derive(Default)]
struct Policies {
    /// By `namespace/name`.
    by_key: HashMap<Box<str>, Arc<StoredPolicy>>,
    /// The memory that those of each namespace take.
    bytes: HashMap<Arc<str>, usize>,
}

impl Policies {
    fn insert(&mut self, key: Box<str>, stored: StoredPolicy) {
        self.remove(&key);
        *self.bytes.entry(Arc::clone(&stored.policy.id.namespace)).or_default() +=
            stored.policy.bytes;
        self.by_key.insert(key, Arc::new(stored));
    }

    fn remove(&mut self, key: &str) -> bool {
        let Some(removed) = self.by_key.remove(key) else { return false };
        let Policy { id, bytes, .. } = &*removed.policy;
        match self.bytes.get_mut(&id.namespace) {
            Some(total) if *total > *bytes => *total -= bytes,
            _ => drop(self.bytes.remove(&id.namespace)),
        }
        true
    }
}

/// A policy of the cluster, with what it takes to write its status.
pub struct StoredPolicy {
    pub policy: Arc<Policy>,
    /// Of what was compiled.
    hash: u64,
    pub uid: Box<str>,
    pub api_version: Box<str>,
    pub generation: i64,
    /// They grow with every write. Zero for one that is no number.
    pub resource_version: u64,
    /// Its status, less the fields of the summary, if it has any.
    pub status: Option<OwnedJson>,
    /// The fields of the status that follow from the policy alone, unless it has them already.
    pub summary: Option<serde_json::Value>,
}

impl StoredPolicy {
    /// Whether it is not loaded because the policies of its namespace are at their limit.
    pub fn lacks_room(&self) -> bool {
        self.policy.past_limit.is_some_and(|limit| limit.is_of_namespace)
    }

    pub fn reference(&self) -> Reference {
        let id = &self.policy.id;
        let [api_version, kind, namespace, name, uid] =
            [&*self.api_version, &id.kind, &id.namespace, &id.name, &self.uid].map(str::to_owned);
        Reference { api_version, kind, namespace, name, uid }
    }
}

/// The compiled policies of one watched kind.
pub struct PolicyCache {
    dialects: Registry,
    /// Absent until the first list has ended.
    current: Option<Policies>,
    relist: Option<Policies>,
    hasher: RandomState,
}

fn key(object: Json<'_>) -> Box<str> {
    let document = Document::unplaced(object);
    format!("{}/{}", document.namespace(), document.name()).into()
}

impl PolicyCache {
    /// One that has seen no list yet.
    pub fn new(dialects: Registry) -> Self {
        Self { dialects, current: None, relist: None, hasher: RandomState::new() }
    }

    pub fn stored(&self) -> Option<impl Iterator<Item = &Arc<StoredPolicy>>> {
        Some(self.current.as_ref()?.by_key.values())
    }

    /// The memory that the policies of a namespace take. During a relist, those that it has given.
    pub fn bytes_in(&self, namespace: &str) -> usize {
        let policies = self.relist.as_ref().or(self.current.as_ref());
        policies.and_then(|policies| policies.bytes.get(namespace)).copied().unwrap_or(0)
    }

    /// The part of that which the stored version of `object` takes.
    pub fn bytes_of(&self, object: Json<'_>) -> usize {
        let policies = self.relist.as_ref().or(self.current.as_ref());
        let stored = policies.and_then(|policies| policies.by_key.get(&key(object)));
        stored.map_or(0, |stored| stored.policy.bytes)
    }

    pub fn is_relisting(&self) -> bool {
        self.relist.is_some()
    }

    pub fn start_relist(&mut self) {
        self.relist = Some(Policies::default());
    }

    pub fn end_relist(&mut self) {
        self.current = self.relist.take().or(self.current.take());
    }

    /// Stores an object, and returns its policy if that had to be compiled. A write that leaves
    /// the rules alone, such as one to the status, costs no compilation. A relist hands out the
    /// room of each namespace anew, in its order, as the first list of another replica would.
    pub fn apply(&mut self, object: Json<'_>, room: MemoryLeft) -> Option<Arc<Policy>> {
        let label = ("unreported", object.at_path(&["metadata", "labels", UNREPORTED]));
        let uid = ("uid", object.at_path(&["metadata", "uid"]));
        let rules: Vec<_> = super::admission::rules(object).chain([label, uid]).collect();
        let key = key(object);
        let hash = self.hasher.hash_one(Json::Object(&rules).to_string());
        let known = self.current.as_ref().and_then(|current| current.by_key.get(&key));
        let fits =
            |known: &&Arc<StoredPolicy>| !known.lacks_room() && known.policy.bytes <= room.bytes();
        let known = known.filter(|known| !self.is_relisting() || fits(known));
        let (policy, compiled) = match known.filter(|known| known.hash == hash) {
            Some(known) => (Arc::clone(&known.policy), false),
            None => (Arc::new(self.dialects.compile_in(&Document::unplaced(object), room)?), true),
        };
        let dialect = self.dialects.dialect_of(&policy).filter(|_| policy.past_limit.is_none());
        let summary = dialect.and_then(|dialect| dialect.summary(&policy, object));
        let fields = summary.iter().flat_map(|summary| summary.as_object()).flatten();
        let metadata = object.at("metadata");
        let status = object.at("status");
        let is_small = compile_budget::weight(status) <= 4 * policy.bytes + STATUS_BYTES;
        let status = if is_small { status } else { Json::Null };
        let is_summed_up = fields.clone().all(|(key, value)| json!(status.at(key)) == *value);
        let is_other = |(key, _): &(&str, _)| fields.clone().all(|(field, _)| field != key);
        let status: Vec<_> = status.members().iter().copied().filter(is_other).collect();
        let stored = StoredPolicy {
            policy: Arc::clone(&policy),
            hash,
            uid: metadata.at("uid").text().into(),
            api_version: object.at("apiVersion").text().into(),
            generation: if let Json::Int(number) = metadata.at("generation") { number } else { 0 },
            resource_version: metadata.at("resourceVersion").text().parse().unwrap_or_default(),
            status: (!status.is_empty()).then(|| OwnedJson::new(Json::Object(&status))),
            summary: summary.filter(|_| !is_summed_up),
        };
        self.relist.as_mut().or(self.current.as_mut())?.insert(key, stored);
        compiled.then_some(policy)
    }

    /// Whether it was there.
    pub fn delete(&mut self, object: Json<'_>) -> bool {
        self.current.as_mut().is_some_and(|current| current.remove(&key(object)))
    }
}

#[cfg(test)]
mod tests {
    use usher_core::json::Arena;
    use usher_core::testing::yaml;

    use super::*;

    fn policy<'a>(arena: &'a Arena, name: &str) -> Json<'a> {
        yaml(
            arena,
            &format!(
                "{{apiVersion: fleet.cattle.io/v1alpha1, kind: Policy, metadata: {{name: {name}}}}}"
            ),
        )
    }

    fn names(cache: &PolicyCache) -> Option<Vec<String>> {
        let mut names: Vec<_> =
            cache.stored()?.map(|stored| stored.policy.id.name.to_string()).collect();
        names.sort();
        Some(names)
    }

    #[test]
    fn a_relist_swaps_in_whole_and_recompiles_only_what_changed() {
        let arena = Arena::new();
        let mut cache = PolicyCache::new(Registry::for_tests());
        cache.start_relist();
        assert!(cache.apply(policy(&arena, "a"), MemoryLeft::OfPolicy).is_some());
        assert_eq!(names(&cache), None);
        cache.end_relist();
        cache.apply(policy(&arena, "b"), MemoryLeft::OfPolicy);

        cache.start_relist();
        assert!(cache.apply(policy(&arena, "b"), MemoryLeft::OfPolicy).is_none());
        assert!(cache.apply(policy(&arena, "c"), MemoryLeft::OfPolicy).is_some());
        assert_eq!(names(&cache).unwrap(), ["a", "b"]);
        cache.end_relist();
        assert_eq!(names(&cache).unwrap(), ["b", "c"]);

        cache.delete(policy(&arena, "b"));
        assert_eq!(names(&cache).unwrap(), ["c"]);
    }
}
