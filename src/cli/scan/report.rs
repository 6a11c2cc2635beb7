//! What a scan found. Objects without a finding are only counted, so memory mostly follows the findings.

use foldhash::HashSet;
use serde::Serialize;
use usher_core::json::Json;
use usher_core::kinds::split_api_version;
use usher_core::manifest::Document;
use usher_core::program::Phase;
use usher_core::reference::Reference;
use usher_core::text::{count, digest, shorten};

use super::compare::Comparison;
use super::compare_audit::AuditComparison;
use super::view::{Group, View};
use crate::cli::check::CheckedPolicy;
use crate::cli::grading::{Counts, PolicyName, RuleResult};
use crate::cli::report::{Descriptions, Finding, Page, RULE_RESULTS, Table, Tone, object_path};

/// Of a message in the table.
const MAX_CELL_BYTES: usize = 300;

/// The result of `usher scan`, from which every output format is made.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ScanReport {
    /// Those with a result that is neither a pass nor a skip.
    pub resources: Vec<Scanned>,
    /// What the policies that delete would delete now.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    deletions: Vec<Deletion>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<Group>>,
    #[serde(skip)]
    pub view: View,
    policy_problems: Vec<CheckedPolicy>,
    pub unread: Vec<Unread>,
    summary: Summary,
    /// The digests of the uids of the objects, which several phases may list.
    #[serde(skip)]
    seen: HashSet<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit_comparison: Option<AuditComparison>,
    #[serde(skip)]
    pub descriptions: Descriptions,
}

/// An object with findings.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Scanned {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// See [`View::group_of`].
    #[serde(skip)]
    pub group: String,
    pub results: Vec<RuleResult>,
}

/// An object that a policy would delete.
#[derive(Serialize)]
struct Deletion {
    policy: PolicyName,
    #[serde(flatten)]
    object: Reference,
}

/// A resource whose list failed, so that some or all of its objects were not scanned.
#[derive(Serialize)]
pub struct Unread {
    pub resource: String,
    pub cause: String,
}

#[derive(Default, Serialize)]
struct Summary {
    policies: usize,
    scanned: usize,
    #[serde(flatten)]
    results: Counts,
}

impl Scanned {
    /// `Kind/namespace/name`, or `Kind/name`.
    pub fn path(&self) -> String {
        object_path(&self.kind, &self.namespace, &self.name)
    }
}

impl ScanReport {
    pub fn new(policies: impl ExactSizeIterator<Item = CheckedPolicy>, view: View) -> Self {
        let summary = Summary { policies: policies.len(), ..Summary::default() };
        let policy_problems = policies.filter(|policy| policy.broken).collect();
        Self {
            resources: Vec::new(),
            deletions: Vec::new(),
            groups: None,
            view,
            seen: HashSet::default(),
            policy_problems,
            unread: Vec::new(),
            summary,
            comparison: None,
            audit_comparison: None,
            descriptions: Descriptions::new(),
        }
    }

    pub fn add(&mut self, phase: Phase, object: Json<'_>, mut results: Vec<RuleResult>) {
        if !self.view.shows_object(object) {
            return;
        }
        let uid = object.at_path(&["metadata", "uid"]).text();
        results.retain(|it| self.view.shows_result(uid, it));
        if phase == Phase::Validate {
            self.comparison.iter_mut().for_each(|comparison| comparison.add(object, &results));
        }
        let is_new = self.seen.insert(digest(format!("{:?}", Reference::of(object)).as_bytes()));
        self.summary.scanned += usize::from(is_new);
        if phase == Phase::Cleanup {
            let is_going = !object.at_path(&["metadata", "deletionTimestamp"]).is_null();
            let deleting = results.extract_if(.., |it| it.result == "pass").filter(|_| !is_going);
            self.deletions.extend(
                deleting.map(|it| Deletion { policy: it.policy, object: Reference::of(object) }),
            );
            results.retain(|it| it.result == "error");
        }
        self.summary.results.add(&results);
        let document = Document::unplaced(object);
        let [api_version, kind, namespace, name, uid] =
            [document.api_version(), document.kind(), document.namespace(), document.name(), uid]
                .map(str::to_owned);
        let mut scanned = Scanned {
            api_version,
            kind,
            namespace,
            name,
            uid,
            group: self.view.group_of(object),
            results,
        };
        scanned.results.retain(|result| !matches!(result.result, "pass" | "skip"));
        if scanned.results.is_empty() {
            return;
        }
        let mut earlier = self.resources.iter_mut().take_while(|_| !is_new);
        match earlier.find(|it| it.uid == scanned.uid) {
            Some(earlier) => earlier.results.append(&mut scanned.results),
            None => self.resources.push(scanned),
        }
    }

