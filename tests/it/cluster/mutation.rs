//! Mutation as the API server and the Deployment controller take it.

use serde_json::{Value, json};

use super::{until_refused, with_kyverno};
use crate::support::control_plane::ControlPlane;
use crate::support::kyverno::{cluster_policy, config_map, deployment, pod, showing, yaml};
use crate::support::review::Review;
use crate::support::usher::Usher;
use crate::support::wait;

const SIDECAR: &str = "
match: {any: [{resources: {kinds: [Pod]}}]}
mutate:
  patchStrategicMerge:
    metadata: {labels: {+(team): shop}}
    spec:
      containers:
        - {name: sidecar, image: 'sidecar:1'}";

#[tokio::test]
async fn mutations_settle() {
    let Some((plane, usher)) = with_kyverno(&[]).await else { return };
    let kubectl = &plane.kubectl;
    let _controllers = plane.start_controllers("deployment,replicaset");
    let mut old = pod("default", "old");
    old["metadata"]["finalizers"] = json!(["example.test/a"]);
    kubectl.apply(&old).await.succeeds();
    for namespace in ["filtered", "unfiltered", "untouched"] {
        plane.create_namespace(namespace).await;
        kubectl.apply(&deployment(namespace)).await.succeeds();
        settled_replica_sets(&plane, namespace).await;
    }

    kubectl.apply(&cluster_policy("sidecar", yaml(SIDECAR))).await.succeeds();
    let new = Review::create(pod("default", "new"));
    wait::until("the policy", async || usher.mutate(&new).await.patch().is_some()).await;

    a_dry_run_and_a_reinvocation_change_nothing(&plane, &usher).await;
    an_older_pod_can_be_updated(&plane).await;
    a_rollout_makes_one_replica_set(&plane, "filtered").await;
    stop_filtering(&plane).await;
    a_rollout_makes_one_replica_set(&plane, "unfiltered").await;
    scaling_makes_no_replica_set(&plane, "untouched").await;
}

async fn a_dry_run_and_a_reinvocation_change_nothing(plane: &ControlPlane, usher: &Usher) {
    // A patch from the second webhook makes the API server call the first again.
    let rule = "{match: {resources: {kinds: [Pod], names: [new]}},
        mutate: {patchStrategicMerge: {metadata: {labels: {late: 'yes'}}}}}";
    let mut late = cluster_policy("late", yaml(rule));
    late["spec"]["failurePolicy"] = "Ignore".into();
    plane.kubectl.apply(&late).await.succeeds();
    usher.wait_for_metric("usher_policies", 2).await;

    let mutations = async |verdict| {
        let labels = [("phase", "mutate"), ("kind", "Pod"), ("verdict", verdict)];
        usher.metrics().await.count("usher_admission_requests_total", &labels)
    };
    let before = (mutations("patched").await, mutations("allowed").await);
    let tried = plane.kubectl.dry_run(&pod("default", "new")).await.json();
    assert_eq!(mutations("patched").await, before.0 + 2);
    assert!(mutations("allowed").await > before.1, "no reinvocation");

    let stored = plane.kubectl.submit("create -o json", &pod("default", "new")).await.json();
    assert_eq!(stored["metadata"]["labels"], json!({"team": "shop", "late": "yes"}));
    assert_eq!(stored["spec"]["containers"].as_array().unwrap().len(), 2);
    assert_eq!(tried["spec"], stored["spec"]);
    assert_eq!(tried["metadata"]["labels"], stored["metadata"]["labels"]);
}

async fn an_older_pod_can_be_updated(plane: &ControlPlane) {
    plane.kubectl.run("label pod old a=b").await.succeeds();
    let relabelled = plane.kubectl.run("get pod old -o json").await.json();
    assert_eq!(relabelled["metadata"]["labels"], json!({"a": "b", "team": "shop"}));
    assert_eq!(relabelled["spec"]["containers"].as_array().unwrap().len(), 1);
    // The label keeps the registration from leaving this update out.
    let patch = r#"{"metadata":{"finalizers":null,"labels":{"a":"c"}}}"#;
    plane.kubectl.run(&format!("patch pod old --type=merge -p {patch}")).await.succeeds();
    plane.kubectl.run("delete pod old").await.succeeds();
}

async fn stop_filtering(plane: &ControlPlane) {
    plane.create_namespace("kyverno").await;
    let config = config_map("kyverno", "kyverno", json!({"resourceFilters": "[Event,*,*]"}));
    plane.kubectl.apply(&config).await.succeeds();
    plane.kubectl.apply(&cluster_policy("probe", showing("probe", "[]", "seen"))).await.succeeds();
    until_refused(plane, &pod("kube-public", "probe"), "seen").await;
}

async fn a_rollout_makes_one_replica_set(plane: &ControlPlane, namespace: &str) {
    plane.kubectl.run(&format!("rollout restart deployment app -n {namespace}")).await.succeeds();
    assert_eq!(settled_replica_sets(plane, namespace).await, 2);
}

/// The controller then updates a ReplicaSet whose template the policy would change.
async fn scaling_makes_no_replica_set(plane: &ControlPlane, namespace: &str) {
    plane
        .kubectl
        .run(&format!("scale deployment app --replicas=2 -n {namespace}"))
        .await
        .succeeds();
    assert_eq!(settled_replica_sets(plane, namespace).await, 1);
}

/// How many there are once the controller has found the one that matches, and that has its Pods.
async fn settled_replica_sets(plane: &ControlPlane, namespace: &str) -> usize {
    let get = async |what| plane.kubectl.run(&format!("get {what} -n {namespace} -o json")).await;
    wait::until_ok("the rollout", async || {
        let deployment: Value = get("deployment app").await.json();
        let status = &deployment["status"];
        assert_eq!(status["collisionCount"], Value::Null, "the template was not recognised");
        let settled = status["observedGeneration"] == deployment["metadata"]["generation"]
            && status["updatedReplicas"] == deployment["spec"]["replicas"];
        if settled { Ok(()) } else { Err(status.to_string()) }
    })
    .await;
    get("replicasets").await.json()["items"].as_array().unwrap().len()
}
