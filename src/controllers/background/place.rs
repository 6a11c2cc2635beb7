//! Where an object is, whether it has changed, and what its labels say of its making.

use serde_json::Value;
use usher_core::discovery::{Discovery, Served};
use usher_core::json::{Arena, Json};
use usher_core::kinds::{Scope, split_api_version};
use usher_core::reference::Reference;
use usher_expr::api_path::is_name;

use super::{Term, record};
use crate::cluster::{ApiError, Resource, text_at};
use crate::controllers::latest;

/// Every generated object has this label.
pub const POLICY_LABEL: &str = "generate.kyverno.io/policy-name";

/// The same for all versions of an object. Without a name, it stands for all in the namespace.
pub fn key(object: &Reference) -> String {
    format!("{}{}/{}", kind_key(object), object.namespace, object.name)
}

/// How the keys of one kind start.
pub fn kind_key(object: &Reference) -> String {
    format!("{}/{}/", split_api_version(&object.api_version).0, object.kind)
}

pub fn reference(object: &Value) -> Reference {
    let fields = ["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name", "/metadata/uid"];
    let [api_version, kind, namespace, name, uid] = fields.map(|it| text_at(object, it).to_owned());
    Reference { api_version, kind, namespace, name, uid }
}

/// The entries of `managedFields`. An object from a watch has none.
pub fn managed_fields(object: &Value) -> &[Value] {
    object.pointer("/metadata/managedFields").and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

pub fn is_ending(object: &Value) -> bool {
    !text_at(object, "/metadata/deletionTimestamp").is_empty()
}

/// Of what users write: not the status, and of the metadata only labels and annotations.
pub fn fingerprint(object: &Value) -> String {
    let arena = Arena::new();
    let object = Json::view(&arena, object);
    let Json::Object(_) = object else { return object.hex_digest() };
    let kept = ["labels", "annotations"].map(|key| object.at("metadata").at(key));
    let content = object.without(&arena, "status").without(&arena, "apiVersion");
    content.with(&arena, "metadata", Json::Array(&kept)).hex_digest()
}

/// What an object was generated for.
#[derive(PartialEq)]
pub struct Maker {
    /// As it is displayed.
    pub policy: String,
    pub rule: String,
    /// Its uid.
    pub trigger: String,
}

impl Maker {
    pub fn of(object: &Value) -> Option<Self> {
        let labels = object.pointer("/metadata/labels")?;
        let label = |key| labels.get(format!("generate.kyverno.io/{key}"))?.as_str();
        let policy = match (label("policy-namespace").unwrap_or_default(), label("policy-name")?) {
            ("", name) => format!("ClusterPolicy {name}"),
            (namespace, name) => format!("Policy {namespace}/{name}"),
        };
        let [rule, trigger] = ["rule-name", "trigger-uid"].map(|it| label(it).unwrap_or("").into());
        Some(Self { policy, rule, trigger })
    }

    /// The same if Kyverno or usher has written those labels. Anybody can set them.
    pub fn vouched_for(object: &Value) -> Option<Self> {
        let writes = managed_fields(object);
        let is_engine = |write: &&Value| {
            let manager = text_at(write, "/manager").to_lowercase();
            manager.starts_with("kyverno")
                || ["usher", "background-controller"].contains(&&*manager)
        };
        let is_vouched = |name: &str| {
            let has = |labels: Option<&Value>, prefix| {
                labels.is_some_and(|it| {
                    it.get(format!("{prefix}generate.kyverno.io/{name}")).is_some()
                })
            };
            let mut engines = writes.iter().filter(is_engine);
            !has(object.pointer("/metadata/labels"), "")
                || engines.any(|write| has(write.pointer("/fieldsV1/f:metadata/f:labels"), "f:"))
        };
        let names = ["policy-name", "policy-namespace", "rule-name", "trigger-uid"];
        Self::of(object).filter(|_| names.into_iter().all(is_vouched))
    }

    pub fn record(&self) -> String {
        record::name(&self.policy, &self.trigger)
    }
}

/// In the version of `object` if that is served, and else in the preferred one.
pub fn served<'d>(discovery: &'d Discovery, object: &Reference) -> Option<&'d Served> {
    let (group, version) = split_api_version(&object.api_version);
    let of_kind =
        discovery.resources.iter().filter(|it| it.group == group && it.kind == object.kind);
    of_kind.min_by_key(|served| served.version != version)
}

pub fn resource(served: &Served, namespace: &str) -> Resource {
    let namespace = if served.scope == Scope::Cluster { "" } else { namespace };
    Resource::new(&served.group, &served.version, &served.plural, namespace)
}

/// It names a kind, and no object.
pub fn kind_of(served: &Served, namespace: &str) -> Reference {
    let api_version = format!("{}/{}", served.group, served.version);
    Reference {
        api_version: api_version.trim_start_matches('/').to_owned(),
        kind: served.kind.clone(),
        namespace: resource(served, namespace).namespace,
        ..Reference::default()
    }
}

impl Term<'_> {
    /// The resource of an object, unless its kind is not served. A namespaced policy, whose
    /// namespace `confined_to` is, reaches nothing outside it.
    pub fn locate(
        &self,
        object: &Reference,
        confined_to: &str,
    ) -> Result<Option<Resource>, ApiError> {
        let discovery = latest(&self.shared.discovery).unwrap_or_default();
        let Some(served) = served(&discovery, object) else { return Ok(None) };
        let resource = resource(served, &object.namespace);
        let is_placed = served.scope == Scope::Cluster || is_name(&resource.namespace);
        if !is_placed || matches!(&*object.name, "" | "." | "..") {
            return Err(format!("{object} has no valid name and namespace").into());
        }
        if !confined_to.is_empty() && resource.namespace != confined_to {
            return Err(format!("{object} is outside the namespace of the policy").into());
        }
        Ok(Some(resource))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_fingerprints_keep_their_values() {
        let metadata = serde_json::json!({"name": "a", "labels": {"b": "c"}});
        let object =
            serde_json::json!({"kind": "K", "apiVersion": "v1", "metadata": metadata, "status": 1});
        assert_eq!(
            [&object, &Value::Null].map(fingerprint),
            ["ed112798559cca67", "74234e98afe7498f"]
        );
    }
}
