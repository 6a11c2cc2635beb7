//! Counts what the records come to, in their order. Every list has a limit, and no count has.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use serde::Serialize;

use super::judge::{Change, Difference, Judgement, as_name};
use super::read::audit::Lost;
use super::read::{Fault, Record};
use super::writes::{Step, Writes};

const MAX_ROWS: usize = 50_000;
const MAX_GROUPS: usize = 10_000;
const MAX_PROBLEMS: usize = 1000;
/// For each kind of change in a group.
const MAX_EXAMPLES: u64 = 3;
const OTHERS: &str = "(others)";

/// What one record comes to.
pub enum Item {
    Judged { judgement: Judgement, step: Option<Step>, subject: Option<Box<Subject>> },
    Gap(u64),
    Skipped(&'static str),
    Fault(Fault),
}

/// The request that a row is about.
#[derive(Clone, Serialize)]
pub struct Subject {
    pub operation: &'static str,
    pub namespace: String,
    /// `Kind namespace/name`.
    pub resource: String,
    pub user: String,
}

/// The part that one rule has in the difference of one record.
#[derive(Clone, Serialize)]
pub struct Row {
    pub change: Change,
    pub policy: String,
    pub rule: String,
    #[serde(flatten)]
    pub subject: Subject,
    pub message: String,
    pub file: String,
    pub line: usize,
    #[serde(skip)]
    pub explanation: Option<Arc<[String]>>,
}

/// Of records, each of which has one kind of change.
#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub newly_denied: u64,
    pub newly_allowed: u64,
    pub patched_differently: u64,
    pub undecided: u64,
}

/// The differences of one policy, namespace or user.
#[derive(Default, Serialize)]
pub struct Group {
    pub name: String,
    #[serde(flatten)]
    pub counts: Counts,
    pub examples: Vec<Row>,
}

/// Groups by their names.
#[derive(Default)]
pub struct Groups(HashMap<String, Group>);

/// How many records were replayed, and what came of them.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub decisions: u64,
    pub unchanged: u64,
    #[serde(flatten)]
    pub changes: Counts,
    /// Audit events.
    pub skipped: u64,
    /// Lines.
    pub unreadable: u64,
    /// Decisions that the server left out of its log.
    pub dropped: u64,
    pub omitted_rows: u64,
    pub omitted_problems: u64,
}

/// A line that is unreadable, cut off, or tells of a gap.
#[derive(Serialize)]
pub struct Problem {
    pub file: String,
    pub line: usize,
    pub message: String,
}

/// All differences so far, counted and grouped.
#[derive(Default)]
pub struct Tally {
    pub summary: Summary,
    pub policies: Groups,
    pub namespaces: Groups,
    pub users: Groups,
    /// The undecided records, by what they lack.
    pub missing: Groups,
    pub rows: Vec<Row>,
    pub skipped: BTreeMap<&'static str, u64>,
    pub problems: Vec<Problem>,
    writes: Writes,
}

impl Item {
    pub fn lost(lost: &Lost<'_>, difference: Option<Difference>) -> Self {
        let Lost { resource, namespace, name, .. } = lost;
        let Some(difference) = difference else { return Self::Skipped(lost.reason) };
        let subject = Subject {
            operation: lost.operation.as_str(),
            namespace: as_name(namespace),
            resource: as_name(format!(
                "{resource} {}",
                [*namespace, name].join("/").trim_matches('/')
            )),
            user: as_name(lost.user),
        };
        let judgement = Judgement { difference: Some(difference), settled: Vec::new() };
        Self::Judged { judgement, step: None, subject: Some(Box::new(subject)) }
    }

    pub fn judged(record: &Record<'_>, judgement: Judgement) -> Self {
        let request = &record.request;
        let subject = judgement.difference.as_ref().map(|_| {
            Box::new(Subject {
                operation: request.operation.as_str(),
                namespace: as_name(request.namespace),
                resource: as_name(request),
                user: as_name(request.username()),
            })
        });
        Self::Judged { judgement, step: Step::of(record), subject }
    }
}

