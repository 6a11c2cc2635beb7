//! Exceptions that end, and exceptions that cannot count.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::reports::until_reports;
use super::{installed, requiring_team};
use crate::cluster::until_refused;
use crate::support::api::{namespace, path};
use crate::support::kyverno::{config_map, yaml};

fn exception(namespace: &str, policy: &str, rule: &str) -> Value {
    yaml(&format!(
        "{{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {{namespace: {namespace}, name: old}}, spec: {{
          exceptions: [{{policyName: {policy}, ruleNames: [{rule}]}}], match: {{any: [{{resources: {{kinds: [ConfigMap]}}}}]}}}}}}"
    ))
}

fn cel_exception(policy: &str) -> Value {
    yaml(&format!(
        "{{apiVersion: policies.kyverno.io/v1, kind: PolicyException, metadata: {{namespace: shop, name: new}},
          spec: {{policyRefs: [{{kind: ValidatingPolicy, name: {policy}}}]}}}}"
    ))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_exception_stops_counting_when_it_says_so() {
    let options = "--set dialects.kyverno.exceptionNamespaces={shop},preview.enabled=false";
    let Some(it) = installed(options).await else { return };
    it.create(&namespace("shop", json!({}))).await;
    it.create(&config_map("shop", "a", json!({}))).await;
    let usher = it.replica().await;
    let mut team = requiring_team("team", &["ConfigMap"]);
    team["spec"]["background"] = true.into();
    it.enforce(&team).await;
    it.enforce(&yaml(
        "{apiVersion: policies.kyverno.io/v1, kind: ValidatingPolicy, metadata: {name: labels}, spec: {
          validationActions: [Deny], validations: [{expression: 'has(object.metadata.labels)'}], matchConstraints: {
          resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]}}}",
    ))
    .await;

    for (document, expected) in [
        (exception("default", "team", "rule"), "namespace"),
        (exception("shop", "teem", "rule"), "there is no ClusterPolicy teem; did you mean team?"),
        (
            exception("shop", "team", "rules"),
            "ClusterPolicy team has no rule rules; did you mean rule?",
        ),
        (cel_exception("label"), "there is no ValidatingPolicy label; did you mean labels?"),
    ] {
        let said = it.plane.kubectl.dry_run(&document).await;
        assert!(said.success && said.stderr.contains(expected), "{said:?}");
    }

    let exceptions = [exception("shop", "team", "rule"), cel_exception("labels")];
    for exception in &exceptions {
        assert_eq!(it.plane.kubectl.apply(exception).await.stderr, "");
    }
    until_reports(&it, &["a: labels=skip team=skip"]).await;

    // Nothing is written when they end, and the next scan of the schedule is an hour away.
    let end = Timestamp::from_second((Timestamp::now() + SignedDuration::from_secs(6)).as_second())
        .unwrap();
    let label = end.strftime("%Y-%m-%dT%H%M%SZ").to_string();
    it.patch(
        &path(&exceptions[0]),
        json!({"metadata": {"labels": {"cleanup.kyverno.io/ttl": label}}}),
    )
    .await;
    it.patch(&path(&exceptions[1]), json!({"spec": {"expiresAt": end.to_string()}})).await;
    until_reports(&it, &["a: labels=fail team=fail"]).await;
    assert!(Timestamp::now() >= end);
    for name in ["old", "new"] {
        let lapsed = format!("PolicyException shop/{name} lapsed at {end}");
        until_refused(&it.plane, &config_map("shop", "b", json!({})), &lapsed).await;
        let ends = usher
            .metrics()
            .await
            .values("usher_exception_expiry_timestamp_seconds", &[("name", name)]);
        assert_eq!(ends, [end.as_second() as f64]);
    }
}
