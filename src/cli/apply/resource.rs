//! What became of one manifest, in a form that outlives its request.

use serde::Serialize;

use crate::cli::simulation::{Admission, Policies, Source, conceal, diff_as_yaml};
use crate::engine::Answer;
use crate::model::json::{Arena, diff};
use crate::model::manifest::Document;
use crate::model::outcome::{Action, Outcome, Status};
use crate::model::policy::PolicyId;
use crate::model::program::Phase;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub file: String,
    pub line: usize,
    pub allowed: bool,
    /// The denial, as the API server would pass it on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    pub warnings: Vec<String>,
    pub results: Vec<RuleResult>,
    /// RFC 6902, from the object as it was sent to `patched`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patched: Option<serde_json::Value>,
    #[serde(skip)]
    pub diff: String,
    #[serde(skip)]
    pub title: String,
    /// The object after its mutations as YAML, a Secret's data included. No report shows it.
    #[serde(skip)]
    pub manifest: String,
}

#[derive(Serialize)]
pub struct RuleResult {
    phase: &'static str,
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
    path: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<String>,
}

#[derive(Serialize)]
pub struct PolicyName {
    kind: String,
    namespace: String,
    name: String,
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
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}{slash}{}", self.namespace, self.name)
    }
}

/// Decides which failures count as warnings.
pub struct Grading<'g> {
    sources: foldhash::HashMap<*const PolicyId, &'g Source<'g>>,
    audit_warns: bool,
}

impl<'g> Grading<'g> {
    pub fn new(policies: &'g Policies<'g>, audit_warns: bool) -> Self {
        let sources = policies.sources.iter().map(|source| (&raw const *source.policy.id, source));
        Self { sources: sources.collect(), audit_warns }
    }

    fn grade(&self, phase: Phase, outcome: &Outcome<'_>) -> RuleResult {
        let id = outcome.policy;
        let source = self.sources.get(&std::ptr::from_ref(id));
        let annotation = |name| source.map_or("", |source| source.annotation(name)).to_owned();
        let scored = source.is_none_or(|source| source.is_scored());
        // What has no source is usher's own advice on a manifest that is a policy.
        let is_mild = outcome.action != Action::Deny && (self.audit_warns || source.is_none());
        let warns = outcome.status == Status::Fail && (is_mild || !scored);
        RuleResult {
            phase: phase.as_str(),
            dialect: id.voice.name,
            policy: PolicyName {
                kind: id.kind.to_string(),
                namespace: id.namespace.to_string(),
                name: id.name.to_string(),
                category: annotation("category"),
                severity: annotation("severity"),
                scored,
            },
            rule: outcome.rule.to_owned(),
            result: if warns { "warn" } else { outcome.status.as_str() },
            action: match outcome.action {
                Action::Audit => "audit",
                Action::Warn => "warn",
                Action::Deny => "deny",
            },
            message: outcome.message.to_owned(),
            path: outcome.path.to_owned(),
            findings: outcome.findings.iter().map(ToString::to_string).collect(),
        }
    }
}

impl RuleResult {
    pub fn is_failure(&self) -> bool {
        matches!(self.result, "fail" | "error")
    }

    /// The message and then the findings.
    pub fn said(&self) -> impl Iterator<Item = &str> {
        self.message.lines().chain(self.findings.iter().map(String::as_str))
    }
}

impl Resource {
    pub fn new<'a>(
        arena: &'a Arena,
        manifest: &Document<'_>,
        admission: &Admission<'a>,
        grading: &Grading<'_>,
        keeps_object: bool,
    ) -> anyhow::Result<Self> {
        let (place, request) = (manifest.place.as_ref(), admission.mutation.request);
        let mut resource = Self {
            api_version: manifest.api_version().to_owned(),
            kind: manifest.kind().to_owned(),
            namespace: Document::unplaced(request.subject()).namespace().to_owned(),
            name: request.object_name().to_owned(),
            file: place.map_or("", |place| place.file).to_owned(),
            line: place.map_or(0, |place| place.line_of("")),
            title: request.to_string(),
            ..Self::default()
        };
        for (phase, evaluation) in
            Phase::ALL.into_iter().zip([&admission.mutation, &admission.validation])
        {
            let answer = Answer::new(evaluation);
            resource
                .results
                .extend(evaluation.outcomes.iter().map(|outcome| grading.grade(phase, outcome)));
            if !answer.patch.is_empty() {
                let versions = [request.object, answer.object];
                let [before, after] = conceal(arena, versions);
                resource.patch = Some(serde_json::to_value(diff(before, after))?);
                resource.patched = Some(serde_json::to_value(after)?);
                resource.diff = diff_as_yaml(arena, versions)?;
            }
            resource.warnings.extend(answer.warnings);
            resource.message = answer.denial.map(|denial| denial.message);
            resource.allowed = resource.message.is_none();
            if !resource.allowed {
                break;
            }
        }
        if keeps_object {
            resource.manifest = serde_saphyr::to_string(&admission.validation.request.subject())?;
        }
        Ok(resource)
    }
}
