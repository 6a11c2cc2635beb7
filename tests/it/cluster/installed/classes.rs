//! What a policy sees, and how often it runs, depends on no other policy and on no change of class.

use std::sync::atomic::{AtomicBool, Ordering};

use hyper::Method;
use serde_json::{Value, json};

use super::{installed, matching, requiring_team, stamping};
use crate::support::api::{collection, path};
use crate::support::kyverno::{cluster_policy, config_map, yaml};
use crate::support::wait;

fn autoscaler(version: &str, name: &str) -> Value {
    yaml(&format!(
        "{{apiVersion: autoscaling/{version}, kind: HorizontalPodAutoscaler, metadata: {{namespace: default, name: {name}}},
          spec: {{maxReplicas: 3, scaleTargetRef: {{apiVersion: apps/v1, kind: Deployment, name: app}}}}}}"
    ))
}

/// Denies the autoscaler of its own name, and says in which version it saw it.
fn telling(name: &str, kind: &str) -> Value {
    let mut policy = cluster_policy(
        name,
        yaml(&format!(
        "{{match: {{resources: {{kinds: [{kind}], names: [{name}, all], operations: [CREATE]}}}},
          validate: {{message: '{name} saw {{{{request.object.apiVersion}}}}', deny: {{}}}}}}"
    )),
    );
    policy["spec"]["background"] = true.into();
    policy
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_policy_sees_the_version_that_it_names() {
    let Some(it) = installed("").await else { return };
    let _usher = it.replica().await;
    it.grant("horizontalpodautoscalers").await;
    it.create(&autoscaler("v2", "all")).await;
    let native = yaml(
        "{apiVersion: policies.kyverno.io/v1, kind: ValidatingPolicy, metadata: {name: cel}, spec: {validationActions: [Deny],
          matchConstraints: {resourceRules: [{apiGroups: [autoscaling], apiVersions: [v1], operations: [CREATE], resources: [horizontalpodautoscalers]}]},
          validations: [{expression: \"object.metadata.name != 'cel'\", messageExpression: \"'cel saw ' + object.apiVersion\"}]}}",
    );
    it.store(&native).await;
    let policies = [
        telling("one", "autoscaling/v1/HorizontalPodAutoscaler"),
        telling("two", "autoscaling/v2/HorizontalPodAutoscaler"),
        telling("any", "HorizontalPodAutoscaler"),
    ];
    for count in 1..=policies.len() {
        it.enforce(&policies[count - 1]).await;
        for written in ["v1", "v2"] {
            let seen = [("cel", "v1"), ("one", "v1"), ("two", "v2"), ("any", written)];
            for (name, seen) in &seen[..=count] {
                let denial = it.plane.kubectl.dry_run(&autoscaler(written, name)).await;
                denial.fails_with(&format!("{name} saw autoscaling/{seen}"));
            }
            it.plane.kubectl.dry_run(&autoscaler(written, "other")).await.succeeds();
        }
    }
    wait::until_ok("the scan", async || {
        let reports = it.items("/apis/wgpolicyk8s.io/v1alpha2/policyreports").await;
        let text = json!(reports).to_string();
        let seen = ["one saw autoscaling/v1", "two saw autoscaling/v2", "any saw autoscaling/v2"];
        if seen.iter().all(|message| text.contains(message)) { Ok(()) } else { Err(text) }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn mutations_that_name_different_versions_are_applied_once_each() {
    let Some(it) = installed("").await else { return };
    let _usher = it.replica().await;
    let kinds = [("one", "autoscaling/v1/"), ("two", "autoscaling/v2/"), ("any", "")];
    for (name, version) in kinds {
        let rule = format!(
            "{{match: {{resources: {{kinds: [{version}HorizontalPodAutoscaler]}}}},
              mutate: {{patchStrategicMerge: {{metadata: {{labels: {{
                {name}: '{{{{request.object.metadata.labels.{name}}}}}x'}}}}}}}}}}"
        );
        it.enforce(&cluster_policy(name, yaml(&rule))).await;
    }
    for version in ["v1", "v2"] {
        let mut object = autoscaler(version, "a");
        object["metadata"]["labels"] = json!({"one": "", "two": "", "any": ""});
        let dry_run = format!("{}?dryRun=All", collection(&object));
        let written = it.call(Method::POST, &dry_run, &object).await.unwrap();
        assert_eq!(written["metadata"]["labels"], json!({"one": "x", "two": "x", "any": "x"}));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_patch_that_appends_is_applied_once_while_its_failure_policy_changes() {
    let Some(it) = installed("").await else { return };
    let _replicas = it.two_replicas().await;
    let mutate = yaml("patchStrategicMerge: {data: {calls: '{{request.object.data.calls}}+'}}");
    let appending =
        cluster_policy("append", json!({"match": matching(&["ConfigMap"]), "mutate": mutate}));
    // It changes nothing, and keeps a webhook of its class for ConfigMaps.
    let mut idle = stamping("idle", &["ConfigMap"]);
    idle["spec"]["rules"][0]["match"]["any"][0]["resources"]["names"] = json!(["none"]);
    idle["spec"]["failurePolicy"] = "Ignore".into();
    it.store(&idle).await;
    it.enforce(&appending).await;

    let has_moves = async || it.configuration("mutating").await.to_string().contains("/moved/");
    let is_done = AtomicBool::new(false);
    let changes = async {
        for failure_policy in ["Ignore", "Fail"] {
            it.patch(&path(&appending), json!({"spec": {"failurePolicy": failure_policy}})).await;
            wait::until("the move", has_moves).await;
            wait::until("the end of the move", async || !has_moves().await).await;
        }
        is_done.store(true, Ordering::Relaxed);
    };
    let writes = async {
        let object = config_map("default", "a", json!({"calls": "-"}));
        let dry_run = format!("{}?dryRun=All", collection(&object));
        while !is_done.load(Ordering::Relaxed) {
            let written = it.call(Method::POST, &dry_run, &object).await.unwrap();
            assert_eq!(written["data"]["calls"], "-+");
        }
    };
    tokio::join!(changes, writes);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_webhook_waits_as_long_as_the_longest_timeout_of_its_policies() {
    let Some(it) = installed("--set dialects.kyverno.forceFailurePolicyIgnore=true").await else {
        return;
    };
    let _usher = it.replica().await;
    let until_webhook = async |expected: Value| {
        wait::until_ok("the webhook", async || {
            let all = it.configuration("validating").await["webhooks"]
                .as_array()
                .cloned()
                .unwrap_or_default();
            let of_maps = all.iter().filter(|it| it["rules"].to_string().contains("configmaps"));
            let found = Value::from_iter(
                of_maps.map(|it| json!([it["failurePolicy"], it["timeoutSeconds"]])),
            );
            if found == expected { Ok(()) } else { Err(found.to_string()) }
        })
        .await;
    };
    for (name, seconds, longest) in [("a", 3, 3), ("b", 20, 20), ("c", 5, 20)] {
        let mut policy = requiring_team(name, &["ConfigMap"]);
        policy["spec"]["webhookConfiguration"] =
            json!({"timeoutSeconds": seconds, "failurePolicy": "Fail"});
        it.enforce(&policy).await;
        until_webhook(json!([["Ignore", longest]])).await;
    }
}
