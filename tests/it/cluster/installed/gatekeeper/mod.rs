//! Gatekeeper's policies in a cluster.

mod audit;
mod real_gatekeeper;

use serde_json::{Value, json};

use super::{installed, rules};
use crate::cluster::{until_admitted, until_refused};
use crate::gatekeeper::{constraint, in_rego};
use crate::support::installation::{Installation, leader};
use crate::support::kyverno::{config_map, yaml};
use crate::support::wait;

const ENABLED: &str = "--set dialects.gatekeeper.enabled=true";
const TEMPLATE: &str = "/apis/templates.gatekeeper.sh/v1/constrainttemplates/check";
const CONSTRAINTS: &str = "/apis/constraints.gatekeeper.sh/v1beta1/check";
const FOR_MAPS: &str =
    "match: {kinds: [{apiGroups: [''], kinds: [ConfigMap]}], namespaces: [shop*]}";

/// Its parameter `label` is `team` by default.
fn requiring_label() -> Value {
    let mut template = in_rego(
        r#"violation[{"msg": sprintf("a %v is required", [label])}] {
            label := input.parameters.label
            not input.review.object.metadata.labels[label]
        }"#,
    );
    template["apiVersion"] = "templates.gatekeeper.sh/v1".into();
    template["spec"]["crd"]["spec"]["validation"] = yaml(
        "openAPIV3Schema: {type: object, default: {}, properties: {label: {type: string, default: team}}}",
    );
    template
}

fn labelling(name: &str, label: &str) -> Value {
    yaml(&format!(
        "{{apiVersion: mutations.gatekeeper.sh/v1, kind: AssignMetadata, metadata: {{name: {name}}},
          spec: {{{FOR_MAPS}, location: metadata.labels.{label}, parameters: {{assign: {{value: 'true'}}}}}}}}"
    ))
}

fn map(name: &str) -> Value {
    config_map("shop", name, json!({}))
}

