//! The compiled policies of one watched kind.
//!
//! A relist takes effect whole when it ends; until then the policies of the last one stay.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use foldhash::HashMap;
use serde_json::json;

use crate::dialect;
use crate::model::json::{Json, OwnedJson};
use crate::model::manifest::Document;
use crate::model::policy::Policy;
use crate::model::profile::UNREPORTED;
use crate::model::reference::Reference;

/// By `namespace/name`.
type Policies = HashMap<Box<str>, Arc<Stored>>;

/// A policy of the cluster, with what it takes to write its status.
pub struct Stored {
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

impl Stored {
    pub fn reference(&self) -> Reference {
        let id = &self.policy.id;
        let [api_version, kind, namespace, name, uid] =
            [&*self.api_version, &id.kind, &id.namespace, &id.name, &self.uid].map(str::to_owned);
        Reference { api_version, kind, namespace, name, uid }
    }
}

#[derive(Default)]
pub struct Mirror {
    /// Absent until the first list has ended.
    current: Option<Policies>,
    relist: Option<Policies>,
    hasher: RandomState,
}

fn key(object: Json<'_>) -> Box<str> {
    let document = Document::unplaced(object);
    format!("{}/{}", document.namespace(), document.name()).into()
}

impl Mirror {
    pub fn stored(&self) -> Option<impl Iterator<Item = &Arc<Stored>>> {
        Some(self.current.as_ref()?.values())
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
    /// the rules alone, such as one to the status, costs no compilation.
    pub fn apply(&mut self, object: Json<'_>) -> Option<Arc<Policy>> {
        let label = ("unreported", object.at_path(&["metadata", "labels", UNREPORTED]));
        let uid = ("uid", object.at_path(&["metadata", "uid"]));
        let rules: Vec<_> = super::admission::rules(object).chain([label, uid]).collect();
        let (key, hash) = (key(object), self.hasher.hash_one(Json::Object(&rules).to_string()));
        let known = self.current.as_ref().and_then(|current| current.get(&key));
        let (policy, compiled) = match known.filter(|known| known.hash == hash) {
            Some(known) => (Arc::clone(&known.policy), false),
            None => (Arc::new(super::compile(&Document::unplaced(object))?), true),
        };
        let summary = dialect::ALL.iter().find_map(|dialect| dialect.summary(&policy, object));
        let fields = summary.iter().flat_map(|summary| summary.as_object()).flatten();
        let (metadata, status) = (object.at("metadata"), object.at("status"));
        let is_summed_up = fields.clone().all(|(key, value)| json!(status.at(key)) == *value);
        let is_other = |(key, _): &(&str, _)| fields.clone().all(|(field, _)| field != key);
        let status: Vec<_> = status.members().iter().copied().filter(is_other).collect();
        let stored = Stored {
            policy: Arc::clone(&policy),
            hash,
            uid: metadata.at("uid").text().into(),
            api_version: object.at("apiVersion").text().into(),
            generation: if let Json::Int(number) = metadata.at("generation") { number } else { 0 },
            resource_version: metadata.at("resourceVersion").text().parse().unwrap_or_default(),
            status: (!status.is_empty()).then(|| OwnedJson::new(Json::Object(&status))),
            summary: summary.filter(|_| !is_summed_up),
        };
        self.relist.as_mut().or(self.current.as_mut())?.insert(key, Arc::new(stored));
        compiled.then_some(policy)
    }

    /// Whether it was there.
    pub fn delete(&mut self, object: Json<'_>) -> bool {
        self.current.as_mut().is_some_and(|current| current.remove(&key(object)).is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::json::Arena;
    use crate::model::json::testing::yaml;

    fn policy<'a>(arena: &'a Arena, name: &str) -> Json<'a> {
        yaml(
            arena,
            &format!(
                "{{apiVersion: fleet.cattle.io/v1alpha1, kind: Policy, metadata: {{name: {name}}}}}"
            ),
        )
    }

    fn names(mirror: &Mirror) -> Option<Vec<String>> {
        let mut names: Vec<_> =
            mirror.stored()?.map(|stored| stored.policy.id.name.to_string()).collect();
        names.sort();
        Some(names)
    }

    #[test]
    fn a_relist_swaps_in_whole_and_recompiles_only_what_changed() {
        let (arena, mut mirror) = (Arena::new(), Mirror::default());
        mirror.start_relist();
        assert!(mirror.apply(policy(&arena, "a")).is_some());
        assert_eq!(names(&mirror), None);
        mirror.end_relist();
        mirror.apply(policy(&arena, "b"));

        mirror.start_relist();
        assert!(mirror.apply(policy(&arena, "b")).is_none());
        assert!(mirror.apply(policy(&arena, "c")).is_some());
        assert_eq!(names(&mirror).unwrap(), ["a", "b"]);
        mirror.end_relist();
        assert_eq!(names(&mirror).unwrap(), ["b", "c"]);

        mirror.delete(policy(&arena, "b"));
        assert_eq!(names(&mirror).unwrap(), ["c"]);
    }
}
