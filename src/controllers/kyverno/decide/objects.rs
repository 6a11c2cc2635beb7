//! Identifies an object, fingerprints its content, and reads from its labels what generated it.

use serde_json::{Value, json};
use usher_core::discovery::{Discovery, Served};
use usher_core::json::{Arena, Json};
use usher_core::kinds::{Scope, split_api_version};
use usher_core::reference::Reference;

use crate::cluster::{Resource, text_at};
use crate::controllers::install::overlay;
use crate::controllers::kyverno::record::generate_request;

/// Every generated object has this label.
pub const POLICY_LABEL: &str = "generate.kyverno.io/policy-name";

/// A key that is the same in every API version. One without a name covers the whole namespace.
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

/// Whether a generated object is the copy of a source.
pub fn is_copy(object: &Value) -> bool {
    object.pointer("/metadata/labels/generate.kyverno.io~1source-uid").is_some()
}

pub fn is_terminating(object: &Value) -> bool {
    !text_at(object, "/metadata/deletionTimestamp").is_empty()
}

/// The digest of what users write: no status, and of the metadata only labels and annotations.
pub fn fingerprint(object: &Value) -> String {
    let arena = Arena::new();
    let object = Json::view(&arena, object);
    let Json::Object(_) = object else { return object.hex_digest() };
    let kept = ["labels", "annotations"].map(|key| object.at("metadata").at(key));
    let content = object.without(&arena, "status").without(&arena, "apiVersion");
    content.with(&arena, "metadata", Json::Array(&kept)).hex_digest()
}

/// `object`, to be written only if `live` has not changed.
pub fn with_version_of(live: Option<&Value>, mut object: Value) -> Value {
    if let Some(version) = live.and_then(|live| live.pointer("/metadata/resourceVersion")) {
        overlay(&mut object, json!({"metadata": {"resourceVersion": version}}));
    }
    object
}

/// What an object was generated for, as its labels say.
#[derive(PartialEq)]
pub struct GeneratedBy {
    /// Such as `ClusterPolicy name` or `Policy namespace/name`.
    pub policy: String,
    pub rule: String,
    /// The uid of the trigger.
    pub trigger: String,
}

impl GeneratedBy {
    /// Only a GeneratingPolicy has no rule. Kyverno does not note the namespace of one, so its object may
    /// be that of `asking`, which is such as [`Self::policy`].
    pub fn of(object: &Value, asking: &str) -> Option<Self> {
        let labels = object.pointer("/metadata/labels")?;
        let label = |key| labels.get(format!("generate.kyverno.io/{key}"))?.as_str();
        let name = label("policy-name")?;
        let namespaced = |namespace| format!("NamespacedGeneratingPolicy {namespace}/{name}");
        let policy = match (label("rule-name"), label("policy-namespace")) {
            (Some(_), None | Some("")) => format!("ClusterPolicy {name}"),
            (Some(_), Some(namespace)) => format!("Policy {namespace}/{name}"),
            (None, None) if asking == namespaced(text_at(object, "/metadata/namespace")) => {
                asking.to_owned()
            }
            (None, None | Some("")) => format!("GeneratingPolicy {name}"),
            (None, Some(namespace)) => namespaced(namespace),
        };
        let [rule, trigger] = ["rule-name", "trigger-uid"].map(|it| label(it).unwrap_or("").into());
        Some(Self { policy, rule, trigger })
    }

    /// As [`Self::of`], but only if Kyverno or usher has written those labels. Anybody can set them.
    pub fn verified(object: &Value, asking: &str) -> Option<Self> {
        let writes = managed_fields(object);
        let is_engine = |write: &&Value| {
            let manager = text_at(write, "/manager").to_lowercase();
            manager.starts_with("kyverno")
                || ["usher", "background-controller"].contains(&&*manager)
        };
        let is_verified = |name: &str| {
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
        Self::of(object, asking).filter(|_| names.into_iter().all(is_verified))
    }

    pub fn record(&self) -> String {
        generate_request::name(&self.policy, &self.trigger)
    }
}

/// The resource of `object`, in its own version if that is served, and else in the preferred one.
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

/// A reference to a kind in a namespace, without the name of an object.
pub fn kind_of(served: &Served, namespace: &str) -> Reference {
    let api_version = format!("{}/{}", served.group, served.version);
    Reference {
        api_version: api_version.trim_start_matches('/').to_owned(),
        kind: served.kind.clone(),
        namespace: resource(served, namespace).namespace,
        ..Reference::default()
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
