//! What names one object of a cluster, in a form that outlives the object's document.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::json::Json;
use super::text::qualified;

/// It is written as Kubernetes' ObjectReference.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Reference {
    /// Such as `apps/v1`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub api_version: String,
    /// Such as `Deployment`.
    pub kind: String,
    /// Empty for a cluster-scoped object.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// Its `metadata.name`.
    pub name: String,
    /// Empty unless a cluster has stored the object.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
}

impl Reference {
    /// Reads it from `object`. A field that is missing stays empty.
    pub fn of(object: Json<'_>) -> Self {
        let [api_version, kind] = ["apiVersion", "kind"].map(|key| object.at(key).text().into());
        let [namespace, name, uid] =
            ["namespace", "name", "uid"].map(|key| object.at("metadata").at(key).text().into());
        Self { api_version, kind, namespace, name, uid }
    }

    /// The group in its `apiVersion`, which is empty for the core group.
    pub fn group(&self) -> &str {
        super::kinds::split_api_version(&self.api_version).0
    }
}

/// `Kind namespace/name`.
impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, qualified(&self.namespace, &self.name))
    }
}
