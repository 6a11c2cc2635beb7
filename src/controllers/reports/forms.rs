//! The kinds in which findings are stored, and the shape of each.

use serde_json::{Map, Value, json};
use usher_core::kinds::{ApiKind, Scope, plural};
use usher_core::outcome::Status;
use usher_core::policy_kind::Presentation;
use usher_core::program::Phase;
use usher_core::reference::Reference;
use usher_core::text::digest;
use usher_engine::Finding;

use crate::cluster::{Resource, text_at};

const REPORTS: &str = "wgpolicyk8s.io";
const OPEN_REPORTS: &str = "openreports.io";
/// What the definition of a report allows.
const SEVERITIES: [&str; 5] = ["critical", "high", "medium", "low", "info"];

/// The kind of object in which findings are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// One for each object, with all results.
    Report,
    /// The same in `openreports.io`.
    OpenReport,
    /// One for each object and policy, with the rules that failed.
    Violation,
}

const fn record(
    form: Form,
    kind: &'static str,
    short_name: &'static str,
    scope: Scope,
) -> (ApiKind<'static>, Presentation) {
    let (group, versions): (_, &[_]) = match form {
        Form::Report => (REPORTS, &["v1alpha2"]),
        Form::OpenReport => (OPEN_REPORTS, &["v1alpha1"]),
        Form::Violation => ("kyverno.io", &["v1"]),
    };
    let presentation = Presentation { category: "usher", short_name, readiness: None };
    (ApiKind { group, versions, kind, irregular_resource: None, scope }, presentation)
}

