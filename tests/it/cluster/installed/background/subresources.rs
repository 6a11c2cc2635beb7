//! A request to a subresource is a trigger if it is carried out, and only then.

use hyper::Method;
use serde_json::{Value, json};

use super::map;
use crate::cluster::installed::installed;
use crate::support::api::path;
use crate::support::installation::Installation;
use crate::support::kyverno::{cluster_policy, config_map, deployment, pod, yaml};

/// Makes a ConfigMap for each request to `kind`.
fn noting(policy: &str, kind: &str, name: &str) -> Value {
    let rule = format!(
        "{{match: {{resources: {{kinds: [{kind}]}}}},
          generate: {{apiVersion: v1, kind: ConfigMap, namespace: default, name: '{name}', data: {{data: {{a: b}}}}}}}}"
    );
    cluster_policy(policy, yaml(&rule))
}

/// In another hook class than the rules that generate.
fn denying(kinds: &str, condition: &str) -> Value {
    let rule = format!(
        "{{match: {{resources: {{kinds: [{kinds}]}}}},
          validate: {{allowExistingViolations: false, deny: {{conditions: [{condition}]}}}}}}"
    );
    let mut policy = cluster_policy("guard", yaml(&rule));
    policy["spec"]["failurePolicy"] = "Ignore".into();
    policy
}

