//! DeletingPolicies and cleanup policies, as their authors use them.

use serde_json::{Value, json};

use super::{
    DELETING_MAPS, OBJECTS, break_glass, deleting, deleting_old, map_in_state, names,
    until_counted, until_names, until_run,
};
use crate::cli::Scratch;
use crate::cluster::installed::installed;
use crate::support::api::{namespace, path};
use crate::support::installation::Installation;
use crate::support::kyverno::{config_map, yaml};
use crate::support::usher::Usher;
use crate::support::wait;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_policy_deletes_only_once_it_is_allowed_to() {
    let Some(mut it) = installed("--set reports.enabled=false").await else { return };
    it.create(&namespace("shop", json!({}))).await;
    for (name, state) in [("a", "old"), ("b", "old"), ("kept", "new")] {
        it.create(&map_in_state(name, state)).await;
    }
    let in_excluded = it.create(&config_map("kube-system", "a", json!({"state": "old"}))).await;
    let usher = it.replica().await;
    let policy = deleting_old();
    it.store(&policy).await;
    assert!(
        it.until_ready(&policy, "False").await.contains("usher deletes nothing without --cleanup")
    );

    let usher = it.upgrade(usher, &format!("{DELETING_MAPS},takeover.shadow=true")).await;
    until_counted(&usher, "policy", "withheld").await;
    usher.process.wait_for_line(&["would delete an object", "shop/a"]).await;
    assert_eq!(names(&it).await, ["a", "b", "kept"]);
    it.delete(&path(&policy)).await;

    let usher = it.upgrade(usher, DELETING_MAPS).await;
    it_is_previewed(&it, &policy).await;
    break_glass(&it, &usher, "old").await;
    it.store(&policy).await;
    it.enforce(&deleting("nothing", "false")).await;
    until_run(&usher, "complete").await;
    assert_eq!(names(&it).await, ["a", "b", "kept"]);
    it.delete(&path(&deleting("nothing", "false"))).await;

    break_glass(&it, &usher, "").await;
    until_names(&it, &["kept"]).await;
    until_run(&usher, "complete").await;
    assert_eq!(it.get(&path(&in_excluded)).await, in_excluded);
    assert_eq!(usher.metrics().await.count(OBJECTS, &[("result", "deleted")]), 2);
    let logged = usher.logs("deleted an object");
    assert_eq!(
        [&logged[0]["object"], &logged[0]["by"]],
        ["ConfigMap shop/a", "DeletingPolicy old"]
    );
    assert!(it.get(&path(&policy)).await["status"]["lastExecutionTime"].is_string());
    wait::until("the Event", async || {
        let events = json!(it.items("/api/v1/events").await).to_string();
        events.contains("successfully cleaned up the target resource ConfigMap/shop/a")
    })
    .await;
    it.delete(&path(&policy)).await;

    let _usher = missed_runs_are_one(&mut it, usher).await;
    a_namespaced_policy_takes_its_authors_right(&it).await;
}

async fn it_is_previewed(it: &Installation, policy: &Value) {
    wait::until_ok("the preview", async || {
        let said = it.plane.kubectl.submit("apply --dry-run=server", policy).await.stderr;
        let expected = "DeletingPolicy old would delete 2 of 3 existing ConfigMaps in 1 namespace: shop/a, shop/b";
        if said.contains(expected) { Ok(()) } else { Err(said) }
    })
    .await;
    let scratch = Scratch::new().file("p.yaml", policy.to_string());
    let line = format!(
        "scan p.yaml -n shop -o json --kubeconfig {}",
        it.plane.kubectl.kubeconfig.display()
    );
    let listed = tokio::task::block_in_place(|| scratch.run(&line)).json();
    let listed =
        listed["deletions"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
    assert_eq!(Vec::from_iter(listed), ["a", "b"]);
}

/// A ClusterCleanupPolicy that runs on the 29th of February.
fn rare() -> Value {
    yaml(
        "{apiVersion: kyverno.io/v2, kind: ClusterCleanupPolicy, metadata: {name: rare}, spec: {
          schedule: '0 0 29 2 *', deletionPropagationPolicy: Foreground,
          match: {any: [{resources: {kinds: [ConfigMap], namespaces: [shop]}}]},
          exclude: {any: [{resources: {names: [spared]}}]},
          conditions: {all: [{key: '{{target.data.state}}', operator: Equals, value: old}]}}}",
    )
}

async fn missed_runs_are_one(it: &mut Installation, usher: Usher) -> Usher {
    let [due, spared] = ["due", "spared"].map(|name| map_in_state(name, "old"));
    for map in [&due, &spared] {
        it.create(map).await;
    }
    it.enforce(&rare()).await;
    let long_ago = json!({"status": {"lastExecutionTime": "2001-01-01T00:00:00Z"}});
    it.patch(&format!("{}/status", path(&rare())), long_ago).await;
    let usher = it.upgrade(usher, DELETING_MAPS).await;
    // No garbage collector runs here, so the object waits for its dependents.
    it.until_field(&path(&due), "/metadata/finalizers/0", "foregroundDeletion").await;
    wait::until("the status", async || {
        let stored = it.get(&path(&rare())).await;
        !stored["status"]["lastExecutionTime"].as_str().unwrap().starts_with("2001")
    })
    .await;

    let later = it.create(&map_in_state("later", "old")).await;
    it.enforce(&deleting("nothing", "false")).await;
    until_run(&usher, "complete").await;
    assert_eq!(it.get(&path(&later)).await, later);
    assert_eq!(it.get(&path(&spared)).await["metadata"].get("deletionTimestamp"), None);
    usher
}

async fn a_namespaced_policy_takes_its_authors_right(it: &Installation) {
    let kubectl = &it.plane.kubectl;
    let grant = async |name: &str, verbs: &str, resources: &str| {
        kubectl
            .run(&format!("create role {name} -n shop --verb={verbs} --resource={resources}"))
            .await
            .succeeds();
        kubectl
            .run(&format!("create rolebinding {name} -n shop --role={name} --user=ann"))
            .await
            .succeeds();
    };
    grant("author", "create", "cleanuppolicies,namespaceddeletingpolicies").await;
    let policies = [(rare(), "CleanupPolicy"), (deleting_old(), "NamespacedDeletingPolicy")];
    let policies = policies.map(|(mut policy, kind)| {
        (policy["kind"], policy["metadata"]["namespace"]) = (kind.into(), "shop".into());
        let resources = policy.pointer_mut("/spec/match/any/0/resources");
        resources.map(|it| it.as_object_mut().unwrap().remove("namespaces"));
        policy
    });
    let as_ann = async |policy| kubectl.submit("create --as=ann", policy).await;
    for policy in &policies {
        wait::until_ok("the refusal", async || match as_ann(policy).await.into_result() {
            Err(said) if said.contains("ann may not") && said.contains("delete") => Ok(()),
            other => Err(format!("{other:?}")),
        })
        .await;
    }
    let elsewhere = it.create(&config_map("default", "a", json!({"state": "old"}))).await;
    grant("deleter", "list,delete", "configmaps").await;
    for policy in &policies {
        wait::until_ok("her right", async || as_ann(policy).await.into_result()).await;
    }
    until_names(it, &["due", "kept"]).await;
    assert_eq!(it.get(&path(&elsewhere)).await, elsewhere);
}