    pub fn findings(&self) -> Vec<Finding<'_>> {
        let findings = self.resources.iter().flat_map(|object| {
            let group = split_api_version(&object.api_version).0;
            object.results.iter().map(move |result| Finding {
                object: object.path(),
                group,
                place: None,
                result,
            })
        });
        findings.collect()
    }

    pub fn has_failures(&self) -> bool {
        let failures = self.summary.results.fail + self.summary.results.error;
        let failures = self.audit_comparison.as_ref().map_or(failures, |it| it.disagreements.len());
        self.comparison.as_ref().map_or(failures, |it| it.disagreements.len())
            + self.policy_problems.len()
            > 0
    }

    pub fn problem_lines(&self) -> impl Iterator<Item = String> {
        let unread = self
            .unread
            .iter()
            .map(|it| format!("error: cannot list {}: {}", it.resource, it.cause));
        self.policy_problems.iter().flat_map(CheckedPolicy::lines).chain(unread)
    }

    fn deletion_lines(&self) -> impl Iterator<Item = String> {
        self.deletions.iter().map(|Deletion { policy, object }| {
            format!("{} {policy} would delete {object}", policy.kind)
        })
    }

    pub fn html_table(&self) -> Table {
        let mut table = Table::new("usher scan", RULE_RESULTS);
        table.totals = vec![
            (self.summary.scanned, "objects scanned", Tone::Plain),
            (self.resources.len(), "with findings", Tone::Bad),
        ];
        table.totals.extend(self.summary.results.totals());
        table.notes.extend(self.problem_lines().chain(self.deletion_lines()));
        for Scanned { kind, namespace, name, uid, results, .. } in &self.resources {
            let name = format!("{kind}/{name}");
            let place = format!("with uid {uid}");
            results.iter().for_each(|it| it.add_to(&mut table, namespace, &name, &place));
        }
        table
    }

    fn group_rows(groups: &[Group]) -> Vec<Vec<String>> {
        let heading = ["GROUP", "OBJECTS", "FAIL", "WARN", "ERROR"].map(str::to_owned).into();
        let row = |Group { name, objects, fail, warn, error }: &Group| {
            let name = if name.is_empty() { "<none>" } else { name };
            [name.to_owned()]
                .into_iter()
                .chain([objects, fail, warn, error].map(usize::to_string))
                .collect()
        };
        [heading].into_iter().chain(groups.iter().map(row)).collect()
    }

    fn finding_rows(&self) -> Vec<Vec<String>> {
        let heading = ["RESOURCE", "POLICY", "RULE", "RESULT", "ACTION", "MESSAGE"];
        let mut rows = vec![Vec::from(heading.map(str::to_owned))];
        for resource in &self.resources {
            rows.extend(resource.results.iter().map(|result| {
                let said = Vec::from_iter(result.said()).join("; ");
                let said = shorten(&said, MAX_CELL_BYTES);
                let row = [
                    &resource.path(),
                    &result.policy.to_string(),
                    &result.rule,
                    result.result,
                    result.action,
                    &said,
                ];
                row.map(str::to_owned).into()
            }));
        }
        rows
    }

    pub fn table(&self) -> String {
        let rows = self.groups.as_deref().map_or_else(|| self.finding_rows(), Self::group_rows);
        let (mut page, Summary { policies, scanned, results }) = (Page::default(), &self.summary);
        if rows.len() > 1 {
            page.table(&rows);
        }
        self.deletion_lines().for_each(|line| page.line(line));
        page.line(format_args!(
            "{} of {} with findings, by {}: {} failed, {} warned, {} erred",
            self.resources.len(),
            count(*scanned, "object", "objects"),
            count(*policies, "policy", "policies"),
            results.fail,
            results.warn,
            results.error,
        ));
        page.into_text()
    }
}
