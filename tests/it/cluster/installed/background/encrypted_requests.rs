//! A GenerateRequest tells its reader no password and no data of a Secret.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{for_teams, generating, map, secret, team};
use crate::cluster::installed::installed;
use crate::support::api::{GENERATE_REQUESTS, path};
use crate::support::installation::Installation;
use crate::support::kyverno::{cluster_policy, yaml};
use crate::support::wait;

const KEY: &str = "/api/v1/namespaces/usher/secrets/usher-generate-key";

/// Deletes the generated password of `shop`, and gives what comes back.
async fn restored(it: &Installation) -> Value {
    it.delete(&map("shop", "password")).await;
    it.until_field(&map("shop", "password"), "/kind", "ConfigMap").await["data"].take()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_random_value_lasts_with_the_key_and_is_left_alone_without_it() {
    let Some(mut it) = installed("").await else { return };
    let usher = it.replica().await;
    it.grant("configmaps").await;
    let rule = "kind: ConfigMap, name: password, synchronize: true, data: {data: {is: '{{random(''[a-z]{20}'')}}'}}";
    it.enforce(&generating("teams", &[for_teams("password", rule)])).await;
    team(&it, "shop").await;
    let record = it.until_requests(&["shop Completed"]).await.remove(0);
    assert!(!record.to_string().contains("seed"), "{record}");
    let password = it.get(&map("shop", "password")).await["data"].take();

    let key = it.get(KEY).await["data"]["key"].take();
    it.delete(KEY).await;
    it.until_field(KEY, "/data/key", key).await;
    let usher = it.upgrade(usher, "").await;
    assert_eq!(restored(&it).await, password);

    usher.process.terminate();
    usher.process.wait_for_exit().await;
    it.delete(KEY).await;
    let usher = it.replica().await;
    usher.process.wait_for_line(&["sealed with another key"]).await;
    team(&it, "bank").await;
    it.until_requests(&["bank Completed", "shop Completed"]).await;
    assert_eq!(it.get(&map("shop", "password")).await["data"], password);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rule_reads_the_former_data_of_a_secret_and_no_version_of_its_record_has_it() {
    let Some(it) = installed("").await else { return };
    let _usher = it.replica().await;
    it.grant("secrets").await;
    let rule = "{match: {resources: {kinds: [Secret], names: [db], operations: [UPDATE, DELETE]}},
        generate: {apiVersion: v1, kind: Secret, namespace: default, name: 'before-{{to_lower(request.operation)}}',
          data: {data: {key: '{{request.oldObject.data.key}}'}}}}";
    it.enforce(&cluster_policy("backup", yaml(rule))).await;
    let since = it.get(GENERATE_REQUESTS).await["metadata"]["resourceVersion"].take();

    let mut db = secret("default", "db", "first-password");
    db["metadata"]["annotations"] = json!({"copy": "first-password"});
    it.create(&db).await;
    it.patch(&path(&db), json!({"stringData": {"key": "second-password"}})).await;
    let encoded = ["first-password", "second-password"].map(|it| BASE64_STANDARD.encode(it));
    let backup = |name| format!("/api/v1/namespaces/default/secrets/before-{name}");
    it.until_field(&backup("update"), "/data/key", &*encoded[0]).await;
    it.delete(&path(&db)).await;
    it.until_field(&backup("delete"), "/data/key", &*encoded[1]).await;

    let since = since.as_str().unwrap();
    let watch =
        format!("get --raw {GENERATE_REQUESTS}?watch=1&timeoutSeconds=1&resourceVersion={since}");
    let history =
        wait::until_ok("the history", async || it.plane.kubectl.run(&watch).await.into_result())
            .await;
    assert!(history.contains(r#""operation":"DELETE""#), "{history}");
    for value in ["first-password", "second-password", &encoded[0], &encoded[1]] {
        assert!(!history.contains(value), "{value} in {history}");
    }
}
