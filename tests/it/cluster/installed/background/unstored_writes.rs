//! Objects are made and deleted for what has happened, and not for what only looks like it.

use serde_json::{Value, json};

use super::{for_teams, generating, map, settings_rule, team};
use crate::cluster::installed::installed;
use crate::support::api::{namespace, path};
use crate::support::kyverno::{cluster_policy, config_map, yaml};

fn on_maps(matching: &str, name: &str) -> Value {
    yaml(&format!(
        "{{match: {{resources: {{kinds: [ConfigMap], names: ['t*'], {matching}}}}},
          generate: {{apiVersion: v1, kind: ConfigMap, namespace: '{{{{request.namespace}}}}', name: '{name}',
            synchronize: true, data: {{data: {{a: b}}}}}}}}"
    ))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_object_goes_only_with_the_last_trigger_and_never_for_a_lookup() {
    let Some(it) = installed("").await else { return };
    let usher = it.replica().await;
    it.grant("configmaps").await;
    let rule = on_maps("namespaceSelector: {matchLabels: {team: a}}", "shared");
    let policy = cluster_policy("shared", rule);
    it.enforce(&policy).await;
    team(&it, "shop").await;
    let shared = map("shop", "shared");
    let mut triggers = Vec::new();
    for name in ["t1", "t2", "t3"] {
        triggers.push(it.create(&config_map("shop", name, json!({}))).await);
        let uid = triggers.last().unwrap()["metadata"]["uid"].clone();
        it.until_field(&shared, "/metadata/labels/generate.kyverno.io~1trigger-uid", uid).await;
    }
    it.until_requests(&["t1 Completed", "t2 Completed", "t3 Completed"]).await;
    let uid = it.get(&shared).await["metadata"]["uid"].clone();
    it.delete(&path(&triggers[2])).await;
    it.until_requests(&["t1 Completed", "t2 Completed"]).await;
    assert_eq!(it.get(&shared).await["metadata"]["uid"], uid);
    it.delete(&path(&triggers[0])).await;
    it.delete(&path(&triggers[1])).await;
    it.until_gone(&shared).await;

    it.create(&config_map("shop", "t4", json!({}))).await;
    let record = path(&it.until_requests(&["t4 Completed"]).await[0]);
    let made = it.get(&shared).await;
    it.patch("/api/v1/namespaces/shop", json!({"metadata": {"labels": {"team": "b"}}})).await;
    // Another replica starts with the labels as they are.
    usher.process.signal("TERM");
    it.patch(&map("shop", "t4"), json!({"data": {"unrelated": "yes"}})).await;
    let _usher = it.replica().await;
    it.until_field(&record, "/status/rules/0/idle", true).await;
    assert_eq!(it.get(&shared).await, made);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_update_is_neither_a_creation_nor_one_that_was_denied() {
    let Some(it) = installed("").await else { return };
    let _usher = it.replica().await;
    it.grant("configmaps").await;
    let chosen = |label: &str, operation: &str| {
        format!("operations: [{operation}], selector: {{matchLabels: {{{label}: 'yes'}}}}")
    };
    it.enforce(&cluster_policy("created", on_maps(&chosen("c", "CREATE"), "created"))).await;
    let mut updated = on_maps("operations: [UPDATE]", "by-{{request.userInfo.username}}");
    updated["match"]["subjects"] = json!([{"kind": "User", "name": "bob"}]);
    it.enforce(&cluster_policy("updated", updated)).await;
    // usher's own webhooks are called side by side, so one can deny what another has recorded.
    let guard = "{match: {resources: {kinds: [ConfigMap], selector: {matchLabels: {bad: 'yes'}}}}, validate: {deny: {}}}";
    let mut guard = cluster_policy("guard", yaml(guard));
    guard["spec"]["failurePolicy"] = "Ignore".into();
    it.enforce(&guard).await;

    let trigger = path(&it.create(&config_map("default", "t", json!({}))).await);
    let as_bob = "--as=bob --as-group=system:masters label configmap t";
    assert!(!it.plane.kubectl.run(&format!("{as_bob} bad=yes")).await.success);
    it.until_requests(&["t Pending"]).await;
    it.patch(&trigger, json!({"metadata": {"labels": {"c": "yes"}}})).await;
    it.until_requests(&[]).await;
    assert_eq!(it.items("/api/v1/namespaces/default/configmaps").await.len(), 1);

    it.plane.kubectl.run(&format!("{as_bob} good=yes")).await.succeeds();
    it.until_field(&map("default", "by-bob"), "/data/a", "b").await;
    it.until_requests(&["t Completed"]).await;
    assert_eq!(it.get(&map("default", "created")).await, Value::Null);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn labels_alone_neither_stand_for_a_user_nor_doom_a_copy() {
    let Some(it) = installed("").await else { return };
    let _usher = it.replica().await;
    it.grant("configmaps").await;
    let shop = team(&it, "shop").await;
    let left = async |name: &str, rule: &str| {
        let mut object = config_map("shop", name, json!({"team": "old"}));
        object["metadata"]["labels"] = json!({
            "generate.kyverno.io/policy-name": "teams",
            "generate.kyverno.io/rule-name": rule,
            "generate.kyverno.io/trigger-uid": shop["metadata"]["uid"],
        });
        it.create_as_kyverno(&object).await
    };
    let for_alice = |name: &str| {
        let mut rule = settings_rule();
        (rule["name"], rule["generate"]["name"]) = (name.into(), name.into());
        rule["match"]["subjects"] = json!([{"kind": "User", "name": "alice"}]);
        rule
    };
    let owner = "kind: ConfigMap, name: owner, synchronize: true, data: {data: {is: '{{serviceAccountName}}'}}";
    let rules = [settings_rule(), for_teams("owner", owner), for_alice("hers"), for_alice("new")];
    left("settings", "settings").await;
    left("hers", "hers").await;
    let (owner, copy) = (left("owner", "owner").await, left("my-copy", "settings").await);
    let decoy = left("decoy", "new").await;
    let teams = generating("teams", &rules);
    it.enforce(&teams).await;
    for name in ["settings", "hers"] {
        it.until_field(&map("shop", name), "/data/team", "a").await;
    }
    it.until_requests(&["shop Completed"]).await;
    assert_eq!(it.get(&path(&owner)).await, owner);
    assert_eq!(it.get(&map("shop", "new")).await, Value::Null);

    it.delete(&path(&teams)).await;
    it.until_requests(&[]).await;
    assert_eq!(it.items("/api/v1/namespaces/shop/configmaps").await.len(), 2);
    assert_eq!((it.get(&path(&copy)).await, it.get(&path(&decoy)).await), (copy, decoy));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_object_that_a_user_has_labelled_is_neither_changed_nor_deleted() {
    let Some(it) = installed("").await else { return };
    let _usher = it.replica().await;
    it.grant("configmaps").await;
    let labelled = async |namespace: &Value| {
        let name = namespace["metadata"]["name"].as_str().unwrap();
        let mut object = config_map(name, "settings", json!({"team": "mine"}));
        object["metadata"]["labels"] = json!({
            "app.kubernetes.io/managed-by": "kyverno",
            "generate.kyverno.io/policy-name": "teams",
            "generate.kyverno.io/rule-name": "settings",
            "generate.kyverno.io/trigger-uid": namespace["metadata"]["uid"],
        });
        it.create(&object).await
    };
    let before = labelled(&team(&it, "before").await).await;
    let teams = generating("teams", &[settings_rule()]);
    it.enforce(&teams).await;
    let after = labelled(&it.create(&namespace("after", json!({}))).await).await;
    for name in ["before", "after"] {
        it.patch(
            &format!("/api/v1/namespaces/{name}"),
            json!({"metadata": {"labels": {"team": "b"}}}),
        )
        .await;
    }
    let failed = it.until_requests(&["after Failed", "before Failed"]).await;
    assert!(
        failed[0]["status"]["message"].to_string().contains("this policy has not generated it")
    );
    it.delete(&path(&teams)).await;
    it.until_requests(&[]).await;
    assert_eq!((it.get(&path(&before)).await, it.get(&path(&after)).await), (before, after));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_write_of_an_excluded_user_is_no_trigger() {
    let Some(it) = installed("").await else { return };
    it.plane.create_namespace("kyverno").await;
    let conditions =
        json!([{"name": "not-carol", "expression": "request.userInfo.username != 'carol'"}]);
    let excluding = json!({"excludeUsernames": "bob", "matchConditions": conditions.to_string()});
    it.create(&config_map("kyverno", "kyverno", excluding)).await;
    let usher = it.replica().await;
    it.grant("configmaps").await;
    let policy = cluster_policy("copies", on_maps("", "for-{{request.object.metadata.name}}"));
    it.enforce(&policy).await;
    // The leader looks for missed triggers among those of a later second than the policy.
    it.until_second_after(&it.get(&path(&policy)).await).await;
    for user in ["bob", "carol", "dave"] {
        let create = format!("--as={user} --as-group=system:masters create configmap t-{user}");
        it.plane.kubectl.run(&create).await.succeeds();
    }
    let all = ["t-bob Completed", "t-carol Completed", "t-dave Completed"];
    it.until_requests(&all).await;

    usher.process.signal("TERM");
    let _usher = it.replica().await;
    it.delete(&map("default", "for-t-dave")).await;
    it.until_field(&map("default", "for-t-dave"), "/data/a", "b").await;
    it.until_requests(&all).await;
    assert_eq!(it.items("/api/v1/namespaces/default/configmaps").await.len(), 4);

    it.patch(&map("default", "t-bob"), json!({"data": {"by": "admin"}})).await;
    it.until_field(&map("default", "for-t-bob"), "/data/a", "b").await;
}
