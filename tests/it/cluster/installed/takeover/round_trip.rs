//! From Kyverno alone to usher alone and back, under steady traffic.
//!
//! An usher that writes nothing stands in for Kyverno's admission controller, under Kyverno's names.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Release;
use crate::cluster::installed::{CONFIG_MAPS, requiring_team};
use crate::support::api::{GENERATE_REQUESTS, namespace, path};
use crate::support::cluster::{list, manifests};
use crate::support::control_plane::ControlPlane;
use crate::support::installation::{Installation, leader};
use crate::support::kyverno::{cluster_policy, config_map, yaml};
use crate::support::traffic::Traffic;
use crate::support::usher::Usher;
use crate::support::wait;

const DENY: &str = "/apis/networking.k8s.io/v1/namespaces/shop/networkpolicies/default-deny";
const REPORTS: &str = "/apis/wgpolicyk8s.io/v1alpha2/namespaces/shop/policyreports";

fn configurations(kyverno: &Usher) -> Value {
    let configuration = |kind: &str, path: &str| {
        let url = format!("https://localhost:{}/{path}", kyverno.webhook.address.port());
        json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": format!("{kind}WebhookConfiguration"),
            "metadata": {"name": format!("kyverno-resource-{}-webhook-cfg", kind.to_lowercase())},
            "webhooks": [{
                "name": format!("{path}.kyverno.svc-fail"),
                "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(&kyverno.webhook.ca)},
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shop"}},
            }],
        })
    };
    let mut mutating = configuration("Mutating", "mutate");
    mutating["webhooks"][0]["reinvocationPolicy"] = "IfNeeded".into();
    list(vec![mutating, configuration("Validating", "validate")])
}

/// Each good object has been stamped exactly once. Only a write that could have been stamped twice
/// may have been refused, and only if `is_changing`.
async fn check(traffic: &Traffic, stage: &str, is_changing: bool) {
    traffic
        .check(stage, |failure| is_changing && failure.message.contains("must not be made twice"))
        .await;
    assert_eq!(traffic.count("stamps!=x").await, 0, "{stage}");
}

