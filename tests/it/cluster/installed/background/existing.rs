//! Triggers that leave no object, and changes to objects that exist.

use hyper::Method;
use serde_json::{Value, json};

use super::{map, refuse_records, secret};
use crate::cluster::installed::installed;
use crate::support::api::path;
use crate::support::kyverno::{cluster_policy, config_map, deployment, pod, yaml};
use crate::support::wait;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_deletion_is_on_record_before_it_is_allowed_and_counts_only_if_it_happens() {
    let Some(it) = installed("").await else { return };
    let usher = it.replica().await;
    it.grant("configmaps,secrets").await;
    let on_deletion = "match: {resources: {kinds: [Secret], operations: [DELETE]}}";
    let tombstone = yaml(&format!(
        "{{{on_deletion}, generate: {{apiVersion: v1, kind: ConfigMap, namespace: '{{{{request.namespace}}}}',
          name: '{{{{request.oldObject.metadata.name}}}}', data: {{data: {{by: '{{{{request.userInfo.groups[0]}}}}'}}}}}}}}"
    ));
    let guard = yaml(
        "{match: {resources: {kinds: [Secret], names: [kept], operations: [DELETE]}}, validate: {deny: {}}}",
    );
    let mut guard = cluster_policy("guard", guard);
    guard["spec"]["failurePolicy"] = "Ignore".into();
    it.store(&guard).await;
    it.enforce(&cluster_policy("tombstone", tombstone)).await;
    let [kept, gone, later] =
        ["kept", "gone", "later"].map(|name| secret("default", name, "hunter2"));
    for object in [&kept, &gone, &later] {
        it.plane.kubectl.apply(object).await.succeeds();
    }

    assert!(it.call(Method::DELETE, &path(&kept), &json!({})).await.is_err());
    it.delete(&path(&gone)).await;
    it.until_field(&map("default", "gone"), "/data/by", "system:masters").await;
    let waiting = it.until_requests(&["kept Pending"]).await.remove(0).to_string();
    assert!(!waiting.contains("hunter2") && !waiting.contains("aHVudGVyMg"), "{waiting}");
    assert_eq!(it.get(&map("default", "kept")).await, Value::Null);

    let evicted =
        "{match: {resources: {kinds: [Pod/eviction]}}, generate: {apiVersion: v1, kind: ConfigMap,
        namespace: '{{request.namespace}}', name: '{{request.name}}', data: {data: {a: b}}}}";
    it.enforce(&cluster_policy("evicted", yaml(evicted))).await;
    let eviction = format!("{}/eviction", path(&it.create(&pod("default", "web")).await));
    let body = yaml("{apiVersion: policy/v1, kind: Eviction, metadata: {name: web}}");
    it.call(Method::POST, &eviction, &body).await.unwrap();
    it.until_field(
        &map("default", "web"),
        "/metadata/labels/generate.kyverno.io~1trigger-kind",
        "Eviction",
    )
    .await;

    refuse_records(&it).await;
    let refusal = it.call(Method::DELETE, &path(&later), &json!({})).await.unwrap_err();
    assert!(refusal.contains("cannot record the work that follows from the request"), "{refusal}");
    usher.wait_for_metric("usher_unrecorded_triggers_total", 1).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_trigger_changes_each_target_once() {
    let Some(it) = installed("").await else { return };
    let _replicas = it.two_replicas().await;
    it.grant("configmaps,secrets,deployments,deployments/scale").await;
    let mut frozen = config_map("default", "frozen", json!({"log": ""}));
    frozen["immutable"] = true.into();
    for object in
        [config_map("default", "open", json!({"log": ""})), frozen.clone(), deployment("default")]
    {
        it.create(&object).await;
    }
    let appending = cluster_policy(
        "append",
        yaml(
            "{match: {resources: {kinds: [Secret], names: [trigger]}}, mutate: {
               targets: [{apiVersion: v1, kind: ConfigMap, namespace: default}],
               patchStrategicMerge: {data: {log: '{{target.data.log}}{{request.operation}} '}}}}",
        ),
    );
    let scaling = cluster_policy(
        "scale",
        yaml(
            "{match: {resources: {kinds: [ConfigMap], names: [open]}}, mutate: {mutateExistingOnPolicyUpdate: true,
               targets: [{apiVersion: apps/v1, kind: Deployment/scale, namespace: default, name: app}],
               patchStrategicMerge: {spec: {replicas: 3}}}}",
        ),
    );
    it.store(&scaling).await;
    it.enforce(&appending).await;
    it.until_field(&path(&deployment("default")), "/spec/replicas", 3).await;

    // One target keeps failing, and the other is not changed again with each attempt.
    let trigger = it.create(&secret("default", "trigger", "a")).await;
    let failed = it.until_requests(&["trigger Failed"]).await.remove(0);
    assert!(
        failed["status"]["message"].as_str().unwrap().contains("field is immutable"),
        "{failed}"
    );
    it.delete(&path(&frozen)).await;
    it.until_requests(&[]).await;
    it.patch(&path(&trigger), json!({"stringData": {"key": "b"}})).await;
    it.until_requests(&[]).await;
    assert_eq!(it.get(&map("default", "open")).await["data"]["log"], "CREATE UPDATE ");

    let labelling = yaml(
        r#"{apiVersion: policies.kyverno.io/v1, kind: MutatingPolicy, metadata: {name: label}, spec: {
          evaluation: {mutateExisting: {enabled: true}},
          matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [UPDATE], resources: [secrets]}]},
          targetMatchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [UPDATE], resources: [configmaps], resourceNames: [open]}]},
          mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: 'Object{metadata: Object.metadata{labels: {"after": request.name}}}'}}]}}"#,
    );
    it.enforce(&labelling).await;
    it.until_field(&map("default", "open"), "/metadata/labels/after", "open").await;
    let changed = it.patch(&path(&trigger), json!({"stringData": {"key": "c"}})).await;
    it.until_field(&map("default", "open"), "/metadata/labels/after", "trigger").await;
    assert_eq!(changed["metadata"].get("labels"), None);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_new_leader_changes_objects_only_for_the_triggers_that_were_missed() {
    let Some(it) = installed("").await else { return };
    let mut usher = it.replica().await;
    it.grant("configmaps,secrets").await;
    it.create(&config_map("default", "log", json!({"log": ""}))).await;
    it.create(&secret("default", "existing", "a")).await;
    let mut appending = cluster_policy(
        "append",
        yaml(
            "{match: {resources: {kinds: [Secret], namespaces: [default]}}, mutate: {mutateExistingOnPolicyUpdate: true,
               targets: [{apiVersion: v1, kind: ConfigMap, namespace: default, name: log}],
               patchStrategicMerge: {data: {log: '{{target.data.log}}{{request.object.metadata.name}} '}}}}",
        ),
    );
    let until_log = async |expected: &str| {
        it.until_field(&map("default", "log"), "/data/log", expected).await;
        it.until_requests(&[]).await;
        assert_eq!(it.get(&map("default", "log")).await["data"]["log"], expected);
    };
    it.enforce(&appending).await;
    until_log("existing ").await;
    let mut last = it.create(&secret("default", "admitted", "a")).await;
    let mut expected = "existing admitted ".to_owned();
    until_log(&expected).await;

    for name in ["missed", "missed-too"] {
        usher.process.signal("TERM");
        usher.process.wait_for_exit().await;
        wait::until("the next second", async || {
            let probe = it.plane.kubectl.dry_run(&secret("default", "now", "a")).await.json();
            probe["metadata"]["creationTimestamp"] != last["metadata"]["creationTimestamp"]
        })
        .await;
        last = it.create(&secret("default", name, "a")).await;
        usher = it.replica().await;
        expected += &format!("{name} ");
        until_log(&expected).await;
    }

    appending["spec"]["rules"][0]["match"]["resources"]["names"] = json!(["existing"]);
    it.enforce(&appending).await;
    until_log(&format!("{expected}existing ")).await;
    it.delete(&path(&appending)).await;
    let leases = "/apis/coordination.k8s.io/v1/namespaces/usher/leases?labelSelector=usher/swept";
    it.until_field(leases, "/items", json!([])).await;
}
