//! What `usher replay` prints.

use serde::Serialize;
use usher_core::text::{count, one_line, shorten};

use super::judge::{Change, NeverMatched};
use super::tally::{Counts, Group, Problem, Row, Summary, Tally};
use crate::cli::check::CheckedPolicy;
use crate::cli::report::{self, Case, CaseResult, Page, Report, Table, Tone};

/// The text form shows so many entries of a list, and counts the rest.
const SHOWN: usize = 20;
const SHOWN_MESSAGE_BYTES: usize = 300;

/// In the order of [`Counts::by_change`].
const TONES: &[(&str, Tone)] = &[
    (Change::NewlyDenied.words(), Tone::Bad),
    (Change::NewlyAllowed.words(), Tone::Broken),
    (Change::PatchedDifferently.words(), Tone::Changed),
    (Change::Undecided.words(), Tone::Doubtful),
];

/// What other policies would have made of the recorded requests.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplayReport {
    pub summary: Summary,
    by_policy: Vec<Group>,
    by_namespace: Vec<Group>,
    by_user: Vec<Group>,
    missing: Vec<Missing>,
    never_matched: NeverMatched,
    skipped: Vec<Skipped>,
    log_problems: Vec<Problem>,
    policy_problems: Vec<CheckedPolicy>,
    rows: Vec<Row>,
    #[serde(skip)]
    allows_undecided: bool,
}

#[derive(Serialize)]
struct Missing {
    what: String,
    decisions: u64,
}

#[derive(Serialize)]
struct Skipped {
    reason: &'static str,
    events: u64,
}

impl Change {
    const fn words(self) -> &'static str {
        match self {
            Self::NewlyDenied => "newly denied",
            Self::NewlyAllowed => "newly allowed",
            Self::PatchedDifferently => "patched differently",
            Self::Undecided => "undecided",
        }
    }
}

impl Counts {
    fn by_change(self) -> [(Change, u64); 4] {
        [
            (Change::NewlyDenied, self.newly_denied),
            (Change::NewlyAllowed, self.newly_allowed),
            (Change::PatchedDifferently, self.patched_differently),
            (Change::Undecided, self.undecided),
        ]
    }

    fn words(self) -> String {
        let some = self.by_change().into_iter().filter(|(_, number)| *number > 0);
        Vec::from_iter(some.map(|(change, number)| format!("{number} {}", change.words())))
            .join(", ")
    }
}

impl Row {
    fn said(&self, message: &str) -> String {
        match self.change {
            Change::Undecided => format!("needs {message}"),
            Change::NewlyAllowed => format!("was: {message}"),
            _ => message.to_owned(),
        }
    }

    fn lines(&self) -> [String; 2] {
        let Self { change, rule, subject, file, line, .. } = self;
        let operation = subject.operation;
        let resource = &subject.resource;
        let user = &subject.user;
        let said = self.said(&shorten(&self.message, SHOWN_MESSAGE_BYTES));
        let colon = if rule.is_empty() { "" } else { ": " };
        [
            format!("  {} {operation} {resource} by {user} ({file}:{line})", change.words()),
            format!("    {rule}{colon}{said}"),
        ]
    }

    fn add_to(&self, table: &mut Table) {
        let ([heading, _], message) = (self.lines(), self.said(&self.message));
        let opening = [heading.trim_start().to_owned(), message.clone(), String::new()];
        let steps = self.explanation.as_deref().unwrap_or_default();
        table.add(report::Row {
            result: self.change.words(),
            policy: &self.policy,
            rule: &self.rule,
            namespace: &self.subject.namespace,
            resource: &self.subject.resource,
            user: &self.subject.user,
            message: &message,
            explanation: &[&opening, steps].concat(),
        });
    }
}

impl ReplayReport {
    pub fn new(
        tally: Tally,
        never_matched: NeverMatched,
        policies: impl Iterator<Item = CheckedPolicy>,
        allows_undecided: bool,
    ) -> Self {
        let missing = |it: Group| Missing { what: it.name, decisions: it.counts.undecided };
        let skipped = tally.skipped.into_iter().map(|(reason, events)| Skipped { reason, events });
        Self {
            summary: tally.summary,
            by_policy: tally.policies.into_sorted(),
            by_namespace: tally.namespaces.into_sorted(),
            by_user: tally.users.into_sorted(),
            missing: tally.missing.into_sorted().into_iter().map(missing).collect(),
            never_matched,
            skipped: skipped.collect(),
            log_problems: tally.problems,
            policy_problems: policies.filter(|policy| !policy.problems.is_empty()).collect(),
            rows: tally.rows,
            allows_undecided,
        }
    }

    fn fails(&self, counts: Counts) -> bool {
        counts.differences() > 0 || counts.undecided > 0 && !self.allows_undecided
    }

    /// A line that cannot be read may hold a difference, as an undecided one may.
    fn is_incomplete(&self) -> bool {
        self.summary.unreadable > 0 && !self.allows_undecided
    }

    pub fn has_failures(&self) -> bool {
        self.fails(self.summary.changes)
            || self.is_incomplete()
            || self.policy_problems.iter().any(|policy| policy.broken)
    }

    fn problem_lines(&self) -> impl Iterator<Item = String> {
        self.log_problems.iter().map(|it| format!("{}:{}: {}", it.file, it.line, it.message))
    }