async fn until_hooks(it: &Installation, phase: &str, name: &str, expected: &[&str]) {
    let path = format!("/apis/admissionregistration.k8s.io/v1/{phase}webhookconfigurations/{name}");
    wait::until_ok("the webhooks", async || {
        let webhooks = it.get(&path).await["webhooks"].as_array().cloned().unwrap_or_default();
        // Those of the TTL label and of a policy's types are about no policy of Kyverno's.
        let is_own = |it: &&Value| {
            ["ttl", "policy-types"].iter().any(|own| it["name"].as_str().unwrap().starts_with(own))
        };
        let found = Vec::from_iter(
            webhooks
                .iter()
                .filter(|it| !is_own(it))
                .map(|it| it["failurePolicy"].as_str().unwrap()),
        );
        if found == expected { Ok(()) } else { Err(format!("{found:?}")) }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_gets_through_is_patched_twice_or_is_lost() {
    let Some(plane) = ControlPlane::start().await else { return };
    let release = Release::install(&plane).await;
    let shop = plane.kubectl.submit("create -o json", &namespace("shop", json!({}))).await.json();
    let stamp = "{match: {resources: {kinds: [ConfigMap], namespaces: [shop], operations: [CREATE]}}, mutate: {patchStrategicMerge:
        {metadata: {labels: {stamps: \"{{request.object.metadata.labels.stamps || ''}}x\"}}}}}";
    let mut policies = manifests("examples/generate/default-deny.yaml");
    policies.extend([requiring_team("team", &["ConfigMap"]), cluster_policy("stamp", yaml(stamp))]);
    plane.kubectl.apply(&list(policies.clone())).await.succeeds();
    let mut generated = yaml(
        "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, spec: {podSelector: {}, policyTypes: [Ingress]},
          metadata: {namespace: shop, name: default-deny, labels: {generate.kyverno.io/policy-name: default-deny,
            generate.kyverno.io/policy-namespace: '', generate.kyverno.io/rule-name: no-ingress}}}",
    );
    generated["metadata"]["labels"]["generate.kyverno.io/trigger-uid"] =
        shop["metadata"]["uid"].clone();
    plane
        .kubectl
        .submit("create --field-manager=background-controller", &generated)
        .await
        .succeeds();
    let kyverno =
        Usher::launch().args(["--kubeconfig"]).args([&plane.kubectl.kubeconfig]).start().await;
    plane.kubectl.apply(&configurations(&kyverno)).await.succeeds();
    crate::cluster::until_refused(
        &plane,
        &config_map("shop", "a", json!({})),
        "a team is required",
    )
    .await;
    let traffic = Traffic::start(&plane, "shop", CONFIG_MAPS).await;
    check(&traffic, "Kyverno alone", false).await;

    let mut it = plane.install("--set takeover.shadow=true").await;
    let generated = it.get(DENY).await;
    let versions = async |it: &Installation| {
        let all = it.items("/apis/kyverno.io/v1/clusterpolicies").await;
        ["uid", "resourceVersion"]
            .map(|key| Vec::from_iter(all.iter().map(|it| it["metadata"][key].clone())))
    };
    let (before, usher) = (versions(&it).await, it.replica().await);
    leader(std::slice::from_ref(&usher)).await;
    until_hooks(&it, "mutating", "0-usher", &["Ignore"]).await;
    until_hooks(&it, "validating", "usher", &["Ignore", "Ignore", "Ignore"]).await;
    usher.process.wait_for_line(&["would deny", "a team is required"]).await;
    usher.process.wait_for_line(&["would patch", "ClusterPolicy stamp"]).await;
    check(&traffic, "shadow", false).await;
    assert_eq!(versions(&it).await, before);
    assert_eq!(
        [it.get(GENERATE_REQUESTS).await, it.get(DENY).await],
        [Value::Null, generated.clone()]
    );
    assert_eq!(
        [it.items(REPORTS).await, it.items("/api/v1/namespaces/shop/events").await],
        [const { [Value::Null; 0] }; 2]
    );

    let stage = |mutation: &str, generation: bool, reports: bool| {
        format!(
            "--set takeover.mutation={mutation},takeover.generation={generation},reports.enabled={reports}"
        )
    };
    let usher = it.upgrade(usher, &stage("false", false, false)).await;
    until_hooks(&it, "mutating", "0-usher", &[]).await;
    until_hooks(&it, "validating", "usher", &["Fail", "Fail", "Ignore"]).await;
    check(&traffic, "validation", false).await;
    assert_eq!(versions(&it).await, before);

    let usher = it.upgrade(usher, &stage("false", false, true)).await;
    wait::until("a report", async || !it.items(REPORTS).await.is_empty()).await;
    check(&traffic, "reports", false).await;

    // A namespace that comes while neither engine generates is not missed.
    it.create(&namespace("between", json!({}))).await;
    let usher = it.upgrade(usher, &stage("false", true, true)).await;
    it.until_requests(&["between Completed", "shop Completed"]).await;
    check(&traffic, "generation", false).await;

    let usher = it.upgrade(usher, &stage("standby", true, true)).await;
    until_hooks(&it, "mutating", "usher", &["Fail"]).await;
    let calls = async || {
        usher.metrics().await.count("usher_admission_requests_total", &[("phase", "mutate")])
    };
    wait::until("calls on standby", async || calls().await > 20).await;
    check(&traffic, "standby", true).await;
    assert_eq!(versions(&it).await, before);

    let kubectl = &it.plane.kubectl;
    kubectl.submit("delete", &configurations(&kyverno)).await.succeeds();
    it.until_ready(&policies[2], "True").await;
    check(&traffic, "usher alone", true).await;
    check(&traffic, "usher alone, settled", false).await;
    kubectl.apply(&configurations(&kyverno)).await.succeeds();
    let patched = async |by: &Usher| {
        by.metrics().await.count("usher_admission_requests_total", &[("verdict", "patched")])
    };
    let earlier = patched(&kyverno).await;
    wait::until("Kyverno to mutate", async || patched(&kyverno).await > earlier + 20).await;
    check(&traffic, "back", true).await;
    let usher = it.upgrade(usher, &stage("false", false, false)).await;
    check(&traffic, "back to validation", false).await;

    let usher = it.upgrade(usher, &stage("standby", true, true)).await;
    until_hooks(&it, "mutating", "usher", &["Fail"]).await;
    let calls = async || {
        usher.metrics().await.count("usher_admission_requests_total", &[("phase", "mutate")])
    };
    wait::until("calls on standby", async || calls().await > 20).await;
    let kubectl = &it.plane.kubectl;
    kubectl.submit("delete", &configurations(&kyverno)).await.succeeds();
    let shown = release.usher(&it.plane, "handover");
    let crd = "CustomResourceDefinition clusterpolicies.kyverno.io";
    assert!(
        shown.stdout.contains(&format!("{crd}: remove from the Helm release kyverno/kyverno")),
        "{shown:?}"
    );
    assert_eq!(release.usher(&it.plane, "handover").stdout, shown.stdout);
    let made = release.usher(&it.plane, "handover --apply").stdout;
    assert!(made.lines().rev().skip(1).eq(shown.stdout.lines().rev().skip(1)), "{made}");
    assert!(release.usher(&it.plane, "handover").stdout.starts_with("0 changes to make"));
    kubectl.helm("uninstall kyverno -n kyverno --no-hooks").await.succeeds();
    kubectl.run("get serviceaccount kyverno -n kyverno").await.fails_with("not found");
    kubectl.run("get -n kyverno configmap/kyverno clusterrole/kyverno:added").await.succeeds();
    check(&traffic, "uninstalled", true).await;
    assert_eq!(versions(&it).await[0], before[0]);

    it.patch(DENY, json!({"spec": {"ingress": [{}]}})).await;
    let restored = it.until_field(DENY, "/spec", generated["spec"].clone()).await;
    assert_eq!(restored["metadata"]["uid"], generated["metadata"]["uid"]);
    it.until_ready(&it.get(&path(&policies[0])).await, "True").await;
}
