//! What usher tells of the policies that the API server enforces, in the reports of openreports.io.

use serde_json::{Value, json};

use super::installed;
use crate::cli::Scratch;
use crate::support::api::namespace;
use crate::support::kyverno::{pod, yaml};
use crate::support::wait;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_native_policy_is_previewed_and_reported() {
    let Some(it) = installed("--set reports.forms={openreports}").await else { return };
    it.create(&namespace("shop", json!({}))).await;
    let stored = it.create(&pod("shop", "a")).await;
    let policy = yaml(
        "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: native}, spec: {
          matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}]},
          validations: [{expression: 'has(object.metadata.labels)', message: it has no labels}]}}",
    );
    let binding = yaml(
        "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding,
          metadata: {name: everywhere}, spec: {policyName: native, validationActions: [Deny]}}",
    );

    // A binding that is not applied yet finds its policy in the cluster.
    it.create(&policy).await;
    let scratch = Scratch::new().file("binding.yaml", binding.to_string());
    let line = format!("scan binding.yaml --kubeconfig {}", it.plane.kubectl.kubeconfig.display());
    let previewed = tokio::task::block_in_place(|| scratch.run(&line));
    assert!(previewed.stdout.contains("it has no labels"), "{previewed:?}");

    it.create(&binding).await;
    let _usher = it.replica().await;
    let uid = stored["metadata"]["uid"].as_str().unwrap();
    let path = format!("/apis/openreports.io/v1alpha1/namespaces/shop/reports/{uid}");
    let report = wait::until_ok("the report", async || {
        Some(it.get(&path).await).filter(Value::is_object).ok_or_else(String::new)
    })
    .await;
    let result = &report["results"][0];
    assert_eq!(
        [&result["source"], &result["policy"], &result["result"], &result["properties"]["binding"]],
        ["ValidatingAdmissionPolicy", "native", "fail", "everywhere"]
    );
    assert_eq!(it.items("/apis/wgpolicyk8s.io/v1alpha2/policyreports").await, [json!(null); 0]);
}
