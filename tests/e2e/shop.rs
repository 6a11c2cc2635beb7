//! What the scenarios do as a user of the cluster, under `policies.yaml` and the example policy.

use serde_json::{Value, json};

use crate::artifacts::PAUSE_IMAGE;
use crate::cluster::{Cluster, container};
use crate::support::kyverno::{config_map, deployment, pod};
use crate::support::repo_path;
use crate::support::traffic::Traffic;

const PODS: &str = "/api/v1/namespaces/shop/pods";

/// Makes the namespace `shop`, and then the policies.
pub async fn govern(cluster: &Cluster) {
    cluster.plane.create_namespace("shop").await;
    // The controllers make these, and a policy would deny the second.
    for object in ["serviceaccounts/default", "configmaps/kube-root-ca.crt"] {
        cluster.until(&format!("/api/v1/namespaces/shop/{object}"), Value::is_object).await;
    }
    cluster.kubectl().run("-n shop label configmap kube-root-ca.crt team=kube").await.succeeds();
    for file in ["tests/e2e/policies.yaml", "examples/kyverno/policy.yaml"] {
        cluster.enforce(repo_path(file).to_str().unwrap()).await;
    }
}

/// Good and violating writes of ConfigMaps, until the result is dropped.
pub async fn traffic(cluster: &Cluster) -> Traffic {
    let traffic = Traffic::start(&cluster.plane, "shop", ["", "v1", "ConfigMap"]).await;
    traffic.check("a steady state", |_| false).await;
    traffic
}

/// Asserts that no write of `traffic` has failed, and that each stored one was mutated.
pub async fn assert_undisturbed(traffic: &Traffic, scenario: &str) {
    traffic.check(scenario, |_| false).await;
    assert_eq!(traffic.count("team=shop,!stamped").await, 0, "{scenario}: mutations are missing");
}

/// A ConfigMap that the policy `team` denies.
pub fn violating_config_map() -> Value {
    config_map("shop", "no-team", json!({}))
}

pub async fn assert_denial(cluster: &Cluster) {
    let mut latest = pod("shop", "latest");
    latest["spec"]["containers"][0]["image"] = "e2e.invalid/pause:latest".into();
    let denial = cluster.kubectl().submit("create", &latest).await;
    denial.fails_with("denied the request");
    denial.fails_with("Images need a tag other than latest.");
}

/// Creates a Deployment. Gives its Pod, once that runs with the label that a policy adds.
pub async fn run_workload(cluster: &Cluster) -> Value {
    let mut app = deployment("shop");
    app["spec"]["template"]["spec"]["containers"][0]["image"] = PAUSE_IMAGE.into();
    cluster.kubectl().submit("create", &app).await.succeeds();
    let mut pods = cluster.until(PODS, |pods| container(&pods["items"][0])["ready"] == true).await;
    let pod = pods["items"][0].take();
    assert_eq!(pod["metadata"]["labels"]["team"], "platform");
    pod
}

/// The PolicyReport on `pod`, once it has `result` for the policy `owner`.
pub async fn report(cluster: &Cluster, pod: &Value, result: &str) -> Value {
    let uid = pod["metadata"]["uid"].as_str().unwrap();
    let path = format!("/apis/wgpolicyk8s.io/v1alpha2/namespaces/shop/policyreports/{uid}");
    cluster
        .until(&path, |report| {
            let mut results = report["results"].as_array().into_iter().flatten();
            results.any(|it| it["policy"] == "owner" && it["result"] == result)
        })
        .await
}

/// Creates a namespace that triggers the policy `password`, and gives the generated ConfigMap.
pub async fn generate_password(cluster: &Cluster, namespace: &str) -> Value {
    cluster.plane.create_namespace(namespace).await;
    password(cluster, namespace).await
}

/// The generated ConfigMap of a namespace, once it exists.
pub async fn password(cluster: &Cluster, namespace: &str) -> Value {
    let path = format!("/api/v1/namespaces/{namespace}/configmaps/password");
    cluster.until(&path, |map| map["data"]["password"].is_string()).await
}

/// Waits until usher's Pods and webhooks are gone. Asserts that the policies are still stored, and
/// that what they denied is admitted.
pub async fn assert_uninstalled(cluster: &Cluster) {
    cluster.until("/api/v1/namespaces/usher", Value::is_null).await;
    for phase in ["mutating", "validating"] {
        let path = format!("/apis/admissionregistration.k8s.io/v1/{phase}webhookconfigurations");
        assert_eq!(cluster.items(&path).await, [Value::Null; 0]);
    }
    let kubectl = cluster.kubectl();
    kubectl.dry_run(&violating_config_map()).await.succeeds();
    kubectl.run("-n shop create configmap written").await.succeeds();
    kubectl.run("-n shop delete configmap written").await.succeeds();
    kubectl.run("annotate clusterpolicy team --overwrite edited=true").await.succeeds();
    let roles = kubectl.run("get clusterroles,clusterrolebindings -o name").await;
    assert!(!roles.succeeds().contains("usher"), "{}", roles.stdout);
}