/// Waits until each of `pods` has an entry for the present form of the policy, and gives the status.
async fn until_observed(it: &Installation, path: &str, pods: &[&str]) -> Value {
    wait::until_ok(path, async || {
        let stored = it.get(path).await;
        let entries = stored["status"]["byPod"].as_array().into_iter().flatten();
        let current =
            entries.filter(|it| it["observedGeneration"] == stored["metadata"]["generation"]);
        if current.map(|it| &it["id"]).eq(pods) {
            Ok(stored["status"].clone())
        } else {
            Err(stored.to_string())
        }
    })
    .await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn policies_come_into_force_change_and_go() {
    let Some(mut it) = installed(ENABLED).await else { return };
    let _collector = it.plane.start_controllers("garbagecollector");
    let named = async |pod: &str| it.run(it.pod().args(["--pod", pod])).await;
    let replicas = futures::future::join_all([named("a"), named("b")]).await;
    leader(&replicas).await;
    let (plane, kubectl) = (&it.plane, &it.plane.kubectl);
    plane.create_namespace("shop").await;
    it.create(&map("old")).await;

    // Once the status says so, the kind is served, and then the constraint is in force on each replica.
    it.store(&requiring_label()).await;
    assert_eq!(until_observed(&it, TEMPLATE, &["a", "b"]).await["created"], true);
    let (team, team_path) =
        (constraint("team", &format!("{{{FOR_MAPS}}}")), format!("{CONSTRAINTS}/team"));
    wait::until_ok("a preview", async || {
        let said = kubectl.dry_run(&team).await.stderr;
        if said.contains("1 of") { Ok(()) } else { Err(said) }
    })
    .await;
    it.store(&team).await;
    assert_eq!(until_observed(&it, &team_path, &["a", "b"]).await["byPod"][1]["enforced"], true);
    kubectl.dry_run(&map("new")).await.fails_with("[team] a team is required");
    kubectl.run("wait --for=condition=Ready constraints --all").await.succeeds();
    for (name, label) in [("first", "one"), ("second", "two")] {
        it.store(&labelling(name, label)).await;
        until_observed(
            &it,
            &format!("/apis/mutations.gatekeeper.sh/v1/assignmetadata/{name}"),
            &["a", "b"],
        )
        .await;
    }
    let mut elsewhere = labelling("third", "three");
    elsewhere["spec"]["match"]["namespaces"] = json!(["other"]);
    let preview = kubectl.dry_run(&elsewhere).await.stderr;
    assert!(!preview.contains("would change 1"), "{preview}");
    let mut with_team = map("new");
    with_team["metadata"]["labels"] = json!({"team": "a"});
    let labels = async || kubectl.dry_run(&with_team).await.json()["metadata"]["labels"].clone();
    assert_eq!(labels().await, json!({"team": "a", "one": "true", "two": "true"}));
    let mut registered = rules(&it).await;
    registered.retain(|line| !line.contains("gatekeeper.sh") && !line.starts_with("probe"));
    assert_eq!(
        Vec::from_iter(registered),
        [
            "ignore-label Fail /*/namespaces/* CREATE,UPDATE",
            "mutate-ignore-once Ignore /*/configmaps CREATE,UPDATE",
            "validate-ignore Ignore /*/configmaps CREATE,UPDATE",
        ]
    );

    // Mistakes are refused when they are applied.
    kubectl
        .dry_run(&in_rego("\nviolation[x] { y }"))
        .await
        .fails_with("spec.targets[0].rego: line 3: rego_unsafe_var_error");
    kubectl
        .dry_run(&constraint("a", "{parameters: {label: 1}}"))
        .await
        .fails_with("spec.parameters.label");
    kubectl
        .dry_run(&constraint("a", "{match: {namespace: a}}"))
        .await
        .fails_with("did you mean namespaces?");
    kubectl.dry_run(&labelling("a", "1a")).await.fails_with("invalid location");
    kubectl
        .run("label namespace shop admission.gatekeeper.sh/ignore=yes")
        .await
        .fails_with("Only exempt namespace");

    let mut renamed = requiring_label();
    renamed["spec"]["crd"]["spec"]["names"]["kind"] = "CheCk".into();
    kubectl.apply(&renamed).await.fails_with("the kind Check cannot change");
    let calling = in_rego(
        r#"violation[{"msg": "m"}] { http.send({"method": "get", "url": input.parameters.url}) }"#,
    );
    assert!(
        kubectl.dry_run(&calling).await.stderr.contains("http.send fails, unless --allow-service")
    );

    // The break-glass switch takes one mutator out.
    it.store(&config_map("usher", "usher-break-glass", json!({"policies": "first"}))).await;
    wait::until("the switch", async || labels().await == json!({"team": "a", "two": "true"})).await;

    // A new schema reaches the definition, and the stored constraint.
    let mut changed = requiring_label();
    changed["spec"]["crd"]["spec"]["validation"]["openAPIV3Schema"]["properties"] =
        yaml("{label: {type: string}, more: {type: integer}}");
    it.store(&changed).await;
    until_observed(&it, TEMPLATE, &["a", "b"]).await;
    it.store(&constraint(
        "team",
        &format!("{{{FOR_MAPS}, parameters: {{label: owner, more: 1}}}}"),
    ))
    .await;
    until_refused(plane, &with_team, "[team] a owner is required").await;

    // With the failure policy Fail an outage denies, and a constraint can still be deleted.
    drop(replicas);
    until_admitted(plane, &map("new")).await;
    it.change_values(&format!("{ENABLED},dialects.gatekeeper.failurePolicy=Fail,dialects.gatekeeper.exemptNamespaces={{shop-*}}")).await;
    let usher = it.replica().await;
    let (plane, kubectl) = (&it.plane, &it.plane.kubectl);
    wait::until("the new rule", async || {
        rules(&it).await.contains("validate-selective Fail /*/configmaps CREATE,UPDATE")
    })
    .await;
    it.store(&yaml("{apiVersion: v1, kind: Namespace, metadata: {name: shop-a, labels: {admission.gatekeeper.sh/ignore: ''}}}")).await;
    kubectl.dry_run(&config_map("shop-a", "a", json!({}))).await.succeeds();
    drop(usher);
    until_refused(plane, &map("new"), "failed calling webhook").await;
    kubectl.dry_run(&config_map("shop-a", "a", json!({}))).await.succeeds();
    kubectl.run("delete check team --dry-run=server").await.succeeds();

    // A template takes its kind and its constraints along.
    kubectl.run("delete constrainttemplate check").await.succeeds();
    it.until_gone(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/check.constraints.gatekeeper.sh",
    )
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_mutator_sees_an_ephemeral_container_and_a_template_keeps_its_last_good_version() {
    let Some(it) = installed(ENABLED).await else { return };
    let (_usher, kubectl) = (it.replica().await, &it.plane.kubectl);
    it.plane.create_namespace("shop").await;
    let mutator = "{apiVersion: mutations.gatekeeper.sh/v1, kind: Assign, metadata: {name: m}, spec: {
        applyTo: [{groups: [''], versions: [v1], kinds: [Pod]}],
        location: 'spec.ephemeralContainers[name:*].workingDir', parameters: {assign: {value: /debug}}}}";
    it.store(&yaml(mutator)).await;
    until_observed(&it, "/apis/mutations.gatekeeper.sh/v1/assign/m", &["usher"]).await;
    kubectl.run("-n shop run web --image web").await.succeeds();
    kubectl.run("-n shop debug web --image shell --profile baseline").await.succeeds();
    let pod = it.get("/api/v1/namespaces/shop/pods/web").await;
    assert_eq!(pod["spec"]["ephemeralContainers"][0]["workingDir"], "/debug");

    it.store(&requiring_label()).await;
    it.store(&constraint("team", &format!("{{{FOR_MAPS}}}"))).await;
    until_refused(&it.plane, &map("new"), "[team] a team is required").await;
    let mut broken = requiring_label();
    broken["spec"]["targets"][0]["rego"] = "package p\nviolation[".into();
    wait::until("a write that usher does not check", async || {
        kubectl
            .run("delete validatingwebhookconfiguration usher --ignore-not-found")
            .await
            .succeeds();
        kubectl.apply(&broken).await.stdout.contains("configured")
    })
    .await;
    let status = until_observed(&it, TEMPLATE, &["usher"]).await;
    assert_eq!(status["byPod"][0]["errors"][0]["code"], "ingest_error");
    until_refused(&it.plane, &map("new"), "[team] a team is required").await;
}
