//! What `usher diff` prints.

use serde::Serialize;
use serde_json::Value;
use usher_core::json::{Arena, Json, diff};
use usher_core::text::{count, one_line};

use super::comparison::{Change, Comparison, SideResult, Verdict};
use super::search::{Findings, Witness};
use super::workloads::{Workload, Workloads};
use crate::cli::coverage::Unreached;
use crate::cli::report::Page;

/// Of each list, the text and a comment show so many.
const SHOWN: usize = 10;

/// The differences between two sets of policies.
#[derive(Serialize)]
pub struct DiffReport {
    pub differences: Vec<Difference>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<Workload>,
    unreached: Vec<Unreached>,
    summary: Summary,
}

/// A request that the search has made, and both results.
#[derive(Serialize)]
pub struct Difference {
    #[serde(flatten)]
    pub comparison: Comparison,
    #[serde(flatten)]
    pub witness: Witness,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    requests: usize,
    undecided: usize,
    kinds: Vec<String>,
    seed: u64,
    /// How many manifests and recorded requests were compared.
    manifests: usize,
    changed_manifests: usize,
    undecided_manifests: usize,
}

fn heading(comparison: &Comparison) -> String {
    let Comparison { change, old, new, .. } = comparison;
    let is_of_verdict = matches!(change, Some(Change::NewlyAllowed | Change::NewlyDenied));
    let note = if is_of_verdict && old.allowed && new.allowed { " if enforced" } else { "" };
    let cause =
        if comparison.is_of_existing_violation() { ", for an existing violation" } else { "" };
    format!("{}{note}{cause}", change.map_or("", <&str>::from))
}

fn yaml(value: &Value) -> Vec<String> {
    serde_saphyr::to_string(value)
        .unwrap_or_default()
        .lines()
        .map(|line| format!("  {line}"))
        .collect()
}

/// `other` is the result of the other side.
fn result_lines(
    name: &str,
    result: &SideResult,
    other: &SideResult,
    object: Option<&Value>,
) -> Vec<String> {
    let rules = result.rules.join(", ");
    let mut lines = vec![match result.result {
        Verdict::Allowed => format!("{name}: allowed"),
        Verdict::Audited => format!("{name}: allowed, and fails the audit of {rules}"),
        Verdict::Denied => format!("{name}: denied by {rules}"),
    }];
    lines.extend(
        result
            .message
            .lines()
            .rfind(|it| !it.trim().is_empty())
            .map(|it| format!("  {}", it.trim())),
    );
    if result.result == other.result && result.patched != other.patched {
        let arena = Arena::new();
        // Against the other side's object, the defaults of an API server do not show.
        let from = other.patched.as_ref().or(object).map(|it| Json::view(&arena, it));
        match result.patched.as_ref().zip(from) {
            Some((patched, from)) => {
                let operations = diff(from, Json::view(&arena, patched));
                lines.extend(
                    operations
                        .iter()
                        .take(SHOWN)
                        .map(|it| format!("  {}", serde_json::to_string(it).unwrap_or_default())),
                );
            }
            None => lines.push(format!(
                "  {}",
                if result.patched.is_some() { "patched" } else { "not patched" }
            )),
        }
    }
    if result.result == other.result {
        lines.extend(
            result
                .writes
                .iter()
                .filter(|it| !other.writes.contains(it))
                .map(|it| format!("  writes {it}")),
        );
    }
    lines
}

impl Difference {
    pub fn title(&self) -> String {
        let kind = self.witness.object.get("kind").and_then(Value::as_str).unwrap_or_default();
        format!("{}: {} of {kind}", heading(&self.comparison), self.witness.operation.as_str())
    }

    pub fn lines(&self) -> Vec<String> {
        let Witness { object, old_object, context, user_info, .. } = &self.witness;
        let Comparison { old, new, sent, .. } = &self.comparison;
        let mut lines = [
            result_lines("old", old, new, sent.as_ref()),
            result_lines("new", new, old, sent.as_ref()),
        ]
        .concat();
        let parts = [
            ("object", Some(object)),
            ("oldObject", old_object.as_ref()),
            ("userInfo", user_info.as_ref()),
        ];
        for (name, value) in parts.into_iter().chain(context.iter().map(|it| ("context", Some(it))))
        {
            lines.extend(
                value.into_iter().flat_map(|it| [format!("{name}:")].into_iter().chain(yaml(it))),
            );
        }
        lines
    }
}

