//! The report of `usher apply` for code review: each violation at its line.

use usher_core::kinds::split_api_version;

use super::report::ApplyReport;
use super::text;
use crate::cli::report::{Annotation, Descriptions, Finding, Page, Sarif, object_path};

fn findings(report: &ApplyReport) -> impl Iterator<Item = Finding<'_>> {
    report.new_violations().map(|(resource, result)| Finding {
        object: object_path(&resource.kind, &resource.namespace, &resource.name),
        group: split_api_version(&resource.api_version).0,
        place: Some((&resource.file, result.line)),
        result,
    })
}

pub fn sarif(report: &ApplyReport, descriptions: &Descriptions) -> anyhow::Result<String> {
    let problems =
        report.problem_lines().chain(report.unchecked.iter().map(ToString::to_string)).collect();
    let is_complete = report.unchecked.iter().all(|gap| !gap.is_error);
    Sarif { findings: findings(report).collect(), descriptions, problems, is_complete }.render()
}

/// The workflow commands of GitHub Actions, and then the summary.
pub fn annotations(report: &ApplyReport) -> String {
    let mut page = Page::default();
    report.policy_problems.iter().for_each(|policy| policy.annotate(&mut page));
    for finding in findings(report) {
        let (file, line) = finding.place.unwrap_or_default();
        Annotation {
            is_error: finding.is_enforced(),
            file,
            line,
            title: &finding.rule_id(),
            message: &finding.message(),
        }
        .add_to(&mut page);
    }
    for gap in &report.unchecked {
        let line = gap.line.unwrap_or(1);
        Annotation {
            is_error: gap.is_error,
            file: &gap.file,
            line,
            title: "Not checked",
            message: &gap.cause,
        }
        .add_to(&mut page);
    }
    text::summarize(report, &mut page);
    page.into_text()
}