/// Registers another party's webhook, which fails closed since its Service does not exist.
async fn refuse_elsewhere(it: &Installation, group: &str, resource: &str, condition: &str) {
    let other = format!(
        "{{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {{name: other}},
          webhooks: [{{name: other.example.test, admissionReviewVersions: [v1], sideEffects: None,
            clientConfig: {{service: {{namespace: default, name: absent}}}},
            matchConditions: [{{name: chosen, expression: '{condition}'}}],
            rules: [{{apiGroups: ['{group}'], apiVersions: [v1], operations: [UPDATE], resources: [{resource}]}}]}}]}}"
    );
    it.create(&yaml(&other)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_scale_counts_unless_it_is_denied() {
    let Some(it) = installed("").await else { return };
    let _usher = it.replica().await;
    it.grant("configmaps,deployments").await;
    let nine = "{key: '{{request.object.spec.replicas || `0`}}', operator: Equals, value: 9}";
    it.store(&denying("Deployment/scale", nine)).await;
    let name = "to-{{request.object.spec.replicas || `0`}}";
    it.enforce(&noting("scaled", "Deployment/scale", name)).await;
    let app = path(&it.create(&deployment("default")).await);
    let scale = async |replicas: u32| {
        it.call(Method::PATCH, &format!("{app}/scale"), &json!({"spec": {"replicas": replicas}}))
            .await
    };
    assert!(scale(9).await.is_err());
    it.until_requests(&[]).await;

    refuse_elsewhere(&it, "apps", "deployments/scale", "object.spec.?replicas.orValue(0) == 8")
        .await;
    let dry = "scale deployment app --replicas=8 --dry-run=server";
    crate::support::wait::until("the webhook", async || !it.plane.kubectl.run(dry).await.success)
        .await;
    assert!(scale(8).await.is_err());
    for replicas in [2, 0] {
        scale(replicas).await.unwrap();
        it.until_field(&map("default", &format!("to-{replicas}")), "/data/a", "b").await;
    }
    it.until_requests(&[]).await;
    assert_eq!(it.items("/api/v1/namespaces/default/configmaps").await.len(), 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_eviction_and_an_exec_count_unless_they_are_denied() {
    let Some(it) = installed("").await else { return };
    let _usher = it.replica().await;
    it.grant("configmaps,pods").await;
    let guarded = "{key: '{{request.name}}', operator: Equals, value: guarded}";
    it.store(&denying("Pod/eviction, Pod/exec", guarded)).await;
    it.store(&noting("exec", "Pod/exec", "exec-{{request.name}}")).await;
    it.enforce(&noting("evicted", "Pod/eviction", "evicted-{{request.name}}")).await;
    let evict = async |name: &str| {
        let body =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        it.call(Method::POST, &format!("{}/eviction", path(&pod("default", name))), &body).await
    };
    for name in ["guarded", "budgeted", "free"] {
        let mut pod = pod("default", name);
        pod["metadata"]["labels"] = json!({"name": name});
        it.create(&pod).await;
        it.patch(&format!("{}/status", path(&pod)), json!({"status": {"phase": "Running"}})).await;
        // The Pod has no Node, so nothing is dialled.
        assert!(!it.plane.kubectl.run(&format!("exec {name} -- true")).await.success);
    }
    let budget = "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {namespace: default, name: one},
        spec: {minAvailable: 1, selector: {matchLabels: {name: budgeted}}}}";
    let budget = path(&it.create(&yaml(budget)).await);
    let none = json!({"observedGeneration": 1, "disruptionsAllowed": 0, "desiredHealthy": 1, "expectedPods": 1});
    it.patch(&format!("{budget}/status"), json!({"status": none})).await;

    assert!(evict("guarded").await.unwrap_err().contains("denied the request"));
    for _ in 0..2 {
        assert!(evict("budgeted").await.unwrap_err().contains("disruption budget"));
    }
    evict("free").await.unwrap();
    it.until_requests(&["budgeted Pending"]).await;
    let made = it.items("/api/v1/namespaces/default/configmaps").await;
    assert_eq!(
        Vec::from_iter(made.iter().map(|it| &it["metadata"]["name"])),
        ["evicted-free", "exec-budgeted", "exec-free"]
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_of_several_connections_at_once_appends_to_their_target() {
    let Some(it) = installed("").await else { return };
    let _usher = it.replica().await;
    it.grant("configmaps,pods").await;
    it.create(&config_map("default", "counter", json!({"calls": "-"}))).await;
    let rule = "{match: {resources: {kinds: [Pod/exec]}}, mutate: {
        targets: [{apiVersion: v1, kind: ConfigMap, namespace: default, name: counter}],
        patchStrategicMerge: {data: {calls: '{{target.data.calls}}+'}}}}";
    it.enforce(&cluster_policy("count", yaml(rule))).await;
    let pod = path(&it.create(&pod("default", "a")).await);
    let (exec, body) = (format!("{pod}/exec?command=true&stdout=true"), json!({}));
    // The Pod has no Node, so nothing is dialled.
    futures::future::join_all((0..6).map(|_| it.call(Method::POST, &exec, &body))).await;
    it.until_requests(&[]).await;
    assert_eq!(it.get(&map("default", "counter")).await["data"]["calls"], "-++++++");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_denied_ephemeral_container_changes_no_existing_object() {
    let Some(it) = installed("").await else { return };
    let _usher = it.replica().await;
    it.grant("configmaps,pods").await;
    it.create(&config_map("default", "log", json!({"log": "-"}))).await;
    let web = path(&it.create(&pod("default", "web")).await);
    let is_bad = r#"object.spec.ephemeralContainers[0].name == "bad""#;
    refuse_elsewhere(&it, "", "pods/ephemeralcontainers", is_bad).await;
    let counting = "{match: {resources: {kinds: [Pod/ephemeralcontainers]}}, mutate: {
        targets: [{apiVersion: v1, kind: ConfigMap, namespace: default, name: log}],
        patchStrategicMerge: {data: {log: '{{target.data.log}}+'}}}}";
    it.enforce(&cluster_policy("count", yaml(counting))).await;
    let debug = async |name: &str| {
        let patch = json!({"spec": {"ephemeralContainers": [{"name": name, "image": "shell:1"}]}});
        it.call(Method::PATCH, &format!("{web}/ephemeralcontainers"), &patch).await
    };
    assert!(debug("bad").await.is_err());
    debug("good").await.unwrap();
    it.until_requests(&[]).await;
    assert_eq!(it.get(&map("default", "log")).await["data"]["log"], "-+");
}
