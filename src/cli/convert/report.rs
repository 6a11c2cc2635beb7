//! What `usher convert` says of its work.

use std::collections::BTreeSet;

use usher_core::text::{count, one_line};

use super::policy::{Accepted, Left, Results, Unit};
use super::suite::ConvertedSuite;
use crate::cluster::text_at;

/// All results of one run.
pub struct Report<'r> {
    pub converted: &'r [Results<'r>],
    pub suites: &'r [ConvertedSuite],
    /// Suites are written only into a folder.
    pub has_folder: bool,
}

fn refusal_lines(unit: &Unit, left: &Left) -> Vec<String> {
    let head = [format!("left       {}", unit.title), format!("  {}", left.refusal.reason)];
    let details = left.details.iter().map(|it| format!("    {it}"));
    head.into_iter().chain(details).chain([format!("  {}", left.refusal.advice)]).collect()
}

fn conversion_lines(unit: &Unit, accepted: &Accepted) -> Vec<String> {
    let mut lines = vec![format!("converted  {}", unit.title)];
    lines.extend(
        accepted
            .documents
            .iter()
            .map(|it| format!("  to {} {}", text_at(it, "/kind"), text_at(it, "/metadata/name"))),
    );
    lines.extend(
        accepted.documents.is_empty().then(|| "  to conditions of its policies".to_owned()),
    );
    lines.extend(accepted.tried.is_all_undecided().then(|| {
        "  not checked: each request needs a registry, a service or a cluster".to_owned()
    }));
    lines
}

impl Report<'_> {
    fn units(&self) -> impl Iterator<Item = (&Unit, &Result<Accepted, Left>)> {
        self.converted.iter().flat_map(|it| it.original.units.iter().zip(&it.units))
    }

    fn left_cases(&self) -> impl Iterator<Item = String> {
        self.suites.iter().flat_map(|suite| {
            suite
                .left
                .iter()
                .flat_map(|it| [format!("left       {}", suite.shown), format!("  {it}")])
        })
    }

    pub fn is_any_left(&self) -> bool {
        self.units().any(|(_, it)| it.is_err())
            || self.has_folder && self.left_cases().next().is_some()
    }

    fn summary(&self) -> String {
        let whole = self.converted.iter().filter(|it| it.units.iter().all(Result::is_ok)).count();
        let accepted = || self.units().filter_map(|(_, it)| it.as_ref().ok());
        let requests = count(
            accepted().map(|it| it.tried.requests - it.tried.undecided).sum(),
            "request",
            "requests",
        );
        let cases = count(self.suites.iter().map(|it| it.passed).sum(), "case", "cases");
        format!(
            "{whole} of {} converted in full; no difference on {requests} and {cases} of suites",
            count(self.converted.len(), "document", "documents")
        )
    }

    /// What `--report` prints.
    pub fn listing(&self) -> String {
        let units = self.units().flat_map(|(unit, result)| match result {
            Ok(accepted) => conversion_lines(unit, accepted),
            Err(left) => refusal_lines(unit, left),
        });
        units
            .chain(self.left_cases())
            .chain([self.summary()])
            .map(|it| format!("{}\n", one_line(&it)))
            .collect()
    }

    /// The lines for standard error.
    pub fn remarks(&self, with_results: bool) -> Vec<String> {
        let accepted = || self.units().filter_map(|(unit, it)| Some((unit, it.as_ref().ok()?)));
        let notes = BTreeSet::from_iter(accepted().flat_map(|(_, it)| &it.notes));
        let mut lines = Vec::from_iter(notes.iter().map(|it| format!("note: {it}")));
        lines.extend(accepted().filter(|(_, it)| it.tried.undecided > 0).map(|(unit, it)| {
            format!("warning: {}: {} of {} requests need a registry, a service or a cluster, and were not compared", unit.title, it.tried.undecided, it.tried.requests)
        }));
        if with_results {
            lines.extend(
                self.units()
                    .filter_map(|(unit, it)| Some(refusal_lines(unit, it.as_ref().err()?)))
                    .flatten(),
            );
            lines.extend(self.left_cases().filter(|_| self.has_folder));
            lines
                .extend((!self.has_folder && !self.suites.is_empty()).then(|| {
                    "note: the suites were run, and only --output writes them".to_owned()
                }));
            lines.push(self.summary());
        }
        lines.iter().map(|it| one_line(it).to_string()).collect()
    }
}
