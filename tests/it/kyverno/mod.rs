//! Kyverno's decisions, through the webhook. Every policy and object here is written for the test.

mod cel;
mod failure_policy;
mod mutation;
mod refusals;
mod schemas;
mod selection;
mod validation;

use serde_json::{Value, json};

use crate::cli::yaml;
use crate::support::review::Review;
use crate::support::usher::Usher;

/// An enforcing ClusterPolicy with one rule `r` for Pods. `rule` adds to the rule or replaces its fields.
fn policy(name: &str, rule: &str) -> Value {
    let mut whole = json!({"name": "r", "match": {"resources": {"kinds": ["Pod"]}}});
    whole.as_object_mut().unwrap().append(yaml(rule).as_object_mut().unwrap());
    json!({
        "apiVersion": "kyverno.io/v1",
        "kind": "ClusterPolicy",
        "metadata": {"name": name},
        "spec": {"validationFailureAction": "Enforce", "background": false, "rules": [whole]},
    })
}

/// A Pod `p`. `fields` adds `spec`, and fields of `metadata`.
fn pod(namespace: &str, fields: &str) -> Value {
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": namespace}});
    json_patch::merge(&mut pod, &yaml(fields));
    pod
}

fn controller(kind: &str, pod: &Value) -> Value {
    let template = json!({"template": {"metadata": {"labels": {"app": "a"}}, "spec": pod["spec"]}});
    let spec =
        if kind == "CronJob" { json!({"jobTemplate": {"spec": template}}) } else { template };
    let api_version = match kind {
        "Job" | "CronJob" => "batch/v1",
        "ReplicationController" => "v1",
        _ => "apps/v1",
    };
    json!({"apiVersion": api_version, "kind": kind, "metadata": pod["metadata"], "spec": spec})
}

async fn serve(documents: &[Value]) -> Usher {
    Usher::launch().policies(&json!(documents).to_string()).start().await
}

/// One server for many rules: the rule at index `i` governs the namespace `n{i}` alone.
async fn serve_each<'r>(rules: impl Iterator<Item = &'r str>) -> Usher {
    let confined = |(index, rule)| {
        let mut policy = policy("p", rule);
        policy["kind"] = json!("Policy");
        policy["metadata"]["namespace"] = json!(format!("n{index}"));
        policy
    };
    serve(&rules.enumerate().map(confined).collect::<Vec<_>>()).await
}

async fn allows(usher: &Usher, review: Review) -> bool {
    usher.validate(&review).await.allowed()
}
