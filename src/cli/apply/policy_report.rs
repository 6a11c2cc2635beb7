//! The results as one ClusterReport of openreports.io, which is what `kyverno apply -p` prints.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::report::ApplyReport;
use super::resource::Resource;
use crate::cli::grading::RuleResult;

/// The results in the form of `wgpolicyk8s.io`.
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
        let results = report.rule_results().map(|(resource, result)| entry(resource, result));
        Self {
            api_version: "openreports.io/v1alpha1",
            kind: "ClusterReport",
            metadata: json!({"name": "merged"}),
            results: results.collect(),
            summary: ["error", "fail", "pass", "skip", "warn"]
                .map(|word| {
                    (word, report.rule_results().filter(|(_, it)| it.result == word).count())
                })
                .into(),
        }
    }
}

fn entry(resource: &Resource, result: &RuleResult) -> Value {
    let Resource { api_version, kind, namespace, name, .. } = resource;
    result.report_entry(Some(
        json!({"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name}),
    ))
}
