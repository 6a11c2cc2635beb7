//! The writes that the API server never sends to usher, so that an outage locks nobody out. No
//! policy governs them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::model::dialect::Settings;
use crate::model::kinds::plural;
use crate::store;

/// Leases, and the reviews by which components check tokens and rights.
const LEASE_OR_REVIEW: &str = "
    request.resource.group == 'coordination.k8s.io' && request.resource.resource == 'leases'
    || request.resource.group in ['authentication.k8s.io', 'authorization.k8s.io']";

/// The API server's own writes, and a Node joining or reporting, without which usher has nowhere
/// to run.
const CLUSTER_STARTING: &str = "
    request.userInfo.?username.orValue('') == 'system:apiserver'
    || request.resource.resource in ['nodes', 'csinodes', 'certificatesigningrequests']
       && request.resource.group in ['', 'storage.k8s.io', 'certificates.k8s.io']
       && request.userInfo.?groups.orValue([]).exists(g, g in
            ['system:nodes', 'system:bootstrappers', 'system:serviceaccounts:kube-system'])";

/// `status` is ignored in an update of the main resource, which cannot change it.
const REMOVING_FINALIZERS: &str = "
    request.operation == 'UPDATE'
    && oldObject.?metadata.?finalizers.orValue([]).exists(f,
         !(f in object.metadata.?finalizers.orValue([])))
    && object.metadata.?finalizers.orValue([]).all(f, f in oldObject.metadata.finalizers)
    && [object, oldObject].all(side,
         side.all(k, k == 'metadata' || k == 'status' && !has(request.subResource)
              || object[?k] == oldObject[?k])
         && side.metadata.all(k,
              k in ['finalizers', 'generation', 'managedFields', 'resourceVersion']
              || object.metadata[?k] == oldObject.metadata[?k]))";

const FINALIZING_A_NAMESPACE: &str = "
    request.resource.group == '' && request.resource.resource == 'namespaces'
    && request.?subResource.orValue('') == 'finalize'
    && ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(k,
         object.metadata[?k] == oldObject.metadata[?k])";

/// The `matchConditions` of a webhook of the installation called `name`.
pub fn conditions(name: &str) -> Value {
    let exempt = [
        ("no-lease-or-review", LEASE_OR_REVIEW),
        ("not-the-cluster-starting", CLUSTER_STARTING),
        ("more-than-removing-finalizers", REMOVING_FINALIZERS),
        ("more-than-finalizing-a-namespace", FINALIZING_A_NAMESPACE),
        ("no-deletion-of-a-policy", &deleting_a_policy()),
        ("not-uninstalling", &uninstalling(name)),
    ];
    let condition = |(name, exempt): (&str, &str)| {
        let words: Vec<_> = exempt.split_whitespace().collect();
        json!({"name": name, "expression": format!("!({})", words.join(" "))})
    };
    exempt.into_iter().map(condition).collect()
}

fn deleting_a_policy() -> String {
    let settings = Settings::default();
    let kinds = store::watched_kinds(&settings);
    let names: BTreeSet<_> =
        kinds.map(|kind| format!("{}.{}", plural(kind.kind), kind.group)).collect();
    let resource = "request.resource.resource + '.' + request.resource.group";
    format!("request.operation == 'DELETE' && {resource} in {}", json!(names))
}

/// The chart's only objects outside its namespace are the roles with these names.
fn uninstalling(name: &str) -> String {
    format!(
        "request.operation == 'DELETE' && request.resource.group == 'rbac.authorization.k8s.io'
        && request.resource.resource in ['clusterroles', 'clusterrolebindings']
        && oldObject.metadata.name in ['{name}', '{name}:lookups', '{name}:lookups:values']"
    )
}