impl DiffReport {
    pub fn new(findings: Findings, seed: u64, workloads: Workloads) -> Self {
        let Workloads {
            changed: workloads,
            compared: manifests,
            undecided: undecided_manifests,
            differing: changed_manifests,
            ..
        } = workloads;
        let Findings { differences, requests, undecided, kinds, unreached } = findings;
        let differences = differences
            .into_iter()
            .map(|(witness, comparison)| Difference { comparison, witness })
            .collect();
        Self {
            differences,
            workloads,
            unreached,
            summary: Summary {
                requests,
                undecided,
                kinds,
                seed,
                manifests,
                changed_manifests,
                undecided_manifests,
            },
        }
    }

    fn workload_lines(&self) -> Vec<String> {
        let line = |it: &Workload| {
            let place = if it.file.is_empty() {
                String::new()
            } else {
                format!(" ({}:{})", it.file, it.line)
            };
            let operation = if it.operation == "CREATE" {
                String::new()
            } else {
                format!("{} of ", it.operation)
            };
            format!("{}: {operation}{}{place}", heading(&it.comparison), it.resource)
        };
        self.workloads.iter().map(line).collect()
    }

    fn unreached_lines(&self) -> Vec<String> {
        abridged(self.unreached.iter().map(ToString::to_string).collect())
    }

    fn conclusion(&self) -> Vec<String> {
        let Summary { requests, undecided, kinds, manifests, undecided_manifests, .. } =
            &self.summary;
        let mut lines = Vec::new();
        lines.extend((*undecided > 0).then(|| format!("{undecided} of the requests are undecided: a policy needs a registry, a service or an object")));
        lines.extend((*manifests > 0).then(|| {
            format!(
                "the result changes for {} of {}",
                self.summary.changed_manifests,
                count(*manifests, "real object", "real objects")
            )
        }));
        lines.extend((*undecided_manifests > 0).then(|| {
            format!("{undecided_manifests} of them are undecided, since a lookup has failed")
        }));
        let tried = format!(
            "{} for {}",
            count(*requests, "request", "requests"),
            count(kinds.len(), "kind", "kinds")
        );
        lines.push(match self.differences.len() {
            0 if kinds.is_empty() => {
                "no difference found: no policy has changed, or none for a kind that the search can make"
                    .to_owned()
            }
            0 => format!("no difference found in {tried}, which does not prove that there is none"),
            found => format!("{} found in {tried}", count(found, "difference", "differences")),
        });
        lines
    }

    pub fn text(&self) -> String {
        let mut page = Page::default();
        for difference in self.differences.iter().take(SHOWN) {
            page.line(difference.title());
            difference.lines().iter().for_each(|line| page.line(format_args!("  {line}")));
            page.line("");
        }
        [self.more(), self.workload_lines(), self.unreached_lines(), self.conclusion()]
            .concat()
            .iter()
            .for_each(|line| page.line(line));
        page.into_text()
    }

    fn more(&self) -> Vec<String> {
        let more = self.differences.len().saturating_sub(SHOWN);
        Vec::from_iter((more > 0).then(|| format!("and {more} more, which -o json has")))
    }

    /// All that comes from a policy or a manifest stands in an indented block of code, where it is only text.
    pub fn markdown(&self) -> String {
        let code = |lines: &[String]| {
            String::from_iter(lines.iter().map(|line| format!("    {}\n", one_line(line))))
        };
        let folded = |summary: &str, lines: &[String]| {
            format!("<details><summary>{summary}</summary>\n\n{}\n</details>\n\n", code(lines))
        };
        let mut text = format!(
            "### usher diff\n\n{}\n",
            String::from_iter(self.conclusion().iter().rev().map(|line| format!("- {line}\n")))
        );
        for difference in self.differences.iter().take(SHOWN) {
            text += &folded(
                &difference.title().replace(|c: char| !c.is_alphanumeric() && c != ':', " "),
                &difference.lines(),
            );
        }
        text.extend(self.more().iter().map(|line| format!("{line}\n\n")));
        for (summary, lines) in [
            ("Real objects whose result changes", abridged(self.workload_lines())),
            ("Branches not reached", self.unreached_lines()),
        ] {
            text.extend((!lines.is_empty()).then(|| folded(summary, &lines)));
        }
        text
    }
}

fn abridged(mut lines: Vec<String>) -> Vec<String> {
    let more = lines.len().saturating_sub(SHOWN);
    lines.truncate(SHOWN);
    lines.extend((more > 0).then(|| format!("and {more} more")));
    lines
}
