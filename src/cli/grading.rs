//! The result of one rule as reports show it, in a form that outlives its request.

use std::time::UNIX_EPOCH;

use serde::Serialize;
use serde_json::{Value, json};
use usher_core::outcome::{Action, Outcome, Status};
use usher_core::policy::PolicyId;
use usher_core::program::Phase;
use usher_core::text::qualified;

use super::report::{Row, Table, Tone};
use super::simulation::{Policies, Source};

/// The result of one rule for one object, as the commands print it.
#[derive(Serialize)]
pub struct RuleResult {
    pub phase: &'static str,
    pub dialect: &'static str,
    pub policy: PolicyName,
    pub rule: String,
    /// A status, or `warn`.
    pub result: &'static str,
    /// What a failure of the rule does to the request.
    pub action: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub path: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<String>,
    /// Whether the revision of `--baseline` has it too.
    #[serde(rename = "baseline", skip_serializing_if = "std::ops::Not::not")]
    pub in_baseline: bool,
    /// That of `path` in the file of a manifest.
    #[serde(skip)]
    pub line: usize,
    /// Its lines, where one was asked for.
    #[serde(skip)]
    pub explanation: Vec<String>,
}

/// The policy of a result, with the annotations that reports show.
#[derive(Serialize)]
pub struct PolicyName {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    #[serde(skip)]
    pub category: String,
    #[serde(skip)]
    pub severity: String,
    #[serde(skip)]
    pub scored: bool,
}

/// `name` or `namespace/name`.
impl std::fmt::Display for PolicyName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", qualified(&self.namespace, &self.name))
    }
}

/// Decides which failures count as warnings.
pub struct Grading<'g> {
    /// By the address of a policy's id.
    sources: foldhash::HashMap<usize, &'g Source<'g>>,
    audit_warns: bool,
}

impl<'g> Grading<'g> {
    pub fn new(policies: &'g Policies<'g>, audit_warns: bool) -> Self {
        let sources = policies.sources.iter().map(|source| (source.policy.id.address(), source));
        Self { sources: sources.collect(), audit_warns }
    }

    pub fn name(&self, id: &PolicyId) -> PolicyName {
        let source = self.sources.get(&id.address());
        let annotation = |name| source.map_or("", |source| source.annotation(name)).to_owned();
        PolicyName {
            kind: id.kind.to_string(),
            namespace: id.namespace.to_string(),
            name: id.name.to_string(),
            category: annotation("category"),
            severity: annotation("severity"),
            scored: source.is_none_or(|source| source.is_scored()),
        }
    }

    pub fn grade(&self, phase: Phase, outcome: &Outcome<'_>) -> RuleResult {
        let id = outcome.policy;
        let policy = self.name(outcome.policy);
        let source = self.sources.get(&id.address());
        // What has no source is usher's own advice on a manifest that is a policy.
        let is_mild = outcome.action != Action::Deny && (self.audit_warns || source.is_none());
        let warns = outcome.status == Status::Fail && (is_mild || !policy.scored);
        RuleResult {
            phase: phase.as_str(),
            dialect: id.dialect.name,
            policy,
            rule: outcome.rule.to_owned(),
            result: if warns { "warn" } else { outcome.status.as_str() },
            action: outcome.action.as_str(),
            message: outcome.message.to_owned(),
            path: outcome.path.to_owned(),
            findings: outcome.findings.iter().map(ToString::to_string).collect(),
            in_baseline: false,
            line: 0,
            explanation: Vec::new(),
        }
    }
}

impl RuleResult {
    pub fn is_failure(&self) -> bool {
        matches!(self.result, "fail" | "error")
    }

    /// A failure or a warning.
    pub fn is_violation(&self) -> bool {
        !matches!(self.result, "pass" | "skip")
    }

    /// As an item of `results` in a policy report, about `subject` unless the report has a scope.
    pub fn report_entry(&self, subject: Option<Value>) -> Value {
        let seconds = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        without_blanks(json!({
            "source": self.dialect,
            "policy": self.policy.to_string(),
            "rule": self.rule,
            "result": self.result,
            "message": self.message,
            "category": self.policy.category,
            "severity": self.policy.severity,
            "scored": self.policy.scored,
            "resources": subject.map(|subject| [without_blanks(subject)]),
            "timestamp": {"seconds": seconds, "nanos": 0},
        }))
    }

    /// `place` tells where the resource is from.
    pub fn add_to(&self, table: &mut Table, namespace: &str, resource: &str, place: &str) {
        let Self { policy, rule, result, action, phase, .. } = self;
        let heading =
            format!("{} {policy} ({phase}, {action}), on {resource} {place}", policy.kind);
        table.add(Row {
            result,
            policy: &policy.to_string(),
            rule,
            namespace,
            resource,
            message: &Vec::from_iter(self.said()).join("; "),
            explanation: &[&[heading], &self.explanation[..]].concat(),
            ..Row::default()
        });
    }

    /// The message and then the findings.
    pub fn said(&self) -> impl Iterator<Item = &str> {
        self.message.lines().chain(self.findings.iter().map(String::as_str))
    }
}

/// Results of rules, whether or not they denied.
#[derive(Default, Serialize)]
pub struct Counts {
    pub pass: usize,
    pub fail: usize,
    pub warn: usize,
    pub error: usize,
    pub skip: usize,
}

impl Counts {
    pub fn totals(&self) -> [(usize, &'static str, Tone); 5] {
        [
            (self.fail, "results fail", Tone::Bad),
            (self.error, "error", Tone::Broken),
            (self.warn, "warn", Tone::Doubtful),
            (self.pass, "pass", Tone::Good),
            (self.skip, "skip", Tone::Plain),
        ]
    }

    pub fn add(&mut self, results: &[RuleResult]) {
        for result in results {
            *match result.result {
                "pass" => &mut self.pass,
                "fail" => &mut self.fail,
                "warn" => &mut self.warn,
                "skip" => &mut self.skip,
                _ => &mut self.error,
            } += 1;
        }
    }
}

pub fn without_blanks(mut value: Value) -> Value {
    if let Some(members) = value.as_object_mut() {
        members.retain(|_, member| member != "" && !member.is_null());
    }
    value
}
