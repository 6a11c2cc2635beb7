//! One namespace that floods usher fails no write and holds up no generated object of another.

use std::cell::Cell;

use futures::future::join_all;
use hyper::Method;
use serde_json::{Value, json};

use super::{installed, matching, requiring_team};
use crate::support::api::{collection, namespace};
use crate::support::client::Protocol;
use crate::support::kyverno::{cluster_policy, config_map, policy, yaml};
use crate::support::review::Review;
use crate::support::wait;

fn large_map(namespace: &str) -> Value {
    let mut map = config_map(namespace, "large", json!({"text": "x".repeat(300_000)}));
    map["metadata"]["labels"] = json!({"team": "a"});
    map
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn large_writes_succeed_while_another_namespace_floods_a_costly_policy() {
    let Some(it) = installed("").await else { return };
    let usher = it.run(it.pod_with_certificate()).await;
    it.plane.create_namespace("shop").await;
    it.plane.create_namespace("bank").await;
    it.enforce(&requiring_team("team", &["ConfigMap"])).await;
    let items = format!("`{}`", Value::from_iter(0..1000));
    let inner = json!({"list": items, "deny": {"conditions": [{"key": "{{element}}", "operator": "Equals", "value": -1}]}});
    let costly = json!({"match": matching(&["ConfigMap"]), "validate": {"foreach": [{"list": items, "foreach": [inner]}]}});
    it.enforce(&policy("shop", "costly", costly)).await;

    // The flood goes to usher directly, since the API server would take most of the machine.
    let path = it.keyed("/validate/fail/namespaced").await;
    let (body, refused) = (Review::create(large_map("shop")).bytes(), Cell::new(0));
    let flood = join_all((0..300).map(async |_| {
        loop {
            let Ok(mut connection) = usher.webhook.connect(Protocol::Http1).await else { continue };
            while let Ok(reply) = connection.post(&path, body.clone()).await {
                refused.update(|count| count + usize::from(reply.status == 503));
            }
        }
    }));
    let bystander = async {
        wait::until("an overload", async || refused.get() > 100).await;
        let path = collection(&large_map("bank")) + "?dryRun=All";
        for _ in 0..10 {
            it.call(Method::POST, &path, &large_map("bank")).await.unwrap();
        }
    };
    tokio::select! {
        () = bystander => {}
        _ = flood => {}
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_generated_object_does_not_wait_for_the_thousands_of_another_namespace() {
    let Some(it) = installed("").await else { return };
    let usher = it.replica().await;
    it.grant("configmaps").await;
    it.plane.create_namespace("shop").await;
    let mut many = yaml(
        "{match: {resources: {kinds: [ConfigMap], names: ['trigger-*']}},
          generate: {foreach: [{apiVersion: v1, kind: ConfigMap, namespace: shop,
            name: 'of-{{request.object.metadata.name}}-{{element}}', data: {data: {a: b}}}]}}",
    );
    many["generate"]["foreach"][0]["list"] = format!("`{}`", Value::from_iter(0..900)).into();
    it.enforce(&policy("shop", "many", many)).await;
    let one =
        "{match: {resources: {kinds: [Namespace]}}, generate: {apiVersion: v1, kind: ConfigMap,
        namespace: '{{request.object.metadata.name}}', name: settings, data: {data: {a: b}}}}";
    it.enforce(&cluster_policy("one", yaml(one))).await;

    for index in 0..40 {
        it.create(&config_map("shop", &format!("trigger-{index}"), json!({}))).await;
    }
    let writes = async || usher.metrics().await.count("usher_background_writes_total", &[]);
    wait::until("the flood", async || writes().await > 100).await;
    let before = writes().await;
    it.create(&namespace("bank", json!({}))).await;
    it.until_field("/api/v1/namespaces/bank/configmaps/settings", "/data/a", "b").await;
    let overtaken_by = writes().await - before;
    assert!(overtaken_by < 900, "it came after {overtaken_by} objects of the flood");
}
