//! Kyverno's kinds stored in the cluster, as a kubectl user meets them.

use serde_json::json;

use super::{until_admitted, until_refused, with_kyverno};
use crate::support::control_plane::ControlPlane;
use crate::support::kyverno::{cluster_policy, config_map, deployment, pod, showing, yaml};
use crate::support::usher::Usher;
use crate::support::wait;

#[tokio::test]
async fn stored_kyverno_policies_govern_what_kubectl_does() {
    let args = ["--exception-namespace", "trusted"];
    let Some((plane, usher)) = with_kyverno(&args).await else { return };
    a_policy_denies(&plane, &usher).await;
    a_broken_or_unsupported_policy_is_refused(&plane).await;
    exceptions_count_from_one_namespace(&plane).await;
    the_config_map_filters(&plane).await;
    subresources_are_governed(&plane).await;
    the_kind_behind_a_subresource_is_discovered(&plane).await;
    a_cel_policy_is_checked_and_enforced(&plane).await;
    a_stored_unsupported_policy_fails_closed(&plane).await;
}

/// Leaves the policy `named`, which denies the Pods named `denied`.
async fn a_policy_denies(plane: &ControlPlane, usher: &Usher) {
    let policy = cluster_policy("named", showing("denied", "[]", "not this name"));
    plane.kubectl.apply(&policy).await.succeeds();
    until_refused(plane, &pod("default", "denied"), "not this name").await;
    let calls = usher.metrics().await.count("usher_lookup_calls_total", &[]);
    plane.kubectl.apply(&pod("default", "other")).await.succeeds();
    let metrics = usher.metrics().await;
    // The check of the policy has asked which kinds are served.
    assert_eq!(metrics.count("usher_lookup_caches", &[]), 1);
    assert_eq!(metrics.count("usher_lookup_calls_total", &[]), calls);
}

async fn a_broken_or_unsupported_policy_is_refused(plane: &ControlPlane) {
    let mut rule = showing("a", "[]", "b");
    rule["validate"]["deny"]["conditions"][0]["operator"] = "Resembles".into();
    let refused = plane.kubectl.apply(&cluster_policy("broken", rule)).await;
    refused.fails_with("spec.rules[0].validate.deny.conditions[0].operator");
    let refused = plane.kubectl.apply(&yaml(UNSUPPORTED)).await;
    refused.fails_with("usher does not support validate.assert");
}

async fn exceptions_count_from_one_namespace(plane: &ControlPlane) {
    for namespace in ["untrusted", "trusted"] {
        plane.create_namespace(namespace).await;
        let exception = json!({
            "apiVersion": "kyverno.io/v2",
            "kind": "PolicyException",
            "metadata": {"namespace": namespace, "name": "own"},
            "spec": {
                "exceptions": [{"policyName": "named", "ruleNames": ["rule"]}],
                "match": {"any": [{"resources": {"kinds": ["Pod"], "namespaces": [namespace]}}]},
            },
        });
        plane.kubectl.apply(&exception).await.succeeds();
    }
    // One watch brings both, in order.
    until_admitted(plane, &pod("trusted", "denied")).await;
    plane.kubectl.dry_run(&pod("untrusted", "denied")).await.fails_with("not this name");
}

async fn the_config_map_filters(plane: &ControlPlane) {
    plane.create_namespace("kyverno").await;
    plane.kubectl.dry_run(&pod("kube-public", "denied")).await.succeeds();
    let config = config_map("kyverno", "kyverno", json!({"resourceFilters": "[Pod,default,*]"}));
    plane.kubectl.apply(&config).await.succeeds();
    until_admitted(plane, &pod("default", "denied")).await;
    plane.kubectl.dry_run(&pod("kube-public", "denied")).await.fails_with("not this name");

    plane.kubectl.submit("delete", &config).await.succeeds();
    until_refused(plane, &pod("default", "denied"), "not this name").await;
}

