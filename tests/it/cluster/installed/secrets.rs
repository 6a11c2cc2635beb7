//! A Secret that policies look up, through all that an installation writes.

use serde_json::{Value, json};

use super::{installed, matching};
use crate::support::kyverno::{cluster_policy, config_map, yaml};
use crate::support::wait;

const PASSWORD: &str = "Hunter2:Swordfish";
/// In lower case: the parts of the password, and its start in base64.
const LEAKS: [&str; 3] = ["hunter2", "swordfish", "shvudgvy"];
const REPORTS: &str = "/apis/wgpolicyk8s.io/v1alpha2/namespaces/shop/policyreports";
const REQUESTS: &str = "/apis/kyverno.io/v1/namespaces/usher/generaterequests";

fn with_lookup(name: &str, rule: &str) -> Value {
    let mut rule = yaml(rule);
    rule["match"] = matching(&["ConfigMap"]);
    rule["match"]["any"][0]["resources"]["names"] = json!(["a"]);
    rule["context"] = yaml(
        "[{name: pw, apiCall: {urlPath: /api/v1/namespaces/shop/secrets/db, jmesPath: base64_decode(data.pw)}}]",
    );
    cluster_policy(name, rule)
}

fn validations(action: &str, cel_action: &str) -> [Value; 3] {
    let mut policies = [
        with_lookup(
            "message",
            r#"validate: {message: "is {{ to_lower(split(pw, ':')[1]) }}", deny: {}}"#,
        ),
        with_lookup(
            "error",
            "validate: {deny: {conditions: [{key: '{{ time_to_cron(pw) }}', operator: Equals, value: a}]}}",
        ),
        yaml(
            r#"{apiVersion: policies.kyverno.io/v1, kind: ValidatingPolicy, metadata: {name: cel}, spec: {
              matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [configmaps], operations: [CREATE, UPDATE], resourceNames: [a]}]},
              variables: [{name: pw, expression: "string(base64.decode(resource.Get('v1', 'secrets', 'shop', 'db').data.pw))"}],
              validations: [{expression: 'false', messageExpression: "'cel has ' + variables.pw.upperAscii()"}]}}"#,
        ),
    ];
    policies[0]["spec"]["rules"][0]["reportProperties"] = json!({"found": "{{ to_upper(pw) }}"});
    policies[0]["spec"]["rules"][0]["validate"]["allowExistingViolations"] = false.into();
    policies[0]["spec"]["validationFailureAction"] = action.into();
    policies[1]["spec"]["validationFailureAction"] = action.into();
    policies[2]["spec"]["validationActions"] = json!([cel_action]);
    policies
}

#[track_caller]
fn assert_no_leak(output: &str) {
    let lower = output.to_lowercase();
    assert!(!LEAKS.iter().any(|leak| lower.contains(leak)), "{output}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_secret_that_is_looked_up_is_in_no_denial_report_event_status_or_log() {
    let Some(it) = installed("").await else { return };
    let kubectl = &it.plane.kubectl;
    it.plane.create_namespace("shop").await;
    kubectl
        .run(&format!("create secret generic db -n shop --from-literal=pw={PASSWORD}"))
        .await
        .succeeds();
    let usher = it.run(it.pod().args(["--decision-log", "decisions.jsonl"])).await;
    it.grant("configmaps,secrets").await;
    let until_redacted = async |path: &str, parts: &[&str]| {
        let written = wait::until_ok(path, async || {
            let written = it.get(path).await.to_string();
            if parts.iter().all(|part| written.contains(part)) { Ok(written) } else { Err(written) }
        });
        assert_no_leak(&written.await);
    };
    let said = ["is [redacted]", "failed on [redacted]", "cel has [redacted]"];

    // The API server refuses this label, and quotes it.
    let generate = "generate: {apiVersion: v1, kind: ConfigMap, namespace: shop, name: b, data: {metadata: {labels: {a: '{{ to_upper(pw) }}'}}}}";
    it.enforce(&with_lookup("generate", generate)).await;
    for policy in validations("Audit", "Audit") {
        it.enforce(&policy).await;
    }
    kubectl.apply(&config_map("shop", "a", json!({}))).await.succeeds();
    until_redacted(REPORTS, &said).await;
    until_redacted(REQUESTS, &["Invalid value", "[redacted]"]).await;
    until_redacted("/api/v1/events", &[&said[..], &["Invalid value"]].concat()).await;

    for policy in validations("Enforce", "Deny") {
        it.enforce(&policy).await;
    }
    // For some seconds the webhook that fails open may answer first, with a part of the denials.
    wait::until("all denials", async || {
        let denial = kubectl.run("label configmap a -n shop changed=yes").await;
        denial.fails_with("[redacted]");
        assert_no_leak(&denial.stderr);
        said.iter().all(|part| denial.stderr.contains(part))
    })
    .await;

    usher.process.terminate();
    usher.process.wait_for_exit().await;
    let decisions = std::fs::read_to_string(usher.dir().join("decisions.jsonl")).unwrap();
    for log in [usher.process.output(), decisions] {
        assert!(said.iter().all(|part| log.contains(part)), "{log}");
        assert_no_leak(&log);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_shared_call_that_fails_leaves_no_secret_in_the_log() {
    let Some(it) = installed("").await else { return };
    let kubectl = &it.plane.kubectl;
    it.plane.create_namespace("shop").await;
    kubectl
        .run(&format!("create secret generic db -n shop --from-literal=pw={PASSWORD}"))
        .await
        .succeeds();
    it.plane.install_own_crds(&["kyverno.io"]).await;
    let usher = it.replica().await;
    it.grant("configmaps,secrets").await;
    let entry = "{apiVersion: kyverno.io/v2, kind: GlobalContextEntry, metadata: {name: named},
        spec: {apiCall: {urlPath: '/api/v1/namespaces/shop/configmaps/{{ pw }}'}}}";
    it.store(&yaml(entry)).await;
    let rule = "validate: {deny: {conditions: [{key: '{{ it }}', operator: Equals, value: a}]}}";
    let mut policy = with_lookup("shared", rule);
    let context = policy["spec"]["rules"][0]["context"].as_array_mut().unwrap();
    context.push(yaml("{name: it, globalReference: {name: named}}"));
    it.enforce(&policy).await;
    wait::until("the call", async || {
        kubectl.dry_run(&config_map("shop", "a", json!({}))).await.stderr.contains("[redacted]")
    })
    .await;
    usher.process.wait_for_line(&["cannot keep a cache", "shared call"]).await;
    assert_no_leak(&usher.process.output());
}
