//! The summary of a run: each test that did not pass, then the counts by suite.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Passed,
    Skipped(String),
    /// It expects what usher does otherwise on purpose.
    Differs(String),
    Failed,
}

#[derive(Default)]
pub struct Table(BTreeMap<Verdict, BTreeSet<String>>);

impl Table {
    pub fn add(&mut self, test: &str, verdict: Verdict) {
        self.0.entry(verdict).or_default().insert(test.to_owned());
    }

    pub fn all_passed(&self) -> bool {
        !self.0.contains_key(&Verdict::Failed)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut suites, mut total) = (BTreeMap::<&str, [usize; 4]>::new(), [0; 4]);
        for (verdict, tests) in &self.0 {
            let (column, heading) = match verdict {
                Verdict::Passed => (0, None),
                Verdict::Failed => (1, Some("failed".to_owned())),
                Verdict::Skipped(reason) => (2, Some(format!("skipped: {reason}"))),
                Verdict::Differs(reason) => (3, Some(format!("differs: {reason}"))),
            };
            for test in tests {
                suites.entry(test.split('/').next().unwrap()).or_default()[column] += 1;
                total[column] += 1;
            }
            if let Some(heading) = heading {
                writeln!(out, "{heading}")?;
                tests.iter().try_for_each(|test| writeln!(out, "  {test}"))?;
            }
        }
        writeln!(out, "\n{:<22}  passed  failed skipped differs", "suite")?;
        for (suite, [passed, failed, skipped, differs]) in
            suites.into_iter().chain([("total", total)])
        {
            writeln!(out, "{suite:<22} {passed:>7} {failed:>7} {skipped:>7} {differs:>7}")?;
        }
        Ok(())
    }
}