impl Counts {
    /// Gives the new count.
    fn add(&mut self, change: Change) -> u64 {
        let count = match change {
            Change::NewlyDenied => &mut self.newly_denied,
            Change::NewlyAllowed => &mut self.newly_allowed,
            Change::PatchedDifferently => &mut self.patched_differently,
            Change::Undecided => &mut self.undecided,
        };
        *count += 1;
        *count
    }

    pub fn differences(self) -> u64 {
        self.newly_denied + self.newly_allowed + self.patched_differently
    }
}

impl Groups {
    /// Counts the rows of one record once under each name that they have.
    fn add(&mut self, rows: &[Row], name: fn(&Row) -> &str) {
        let mut seen = foldhash::HashSet::default();
        for row in rows {
            let has_room = self.0.len() < MAX_GROUPS || self.0.contains_key(name(row));
            let name = if has_room { name(row) } else { OTHERS };
            if seen.insert(name) {
                let group = self.0.entry(name.to_owned()).or_default();
                if group.counts.add(row.change) <= MAX_EXAMPLES {
                    group.examples.push(row.clone());
                }
            }
        }
    }

    /// The largest first.
    pub fn into_sorted(self) -> Vec<Group> {
        let mut groups = Vec::from_iter(self.0.into_iter().map(|(name, it)| Group { name, ..it }));
        let size = |group: &Group| (group.counts.differences(), group.counts.undecided);
        groups.sort_by(|a, b| (size(b), &a.name).cmp(&(size(a), &b.name)));
        groups
    }
}

impl Tally {
    pub fn add(&mut self, file: &str, line: usize, item: Item) {
        match item {
            Item::Judged { judgement, step, subject } => {
                self.summary.decisions += 1;
                let difference = match step {
                    Some(step) => self.writes.untold(&step, judgement),
                    None => judgement.difference,
                };
                match difference.zip(subject) {
                    Some((difference, subject)) => self.differ(file, line, difference, &subject),
                    None => self.summary.unchanged += 1,
                }
            }
            Item::Gap(dropped) => {
                self.summary.dropped = self.summary.dropped.saturating_add(dropped);
                self.note(
                    file,
                    line,
                    format!("a gap: the server dropped {dropped} of its decisions"),
                );
            }
            Item::Skipped(reason) => {
                self.summary.skipped += 1;
                *self.skipped.entry(reason).or_default() += 1;
            }
            Item::Fault(fault) => {
                self.summary.unreadable += u64::from(!matches!(fault, Fault::Cut));
                self.note(file, line, fault.to_string());
            }
        }
    }

    pub fn has_room(&self) -> bool {
        self.rows.len() < MAX_ROWS
    }

    fn note(&mut self, file: &str, line: usize, message: String) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(Problem { file: file.to_owned(), line, message });
        } else {
            self.summary.omitted_problems += 1;
        }
    }

    fn differ(&mut self, file: &str, line: usize, difference: Difference, subject: &Subject) {
        let Difference { change, causes } = difference;
        let rows = Vec::from_iter(causes.into_iter().map(|cause| Row {
            change,
            policy: cause.policy,
            rule: cause.rule,
            subject: subject.clone(),
            message: cause.message,
            file: file.to_owned(),
            line,
            explanation: cause.explanation,
        }));
        self.summary.changes.add(change);
        self.policies.add(&rows, |row| &row.policy);
        self.namespaces.add(&rows, |row| &row.subject.namespace);
        self.users.add(&rows, |row| &row.subject.user);
        if change == Change::Undecided {
            self.missing.add(&rows, |row| &row.message);
        }
        let room = MAX_ROWS - self.rows.len();
        self.summary.omitted_rows += rows.len().saturating_sub(room) as u64;
        self.rows.extend(rows.into_iter().take(room));
    }
}
