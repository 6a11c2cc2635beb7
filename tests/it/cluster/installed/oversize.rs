//! A stored object that is too deep or too large is one broken object, and stops no other.

use serde_json::{Value, json};

use super::{installed, matching, requiring_team};
use crate::support::api::{collection, path};
use crate::support::installation::Installation;
use crate::support::kyverno::{cluster_policy, config_map, policy, yaml};
use crate::support::wait;

const WIDGETS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.acme.test}
spec:
  group: acme.test
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}";

fn nested(levels: usize) -> Value {
    (0..levels).fold(json!("x"), |inner, _| json!({"a": inner}))
}

fn with_pattern(namespace: &str, name: &str, pattern: Value) -> Value {
    let rule = json!({"match": matching(&["ConfigMap"]), "validate": {"pattern": pattern}});
    policy(namespace, name, rule)
}

/// Takes `tests` times about 256 bytes, and lets a ConfigMap pass that has no data.
fn alternatives(namespace: &str, name: &str, tests: usize) -> Value {
    with_pattern(namespace, name, json!({"=(data)": {"a": "a|".repeat(tests)}}))
}

/// The denial or the failure of a ConfigMap's creation, or nothing if it is allowed.
async fn refusal(it: &Installation, namespace: &str, labels: Value) -> Option<String> {
    let mut map = config_map(namespace, "probe", Value::Null);
    map["metadata"]["labels"] = labels;
    it.plane.kubectl.dry_run(&map).await.into_result().err()
}

async fn until_refused(it: &Installation, namespace: &str, cause: &str) {
    wait::until_ok(cause, async || match refusal(it, namespace, json!({"team": "a"})).await {
        Some(message) if message.contains(cause) => Ok(()),
        other => Err(format!("{other:?}")),
    })
    .await;
}

/// With no replica running and no webhook, the API server stores whatever it is sent.
async fn store_unchecked(it: &Installation, objects: &[Value]) {
    let kubectl = &it.plane.kubectl;
    kubectl.run("delete validatingwebhookconfiguration usher").await.succeeds();
    for object in objects {
        wait::until_ok("a write", async || kubectl.submit("create", object).await.into_result())
            .await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_deep_object_stops_no_watch_no_start_and_no_lookup() {
    let Some(mut it) = installed("").await else { return };
    let first = it.replica().await;
    for namespace in ["deep", "deeper", "bank"] {
        it.plane.create_namespace(namespace).await;
    }
    it.plane.kubectl.apply(&yaml(WIDGETS)).await.succeeds();
    it.enforce(&requiring_team("team", &["ConfigMap"])).await;
    it.plane.kubectl.submit("create", &with_pattern("deep", "p", nested(130))).await.succeeds();
    until_refused(&it, "deep", "failed at path /a/").await;

    drop(first);
    let exception = json!({
        "apiVersion": "kyverno.io/v2", "kind": "PolicyException",
        "metadata": {"namespace": "deeper", "name": "e"},
        "spec": {"match": matching(&["ConfigMap"]), "conditions": {"all": [{"key": nested(300)}]},
            "exceptions": [{"policyName": "team", "ruleNames": ["*"]}]},
    });
    let widget = |name, levels| {
        let metadata = json!({"namespace": "deeper", "name": name});
        json!({"apiVersion": "acme.test/v1", "kind": "Widget", "metadata": metadata, "spec": nested(levels)})
    };
    let too_deep = with_pattern("deeper", "p", nested(300));
    store_unchecked(&it, &[too_deep, exception, widget("deep", 300), widget("flat", 1)]).await;
    let _second = it.replica().await;
    until_refused(&it, "deeper", "nesting is past the limit of 256 levels").await;
    assert_eq!(refusal(&it, "bank", json!({"team": "a"})).await, None);
    assert!(refusal(&it, "bank", json!({})).await.unwrap().contains("a team is required"));

    it.plane.stop_api_server();
    it.plane.compact().await;
    it.plane.start_api_server().await;
    it.grant("widgets.acme.test").await;
    it.store(&yaml(
        "{apiVersion: kyverno.io/v2, kind: GlobalContextEntry, metadata: {name: widgets},
          spec: {kubernetesResource: {group: acme.test, version: v1, resource: widgets}}}",
    ))
    .await;
    let listing = yaml(
        "{match: {resources: {kinds: [ConfigMap], namespaces: [bank]}},
          context: [{name: watched, globalReference: {name: widgets, jmesPath: '[].metadata.name'}},
            {name: listed, apiCall: {urlPath: /apis/acme.test/v1/widgets, jmesPath: 'items[].metadata.name'}}],
          validate: {message: '{{watched}} {{listed}}', deny: {}}}",
    );
    it.enforce(&cluster_policy("after-a-new-list", listing)).await;
    until_refused(&it, "bank", r#"["deep","flat"] ["deep","flat"]"#).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_memory_of_a_policy_and_of_a_namespace_is_bounded() {
    const OF_NAMESPACE: &str = "past the limit of 32 MiB of memory for all policies of a namespace";
    let Some(it) = installed("").await else { return };
    let (first, kubectl) = (it.replica().await, &it.plane.kubectl);
    for namespace in ["shop", "bank", "farm"] {
        it.plane.create_namespace(namespace).await;
    }
    it.enforce(&requiring_team("team", &["ConfigMap"])).await;
    let huge = alternatives("farm", "huge", 700_000);
    kubectl.dry_run(&huge).await.fails_with(OF_NAMESPACE);
    let cluster_wide = cluster_policy("huge", huge["spec"]["rules"][0].clone());
    kubectl
        .dry_run(&cluster_wide)
        .await
        .fails_with("past the limit of 64 MiB of memory for one policy");

    let [a, b] = ["a", "b"].map(|name| alternatives("shop", name, 70_000));
    it.create(&a).await;
    it.until_ready(&a, "True").await;
    kubectl.dry_run(&b).await.fails_with(OF_NAMESPACE);
    kubectl.dry_run(&alternatives("bank", "b", 70_000)).await.succeeds();
    kubectl
        .submit("replace --dry-run=server", &{
            let mut larger = alternatives("shop", "a", 80_000);
            larger["metadata"] = it.get(&path(&a)).await["metadata"].take();
            larger
        })
        .await
        .succeeds();

    drop(first);
    store_unchecked(&it, &[b.clone(), huge.clone()]).await;
    let _second = it.replica().await;
    for (policy, namespace) in [(&b, "shop"), (&huge, "farm")] {
        assert!(it.until_ready(policy, "False").await.contains(OF_NAMESPACE));
        until_refused(&it, namespace, OF_NAMESPACE).await;
    }
    assert_eq!(refusal(&it, "bank", json!({"team": "a"})).await, None);

    it.delete(&path(&a)).await;
    it.until_ready(&b, "True").await;
    assert_eq!(it.items(&collection(&b)).await.len(), 1);
    assert_eq!(refusal(&it, "shop", json!({"team": "a"})).await, None);
}
