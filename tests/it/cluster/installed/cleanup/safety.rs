//! Nothing is deleted on a doubt.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use hyper::Method;
use serde_json::{Value, json};

use super::{
    DELETING_MAPS, MAPS, OBJECTS, create_maps, deleting, deleting_old, map_in_state, names,
    until_counted, until_names, until_run,
};
use crate::cluster::installed::installed;
use crate::support::api::{namespace, path};
use crate::support::front::{Front, status};
use crate::support::installation::{leader, pod_of};
use crate::support::kyverno::yaml;
use crate::support::wait;

/// More than a page.
const MANY: usize = 300;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_error_a_failed_lookup_or_an_incomplete_list_deletes_nothing() {
    let Some(it) = installed(&format!("{DELETING_MAPS},preview.enabled=false")).await else {
        return;
    };
    it.create(&namespace("shop", json!({}))).await;
    let first = it.create(&map_in_state("a", "old")).await;
    let (is_cut, deletions) = (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(Vec::new())));
    let (cuts, seen) = (Arc::clone(&is_cut), Arc::clone(&deletions));
    let front = Front::start(&it.plane.kubectl.kubeconfig, move |request| {
        let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
        if request.method() == Method::DELETE && path.starts_with(MAPS) {
            seen.lock().unwrap().push(serde_json::from_slice::<Value>(request.body()).unwrap());
        }
        let is_later_page = path.ends_with("/configmaps") && query.contains("continue=");
        (path.ends_with("/secrets/keep") || is_later_page && cuts.load(Ordering::Relaxed))
            .then(|| status(500, "etcd is away"))
    })
    .await;

    let unless_kept = "resource.Get('v1', 'secrets', 'shop', 'keep').?data.orValue({}).size() == 0";
    let cleanup = yaml(
        "{apiVersion: kyverno.io/v2, kind: ClusterCleanupPolicy, metadata: {name: unless-kept}, spec: {
          schedule: '* * * * *', match: {any: [{resources: {kinds: [ConfigMap], namespaces: [shop]}}]},
          context: [{name: kept, apiCall: {urlPath: /api/v1/namespaces/shop/secrets/keep}}],
          conditions: {all: [{key: '{{ kept.data || `{}` | length(@) }}', operator: Equals, value: 0}]}}}",
    );
    it.plane.install_own_crds(&["kyverno.io", "policies.kyverno.io"]).await;
    let failing = [
        deleting("missing", "object.data.absent != 'a'"),
        deleting("looks-up", unless_kept),
        cleanup,
    ];
    for policy in &failing {
        it.create(policy).await;
        let long_ago = json!({"status": {"lastExecutionTime": "2001-01-01T00:00:00Z"}});
        it.patch(&format!("{}/status", path(policy)), long_ago).await;
    }
    let usher = it.run(pod_of(&it.manifests, &front.kubeconfig())).await;
    for policy in failing {
        let name = policy["metadata"]["name"].as_str().unwrap();
        usher.process.wait_for_line(&["cannot delete an object", "shop/a", name]).await;
        it.delete(&path(&policy)).await;
    }
    until_counted(&usher, "policy", "failed").await;

    create_maps(&it, "new", MANY).await;
    is_cut.store(true, Ordering::Relaxed);
    it.enforce(&deleting_old()).await;
    usher.process.wait_for_line(&["cannot complete the run of a policy", "etcd is away"]).await;
    assert_eq!(*deletions.lock().unwrap(), [json!(null); 0]);
    assert_eq!(it.get(&path(&deleting_old())).await["status"].get("lastExecutionTime"), None);

    is_cut.store(false, Ordering::Relaxed);
    it.until_gone(&path(&first)).await;
    let [uid, version] = ["uid", "resourceVersion"].map(|key| &first["metadata"][key]);
    let preconditions =
        Vec::from_iter(deletions.lock().unwrap().iter().map(|it| it["preconditions"].clone()));
    assert_eq!(preconditions, [json!({"uid": uid, "resourceVersion": version})]);
    assert_eq!(names(&it).await.len(), MANY);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_leader_that_is_killed_in_a_run_leaves_the_rest_to_the_next() {
    let Some(it) = installed(&format!("{DELETING_MAPS},cleanup.deletesPerSecond=10")).await else {
        return;
    };
    it.create(&namespace("shop", json!({}))).await;
    create_maps(&it, "old", 50).await;
    create_maps(&it, "new", 2).await;
    let mut replicas = it.two_replicas().await;
    let first = replicas.remove(leader(&replicas).await);
    it.store(&deleting_old()).await;
    first.process.wait_for_line(&["deleted an object"]).await;

    // The run has listed this one as old.
    let renewed = path(&map_in_state("old-020", ""));
    it.patch(&renewed, json!({"data": {"state": "new"}})).await;
    first.process.wait_for_line(&["deleted an object", "old-022"]).await;
    assert_eq!(replicas[0].metrics().await.count(OBJECTS, &[]), 0);
    drop(first);
    assert!(names(&it).await.contains(&"old-049".to_owned()));

    until_names(&it, &["new-000", "new-001", "old-020"]).await;
    until_run(&replicas[0], "complete").await;
    wait::until("the status", async || {
        it.get(&path(&deleting_old())).await["status"]["lastExecutionTime"].is_string()
    })
    .await;
    assert_eq!(names(&it).await.len(), 3);
}
