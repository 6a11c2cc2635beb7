//! Nothing is deleted, recreated or multiplied by mistake.

use serde_json::{Value, json};

use super::{for_teams, generating, map, settings_rule, team};
use crate::cluster::installed::installed;
use crate::support::api::{GENERATE_REQUESTS, path};
use crate::support::cluster::manifests;
use crate::support::kyverno::{cluster_policy, config_map, policy, yaml};
use crate::support::wait;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn objects_stay_unless_their_own_rule_or_trigger_takes_them() {
    let Some(it) = installed("--set dialects.kyverno.exceptionNamespaces={default}").await else {
        return;
    };
    let usher = it.replica().await;
    it.grant("configmaps").await;

    // What Kyverno has left.
    let shop = team(&it, "shop").await;
    let left = async |rule: &str, data: Value| {
        let mut object = config_map("shop", rule, data);
        object["metadata"]["labels"] = json!({
            "app.kubernetes.io/managed-by": "kyverno",
            "generate.kyverno.io/policy-name": "teams",
            "generate.kyverno.io/policy-namespace": "",
            "generate.kyverno.io/rule-name": rule,
            "generate.kyverno.io/trigger-uid": shop["metadata"]["uid"],
        });
        it.create_as_kyverno(&object).await
    };
    let (stale, password) = (
        left("settings", json!({"team": "old"})).await,
        left("password", json!({"is": "kept"})).await,
    );
    let random = r#"kind: ConfigMap, name: password, synchronize: true, data: {data: {is: '{{random(''[a-z]{8}'')}}'}}"#;
    let mut teams = generating("teams", &[settings_rule(), for_teams("password", random)]);
    it.enforce(&teams).await;
    let settings = map("shop", "settings");
    let adopted = it.until_field(&settings, "/data/team", "a").await;
    assert_eq!(adopted["metadata"]["uid"], stale["metadata"]["uid"]);
    let request = it.until_requests(&["shop Completed"]).await.remove(0);
    assert_eq!(it.get(&path(&password)).await, password);

    // A record that is deleted comes back, and takes nothing with it.
    it.delete(&format!("{GENERATE_REQUESTS}/{}", request["metadata"]["name"].as_str().unwrap()))
        .await;
    it.until_requests(&["shop Completed"]).await;
    assert_eq!(it.get(&settings).await, adopted);

    // An exception stops the upkeep, even of a trigger that has changed.
    let exception = yaml(
        "{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {namespace: default, name: e}, spec: {
          exceptions: [{policyName: teams, ruleNames: ['*']}], match: {any: [{resources: {kinds: [Namespace]}}]}}}",
    );
    let in_force = async |count: usize| {
        let last = || usher.logs("policies in force").pop().unwrap();
        wait::until("the exception", async || last()["policies"] == count).await;
    };
    it.create(&exception).await;
    in_force(2).await;
    it.patch(&path(&shop), json!({"metadata": {"labels": {"team": "b"}}})).await;
    let record = format!("{GENERATE_REQUESTS}/{}", request["metadata"]["name"].as_str().unwrap());
    it.until_field(&record, "/status/rules/1/idle", true).await;
    assert_eq!(it.get(&settings).await, adopted);
    it.delete(&path(&exception)).await;
    in_force(1).await;

    // The definition goes, and every policy with it.
    it.delete("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/clusterpolicies.kyverno.io")
        .await;
    it.until_requests(&[]).await;
    usher.wait_for_metric("usher_spared_objects_total", 2).await;
    assert_eq!(it.get(&settings).await["metadata"]["uid"], stale["metadata"]["uid"]);

    // Orphaning counts, however soon the deletion follows.
    it.enforce(&teams).await;
    it.until_field(&settings, "/data/team", "b").await;
    it.until_requests(&["shop Completed"]).await;
    teams["spec"]["rules"][0]["generate"]["orphanDownstreamOnPolicyDelete"] = true.into();
    it.patch(&path(&teams), json!({"spec": teams["spec"]})).await;
    it.delete(&path(&teams)).await;
    it.until_requests(&[]).await;
    assert_eq!(it.get(&settings).await["metadata"]["uid"], stale["metadata"]["uid"]);
    assert_eq!(it.get(&path(&password)).await, Value::Null);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rule_neither_leaves_its_namespace_nor_feeds_on_itself() {
    let Some(it) = installed("").await else { return };
    it.grant("configmaps").await;
    it.plane.create_namespace("shop").await;
    let rule = |names: &str, generate: &str| {
        yaml(&format!(
            "{{match: {{resources: {{kinds: [ConfigMap], names: ['{names}']}}}},
              generate: {{apiVersion: v1, kind: ConfigMap, data: {{data: {{a: b}}}}, {generate}}}}}"
        ))
    };
    let longer = "namespace: default, name: '{{request.object.metadata.name}}x'";
    let mut endless = cluster_policy("endless", rule("loop*", longer));
    endless["spec"]["rules"][0]["skipBackgroundRequests"] = false.into();
    let reaching = policy(
        "shop",
        "reaching",
        rule("reach", "namespace: '{{request.object.data.to}}', name: out"),
    );
    // From a file, since the check of a policy would refuse it.
    let _usher = it.run(it.pod().policies(&reaching.to_string())).await;
    it.store(&endless).await;
    it.enforce(&cluster_policy("skipping", rule("skip*", longer))).await;
    it.until_ready(&endless, "True").await;

    it.create(&config_map("shop", "reach", json!({"to": "default"}))).await;
    for name in ["loop", "skip"] {
        it.create(&config_map("default", name, json!({}))).await;
    }
    let chain =
        ["loop", "loopx", "loopxx", "loopxxx", "loopxxxx"].map(|name| format!("{name} Completed"));
    let expected = chain.iter().map(String::as_str).chain([
        "loopxxxxx Failed",
        "reach Failed",
        "skip Completed",
    ]);
    let requests = it.until_requests(&Vec::from_iter(expected)).await;
    let message = |index: usize| requests[index]["status"]["message"].as_str().unwrap();
    assert!(message(5).ends_with("past the limit of 5 generated triggers in a row"));
    assert!(message(6).ends_with("expected: shop, received: default"), "{}", message(6));
    assert_eq!(it.items("/api/v1/namespaces/default/configmaps").await.len(), 8);

    // A record goes with its trigger.
    it.delete(&map("shop", "reach")).await;
    it.delete(&path(&endless)).await;
    it.until_requests(&["skip Completed"]).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_record_in_the_first_format_is_carried_out() {
    let Some(it) = installed("").await else { return };
    let _usher = it.replica().await;
    it.grant("configmaps").await;
    let shop = team(&it, "shop").await;
    let data = r#"{data: {by: '{{request.userInfo.username}}', as: '{{request.clusterRoles[0]}}', at: '{{time_now_utc()}}', key: '{{random(''[a-z]{8}'')}}'}}"#;
    let rule = for_teams(
        "welcome",
        &format!("kind: ConfigMap, name: welcome, synchronize: true, data: {data}"),
    );
    it.enforce(&generating("teams", &[rule])).await;

    let mut record = manifests("tests/fixtures/generate-request-1.yaml").remove(0);
    record["spec"]["resource"]["uid"] = shop["metadata"]["uid"].clone();
    it.create(&record).await;
    let made = it.until_field(&map("shop", "welcome"), "/data/by", "alice").await;
    assert_eq!(
        made["data"],
        json!({"by": "alice", "as": "founders", "at": "2026-01-02T03:04:05Z", "key": "bicwhtax"})
    );

    let record = it.until_requests(&["shop Completed"]).await.remove(0);
    assert!(!record.to_string().contains("0f1e2d3c"), "the seed is still there: {record}");
    it.delete(&map("shop", "welcome")).await;
    it.until_field(&map("shop", "welcome"), "/data", made["data"].clone()).await;
}
