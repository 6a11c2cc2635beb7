//! The writes that the API server never sends to usher, so that an outage locks nobody out. No
//! policy governs them.

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::api::admissionregistration::v1::MatchCondition;
use serde_json::{Value, json};
use usher_core::policy_kind::{Enforcer, PolicyKind};
use usher_core::program::Phase;

use super::rules::{Rule, RuleTarget};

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

/// `IGNORED` stands for the keys that may differ besides `metadata`.
const REMOVING_FINALIZERS: &str = "
    request.operation == 'UPDATE'
    && oldObject.?metadata.?finalizers.orValue([]).exists(f,
         !(f in object.metadata.?finalizers.orValue([])))
    && object.metadata.?finalizers.orValue([]).all(f, f in oldObject.metadata.finalizers)
    && [object, oldObject].all(side,
         side.all(k, k == 'metadata' IGNORED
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
pub fn conditions(phase: Phase, name: &str, kinds: &[Arc<PolicyKind>]) -> Vec<MatchCondition> {
    // A controller writes back a `status` that the API server resets only after mutations.
    let ignored =
        if phase == Phase::Mutate { "|| k == 'status' && !has(request.subResource)" } else { "" };
    let exempt = [
        ("no-lease-or-review", LEASE_OR_REVIEW),
        ("not-the-cluster-starting", CLUSTER_STARTING),
        ("more-than-removing-finalizers", &REMOVING_FINALIZERS.replace("IGNORED", ignored)),
        ("more-than-finalizing-a-namespace", FINALIZING_A_NAMESPACE),
        ("no-deletion-of-a-policy", &deleting_a_policy(kinds)),
        ("not-its-own-roles", &own_roles(name)),
        ("not-its-own-release", &own_release(name)),
    ];
    exempt.into_iter().map(|(name, exempt)| unless(name, exempt)).collect()
}

/// The condition that leaves out a list of namespaces, and those Namespaces themselves.
pub fn outside(namespaces: &Value) -> MatchCondition {
    let named = "request.resource.group == '' && request.resource.resource == 'namespaces'";
    let namespace = format!("({named} ? request.?name : request.?namespace).orValue('')");
    unless("not-in-an-excluded-namespace", &format!("{namespace} in {namespaces}"))
}

/// The condition that leaves the writes of policies to another webhook.
pub fn unless_sent_by(rules: &[Rule]) -> MatchCondition {
    let resources = rules.iter().filter_map(|rule| match &rule.target {
        RuleTarget::Write(write) => Some(format!("{}.{}", write.resource, write.group)),
        RuleTarget::Namespace(_) | RuleTarget::Moved(_) => None,
    });
    let exempt = format!(
        "request.operation in ['CREATE', 'UPDATE'] && request.?subResource.orValue('') == ''
        && request.resource.resource + '.' + request.resource.group in {}",
        json!(BTreeSet::from_iter(resources))
    );
    unless("no-write-of-a-policy", &exempt)
}

/// The conditions that send the writes which add a label or change its value. Recovering from an outage
/// takes none of those, so hardly any is exempt.
pub fn conditions_for_label(key: &str) -> Vec<MatchCondition> {
    let [new, old] =
        ["object", "oldObject"].map(|side| format!("{side}.?metadata.?labels[?'{key}']"));
    vec![
        unless(
            "sets-the-label",
            &format!("!{new}.hasValue() || oldObject != null && {new} == {old}"),
        ),
        unless("no-lease-or-review", LEASE_OR_REVIEW),
        unless("not-the-cluster-starting", CLUSTER_STARTING),
    ]
}

fn unless(name: &str, exempt: &str) -> MatchCondition {
    let words: Vec<_> = exempt.split_whitespace().collect();
    MatchCondition { name: name.to_owned(), expression: format!("!({})", words.join(" ")) }
}

fn deleting_a_policy(kinds: &[Arc<PolicyKind>]) -> String {
    let enforced = kinds.iter().filter(|kind| kind.enforcer == Enforcer::Usher);
    let names = BTreeSet::from_iter(enforced.map(|kind| kind.api().qualified_resource()));
    let resource = "request.resource.resource + '.' + request.resource.group";
    format!("request.operation == 'DELETE' && {resource} in {}", json!(names))
}

/// The chart's only objects outside its namespace, which an upgrade or an uninstall writes. Their
/// creation is not exempt, or a binding of that name could grant any role.
fn own_roles(name: &str) -> String {
    format!(
        "request.operation in ['UPDATE', 'DELETE']
        && request.resource.group == 'rbac.authorization.k8s.io'
        && request.resource.resource in ['clusterroles', 'clusterrolebindings']
        && oldObject.metadata.name in ['{name}', '{name}:lookups', '{name}:lookups:values',
             '{name}:generate', '{name}:generate:values', '{name}:cleanup',
             '{name}:view-reports']"
    )
}

/// Without `--namespace`, helm keeps its record in `default`, and can roll nothing back without it.
fn own_release(name: &str) -> String {
    format!(
        "request.resource.group == '' && request.resource.resource == 'secrets'
        && request.?namespace.orValue('') == 'default'
        && request.?name.orValue('').startsWith('sh.helm.release.v1.{name}.v')
        && (request.operation == 'DELETE' ? oldObject : object).?type.orValue('')
             == 'helm.sh/release.v1'"
    )
}