    /// A heading, its entries, and the number of those that were not kept.
    fn lists(&self) -> [(&str, Vec<String>, u64); 5] {
        let missing = self.missing.iter().map(|it| format!("{} ({})", it.what, it.decisions));
        let rules = self.never_matched.rules.iter().map(|it| {
            let rule = if it.rule.is_empty() { "" } else { ", rule " };
            let skipped = if it.skipped { " (always skipped)" } else { "" };
            format!("{}{rule}{}{skipped}", it.policy, it.rule)
        });
        let skipped = self.skipped.iter().map(|it| format!("{} ({})", it.reason, it.events));
        [
            ("Missing for a verdict (--context-file can give objects):", missing.collect(), 0),
            ("Rules that never matched:", rules.collect(), 0),
            ("Exceptions that never matched:", self.never_matched.exceptions.clone(), 0),
            ("Skipped events:", skipped.collect(), 0),
            ("Problems in the log:", self.problem_lines().collect(), self.summary.omitted_problems),
        ]
    }

    pub fn html_table(&self) -> Table {
        let mut table = Table::new(Self::COMMAND, TONES);
        let summary = &self.summary;
        let changes = summary.changes.by_change().into_iter().zip(TONES);
        table.totals.extend(changes.map(|((_, it), &(words, tone))| (it as usize, words, tone)));
        table.totals.push((summary.unchanged as usize, "unchanged", Tone::Good));
        table.notes.extend(self.policy_problems.iter().flat_map(CheckedPolicy::lines));
        for (heading, lines, unlisted) in self.lists().iter().filter(|it| !it.1.is_empty()) {
            let rest = lines.len().saturating_sub(SHOWN) as u64 + unlisted;
            let more = (rest > 0).then(|| format!("and {rest} more; see -o json"));
            let entries = Vec::from_iter(lines.iter().take(SHOWN).cloned().chain(more));
            table.notes.push(format!("{heading} {}", entries.join("; ")));
        }
        if summary.omitted_rows > 0 {
            let kept = self.rows.len();
            let rest = summary.omitted_rows;
            table
                .notes
                .push(format!("The charts and the table have {kept} rows, and lack {rest}."));
        }
        self.rows.iter().for_each(|row| row.add_to(&mut table));
        table
    }

    fn last_line(&self) -> String {
        let Summary { decisions, unchanged, changes, skipped, unreadable, dropped, .. } =
            self.summary;
        let mut line = format!(
            "{}: {unchanged} unchanged",
            count(decisions as usize, "decision", "decisions")
        );
        for (change, number) in changes.by_change() {
            line += &format!(", {number} {}", change.words());
        }
        for (number, one, many) in [
            (skipped, "event skipped", "events skipped"),
            (unreadable, "unreadable line", "unreadable lines"),
            (dropped, "decision missing from the log", "decisions missing from the log"),
        ] {
            line.extend((number > 0).then(|| format!("; {}", count(number as usize, one, many))));
        }
        line
    }
}

/// `unlisted` counts those that are not even among `lines`.
fn section(page: &mut Page, heading: &str, lines: &[String], unlisted: u64) {
    if lines.is_empty() {
        return;
    }
    page.line(heading);
    lines.iter().take(SHOWN).for_each(|line| page.line(format_args!("  {line}")));
    end(page, lines.len() + unlisted as usize);
}

fn end(page: &mut Page, entries: usize) {
    if entries > SHOWN {
        page.line(format_args!("  and {} more; see -o json", entries - SHOWN));
    }
    page.line("");
}

fn table(page: &mut Page, heading: &str, groups: &[Group]) {
    if groups.is_empty() {
        return;
    }
    let heading =
        [heading, "DENIED", "ALLOWED", "PATCHED", "UNDECIDED", "EXAMPLE"].map(str::to_owned);
    let row = |group: &Group| {
        let name = if group.name.is_empty() { "(none)" } else { &group.name };
        let counts = group.counts.by_change().map(|(_, number)| number.to_string());
        let example = group.examples.first().map(|row| format!("{}:{}", row.file, row.line));
        [one_line(name).into_owned()].into_iter().chain(counts).chain(example).collect()
    };
    page.table(&Vec::from_iter(
        [heading.to_vec()].into_iter().chain(groups.iter().take(SHOWN).map(row)),
    ));
    end(page, groups.len());
}

impl Report for ReplayReport {
    const COMMAND: &str = "usher replay";

    fn text(&self, page: &mut Page) {
        self.policy_problems.iter().flat_map(CheckedPolicy::lines).for_each(|line| page.line(line));
        for group in &self.by_policy {
            page.line(format_args!("{}: {}", group.name, group.counts.words()));
            group.examples.iter().flat_map(Row::lines).for_each(|line| page.line(line));
            page.line("");
        }
        table(page, "NAMESPACE", &self.by_namespace);
        table(page, "USER", &self.by_user);
        for (heading, lines, unlisted) in self.lists() {
            section(page, heading, &lines, unlisted);
        }
        page.line(self.last_line());
    }

    fn cases(&self) -> Vec<Case> {
        let case = |name: &str, fails, said: String| Case {
            file: String::new(),
            name: name.to_owned(),
            result: if fails { CaseResult::Failed(said) } else { CaseResult::Skipped(said) },
        };
        let policies = self.by_policy.iter().map(|group| {
            let said = [group.counts.words()]
                .into_iter()
                .chain(group.examples.iter().flat_map(Row::lines));
            case(&group.name, self.fails(group.counts), Vec::from_iter(said).join("\n"))
        });
        let mut log = case("the log", true, Vec::from_iter(self.problem_lines()).join("\n"));
        if !self.is_incomplete() {
            log.result = CaseResult::Passed;
        }
        let broken = self.policy_problems.iter().filter(|policy| policy.broken);
        broken.map(CheckedPolicy::case).chain(policies).chain([log]).collect()
    }
}