pub static RECORDS: [(ApiKind<'static>, Presentation); 6] = [
    record(Form::Violation, "PolicyViolation", "polv", Scope::Namespaced),
    record(Form::Violation, "ClusterPolicyViolation", "cpolv", Scope::Cluster),
    record(Form::Report, "PolicyReport", "polr", Scope::Namespaced),
    record(Form::Report, "ClusterPolicyReport", "cpolr", Scope::Cluster),
    record(Form::OpenReport, "Report", "reps", Scope::Namespaced),
    record(Form::OpenReport, "ClusterReport", "creps", Scope::Cluster),
];

/// The name, the type and the path of what `kubectl get` shows.
pub fn columns(kind: &ApiKind<'_>) -> &'static [[&'static str; 3]] {
    match kind.kind.trim_start_matches("Cluster") {
        "PolicyReport" | "Report" => &[
            ["Kind", "string", ".scope.kind"],
            ["Object", "string", ".scope.name"],
            ["Pass", "integer", ".summary.pass"],
            ["Fail", "integer", ".summary.fail"],
            ["Warn", "integer", ".summary.warn"],
            ["Error", "integer", ".summary.error"],
            ["Skip", "integer", ".summary.skip"],
        ],
        "PolicyViolation" => &[
            ["Policy", "string", ".spec.policy"],
            ["Kind", "string", ".spec.resource.kind"],
            ["Object", "string", ".spec.resource.name"],
        ],
        _ => &[],
    }
}

/// False for the kinds that usher writes all the time, or because of a finding.
pub fn may_be_about(group: &str, kind: &str) -> bool {
    match group {
        "" | "events.k8s.io" => kind != "Event",
        "kyverno.io" => !kind.ends_with("Violation") && !kind.ends_with("Request"),
        REPORTS | OPEN_REPORTS | "reports.kyverno.io" | "coordination.k8s.io" => false,
        _ => true,
    }
}

pub fn resource(kind: &ApiKind<'_>, namespace: &str) -> Resource {
    let version = kind.versions.first().copied().unwrap_or_default();
    Resource::new(kind.group, version, &plural(kind.kind), namespace)
}

pub fn word(finding: &Finding) -> &'static str {
    let is_unscored = finding.status == Status::Fail && !finding.policy.is_scored;
    if is_unscored { "warn" } else { finding.status.as_str() }
}

impl Form {
    pub fn kind(self, namespace: &str) -> &'static ApiKind<'static> {
        let [violation, cluster_violation, report, cluster_report, open, cluster_open] = &RECORDS;
        match (self, namespace) {
            (Self::Violation, "") => &cluster_violation.0,
            (Self::Violation, _) => &violation.0,
            (Self::Report, "") => &cluster_report.0,
            (Self::Report, _) => &report.0,
            (Self::OpenReport, "") => &cluster_open.0,
            (Self::OpenReport, _) => &open.0,
        }
    }

    /// The name of the object that lists a finding, if one does.
    pub fn name_for(self, finding: &Finding, uid: &str, results: &[String]) -> Option<String> {
        match self {
            Self::Report | Self::OpenReport => {
                results.iter().any(|it| it == word(finding)).then(|| uid.to_owned())
            }
            Self::Violation => (finding.status == Status::Fail).then(|| {
                let policy = digest(finding.policy.reference.to_string().as_bytes());
                format!("{uid}-{policy:016x}")
            }),
        }
    }

    /// Where the items are.
    pub fn pointer(self) -> &'static str {
        if self != Self::Violation { "/results" } else { "/spec/rules" }
    }

    pub fn item(self, finding: &Finding) -> Value {
        if self != Self::Violation {
            return result(finding);
        }
        let kind = match finding.phase {
            Phase::Mutate => "Mutation",
            Phase::Validate => "Validation",
            Phase::Background | Phase::Cleanup => "Generation",
        };
        json!({"name": finding.rule, "type": kind, "message": finding.message})
    }

    /// The policy, the rule and any binding of an item, by which items are ordered.
    pub fn key(self, item: &Value) -> [&str; 5] {
        let [policy, rule, source] = if self != Self::Violation {
            ["/policy", "/rule", "/source"]
        } else {
            ["/", "/name", "/type"]
        };
        [policy, rule, source, "/properties/binding", "/properties/mapBinding"]
            .map(|key| text_at(item, key))
    }

    /// All but the metadata. A report counts `all` the items, and lists only `listed`.
    pub fn body(self, of: &Reference, policy: &str, all: &[&Value], listed: Vec<Value>) -> Value {
        let count = |word| all.iter().filter(|item| text_at(item, "/result") == word).count();
        match self {
            Self::Report | Self::OpenReport => {
                let words = ["pass", "fail", "warn", "error", "skip"];
                let summary = Value::from_iter(words.map(|word| (word, count(word))));
                json!({"scope": of, "results": listed, "summary": summary})
            }
            Self::Violation => {
                let Reference { kind, namespace, name, .. } = of;
                let resource = Reference {
                    kind: kind.clone(),
                    namespace: namespace.clone(),
                    name: name.clone(),
                    ..Reference::default()
                };
                json!({
                    "spec": {"policy": policy, "resource": resource, "rules": listed},
                    "status": {"lastUpdateTime": format!("{:.0}", jiff::Timestamp::now())},
                })
            }
        }
    }
}

pub fn is_failure(item: &Value) -> bool {
    !matches!(text_at(item, "/result"), "pass" | "skip")
}

/// A result of a PolicyReport, without its timestamp.
fn result(finding: &Finding) -> Value {
    let policy = &finding.policy;
    let word = word(finding);
    let mut properties: Map<_, _> =
        finding.properties.iter().map(|(key, value)| (key.clone(), json!(value))).collect();
    // Kyverno goes by what the policy allows, and not by where the result came from.
    let process = policy.reporting.scanned.map_or("admission review", |_| "background scan");
    properties.insert("process".to_owned(), process.into());
    let exceptions = Vec::from_iter(finding.exceptions.iter().map(|it| &*it.reference.name));
    if !exceptions.is_empty() {
        properties.insert("exceptions".to_owned(), exceptions.join(",").into());
    }
    let is_exempted = finding.status == Status::Skip && !exceptions.is_empty();
    // The rule of a native policy's finding is its binding.
    let is_native_mutation = policy.reporting.source == "MutatingAdmissionPolicy";
    let is_native = policy.dialect == "kubernetes";
    if is_native && !finding.rule.is_empty() {
        let key = if is_native_mutation { "mapBinding" } else { "binding" };
        properties.insert(key.to_owned(), finding.rule.as_str().into());
    }
    let message = match finding.status {
        Status::Pass if is_native_mutation => "mutation is successfully applied",
        _ => &finding.message,
    };
    let rule = match &*finding.rule {
        _ if is_native => &policy.reference.name,
        "" if is_exempted => "exception",
        "" if policy.reporting.is_its_own_rule => &policy.reference.name,
        rule => rule,
    };
    let given = ["message".to_owned(), format!("{word}Message")]
        .into_iter()
        .find_map(|key| finding.properties.get(&key).filter(|text| !text.is_empty()));
    let mut result = json!({
        "source": policy.reporting.source,
        "policy": policy.key(),
        "rule": rule,
        "result": word,
        "message": given.map_or(message, String::as_str),
        "category": policy.category,
        "severity": if SEVERITIES.contains(&&*policy.severity) { &policy.severity } else { "" },
        "scored": policy.is_scored,
        "properties": properties,
    });
    result.as_object_mut().into_iter().for_each(|all| all.retain(|_, member| member != ""));
    result
}
