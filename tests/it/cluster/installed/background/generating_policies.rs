//! GeneratingPolicy and its namespaced kind.

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::{map, team};
use crate::cluster::installed::installed;
use crate::support::api::path;
use crate::support::installation::leader;
use crate::support::kyverno::{config_map, yaml};
use crate::support::wait;

/// Gives each Namespace with the label `team` a ConfigMap from a template, and a copy of another.
fn for_teams() -> Value {
    yaml(
        r#"
apiVersion: policies.kyverno.io/v1
kind: GeneratingPolicy
metadata: {name: teams}
spec:
  evaluation: {synchronize: {enabled: true}, generateExisting: {enabled: true}}
  matchConstraints:
    objectSelector: {matchExpressions: [{key: team, operator: Exists}]}
    resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [namespaces]}]
  generate:
    - expression: generator.Apply(object.metadata.name, [resource.Get('v1', 'configmaps', 'default', 'shared')])
    - template:
        interpolate: cel
        value: |
          apiVersion: v1
          kind: ConfigMap
          metadata: {name: settings, namespace: (( object.metadata.name ))}
          data: {team: (( object.metadata.labels.team ))}
"#,
    )
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn what_a_policy_generates_is_taken_over_kept_and_deleted() {
    let options = "--set dialects.kyverno.exceptionNamespaces={default},reports.enabled=false";
    let Some(it) = installed(options).await else { return };
    let usher = it.replica().await;
    it.grant("configmaps").await;
    let source = it.create(&config_map("default", "shared", json!({"is": "first"}))).await;
    let shop = team(&it, "shop").await;
    let mut left = config_map("shop", "settings", json!({"team": "old"}));
    left["metadata"]["labels"] = json!({
        "app.kubernetes.io/managed-by": "kyverno",
        "generate.kyverno.io/policy-name": "teams",
        "generate.kyverno.io/trigger-uid": shop["metadata"]["uid"],
    });
    let left = it.create_as_kyverno(&left).await;

    it.enforce(&for_teams()).await;
    let [settings, copy] = ["settings", "shared"].map(|name| map("shop", name));
    let adopted = it.until_field(&settings, "/data/team", "a").await;
    assert_eq!(adopted["metadata"]["uid"], left["metadata"]["uid"]);
    it.until_field(&copy, "/data/is", "first").await;
    it.patch(&path(&source), json!({"data": {"is": "second"}})).await;
    it.until_field(&copy, "/data/is", "second").await;
    it.delete(&settings).await;
    it.until_field(&settings, "/data/team", "a").await;

    // A label's value is text, whatever it looks like.
    it.patch(&path(&shop), json!({"metadata": {"labels": {"team": "true"}}})).await;
    it.until_field(&settings, "/data/team", "true").await;

    it.create(&yaml(
        r#"{apiVersion: policies.kyverno.io/v1, kind: PolicyException, metadata: {namespace: default, name: e}, spec: {
          policyRefs: [{kind: GeneratingPolicy, name: teams}], matchConditions: [{name: c, expression: "object.metadata.name == 'bank'"}]}}"#,
    ))
    .await;
    wait::until("the exception", async || {
        usher.logs("policies in force").pop().unwrap()["policies"] == 2
    })
    .await;
    team(&it, "bank").await;
    team(&it, "mall").await;
    it.until_field(&map("mall", "settings"), "/data/team", "a").await;
    assert_eq!(it.get(&map("bank", "settings")).await, Value::Null);

    it.patch(&path(&shop), json!({"metadata": {"labels": {"team": null}}})).await;
    it.until_gone(&settings).await;
    it.delete(&path(&for_teams())).await;
    it.until_gone(&map("mall", "settings")).await;
    assert!(it.get(&path(&source)).await.is_object());

    // What a policy passes on unchanged stays. The second object shows that it has seen the first.
    let mut keeping = for_teams();
    keeping["spec"]["variables"] = yaml(
        r#"[{name: found, expression: "resource.List('v1', 'configmaps', object.metadata.name).items.filter(it, it.metadata.name == 'kept')"},
           {name: new, expression: "{'apiVersion': 'v1', 'kind': 'ConfigMap', 'metadata': {'name': variables.found.size() > 0 ? 'seen' : 'kept'}}"}]"#,
    );
    keeping["spec"]["generate"] = json!([{"expression": "generator.Apply(object.metadata.name, variables.found + [variables.new])"}]);
    it.enforce(&keeping).await;
    let kept = it.until_field(&map("mall", "kept"), "/metadata/name", "kept").await;
    it.patch("/api/v1/namespaces/mall", json!({"metadata": {"labels": {"team": "b"}}})).await;
    it.until_field(&map("mall", "seen"), "/metadata/name", "seen").await;
    it.until_requests(&["mall Completed"]).await;
    assert_eq!(it.get(&path(&kept)).await["metadata"]["uid"], kept["metadata"]["uid"]);

    let mut of_secrets = for_teams();
    of_secrets["spec"]["generate"] = json!([{"template": {"value": "{apiVersion: v1, kind: Secret, metadata: {namespace: a, name: a}}"}}]);
    it.plane.kubectl.apply(&of_secrets).await.fails_with("secrets");

    // A namespaced policy has its author's rights.
    let kubectl = &it.plane.kubectl;
    let mut own = for_teams();
    (own["kind"], own["metadata"]["namespace"]) =
        ("NamespacedGeneratingPolicy".into(), "shop".into());
    own["spec"]["matchConstraints"]["resourceRules"][0]["resources"] = json!(["pods"]);
    own["spec"]["evaluation"] = json!({});
    own["spec"]["generate"].as_array_mut().unwrap().remove(0);
    kubectl
        .run("create role author -n shop --verb=create --resource=namespacedgeneratingpolicies")
        .await
        .succeeds();
    kubectl.run("create rolebinding author -n shop --role=author --user=ann").await.succeeds();
    wait::until_ok("the refusal", async || {
        match kubectl.submit("create --as=ann", &own).await.into_result() {
            Err(said) if said.contains("ann may not create, update configmaps") => Ok(()),
            other => Err(format!("{other:?}")),
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_leader_that_is_killed_while_it_generates_loses_nothing() {
    const TEAMS: usize = 60;
    let Some(it) = installed("--set reports.enabled=false").await else { return };
    let mut replicas = it.two_replicas().await;
    it.grant("configmaps").await;
    it.create(&config_map("default", "shared", json!({}))).await;
    let create = async |index| drop(team(&it, &format!("team-{index}")).await);
    stream::iter(0..TEAMS).for_each_concurrent(8, create).await;
    let first = replicas.remove(leader(&replicas).await);
    let generated = async || {
        let all =
            it.items("/api/v1/configmaps?labelSelector=generate.kyverno.io/policy-name").await;
        Vec::from_iter(all.iter().map(|it| it["metadata"]["uid"].clone()))
    };
    it.store(&for_teams()).await;
    wait::until("the first", async || !generated().await.is_empty()).await;
    drop(first);
    let early = generated().await;
    assert!(early.len() < 2 * TEAMS);

    wait::until("the rest", async || generated().await.len() == 2 * TEAMS).await;
    let all = generated().await;
    assert!(early.iter().all(|uid| all.contains(uid)));
}
