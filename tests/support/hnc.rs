//! HNC's kinds, and the objects of a forest, as JSON.

use serde_json::{Value, json};

use super::kyverno::yaml;

pub const CONFIG_PATH: &str = "/validate-hnc-x-k8s-io-v1alpha2-hncconfigurations";
pub const HIERARCHY_PATH: &str = "/validate-hnc-x-k8s-io-v1alpha2-hierarchyconfigurations";
const API_VERSION: &str = "hnc.x-k8s.io/v1alpha2";

/// `resources` is a list in YAML.
pub fn config(resources: &str) -> Value {
    json!({
        "apiVersion": API_VERSION,
        "kind": "HNCConfiguration",
        "metadata": {"name": "config"},
        "spec": {"resources": yaml(resources)},
    })
}

/// A configuration with one entry.
pub fn mode(resource: &str, mode: &str) -> Value {
    config(&format!("[{{resource: {resource}, mode: {mode}}}]"))
}

pub fn hierarchy(namespace: &str, parent: &str) -> Value {
    json!({
        "apiVersion": API_VERSION,
        "kind": "HierarchyConfiguration",
        "metadata": {"namespace": namespace, "name": "hierarchy"},
        "spec": {"parent": parent},
    })
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// An empty object of the core group.
pub fn object(kind: &str, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"namespace": namespace, "name": name}})
}

/// `object` with the annotation `propagate.hnc.x-k8s.io/<key>`.
pub fn propagating(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["annotations"][format!("propagate.hnc.x-k8s.io/{key}")] = value.into();
    object
}

/// `org` > `team` > `dev`, and `org` > `ops`.
pub fn tree() -> Vec<Value> {
    let links = [("team", "org"), ("dev", "team"), ("ops", "org")];
    let links = links.map(|(child, parent)| hierarchy(child, parent));
    ["org", "team", "dev", "ops"].map(namespace).into_iter().chain(links).collect()
}

/// `n0` > `n1` > ..., with what `held` gives for each.
pub fn chain(length: usize, held: impl Fn(&str) -> Value) -> Vec<Value> {
    let names: Vec<_> = (0..length).map(|index| format!("n{index}")).collect();
    let links = names.windows(2).map(|pair| hierarchy(&pair[1], &pair[0]));
    names.iter().flat_map(|name| [namespace(name), held(name)]).chain(links).collect()
}

/// The text of a file of manifests.
pub fn stream(documents: &[Value]) -> String {
    documents.iter().map(|document| format!("---\n{document}\n")).collect()
}

/// The whole denial for a core `kind`. Each conflict is a name, an ancestor and a descendant.
pub fn conflict(kind: &str, conflicts: &[[&str; 3]]) -> String {
    let line = |[name, above, below]: &[&str; 3]| {
        format!("  Object {name:?} in namespace {above:?} would overwrite the one in {below:?}\n")
    };
    format!(
        "Operation cannot be fulfilled on hncconfigurations.hnc.x-k8s.io \"hierarchy\": Cannot \
         update configuration because setting type \"/v1, Kind={kind}\" to 'Propagate' mode or \
         'AllowPropagate' mode would overwrite user-created object(s):\n{}To fix this, please \
         rename or remove the conflicting objects first.",
        conflicts.iter().map(line).collect::<String>()
    )
}
