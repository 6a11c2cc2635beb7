//! The counts that a run ends with.

use std::collections::BTreeMap;
use std::fmt;

use crate::comparison::Verdict;
use crate::outcome::Effect;
use crate::suite::Suite;

const COLUMNS: [&str; 6] = ["allowed", "patched", "denied", "listed", "unlisted", "skipped"];
const UNLISTED: usize = 4;
const SKIPPED: usize = 5;

/// Cases by dialect and result, listed differences by row, and skipped cases by reason.
#[derive(Default)]
pub struct Tally {
    dialects: BTreeMap<&'static str, [u64; COLUMNS.len()]>,
    listed: BTreeMap<&'static str, u64>,
    skipped: BTreeMap<String, u64>,
}

impl Tally {
    pub fn add(&mut self, suite: &Suite, verdict: &Verdict) {
        let column = match verdict {
            Verdict::Same(Effect::Allowed) => 0,
            Verdict::Same(Effect::Patched) => 1,
            Verdict::Same(Effect::Denied) => 2,
            Verdict::Listed(row) => {
                *self.listed.entry(row.topic).or_default() += 1;
                3
            }
            Verdict::Suspected(..) | Verdict::Derived(..) => return,
            Verdict::Unlisted(_) => UNLISTED,
            Verdict::Skipped(reason) => {
                *self.skipped.entry(format!("{}: {reason}", suite.dialect.name)).or_default() += 1;
                SKIPPED
            }
        };
        self.dialects.entry(suite.dialect.name).or_default()[column] += 1;
    }

    fn total(&self, column: usize) -> u64 {
        self.dialects.values().map(|counts| counts[column]).sum()
    }

    /// The cases that were not skipped.
    pub fn compared(&self) -> u64 {
        (0..SKIPPED).map(|column| self.total(column)).sum()
    }

    pub fn unlisted(&self) -> u64 {
        self.total(UNLISTED)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<12}{}", "dialect", COLUMNS.map(|name| format!("{name:>9}")).concat())?;
        let total = std::array::from_fn(|column| self.total(column));
        for (name, counts) in self.dialects.iter().chain([(&"total", &total)]) {
            writeln!(f, "{name:<12}{}", counts.map(|count| format!("{count:>9}")).concat())?;
        }
        writeln!(f, "\nlisted in docs/reference/compatibility.md")?;
        self.listed.iter().try_for_each(|(topic, count)| writeln!(f, "{count:>7}  {topic}"))?;
        writeln!(f, "\nskipped")?;
        self.skipped.iter().try_for_each(|(reason, count)| writeln!(f, "{count:>7}  {reason}"))
    }
}
