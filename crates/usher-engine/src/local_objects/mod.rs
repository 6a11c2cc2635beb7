//! The documents that were given beside the policies, such as Namespaces and ConfigMaps, and the
//! lookups that they answer.

mod api;
mod lookup;
mod roles;
mod served;

use std::sync::{Arc, OnceLock};

pub use lookup::Offline;
use usher_core::discovery::Discovery;
use usher_core::json::{Arena, Json, OwnedJson};
use usher_core::kinds::{Kinds, Scope};
use usher_core::manifest::Document;

/// The label that an API server gives every Namespace.
pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// The objects that were read from files beside the policies. It is cheap to clone.
#[derive(Clone, Default)]
pub struct LocalObjects {
    /// Ordered by kind, namespace and name.
    documents: Arc<[Arc<OwnedJson>]>,
    kinds: Arc<Kinds>,
    discovery: Arc<OnceLock<Discovery>>,
}

fn key(json: Json<'_>) -> (&str, &str, &str) {
    let document = Document::unplaced(json);
    (document.kind(), document.namespace(), document.name())
}

impl LocalObjects {
    /// A namespaced document without a namespace is in `default`.
    pub fn new(documents: impl IntoIterator<Item = Arc<OwnedJson>>) -> Self {
        let mut documents = Vec::from_iter(documents);
        let mut kinds = Kinds::default();
        documents.iter().for_each(|document| kinds.learn(document.get()));
        for document in &mut documents {
            let arena = Arena::new();
            let stored = as_stored(&arena, &kinds, document.get(), "default");
            if stored != document.get() {
                *document = Arc::new(OwnedJson::new(stored));
            }
        }
        // Of several with one name the last stays, as in a cluster.
        documents.reverse();
        documents.sort_by(|a, b| key(a.get()).cmp(&key(b.get())));
        let group = |json| Document::unplaced(json).group_and_version().0.to_owned();
        let mut unique: Vec<Arc<OwnedJson>> = Vec::with_capacity(documents.len());
        for document in &documents {
            let json = document.get();
            let repeats = unique.last().is_some_and(|last| {
                key(last.get()) == key(json)
                    && Document::unplaced(last.get()).group_and_version().0 == group(json)
            });
            unique.extend((!repeats || key(json).2.is_empty()).then(|| Arc::clone(document)));
        }
        Self { documents: unique.into(), kinds: Arc::new(kinds), discovery: Arc::default() }
    }

    /// The built-in kinds, and those that the CustomResourceDefinitions here add.
    pub fn kinds(&self) -> &Kinds {
        &self.kinds
    }

    /// The objects of a kind in any group, ordered by namespace and name.
    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = Json<'_>> + use<'_> {
        let start = self.documents.partition_point(|document| key(document.get()).0 < kind);
        let end = self.documents.partition_point(|document| key(document.get()).0 <= kind);
        self.documents.get(start..end).unwrap_or_default().iter().map(|document| document.get())
    }

    /// One object. The namespace of a cluster-scoped one is empty.
    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<Json<'_>> {
        let wanted = (kind, namespace, name);
        let position = self.documents.partition_point(|document| key(document.get()) < wanted);
        Some(self.documents.get(position)?.get()).filter(|found| key(*found) == wanted)
    }

    /// Every object of a resource, in whatever version it was written.
    fn of_resource(&self, group: &str, resource: &str) -> Vec<Json<'_>> {
        let runs = self.documents.chunk_by(|a, b| key(a.get()).0 == key(b.get()).0);
        let holds_resource = |run: &&[Arc<OwnedJson>]| {
            run.first()
                .is_some_and(|one| self.kinds.resource(group, key(one.get()).0).0 == resource)
        };
        let objects = runs.filter(holds_resource).flatten().map(|document| document.get());
        objects.filter(|json| Document::unplaced(*json).group_and_version().0 == group).collect()
    }
}

/// A Namespace that no document describes.
fn bare_namespace<'a>(arena: &'a Arena, name: &str) -> Json<'a> {
    let name = Json::String(arena.alloc_str(name));
    Json::Object(&[("apiVersion", Json::String("v1")), ("kind", Json::String("Namespace"))])
        .with_path(arena, &["metadata", "name"], name)
        .with_path(arena, &["metadata", "labels", NAME_LABEL], name)
}

/// `object` with the namespace, or as a Namespace the label, that an API server would give it.
pub fn as_stored<'a>(
    arena: &'a Arena,
    kinds: &Kinds,
    object: Json<'a>,
    namespace: &'a str,
) -> Json<'a> {
    let document = Document::unplaced(object);
    let group = document.group_and_version().0;
    let kind = document.kind();
    if (group, kind) == ("", "Namespace") && !document.name().is_empty() {
        object.with_path(arena, &["metadata", "labels", NAME_LABEL], Json::String(document.name()))
    } else if document.namespace().is_empty() && kinds.resource(group, kind).1 == Scope::Namespaced
    {
        object.with_path(arena, &["metadata", "namespace"], Json::String(namespace))
    } else {
        object
    }
}

#[cfg(test)]
mod tests;
