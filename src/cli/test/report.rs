//! What `usher test` prints.

use std::collections::BTreeMap;

use serde::Serialize;
use usher_core::text::count;

use super::judge::{Grade, Judgement};
use crate::cli::Verdict;
use crate::cli::coverage::Unreached;
use crate::cli::report::{Case, CaseResult, Page, Report};

/// The results of all suites.
#[derive(Serialize)]
pub struct TestReport {
    suites: Vec<SuiteReport>,
    /// Present with `--coverage`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unreached: Option<Vec<Unreached>>,
    summary: Summary,
    #[serde(skip)]
    detailed: bool,
}

#[derive(Serialize)]
struct Summary {
    passed: usize,
    /// The passed cases that expect `pass` of a rule that does not match their resource.
    #[serde(skip_serializing_if = "is_zero")]
    unmatched: usize,
    /// A suite that cannot be read counts as one.
    failed: usize,
    skipped: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// The results of one suite, or why it could not run.
#[derive(Default, Serialize)]
pub struct SuiteReport {
    pub name: String,
    pub file: String,
    /// Why the suite, or the rest of it, could not be run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub cases: Vec<CaseReport>,
}

/// One expected result, and what was found instead.
#[derive(Serialize)]
pub struct CaseReport {
    pub policy: String,
    pub rule: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    kind: String,
    pub resource: String,
    pub status: Grade,
    pub expected: &'static str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub found: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    diff: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<usize>,
}

impl CaseReport {
    /// Finding a line means parsing the suite again, so only a failure has one.
    pub fn new(
        (policy, rule, expected): (&str, &str, &'static str),
        kind: &str,
        resource: String,
        judgement: Judgement,
        line: impl FnOnce() -> Option<usize>,
    ) -> Self {
        let Judgement { grade: status, found, reason, message, diff } = judgement;
        Self {
            policy: policy.to_owned(),
            rule: rule.to_owned(),
            kind: kind.to_owned(),
            resource,
            status,
            expected,
            found,
            reason,
            message,
            diff,
            line: (status == Grade::Failed).then(line).flatten(),
        }
    }

    /// `policy/rule on Kind name`.
    fn title(&self) -> String {
        let joined = |parts: [&str; 2], separator| {
            parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(separator)
        };
        joined(
            [&joined([&self.policy, &self.rule], "/"), &joined([&self.kind, &self.resource], " ")],
            " on ",
        )
    }

    fn details(&self) -> impl Iterator<Item = &str> {
        self.message.lines().chain(self.diff.lines()).filter(|line| !line.is_empty())
    }
}

impl TestReport {
    pub fn new(mut suites: Vec<SuiteReport>, detailed: bool) -> Self {
        suites.retain(|suite| suite.error.is_some() || !suite.cases.is_empty());
        let graded = |grade| {
            suites.iter().flat_map(|suite| &suite.cases).filter(|case| case.status == grade).count()
        };
        let unreadable = suites.iter().filter(|suite| suite.error.is_some()).count();
        let is_unmatched_pass = |case: &&CaseReport| {
            case.status == Grade::Passed && case.expected == "pass" && case.found == "unmatched"
        };
        let summary = Summary {
            unmatched: suites
                .iter()
                .flat_map(|suite| &suite.cases)
                .filter(is_unmatched_pass)
                .count(),
            passed: graded(Grade::Passed),
            failed: graded(Grade::Failed) + unreadable,
            skipped: graded(Grade::Skipped),
        };
        Self { suites, unreached: None, summary, detailed }
    }

    pub fn is_empty(&self) -> bool {
        self.suites.is_empty()
    }

    pub fn is_all_skipped(&self) -> bool {
        self.summary.passed == 0 && self.summary.failed == 0
    }

    pub fn verdict(&self) -> Verdict {
        if self.suites.iter().any(|suite| suite.error.is_some()) {
            Verdict::Code(2)
        } else {
            Verdict::failed_if(self.summary.failed > 0)
        }
    }
}

impl Report for TestReport {
    const COMMAND: &str = "usher test";

    fn text(&self, page: &mut Page) {
        let mut skips = BTreeMap::<&str, usize>::new();
        for SuiteReport { file, error, cases, .. } in &self.suites {
            for case in cases {
                let (word, said) = match case.status {
                    Grade::Passed => ("passed", case.found),
                    Grade::Failed => ("failed", &*case.reason),
                    Grade::Skipped => {
                        *skips.entry(&case.reason).or_default() += 1;
                        ("skipped", &*case.reason)
                    }
                };
                if self.detailed || case.status == Grade::Failed {
                    let line = case.line.map(|line| format!(":{line}")).unwrap_or_default();
                    page.line(format_args!("{file}{line}: {word}: {}: {said}", case.title()));
                    case.details().for_each(|line| page.line(format_args!("  {line}")));
                }
            }
            match error {
                Some(error) if error.starts_with(file) => page.line(format_args!("error: {error}")),
                Some(error) => page.line(format_args!("error: {file}: {error}")),
                None => {}
            }
        }
        for (reason, cases) in skips {
            page.line(format_args!("skipped {}: {reason}", count(cases, "case", "cases")));
        }
        if let Some(unreached) = &self.unreached {
            unreached.iter().for_each(|it| page.line(it));
            page.line(format_args!("{} not reached", count(unreached.len(), "branch", "branches")));
        }
        let Summary { passed, unmatched, failed, skipped } = self.summary;
        let note = if unmatched > 0 { format!(" ({unmatched} unmatched)") } else { String::new() };
        page.line(format_args!("{passed} passed{note}, {failed} failed, {skipped} skipped"));
    }

    fn cases(&self) -> Vec<Case> {
        let mut all = Vec::new();
        for suite in &self.suites {
            let mut add = |name, result| all.push(Case { file: suite.file.clone(), name, result });
            for case in &suite.cases {
                let said = || {
                    [&*case.reason].into_iter().chain(case.details()).collect::<Vec<_>>().join("\n")
                };
                let result = match case.status {
                    Grade::Passed => CaseResult::Passed,
                    Grade::Failed => CaseResult::Failed(said()),
                    Grade::Skipped => CaseResult::Skipped(said()),
                };
                add(case.title(), result);
            }
            if let Some(error) = &suite.error {
                add("the suite can be read".to_owned(), CaseResult::Failed(error.clone()));
            }
        }
        all
    }
}
