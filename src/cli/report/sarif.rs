//! Findings as SARIF 2.1.0, within what GitHub's code scanning requires and takes.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use usher_core::text::{digest, shorten};

use super::findings::{Descriptions, Finding, relative};
use crate::cli::grading::PolicyName;

/// GitHub refuses a run with more.
const MAX_RESULTS: usize = 25_000;
/// GitHub takes 1,024 characters, and a cut adds three.
const MAX_DESCRIPTION_BYTES: usize = 1021;
const NOT_IN_A_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_');

/// One run.
pub struct Sarif<'r> {
    pub findings: Vec<Finding<'r>>,
    pub descriptions: &'r Descriptions,
    /// The mistakes of policies, and what could not be read.
    pub problems: Vec<String>,
    pub is_complete: bool,
}

impl Sarif<'_> {
    /// Keeps the findings that a run has room for, errors first. Says how many are left out, if any are.
    fn truncate(&mut self) -> Option<String> {
        let left_out =
            Some(self.findings.len().saturating_sub(MAX_RESULTS)).filter(|it| *it > 0)?;
        self.findings.sort_by_key(|it| !it.is_enforced());
        self.findings.truncate(MAX_RESULTS);
        Some(format!(
            "warning: SARIF holds {MAX_RESULTS} findings, and {left_out} more are left out; check less at once, or use -o json"
        ))
    }

    pub fn render(mut self) -> anyhow::Result<String> {
        if let Some(warning) = self.truncate() {
            crate::cli::complain(format_args!("{warning}"));
            self.problems.push(warning);
        }
        let rules =
            BTreeMap::from_iter(self.findings.iter().map(|it| (it.rule_id(), &it.result.policy)));
        let rules =
            Vec::from_iter(rules.iter().map(|(id, policy)| rule(self.descriptions, id, policy)));
        let notifications =
            self.problems.iter().map(|line| json!({"message": {"text": escaped(line)}}));
        let document = json!({
            "version": "2.1.0",
            "runs": [{
                "tool": {"driver": {"name": "usher", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
                "invocations": [{
                    "executionSuccessful": self.is_complete,
                    "toolExecutionNotifications": Vec::from_iter(notifications),
                }],
                "results": Vec::from_iter(self.findings.iter().map(result)),
            }],
        });
        Ok(serde_json::to_string_pretty(&document)? + "\n")
    }
}

/// Brackets would start a link.
fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]")
}

/// The descriptions are the policy's own title and description, where it has them.
fn rule(descriptions: &Descriptions, id: &str, policy: &PolicyName) -> Value {
    let name = format!("{} {id}", policy.kind);
    let own = descriptions.get(&format!("{} {policy}", policy.kind));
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

fn result(finding: &Finding<'_>) -> Value {
    let Finding { object, group, place, result } = finding;
    let id = finding.rule_id();
    // A place is required, so the path of an object of a cluster stands in for a file.
    let (file, line) =
        place.map_or((object.clone(), 1), |(file, line)| (relative(file), line.max(1)));
    // Without the uid and the message, so that an alert lasts while its object fails the rule.
    let fingerprint = digest(format!("{group} {object} {} {id}", result.policy.kind).as_bytes());
    json!({
        "ruleId": id,
        "level": if finding.is_enforced() { "error" } else { "warning" },
        "message": {"text": escaped(&finding.message())},
        "locations": [{
            "physicalLocation": {
                "artifactLocation": {"uri": utf8_percent_encode(&file, NOT_IN_A_PATH).to_string()},
                "region": {"startLine": line, "startColumn": 1, "endLine": line, "endColumn": 1},
            },
            "logicalLocations": [{"fullyQualifiedName": object, "kind": "resource"}],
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
        let [audited, denied] = [Action::Audit, Action::Deny].map(|action| {
            grading
                .grade(Phase::Validate, &Outcome { action, ..Outcome::new(id, "r", Status::Fail) })
        });
        let results = std::iter::repeat_n(&audited, MAX_RESULTS + 1).chain([&denied]);
        let findings = results
            .map(|result| Finding { object: String::new(), group: "", place: None, result })
            .collect();
        let mut sarif = Sarif {
            findings,
            descriptions: &Descriptions::new(),
            problems: Vec::new(),
            is_complete: true,
        };
        assert!(sarif.truncate().unwrap().contains("and 2 more are left out"));
        assert_eq!(sarif.findings.len(), MAX_RESULTS);
        assert!(sarif.findings[0].is_enforced());
    }
}
