//! The documents that were given beside the policies, such as Namespaces and ConfigMaps.

use std::sync::Arc;

use super::json::{Json, OwnedJson};
use super::manifest::Document;

/// Ordered by kind, namespace and name.
#[derive(Clone, Default)]
pub struct Library(Arc<[Arc<OwnedJson>]>);

fn key(json: Json<'_>) -> (&str, &str, &str) {
    let document = Document::unplaced(json);
    (document.kind(), document.namespace(), document.name())
}

impl Library {
    /// Each namespaced document must name its namespace.
    pub fn new(documents: impl IntoIterator<Item = Arc<OwnedJson>>) -> Self {
        let mut documents: Vec<_> = documents.into_iter().collect();
        documents.sort_by(|a, b| key(a.get()).cmp(&key(b.get())));
        Self(documents.into())
    }

    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = Json<'_>> + use<'_> {
        let start = self.0.partition_point(|document| key(document.get()).0 < kind);
        let end = self.0.partition_point(|document| key(document.get()).0 <= kind);
        self.0.get(start..end).unwrap_or_default().iter().map(|document| document.get())
    }

    /// Of several with one name, the last, as in a cluster.
    pub fn get(&self, kind: &str, namespace: &str, name: &str) -> Option<Json<'_>> {
        let end = self.0.partition_point(|document| key(document.get()) <= (kind, namespace, name));
        let found = self.0.get(end.checked_sub(1)?)?.get();
        (key(found) == (kind, namespace, name)).then_some(found)
    }
}

/// Answers for Namespaces and ConfigMaps alone.
impl super::lookup::Lookup for Library {
    fn get<'a>(
        &'a self,
        need: &super::lookup::Need<'_>,
    ) -> Result<super::lookup::Found<'a>, super::budget::Halt> {
        use super::lookup::Need;
        Ok(match *need {
            Need::NamespaceLabels(name) => Ok(self
                .get("Namespace", "", name)
                .unwrap_or_default()
                .at_path(&["metadata", "labels"])),
            Need::ConfigMap { namespace, name, .. } => {
                self.get("ConfigMap", namespace, name).ok_or("not found")
            }
            Need::Roles { .. } => Ok(Json::Null),
            _ => Err("there is no cluster to ask"),
        })
    }
}
