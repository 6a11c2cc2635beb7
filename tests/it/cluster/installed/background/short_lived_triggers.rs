//! A trigger counts however soon it changes or goes, and however large it is.

use hyper::Method;
use serde_json::{Value, json};

use super::map;
use crate::cluster::installed::installed;
use crate::support::api::{GENERATE_REQUESTS, path};
use crate::support::installation::{Installation, leader};
use crate::support::kyverno::{cluster_policy, config_map, yaml};

/// For each ConfigMap with the label `trigger`, makes `<name>-made` with `value`.
fn noting(operations: &str, value: &str) -> Value {
    let rule = format!(
        "{{match: {{resources: {{kinds: [ConfigMap], operations: [{operations}], selector: {{matchLabels: {{trigger: 'yes'}}}}}}}},
          generate: {{apiVersion: v1, kind: ConfigMap, namespace: default, name: '{{{{request.object.metadata.name}}}}-made',
            data: {{data: {{value: '{value}'}}}}}}}}"
    );
    cluster_policy("noting", yaml(&rule))
}

fn trigger(name: &str, data: Value) -> Value {
    let mut object = config_map("default", name, data);
    object["metadata"]["labels"] = json!({"trigger": "yes"});
    object
}

async fn until_made(it: &Installation, name: &str, value: &str) {
    it.until_field(&map("default", &format!("{name}-made")), "/data/value", value).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_trigger_counts_that_is_gone_or_changed_before_the_leader_looks() {
    let Some(it) = installed("").await else { return };
    let mut replicas = it.two_replicas().await;
    it.grant("configmaps").await;
    let guard = "{match: {resources: {kinds: [ConfigMap], names: [denied]}}, validate: {deny: {}}}";
    it.store(&cluster_policy("guard", yaml(guard))).await;
    it.enforce(&noting("CREATE, UPDATE", "{{request.object.data.n}}")).await;
    let names = |start: &'static str, count| (0..count).map(move |n| format!("{start}{n}"));
    let create_and_delete = async |name: String| {
        it.delete(&path(&it.create(&trigger(&name, json!({"n": name}))).await)).await;
    };
    for name in names("quick", 30) {
        create_and_delete(name).await;
    }
    for name in names("quick", 30) {
        until_made(&it, &name, &name).await;
    }
    it.until_requests(&[]).await;

    let crashed = replicas.remove(leader(&replicas).await);
    crashed.process.signal("KILL");
    it.endpoints.until_listed(crashed.webhook.address, false).await;
    for name in names("leaderless", 10) {
        create_and_delete(name).await;
    }
    let undone = path(&it.create(&trigger("undone", json!({"n": "first"}))).await);
    it.patch(&undone, json!({"metadata": {"labels": {"trigger": null}}})).await;
    let denied = trigger("denied", json!({"n": "never"}));
    it.plane.kubectl.apply(&denied).await.fails_with("denied the request");

    for name in names("leaderless", 10) {
        until_made(&it, &name, &name).await;
    }
    until_made(&it, "undone", "first").await;
    it.until_requests(&["denied Pending", "undone Completed"]).await;
    assert_eq!(it.get(&map("default", "denied-made")).await, Value::Null);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_trigger_counts_once_that_came_and_went_while_no_replica_ran() {
    let Some(it) = installed("").await else { return };
    let usher = it.replica().await;
    it.grant("configmaps").await;
    it.enforce(&noting("CREATE, UPDATE", "made")).await;
    let earlier = it.create(&trigger("earlier", json!({}))).await;
    until_made(&it, "earlier", "made").await;
    it.delete(&path(&earlier)).await;
    it.until_requests(&[]).await;
    it.delete(&map("default", "earlier-made")).await;
    it.until_second_after(&earlier).await;

    usher.process.terminate();
    usher.process.wait_for_exit().await;
    let missed = it.create(&trigger("missed", json!({}))).await;
    it.delete(&path(&missed)).await;
    // An object that usher has generated is no trigger, and these labels must not pass for that.
    let mut posing = trigger("posing", json!({}));
    posing["metadata"]["labels"]["generate.kyverno.io/policy-name"] = json!("noting");
    it.until_second_after(&it.create(&posing).await).await;
    let _usher = it.replica().await;
    until_made(&it, "posing", "made").await;
    it.delete(&path(&posing)).await;
    until_made(&it, "missed", "made").await;
    it.until_requests(&[]).await;
    assert_eq!(it.get(&map("default", "earlier-made")).await, Value::Null);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rule_reads_all_of_an_old_object_that_no_record_could_hold() {
    let Some(it) = installed("").await else { return };
    let _usher = it.replica().await;
    it.grant("configmaps").await;
    let length = "{{length(request.oldObject.data.text)}} {{request.oldObject.data.n}}";
    it.enforce(&noting("UPDATE, DELETE", length)).await;
    // Each quote doubles in JSON.
    let large = |name| trigger(name, json!({"text": "a\"".repeat(435_000), "n": "old"}));
    let updated = path(&it.create(&large("updated")).await);
    it.patch(&updated, json!({"data": {"n": "new"}})).await;
    until_made(&it, "updated", "870000 old").await;

    it.delete(&map("default", "updated-made")).await;
    it.call(Method::DELETE, &updated, &json!({})).await.unwrap();
    until_made(&it, "updated", "870000 new").await;
    it.until_field(GENERATE_REQUESTS, "/items", json!([])).await;
}
