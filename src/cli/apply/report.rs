//! What `usher apply` prints.

use serde::Serialize;

use super::resource::Resource;
use super::text::{self, Layout, lines};
use crate::cli::check::CheckedPolicy;
use crate::cli::grading::{Counts, RuleResult};
use crate::cli::report::{Case, CaseResult, Page, RULE_RESULTS, Report, Table, Tone};
use crate::cli::repository::Gap;

/// What the policies do to each manifest.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ApplyReport {
    pub resources: Vec<Resource>,
    /// The policies that `usher check` has something to say about.
    pub policy_problems: Vec<CheckedPolicy>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unchecked: Vec<Gap>,
    pub summary: Summary,
    #[serde(skip)]
    pub layout: Layout,
}

/// Counts of manifests, and of the results of rules.
#[derive(Default, Serialize)]
pub struct Summary {
    pub allowed: usize,
    /// Of the allowed ones.
    pub patched: usize,
    pub denied: usize,
    /// The manifests for which a rule has a result other than `skip`.
    pub matched: usize,
    /// The results that the revision of `--baseline` has too.
    #[serde(skip_serializing_if = "is_zero")]
    pub baseline: usize,
    #[serde(flatten)]
    pub results: Counts,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl ApplyReport {
    pub fn new(
        policies: impl Iterator<Item = CheckedPolicy>,
        resources: Vec<Resource>,
        unchecked: Vec<Gap>,
        layout: Layout,
    ) -> Self {
        let policy_problems = policies.filter(|policy| !policy.problems.is_empty()).collect();
        let mut report =
            Self { resources, policy_problems, unchecked, summary: Summary::default(), layout };
        let allowed = report.resources.iter().filter(|resource| resource.allowed);
        report.summary = Summary {
            patched: allowed.clone().filter(|resource| resource.patch.is_some()).count(),
            denied: report.resources.len() - allowed.clone().count(),
            allowed: allowed.count(),
            matched: report.resources.iter().filter(|it| it.has_met_a_rule()).count(),
            baseline: report.rule_results().filter(|(_, it)| it.in_baseline).count(),
            results: Counts::default(),
        };
        report.resources.iter().for_each(|one| report.summary.results.add(&one.results));
        report
    }

    pub fn rule_results(&self) -> impl Iterator<Item = (&Resource, &RuleResult)> {
        self.resources
            .iter()
            .flat_map(|resource| resource.results.iter().map(move |result| (resource, result)))
    }

    /// The failures and warnings that are not in the baseline.
    pub fn new_violations(&self) -> impl Iterator<Item = (&Resource, &RuleResult)> {
        self.rule_results().filter(|(_, it)| it.is_violation() && !it.in_baseline)
    }

    pub fn has_warnings(&self) -> bool {
        self.new_violations().any(|(_, result)| result.result == "warn")
    }

    /// A policy that cannot run fails the command, whether or not a manifest came its way.
    pub fn has_failures(&self) -> bool {
        self.resources.iter().any(Resource::is_newly_denied)
            || self.new_violations().any(|(_, result)| result.is_failure())
            || self.policy_problems.iter().any(|policy| policy.broken)
    }

    /// The errors are on standard error already.
    pub fn unchecked_lines(&self) -> impl Iterator<Item = String> {
        self.unchecked.iter().filter(|gap| !gap.is_error).map(ToString::to_string)
    }

    pub fn problem_lines(&self) -> impl Iterator<Item = String> {
        self.policy_problems.iter().flat_map(CheckedPolicy::lines)
    }

    pub fn html_table(&self) -> Table {
        let mut table = Table::new("usher apply", RULE_RESULTS);
        let Summary { allowed, patched, denied, results, .. } = &self.summary;
        table.totals = vec![
            (*denied, "manifests denied", Tone::Bad),
            (*allowed, "allowed", Tone::Good),
            (*patched, "of them patched", Tone::Changed),
        ];
        table.totals.extend(results.totals());
        table
            .notes
            .extend(self.problem_lines().chain(self.unchecked.iter().map(ToString::to_string)));
        for (resource, result) in self.rule_results() {
            let name = format!("{}/{}", resource.kind, resource.name);
            let place = format!("in {}:{}", resource.file, resource.line);
            result.add_to(&mut table, &resource.namespace, &name, &place);
        }
        table
    }
}

impl Report for ApplyReport {
    const COMMAND: &str = "usher apply";

    fn text(&self, page: &mut Page) {
        text::write(self, page);
    }

    fn cases(&self) -> Vec<Case> {
        let broken = self.policy_problems.iter().filter(|policy| policy.broken);
        let resources = self.resources.iter().map(|resource| {
            let failures = resource.results.iter().filter(|result| result.is_failure());
            let others = failures.filter(|result| resource.allowed || result.action != "deny");
            let said: Vec<_> =
                resource.message.iter().cloned().chain(others.flat_map(lines)).collect();
            let result = if said.is_empty() || !resource.has_news() {
                CaseResult::Passed
            } else {
                CaseResult::Failed(said.join("\n"))
            };
            Case { file: resource.file.clone(), name: resource.title.clone(), result }
        });
        broken
            .map(CheckedPolicy::case)
            .chain(resources)
            .chain(self.unchecked.iter().filter_map(Gap::case))
            .collect()
    }
}
