//! What the API server refuses of a registration is left out and named, and the rest is in force.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::{installed, requiring_team, rules, until_rules};
use crate::support::api::namespace;
use crate::support::front::{Front, status};
use crate::support::installation::{Installation, pod_of};
use crate::support::kyverno::{config_map, deployment, yaml};
use crate::support::usher::Usher;
use crate::support::wait;

const VALIDATING: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/usher";
const NO_WILDCARDS: &str = "a webhook may not match all groups or all resources";

fn has_wildcard(configuration: &Value) -> bool {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let rules = items(&configuration["webhooks"]).into_iter().flat_map(|it| items(&it["rules"]));
    let mut names =
        rules.flat_map(|rule| [items(&rule["apiGroups"]), items(&rule["resources"])].concat());
    names.any(|name| name.as_str().unwrap().starts_with('*'))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_refused_part_holds_up_nothing_else() {
    let Some(it) = installed("").await else { return };
    let refuses = Arc::new(AtomicBool::new(true));
    let (switch, account) =
        (Arc::clone(&refuses), it.plane.account_kubeconfig(it.plane.endpoint.address).await);
    let front = Front::start(&account, move |request| {
        let written = serde_json::from_slice(request.body()).unwrap_or_default();
        (switch.load(Ordering::Relaxed) && has_wildcard(&written))
            .then(|| status(400, NO_WILDCARDS))
    })
    .await;
    let usher = it.run(pod_of(&it.manifests, &front.kubeconfig())).await;

    let wide = requiring_team("wide", &["apps/*/*", "ConfigMap"]);
    it.store(&wide).await;
    let expected = format!(
        r#"the API server refuses to register CREATE, UPDATE of * in the group "apps" and CREATE, UPDATE of */ephemeralcontainers in the group "apps": {NO_WILDCARDS}"#
    );
    assert_eq!(it.until_ready(&wide, "False").await, expected);
    it.enforce(&requiring_team("later", &["Secret"])).await;
    let both =
        ["validate Fail /*/configmaps CREATE,UPDATE", "validate Fail /*/secrets CREATE,UPDATE"];
    until_rules(&it, &both).await;
    let kubectl = &it.plane.kubectl;
    kubectl.run("create secret generic a --dry-run=server").await.fails_with("a team is required");
    kubectl.dry_run(&deployment("default")).await.succeeds();
    until_event(&it, "wide", &expected).await;
    usher.wait_for_metric("usher_registration_failing", 1).await;

    refuses.store(false, Ordering::Relaxed);
    assert_eq!(it.until_ready(&wide, "True").await, "Ready");
    kubectl.dry_run(&deployment("default")).await.fails_with("a team is required");
    usher.wait_for_metric("usher_registration_failing", 0).await;
    kubectl.run("delete clusterpolicy wide").await.succeeds();

    metadata_follows_kyvernos_config_map(&it, &usher).await;
    a_guard_on_whole_webhooks_takes_no_rule_away(&it, &usher).await;
    a_lasting_failure_shows(&it, &usher).await;
}

async fn metadata_follows_kyvernos_config_map(it: &Installation, usher: &Usher) {
    it.create(&namespace("kyverno", json!({}))).await;
    let labels = json!({"team": "ops", "not a label": "a", "app.kubernetes.io/name": "kyverno"});
    let data =
        json!({"webhookAnnotations": r#"{"owner": "ops"}"#, "webhookLabels": labels.to_string()});
    it.create(&config_map("kyverno", "kyverno", data)).await;
    let stored = it.until_field(VALIDATING, "/metadata/labels/team", "ops").await;
    let annotations = &stored["metadata"]["annotations"];
    assert_eq!(
        [&annotations["owner"], &annotations["admissions.enforcer/disabled"]],
        ["ops", "true"]
    );
    assert_eq!(stored["metadata"]["labels"]["app.kubernetes.io/name"], "usher");
    until_event(it, "usher", "the API server refuses the key not a label in labels").await;

    let (map, selector) = (
        "/api/v1/namespaces/kyverno/configmaps/kyverno",
        r#"{"objectSelector": {"matchLabels": {"a": "b c"}}}"#,
    );
    it.patch(map, json!({"data": {"webhooks": selector}})).await;
    until_event(
        it,
        "usher",
        "the API server refuses webhooks or matchConditions of Kyverno's ConfigMap",
    )
    .await;
    assert!(rules(it).await.contains("validate Fail /*/secrets CREATE,UPDATE"));

    it.delete(map).await;
    let stored = it.until_field(VALIDATING, "/metadata/labels/team", Value::Null).await;
    assert_eq!(stored["metadata"]["annotations"].get("owner"), None);
    usher.wait_for_metric("usher_registration_failing", 0).await;
}

const GUARD: &str = "
apiVersion: v1
kind: List
items:
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata: {name: guard}
    spec:
      matchConstraints:
        resourceRules:
          - apiGroups: [admissionregistration.k8s.io]
            apiVersions: [v1]
            resources: [validatingwebhookconfigurations]
            operations: [UPDATE]
      validations: [{expression: 'object.?webhooks.orValue([]).all(it, it.timeoutSeconds < 5)'}]
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicyBinding
    metadata: {name: guard}
    spec: {policyName: guard, validationActions: [Deny]}";

async fn a_guard_on_whole_webhooks_takes_no_rule_away(it: &Installation, usher: &Usher) {
    let kubectl = &it.plane.kubectl;
    if !it.plane.is_at_least(31, "a policy on webhook configurations") {
        return;
    }
    kubectl.apply(&yaml(GUARD)).await.succeeds();
    let change = "annotate validatingwebhookconfiguration usher a=b --dry-run=server";
    wait::until("the guard", async || !kubectl.run(change).await.success).await;
    let waiting = requiring_team("waiting", &["ServiceAccount"]);
    it.store(&waiting).await;
    assert!(it.until_ready(&waiting, "False").await.starts_with("the policy is not registered: "));
    usher.wait_for_metric("usher_registration_failing", 1).await;
    kubectl.run("create secret generic a --dry-run=server").await.fails_with("a team is required");

    kubectl.submit("delete", &yaml(GUARD)).await.succeeds();
    it.until_ready(&waiting, "True").await;
    usher.wait_for_metric("usher_registration_failing", 0).await;
}

async fn a_lasting_failure_shows(it: &Installation, usher: &Usher) {
    let kubectl = &it.plane.kubectl;
    let mut role = kubectl.run("get clusterrole usher -o json").await.json();
    role["rules"][1]["verbs"] = yaml("[list, watch]");
    kubectl.submit("replace", &role).await.succeeds();
    let can_update = "auth can-i update validatingwebhookconfigurations/usher --as system:serviceaccount:usher:usher";
    wait::until("the right to be gone", async || !kubectl.run(can_update).await.success).await;

    let new = requiring_team("new", &["Service"]);
    it.store(&new).await;
    let message = it.until_ready(&new, "False").await;
    assert!(
        message.starts_with("the policy is not registered: ") && message.contains("forbidden"),
        "{message}"
    );
    until_event(it, "new", &message).await;
    until_event(it, "usher", "usher cannot register: ").await;
    usher.wait_for_metric("usher_registration_failing", 1).await;
    wait::until("a note on a policy that is in force", async || {
        let message = it.until_ready(&requiring_team("later", &[]), "True").await;
        message.starts_with("Ready; usher cannot update its registration: ")
    })
    .await;
    kubectl.run("create secret generic a --dry-run=server").await.fails_with("a team is required");
}

async fn until_event(it: &Installation, regarding: &str, start: &str) {
    wait::until_ok(start, async || {
        let events = it.items("/api/v1/events?fieldSelector=reason=RegistrationFailed").await;
        let is_it = |event: &Value| {
            event["involvedObject"]["name"] == regarding
                && event["message"].as_str().unwrap().starts_with(start)
        };
        if events.iter().any(is_it) { Ok(()) } else { Err(json!(events).to_string()) }
    })
    .await;
}
