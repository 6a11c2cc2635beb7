//! The compiled policies of one watched kind.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use foldhash::HashMap;
use serde_json::json;
use usher_core::compile_budget;
use usher_core::json::{Json, OwnedJson};
use usher_core::manifest::Document;
use usher_core::policy::Policy;
use usher_core::policy_kind::KindRole;
use usher_core::profile::{REPORTED, TTL_LABEL, UNREPORTED};
use usher_core::reference::Reference;

use super::{MemoryLeft, Registry};
use crate::reflector::{Change, Store, Update};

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
    /// The compiled form.
    pub policy: Arc<Policy>,
    /// The digest of what was compiled.
    hash: u64,
    /// `metadata.uid`.
    pub uid: Box<str>,
    /// The version in which it is watched, with its group.
    pub api_version: Box<str>,
    /// `metadata.generation`.
    pub generation: i64,
    /// It grows with every write. Zero for one that is no number.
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

    /// Itself if it can run, or else the version that runs in its place.
    fn last_good(&self) -> Option<Arc<Policy>> {
        let policy = &self.policy;
        policy.last_good.clone().or_else(|| policy.breakage().is_none().then(|| Arc::clone(policy)))
    }

    /// What names the stored object.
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
    store: Store<Policies>,
    /// Hashed with the rules, so that nobody can prepare two versions with one hash.
    salt: i64,
}

/// What a change has done to a [`PolicyCache`].
pub struct CacheUpdate {
    /// Whether [`PolicyCache::stored`] now gives other compiled policies.
    pub has_changed: bool,
    /// The policy that had to be compiled, also during a relist.
    pub compiled: Option<Arc<Policy>>,
}

fn key(object: Json<'_>) -> Box<str> {
    let document = Document::unplaced(object);
    format!("{}/{}", document.namespace(), document.name()).into()
}

impl PolicyCache {
    /// One that has seen no list yet.
    pub fn new(dialects: Registry) -> Self {
        Self {
            dialects,
            store: Store::default(),
            salt: RandomState::new().hash_one(0).cast_signed(),
        }
    }

    /// The policies. Absent until the first list has ended.
    pub fn stored(&self) -> Option<impl Iterator<Item = &Arc<StoredPolicy>>> {
        Some(self.store.current()?.by_key.values())
    }

    /// The memory that the policies of a namespace take. During a relist, those that it has given.
    pub fn bytes_in(&self, namespace: &str) -> usize {
        self.store.newest().and_then(|policies| policies.bytes.get(namespace)).copied().unwrap_or(0)
    }

    /// The part of that which the stored version of `object` takes.
    pub fn bytes_of(&self, object: Json<'_>) -> usize {
        let stored = self.store.newest().and_then(|policies| policies.by_key.get(&key(object)));
        stored.map_or(0, |stored| stored.policy.bytes)
    }

    /// Whether a list has begun and not ended.
    pub fn is_relisting(&self) -> bool {
        self.store.is_relisting()
    }

    /// Whether the watch has failed and not recovered.
    pub fn is_failing(&self) -> bool {
        self.store.is_failing()
    }

    /// Folds in one change. A write that leaves the rules alone, such as one to the status, costs
    /// no compilation. A relist hands out the room of each namespace anew, in its order, as the
    /// first list of another replica would.
    pub fn apply(&mut self, change: &Change, room: MemoryLeft) -> CacheUpdate {
        let read = change.applied().map(|object| self.read(object, room));
        let mut compiled = None;
        let update = self.store.apply(change, |policies, object| match read {
            Some(Some((stored, is_new))) => {
                compiled = is_new.then(|| Arc::clone(&stored.policy));
                policies.insert(key(object), stored);
                is_new
            }
            Some(None) => false,
            None => policies.remove(&key(object)),
        });
        CacheUpdate { has_changed: update != Update::None, compiled }
    }

    /// What to keep of an object, and whether its policy had to be compiled.
    fn read(&self, object: Json<'_>, room: MemoryLeft) -> Option<(StoredPolicy, bool)> {
        let labels = [UNREPORTED, REPORTED, TTL_LABEL]
            .map(|key| (key, object.at_path(&["metadata", "labels", key])));
        let uid = ("uid", object.at_path(&["metadata", "uid"]));
        let rules: Vec<_> = super::admission::rules(object).chain(labels).chain([uid]).collect();
        let hash = Json::Array(&[Json::Int(self.salt), Json::Object(&rules)]).digest();
        let known = self.store.current().and_then(|current| current.by_key.get(&key(object)));
        let fits =
            |known: &&Arc<StoredPolicy>| !known.lacks_room() && known.policy.bytes <= room.bytes();
        let known = known.filter(|known| !self.is_relisting() || fits(known));
        let (policy, compiled) = match known.filter(|known| known.hash == hash) {
            Some(known) => (Arc::clone(&known.policy), false),
            None => {
                let mut policy = self.dialects.compile_in(&Document::unplaced(object), room)?;
                if policy.kind.role == KindRole::Template && policy.breakage().is_some() {
                    policy.last_good =
                        known.filter(|it| *it.uid == *uid.1.text()).and_then(|it| it.last_good());
                }
                (Arc::new(policy), true)
            }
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
        Some((stored, compiled))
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
        let applied = |name| Change::Applied(OwnedJson::new(policy(&arena, name)));
        let deleted = |name| Change::Deleted(OwnedJson::new(policy(&arena, name)));
        for (change, compiles, expected) in [
            (Change::RelistStarted, false, None),
            (applied("a"), true, None),
            (Change::RelistEnded, false, Some("a")),
            (applied("b"), true, Some("ab")),
            (Change::RelistStarted, false, Some("ab")),
            (applied("b"), false, Some("ab")),
            (applied("c"), true, Some("ab")),
            (Change::RelistEnded, false, Some("bc")),
            (deleted("b"), false, Some("c")),
        ] {
            let before = names(&cache);
            let update = cache.apply(&change, MemoryLeft::OfPolicy);
            assert_eq!(names(&cache).map(|names| names.concat()).as_deref(), expected);
            assert_eq!(update.compiled.is_some(), compiles);
            assert_eq!(update.has_changed, before != names(&cache));
        }
    }
}