async fn subresources_are_governed(plane: &ControlPlane) {
    let kubectl = &plane.kubectl;
    kubectl.apply(&deployment("default")).await.succeeds();
    for (name, rule) in [
        (
            "exec",
            "{match: {resources: {kinds: [Pod/exec]}}, validate: {message: no shells, deny: {}}}",
        ),
        (
            "scale",
            "{match: {resources: {kinds: [Deployment/scale]}},
              validate: {message: too many, pattern: {spec: {replicas: '<5'}}}}",
        ),
    ] {
        kubectl.apply(&cluster_policy(name, yaml(rule))).await.succeeds();
    }
    until_fails(plane, "scale deployment app --replicas=9 --dry-run=server", "too many").await;
    kubectl.run("scale deployment app --replicas=2").await.succeeds();
    // The Pod has no Node, so nothing would be dialled even if this were allowed.
    kubectl.run("exec other -- true").await.fails_with("no shells");
}

async fn the_kind_behind_a_subresource_is_discovered(plane: &ControlPlane) {
    let definition = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: mice.example.test}
spec:
  group: example.test
  scope: Namespaced
  names: {kind: Mouse, plural: mice}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}";
    let kubectl = &plane.kubectl;
    kubectl.apply(&yaml(definition)).await.succeeds();
    let mouse = yaml(
        "{apiVersion: example.test/v1, kind: Mouse, metadata: {name: a}, spec: {replicas: 1}}",
    );
    wait::until_ok("the kind", async || kubectl.apply(&mouse).await.into_result()).await;
    let rule = "{match: {resources: {kinds: [Mouse/scale]}},
        validate: {message: no more mice, allowExistingViolations: false, deny: {}}}";
    kubectl.apply(&cluster_policy("mice", yaml(rule))).await.succeeds();
    until_fails(plane, "scale mice a --replicas=2", "no more mice").await;
}

async fn a_cel_policy_is_checked_and_enforced(plane: &ControlPlane) {
    let with = |expression: &str| {
        let mut policy = yaml(
            "{apiVersion: policies.kyverno.io/v1, kind: ValidatingPolicy, metadata: {name: cel}, spec: {matchConstraints: {
              resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}]}}}",
        );
        policy["spec"]["validations"] = json!([{"expression": expression}]);
        policy
    };
    plane.kubectl.apply(&with("nothing")).await.fails_with("undeclared reference to 'nothing'");
    let misspelt = with("object.spec.hostNetwrk == false");
    let applied = plane.kubectl.apply(&misspelt).await;
    assert!(
        applied.success && applied.stderr.contains("undefined field 'hostNetwrk'"),
        "{}",
        applied.stderr
    );
    until_refused(plane, &pod("default", "any"), "no such key: hostNetwrk").await;
    plane.kubectl.submit("delete", &misspelt).await.succeeds();
    until_admitted(plane, &pod("default", "any")).await;
}

const UNSUPPORTED: &str = "
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: asserting}
spec:
  validationFailureAction: Enforce
  rules: [{name: r, match: {resources: {kinds: [Pod]}}, validate: {assert: {object: {}}}}]";

/// Stores it while usher is not asked, as one from before usher would have been.
async fn a_stored_unsupported_policy_fails_closed(plane: &ControlPlane) {
    let kubectl = &plane.kubectl;
    let mut hooks = kubectl.run("get validatingwebhookconfiguration usher -o json").await.json();
    kubectl.submit("delete", &hooks).await.succeeds();
    let policy = yaml(UNSUPPORTED);
    wait::until_ok("no check", async || kubectl.apply(&policy).await.into_result()).await;
    hooks["metadata"] = json!({"name": "usher"});
    kubectl.apply(&hooks).await.succeeds();

    until_refused(plane, &pod("default", "any"), "usher does not support validate.assert").await;
    kubectl.submit("delete", &policy).await.succeeds();
    until_admitted(plane, &pod("default", "any")).await;
}

async fn until_fails(plane: &ControlPlane, line: &str, text: &str) {
    wait::until_ok(text, async || {
        let output = plane.kubectl.run(line).await;
        if output.stderr.contains(text) { Ok(()) } else { Err(output.stderr) }
    })
    .await;
}
