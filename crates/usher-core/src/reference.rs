//! What names one object of a cluster, in a form that outlives the object's document.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::json::Json;
use super::text::qualified;

/// It is written as Kubernetes' ObjectReference.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Reference {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub api_version: String,
    pub kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub uid: String,
}

impl Reference {
    pub fn of(object: Json<'_>) -> Self {
        let [api_version, kind] = ["apiVersion", "kind"].map(|key| object.at(key).text().into());
        let [namespace, name, uid] =
            ["namespace", "name", "uid"].map(|key| object.at("metadata").at(key).text().into());
        Self { api_version, kind, namespace, name, uid }
    }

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
