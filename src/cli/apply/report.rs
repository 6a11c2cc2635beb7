//! What `usher apply` prints.

use serde::Serialize;
use usher_core::text::count;

use super::resource::Resource;
use crate::cli::check::CheckedPolicy;
use crate::cli::grading::{Counts, RuleResult};
use crate::cli::report::{Case, CaseResult, Page, RULE_RESULTS, Report, Table, Tone};
use crate::cli::writes::Written;

/// What the policies do to each manifest.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ApplyReport {
    pub resources: Vec<Resource>,
    /// The policies that `usher check` has something to say about.
    policy_problems: Vec<CheckedPolicy>,
    summary: Summary,
    #[serde(skip)]
    layout: Layout,
}

/// How the text form is laid out.
pub struct Layout {
    pub table: bool,
    pub detailed: bool,
}

#[derive(Default, Serialize)]
struct Summary {
    allowed: usize,
    /// Of the allowed ones.
    patched: usize,
    denied: usize,
    #[serde(flatten)]
    results: Counts,
}

impl ApplyReport {
    pub fn new(
        policies: impl Iterator<Item = CheckedPolicy>,
        resources: Vec<Resource>,
        layout: Layout,
    ) -> Self {
        let policy_problems = policies.filter(|policy| !policy.problems.is_empty()).collect();
        let mut report = Self { resources, policy_problems, summary: Summary::default(), layout };
        let allowed = report.resources.iter().filter(|resource| resource.allowed);
        report.summary = Summary {
            patched: allowed.clone().filter(|resource| resource.patch.is_some()).count(),
            denied: report.resources.len() - allowed.clone().count(),
            allowed: allowed.count(),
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

    /// How many rules had this result.
    pub fn count(&self, word: &str) -> usize {
        self.rule_results().filter(|(_, result)| result.result == word).count()
    }

    /// A policy that cannot run fails the command, whether or not a manifest came its way.
    pub fn has_failures(&self) -> bool {
        let Summary { denied, results: Counts { fail, error, .. }, .. } = self.summary;
        denied + fail + error > 0 || self.policy_problems.iter().any(|policy| policy.broken)
    }

    pub fn problem_lines(&self) -> impl Iterator<Item = String> {
        self.policy_problems.iter().flat_map(CheckedPolicy::lines)
    }

    pub fn html_table(&self) -> Table {
        let mut table = Table::new("usher apply", RULE_RESULTS);
        let Summary { allowed, patched, denied, results } = &self.summary;
        table.totals = vec![
            (*denied, "manifests denied", Tone::Bad),
            (*allowed, "allowed", Tone::Good),
            (*patched, "of them patched", Tone::Changed),
        ];
        table.totals.extend(results.totals());
        table.notes.extend(self.problem_lines());
        for (resource, result) in self.rule_results() {
            let name = format!("{}/{}", resource.kind, resource.name);
            let place = format!("in {}:{}", resource.file, resource.line);
            result.add_to(&mut table, &resource.namespace, &name, &place);
        }
        table
    }

    fn list(&self, resource: &Resource, page: &mut Page) {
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
        let warnings = resource.warnings.iter().map(|warning| format!("warning: {warning}"));
        // The denial and the warnings leave out what a client would not be told.
        let untold = |result: &&RuleResult| match result.result {
            "pass" | "skip" => self.layout.detailed,
            _ => result.action == "audit",
        };
        let said =
            resource.diff.lines().chain(denial).filter(|line| !line.is_empty()).map(str::to_owned);
        for line in
            said.chain(warnings).chain(resource.results.iter().filter(untold).flat_map(lines))
        {
            page.line(format_args!("  {line}"));
        }
        for Written { policy, rule, verb, title, text, .. } in &resource.writes {
            let slash = if rule.is_empty() { "" } else { "/" };
            page.line(format_args!("  {verb}s {title} ({policy}{slash}{rule})"));
            text.lines().for_each(|line| page.line(format_args!("    {line}")));
        }
    }

    fn table(&self, page: &mut Page) {
        let heading =
            ["POLICY", "RULE", "RESOURCE", "RESULT", "ACTION", "MESSAGE"].map(str::to_owned);
        let row = |(resource, result): (&Resource, &RuleResult)| {
            let policy = result.policy.to_string();
            let said = result.said().collect::<Vec<_>>().join("; ");
            [&policy, &result.rule, &resource.title, result.result, result.action, &said]
                .map(str::to_owned)
        };
        let rows = [heading].into_iter().chain(self.rule_results().map(row));
        let columns = if self.layout.detailed { 6 } else { 5 };
        page.table(&rows.map(|row| row.into_iter().take(columns).collect()).collect::<Vec<_>>());
    }
}

fn lines(result: &RuleResult) -> Vec<String> {
    let label = match result.result {
        "fail" => "audit",
        "warn" => "warning",
        word => word,
    };
    let mut said = result.said();
    let slash = if result.rule.is_empty() { "" } else { "/" };
    let first = format!(
        "{label}: {}{slash}{}: {}",
        result.policy,
        result.rule,
        said.next().unwrap_or_default()
    );
    [first].into_iter().chain(said.map(|line| format!("  {line}"))).collect()
}

impl Report for ApplyReport {
    const COMMAND: &str = "usher apply";

    fn text(&self, page: &mut Page) {
        self.problem_lines().for_each(|line| page.line(line));
        if self.layout.table {
            self.table(page);
        } else {
            self.resources.iter().for_each(|resource| self.list(resource, page));
        }
        let Summary { allowed, patched, denied, results: Counts { warn, error, .. } } =
            self.summary;
        let audits = self
            .rule_results()
            .filter(|(_, result)| result.result == "fail" && result.action != "deny");
        let mut line = format!("{allowed} allowed ({patched} patched), {denied} denied");
        for (number, one, many) in [
            (audits.count(), "audit failure", "audit failures"),
            (error, "error", "errors"),
            (warn, "warning", "warnings"),
        ] {
            line.extend((number > 0).then(|| format!(", {}", count(number, one, many))));
        }
        page.line(line);
    }

    fn cases(&self) -> Vec<Case> {
        let broken = self.policy_problems.iter().filter(|policy| policy.broken);
        let resources = self.resources.iter().map(|resource| {
            let failures = resource.results.iter().filter(|result| result.is_failure());
            let others = failures.filter(|result| resource.allowed || result.action != "deny");
            let said: Vec<_> =
                resource.message.iter().cloned().chain(others.flat_map(lines)).collect();
            let result = if said.is_empty() {
                CaseResult::Passed
            } else {
                CaseResult::Failed(said.join("\n"))
            };
            Case { file: resource.file.clone(), name: resource.title.clone(), result }
        });
        broken.map(CheckedPolicy::case).chain(resources).collect()
    }
}
