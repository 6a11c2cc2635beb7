//! What `usher apply` prints.

use serde::Serialize;

use crate::cli::check::CheckedPolicy;
use crate::cli::report::{Case, CaseResult, Page, Report};
use crate::engine::{Answer, Evaluation};
use crate::model::json::Json;
use crate::model::manifest::Document;
use crate::model::program::Phase;
use crate::model::request::Request;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ApplyReport {
    resources: Vec<Resource>,
    /// The policies that `usher check` has something to say about.
    policy_problems: Vec<CheckedPolicy>,
    summary: Summary,
}

#[derive(Serialize)]
struct Summary {
    allowed: usize,
    /// Of the allowed ones.
    patched: usize,
    denied: usize,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Resource {
    api_version: String,
    kind: String,
    namespace: String,
    name: String,
    file: String,
    line: usize,
    pub allowed: bool,
    /// The denial, as the API server would pass it on.
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    warnings: Vec<String>,
    results: Vec<RuleResult>,
    /// RFC 6902, from the manifest to `patched`.
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patched: Option<serde_json::Value>,
    #[serde(skip)]
    diff: String,
    #[serde(skip)]
    title: String,
}

#[derive(Serialize)]
struct RuleResult {
    phase: &'static str,
    dialect: &'static str,
    policy: PolicyName,
    rule: String,
    result: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    path: String,
}

#[derive(Serialize)]
struct PolicyName {
    kind: String,
    namespace: String,
    name: String,
}

impl Resource {
    pub fn new(manifest: &Document<'_>, request: &Request<'_>) -> Self {
        let place = manifest.place.as_ref();
        Self {
            api_version: manifest.api_version().to_owned(),
            kind: manifest.kind().to_owned(),
            namespace: Document::unplaced(request.subject()).namespace().to_owned(),
            name: request.object_name().to_owned(),
            file: place.map_or("", |place| place.file).to_owned(),
            line: place.map_or(0, |place| place.line_of("")),
            allowed: true,
            title: request.to_string(),
            ..Self::default()
        }
    }

    /// Takes in one phase of admission.
    pub fn add(
        &mut self,
        phase: Phase,
        evaluation: &Evaluation<'_>,
        answer: Answer<'_>,
    ) -> anyhow::Result<()> {
        self.results.extend(evaluation.outcomes.iter().map(|outcome| RuleResult {
            phase: phase.as_str(),
            dialect: outcome.policy.voice.name,
            policy: PolicyName {
                kind: outcome.policy.kind.to_string(),
                namespace: outcome.policy.namespace.to_string(),
                name: outcome.policy.name.to_string(),
            },
            rule: outcome.rule.to_owned(),
            result: outcome.status.as_str(),
            message: outcome.message.to_owned(),
            path: outcome.path.to_owned(),
        }));
        if !answer.patch.is_empty() {
            self.patch = Some(serde_json::to_value(&answer.patch)?);
            self.patched = Some(serde_json::to_value(answer.object)?);
            self.diff = diff(evaluation.request.object, answer.object)?;
        }
        self.warnings.extend(answer.warnings);
        self.message = answer.denial.map(|denial| denial.message);
        self.allowed = self.message.is_none();
        Ok(())
    }
}

/// A unified diff of the two as YAML.
fn diff(before: Json<'_>, after: Json<'_>) -> anyhow::Result<String> {
    let (before, after) = (serde_saphyr::to_string(&before)?, serde_saphyr::to_string(&after)?);
    Ok(similar::TextDiff::from_lines(&before, &after).unified_diff().to_string())
}

impl ApplyReport {
    pub fn new(policies: impl Iterator<Item = CheckedPolicy>, resources: Vec<Resource>) -> Self {
        let allowed = resources.iter().filter(|resource| resource.allowed);
        let summary = Summary {
            patched: allowed.clone().filter(|resource| resource.patch.is_some()).count(),
            denied: resources.len() - allowed.clone().count(),
            allowed: allowed.count(),
        };
        let policy_problems = policies.filter(|policy| !policy.problems.is_empty()).collect();
        Self { resources, policy_problems, summary }
    }

    /// A policy that cannot run fails the command, whether or not a manifest came its way.
    pub fn has_failures(&self) -> bool {
        self.summary.denied > 0 || self.policy_problems.iter().any(|policy| policy.broken)
    }
}

impl Report for ApplyReport {
    const COMMAND: &str = "usher apply";

    fn text(&self, page: &mut Page) {
        self.policy_problems.iter().flat_map(CheckedPolicy::lines).for_each(|line| page.line(line));
        for resource in &self.resources {
            let verdict = match (resource.allowed, &resource.patch) {
                (false, _) => "denied ",
                (true, Some(_)) => "patched",
                (true, None) => "allowed",
            };
            page.line(format_args!(
                "{verdict} {} ({}:{})",
                resource.title, resource.file, resource.line
            ));
            let denial = resource.message.iter().flat_map(|message| message.lines());
            for line in resource.diff.lines().chain(denial).filter(|line| !line.is_empty()) {
                page.line(format_args!("  {line}"));
            }
            for warning in &resource.warnings {
                page.line(format_args!("  warning: {warning}"));
            }
        }
        let Summary { allowed, patched, denied } = self.summary;
        page.line(format_args!("{allowed} allowed ({patched} patched), {denied} denied"));
    }

    fn cases(&self) -> Vec<Case> {
        let broken = self.policy_problems.iter().filter(|policy| policy.broken);
        let resources = self.resources.iter().map(|resource| Case {
            file: resource.file.clone(),
            name: resource.title.clone(),
            result: resource.message.clone().map_or(CaseResult::Passed, CaseResult::Failed),
        });
        broken.map(CheckedPolicy::case).chain(resources).collect()
    }
}
