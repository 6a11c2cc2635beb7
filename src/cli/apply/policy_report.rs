//! The results as one ClusterReport of openreports.io, which is what `kyverno apply -p` prints.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use serde::Serialize;
use serde_json::{Value, json};

use super::report::ApplyReport;
use super::resource::{Resource, RuleResult};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyReport {
    api_version: &'static str,
    kind: &'static str,
    metadata: Value,
    results: Vec<Value>,
    summary: BTreeMap<&'static str, usize>,
}

impl PolicyReport {
    pub fn new(report: &ApplyReport) -> Self {
        let seconds = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let results =
            report.rule_results().map(|(resource, result)| entry(resource, result, seconds));
        Self {
            api_version: "openreports.io/v1alpha1",
            kind: "ClusterReport",
            metadata: json!({"name": "merged"}),
            results: results.collect(),
            summary: ["error", "fail", "pass", "skip", "warn"]
                .map(|word| (word, report.count(word)))
                .into(),
        }
    }
}

fn entry(resource: &Resource, result: &RuleResult, seconds: u64) -> Value {
    let Resource { api_version, kind, namespace, name, .. } = resource;
    let subject =
        json!({"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name});
    without_blanks(json!({
        "source": result.dialect,
        "policy": result.policy.to_string(),
        "rule": result.rule,
        "result": result.result,
        "message": result.message,
        "category": result.policy.category,
        "severity": result.policy.severity,
        "scored": result.policy.scored,
        "resources": [without_blanks(subject)],
        "timestamp": {"seconds": seconds, "nanos": 0},
    }))
}

fn without_blanks(mut value: Value) -> Value {
    if let Some(members) = value.as_object_mut() {
        members.retain(|_, member| member != "");
    }
    value
}
