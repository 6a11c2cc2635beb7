//! Rules that generate or change other objects.
//!
//! That something has not happened is asserted once the GenerateRequests say that all is done.

mod encrypted_requests;
mod existing;
mod floods;
mod generating_policies;
mod safety;
mod short_lived_triggers;
mod subresources;
mod sync;
mod unstored_writes;

use serde_json::{Value, json};

use crate::support::api::{namespace, path};
use crate::support::installation::Installation;
use crate::support::kyverno::{cluster_policy, yaml};

/// A rule for the Namespaces with the label `team`, with the given fields of `generate`.
fn for_teams(name: &str, generate: &str) -> Value {
    let mut rule = yaml(&format!(
        "match: {{resources: {{kinds: [Namespace], selector: {{matchLabels: {{team: '?*'}}}}}}}}
generate: {{apiVersion: v1, namespace: '{{{{request.object.metadata.name}}}}', {generate}}}"
    ));
    rule["name"] = name.into();
    rule
}

fn settings_rule() -> Value {
    let data = "{data: {team: '{{request.object.metadata.labels.team}}'}}";
    for_teams(
        "settings",
        &format!("kind: ConfigMap, name: settings, synchronize: true, data: {data}"),
    )
}

fn generating(name: &str, rules: &[Value]) -> Value {
    let mut policy = cluster_policy(name, json!({}));
    policy["spec"]["rules"] = json!(rules);
    policy
}

fn map(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/configmaps/{name}")
}

fn secret(namespace: &str, name: &str, value: &str) -> Value {
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"key": value}})
}

async fn team(installation: &Installation, name: &str) -> Value {
    installation.create(&namespace(name, json!({"team": "a"}))).await
}

/// From now on, no GenerateRequest can be created.
async fn refuse_records(it: &Installation) {
    let quota = yaml(
        "{apiVersion: v1, kind: ResourceQuota, metadata: {namespace: usher, name: none},
          spec: {hard: {count/generaterequests.kyverno.io: 0}}}",
    );
    it.create(&quota).await;
    let used = json!({"hard": quota["spec"]["hard"], "used": quota["spec"]["hard"]});
    it.patch(&format!("{}/status", path(&quota)), json!({"status": used})).await;
    crate::support::wait::until("the quota", async || {
        let request = yaml("{apiVersion: kyverno.io/v1, kind: GenerateRequest, metadata: {namespace: usher, name: a}}");
        !it.plane.kubectl.dry_run(&request).await.success
    })
    .await;
}
