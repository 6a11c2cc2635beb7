//! A scan's findings in the formats of other tools.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::report::{ScanReport, Scanned};
use crate::cli::grading::{Counts, RuleResult, without_blanks};

const NOT_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.');

fn rule_id(result: &RuleResult) -> String {
    format!("{}/{}", result.policy, result.rule).trim_end_matches('/').to_owned()
}

/// SARIF 2.1.0. An object has no file, so its path stands in for one, which code scanning requires.
pub fn sarif(report: &ScanReport) -> Value {
    let findings =
        || report.resources.iter().flat_map(|it| it.results.iter().map(move |result| (it, result)));
    let rules: BTreeSet<_> = findings().map(|(_, result)| rule_id(result)).collect();
    let result = |(resource, result): (&Scanned, &RuleResult)| {
        let (path, is_enforced) = (resource.path(), result.is_failure() && result.action == "deny");
        let said = Vec::from_iter(result.said()).join("\n");
        // Brackets would start a link.
        let text =
            format!("{path}: {said}").replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
        let uri = utf8_percent_encode(&path, NOT_IN_A_PATH).to_string();
        json!({
            "ruleId": rule_id(result),
            "level": if is_enforced { "error" } else { "warning" },
            "message": {"text": text},
            "locations": [{
                "physicalLocation": {"artifactLocation": {"uri": uri}},
                "logicalLocations": [{"fullyQualifiedName": path, "kind": "resource"}],
            }],
        })
    };
    let rules = Vec::from_iter(rules.iter().map(|id| json!({"id": id})));
    json!({
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "usher", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "invocations": [{"executionSuccessful": report.unread.is_empty()}],
            "results": Vec::from_iter(findings().map(result)),
        }],
    })
}

/// A YAML stream with one report for each object that has findings, named by that object's uid.
pub fn policy_reports(report: &ScanReport) -> anyhow::Result<String> {
    let mut stream = String::new();
    for Scanned { api_version, kind, namespace, name, uid, results } in &report.resources {
        let scope = json!({"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name, "uid": uid});
        let mut summary = Counts::default();
        summary.add(results);
        let document = json!({
            "apiVersion": "wgpolicyk8s.io/v1alpha2",
            "kind": if namespace.is_empty() { "ClusterPolicyReport" } else { "PolicyReport" },
            "metadata": without_blanks(json!({"name": if uid.is_empty() { name } else { uid }, "namespace": namespace})),
            "scope": without_blanks(scope),
            "results": Vec::from_iter(results.iter().map(|result| result.report_entry(None))),
            "summary": summary,
        });
        stream += &format!("---\n{}", serde_saphyr::to_string(&document)?);
    }
    Ok(stream)
}
