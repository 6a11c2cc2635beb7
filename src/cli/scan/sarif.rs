//! A scan's findings as SARIF 2.1.0, within what GitHub's code scanning requires and takes.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use usher_core::kinds::split_api_version;
use usher_core::text::{digest, shorten};

use super::report::{ScanReport, Scanned};
use crate::cli::grading::{PolicyName, RuleResult};

/// GitHub refuses a run with more.
const MAX_RESULTS: usize = 25_000;
/// GitHub takes 1,024 characters, and a cut adds three.
const MAX_DESCRIPTION_BYTES: usize = 1021;
const NOT_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.');

/// The findings that one run has room for. Errors are kept before warnings.
pub struct Sarif<'r> {
    report: &'r ScanReport,
    findings: Vec<(&'r Scanned, &'r RuleResult)>,
    left_out: usize,
}

impl<'r> Sarif<'r> {
    pub fn new(report: &'r ScanReport) -> Self {
        let of_object = |object: &'r Scanned| object.results.iter().map(move |it| (object, it));
        let mut findings = Vec::from_iter(report.resources.iter().flat_map(of_object));
        let left_out = findings.len().saturating_sub(MAX_RESULTS);
        if left_out > 0 {
            findings.sort_by_key(|(_, result)| !is_enforced(result));
            findings.truncate(MAX_RESULTS);
        }
        Self { report, findings, left_out }
    }

    /// Says how many findings there was no room for, if there are any.
    pub fn truncation_warning(&self) -> Option<String> {
        let left_out = self.left_out;
        (left_out > 0).then(|| {
            format!(
                "warning: SARIF holds {MAX_RESULTS} findings, and {left_out} more are left out; scan by --namespace, or use -o json"
            )
        })
    }

    pub fn document(&self) -> Value {
        let rules =
            BTreeMap::from_iter(self.findings.iter().map(|(_, it)| (rule_id(it), &it.policy)));
        let rules = Vec::from_iter(rules.iter().map(|(id, policy)| rule(self.report, id, policy)));
        let results = Vec::from_iter(self.findings.iter().map(|(object, it)| result(object, it)));
        let problems = self.report.problem_lines().chain(self.truncation_warning());
        let notifications = problems.map(|line| json!({"message": {"text": escaped(&line)}}));
        json!({
            "version": "2.1.0",
            "runs": [{
                "tool": {"driver": {"name": "usher", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
                "invocations": [{
                    "executionSuccessful": self.report.unread.is_empty(),
                    "toolExecutionNotifications": Vec::from_iter(notifications),
                }],
                "results": results,
            }],
        })
    }
}

fn is_enforced(result: &RuleResult) -> bool {
    result.is_failure() && result.action == "deny"
}

fn rule_id(result: &RuleResult) -> String {
    format!("{}/{}", result.policy, result.rule).trim_end_matches('/').to_owned()
}

/// Brackets would start a link.
fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]")
}

/// The descriptions are the policy's own title and description, where it has them.
fn rule(report: &ScanReport, id: &str, policy: &PolicyName) -> Value {
    let name = format!("{} {id}", policy.kind);
    let own = report.descriptions.get(&format!("{} {policy}", policy.kind));
    let title = own.map(|it| &it.title).filter(|it| !it.is_empty()).unwrap_or(&name);
    let description = own.map(|it| &it.text).filter(|it| !it.is_empty()).unwrap_or(title);
    let text = |text: &str| json!({"text": shorten(&escaped(text.trim()), MAX_DESCRIPTION_BYTES)});
    json!({
        "id": id,
        "shortDescription": text(title),
        "fullDescription": text(description),
        "help": text(description),
    })
}

/// An object has no file, so its path and a first line stand in for the place that is required.
fn result(object: &Scanned, result: &RuleResult) -> Value {
    let path = object.path();
    let id = rule_id(result);
    let said = Vec::from_iter(result.said()).join("\n");
    // Without the uid and the message, so that an alert lasts while its object fails the rule.
    let group = split_api_version(&object.api_version).0;
    let fingerprint = digest(format!("{group} {path} {} {id}", result.policy.kind).as_bytes());
    json!({
        "ruleId": id,
        "level": if is_enforced(result) { "error" } else { "warning" },
        "message": {"text": escaped(&format!("{path}: {said}"))},
        "locations": [{
            "physicalLocation": {
                "artifactLocation": {"uri": utf8_percent_encode(&path, NOT_IN_A_PATH).to_string()},
                "region": {"startLine": 1, "startColumn": 1, "endLine": 1, "endColumn": 1},
            },
            "logicalLocations": [{"fullyQualifiedName": path, "kind": "resource"}],
        }],
        "partialFingerprints": {"primaryLocationLineHash": format!("{fingerprint:016x}:1")},
    })
}

#[cfg(test)]
mod tests {
    use usher_core::json::{self, Arena};
    use usher_core::manifest::Document;
    use usher_core::outcome::{Action, Outcome, Status};
    use usher_core::program::Phase;

    use super::*;
    use crate::cli::grading::Grading;
    use crate::cli::simulation::Policies;

    #[test]
    fn past_the_limit_errors_are_kept_and_the_rest_is_counted() {
        let arena = Arena::new();
        let mut policies = Policies::default();
        let policy = r#"{"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"}}"#;
        let policy = json::parse(&arena, policy).unwrap();
        policies.add(Document::unplaced(policy));
        let grading = Grading::new(&policies, false);
        let id = &policies.sources[0].policy.id;
        let mut report = ScanReport::new(std::iter::empty());
        for action in std::iter::repeat_n(Action::Audit, MAX_RESULTS + 1).chain([Action::Deny]) {
            let outcome = Outcome { action, ..Outcome::new(id, "r", Status::Fail) };
            report.add(
                usher_core::program::Phase::Validate,
                policy,
                vec![grading.grade(Phase::Validate, &outcome)],
            );
        }
        let sarif = Sarif::new(&report);
        assert!(sarif.truncation_warning().unwrap().contains("and 2 more are left out"));
        assert_eq!(sarif.findings.len(), MAX_RESULTS);
        assert!(is_enforced(sarif.findings[0].1));
    }
}
