//! Work that cannot be done, or that never ends, neither piles up nor runs hot.

use serde_json::json;

use super::{for_teams, generating, map, secret, team};
use crate::cluster::installed::installed;
use crate::support::api::{GENERATE_REQUESTS, path};
use crate::support::kyverno::{cluster_policy, config_map, yaml};
use crate::support::wait;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_record_whose_trigger_cannot_be_read_stays_small_and_then_goes() {
    let Some(it) = installed("").await else { return };
    let _usher = it.replica().await;
    it.grant("configmaps").await;
    let rule = "{match: {resources: {kinds: [Secret]}}, generate: {apiVersion: v1, kind: ConfigMap,
        namespace: default, name: a, data: {data: {a: b}}}}";
    let blind = cluster_policy("blind", yaml(rule));
    it.store(&blind).await;
    it.until_ready(&blind, "False").await;
    let trigger = path(&it.create(&secret("default", "t", "one")).await);
    wait::until("a record", async || {
        it.patch(&trigger, json!({"stringData": {"key": fastrand::u64(..).to_string()}})).await;
        !it.items(GENERATE_REQUESTS).await.is_empty()
    })
    .await;
    for round in 0..8 {
        it.patch(&trigger, json!({"stringData": {"key": round.to_string()}})).await;
    }
    let mut record = wait::until_ok("four requests", async || {
        let record = it.until_requests(&["t Failed"]).await.remove(0);
        let count = record["spec"]["requests"].as_object().unwrap().len();
        if count == 4 { Ok(record) } else { Err(count.to_string()) }
    })
    .await;

    for request in record["spec"]["requests"].as_object_mut().unwrap().values_mut() {
        request["time"] = 1.into();
    }
    it.patch(&path(&record), json!({"spec": record["spec"]})).await;
    it.until_requests(&[]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rule_that_triggers_itself_slows_down() {
    let Some(it) = installed("").await else { return };
    let usher = it.replica().await;
    it.grant("configmaps").await;
    let rule =
        "{match: {resources: {kinds: [ConfigMap], names: [loop]}}, skipBackgroundRequests: false,
        mutate: {targets: [{apiVersion: v1, kind: ConfigMap, namespace: default, name: loop}],
          patchStrategicMerge: {data: {at: 'v{{request.object.metadata.resourceVersion}}'}}}}";
    it.enforce(&cluster_policy("echo", yaml(rule))).await;
    it.create(&config_map("default", "loop", json!({}))).await;
    let writes = async || {
        usher.metrics().await.count("usher_background_writes_total", &[("verb", "mutate")])
    };
    // The tenth pause is of five seconds.
    wait::until("a request that has waited", async || {
        let now = jiff::Timestamp::now().as_millisecond();
        it.items(GENERATE_REQUESTS).await.iter().any(|record| {
            let mut requests = record["spec"]["requests"].as_object().into_iter().flatten();
            requests.any(|(_, it)| it["own"] == true && it["time"].as_i64().unwrap() < now - 2000)
        })
    })
    .await;
    assert!((2..13).contains(&writes().await));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_failure_quotes_no_secret() {
    let Some(it) = installed("").await else { return };
    let usher = it.replica().await;
    it.grant("configmaps,secrets").await;
    let target = "{match: {resources: {kinds: [ConfigMap], names: [change]}},
        mutate: {targets: [{apiVersion: v1, kind: Secret, namespace: default, name: db}],
          patchStrategicMerge: {metadata: {labels: {a: \"{{time_parse('2006', base64_decode(target.data.key))}}\"}}}}}";
    let trigger = "{match: {resources: {kinds: [Secret]}}, generate: {apiVersion: v1, kind: ConfigMap,
        namespace: default, name: a, data: {metadata: {labels: {a: '{{base64_decode(request.object.data.key)}}'}}}}}";
    it.enforce(&cluster_policy("target", yaml(target))).await;
    it.enforce(&cluster_policy("trigger", yaml(trigger))).await;
    it.create(&secret("default", "db", "hunter2 !")).await;
    it.create(&config_map("default", "change", json!({}))).await;
    for record in it.until_requests(&["change Failed", "db Failed"]).await {
        let message = record["status"]["message"].as_str().unwrap();
        assert!(message.contains("[redacted]") && !message.contains("hunter2"), "{message}");
    }
    assert!(
        !json!(usher.logs("cannot generate or change an object")).to_string().contains("hunter2")
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_record_that_cannot_be_written_is_tried_ever_later() {
    let Some(it) = installed("").await else { return };
    let usher = it.replica().await;
    it.grant("configmaps").await;
    it.create(&config_map("default", "source", json!({}))).await;
    team(&it, "shop").await;
    super::refuse_records(&it).await;
    let copy = "kind: ConfigMap, name: copy, generateExisting: true, clone: {namespace: default, name: source}";
    it.enforce(&generating("teams", &[for_teams("copy", copy)])).await;
    let attempts = wait::until_ok("eight attempts", async || {
        let all = usher.logs("cannot generate or change an object");
        if all.len() >= 8 { Ok(all) } else { Err(all.len().to_string()) }
    })
    .await;
    let at = |index: usize| -> jiff::Timestamp {
        attempts[index]["timestamp"].as_str().unwrap().parse().unwrap()
    };
    assert!(at(7).duration_since(at(0)).as_millis() > 500, "{attempts:?}");
    assert!(it.get(&map("shop", "copy")).await.is_null());
}
