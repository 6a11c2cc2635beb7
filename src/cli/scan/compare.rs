//! Compares the results of a scan with the reports that another engine has left in the cluster.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use serde_json::json;
use usher_core::json::Json;
use usher_core::reference::Reference;
use usher_core::text::{count, shorten};

use crate::cli::grading::RuleResult;
use crate::cli::live::Live;
use crate::cli::report::Page;
use crate::cli::simulation::Policies;

/// The kinds that Kyverno can write. Those without a namespace come second.
const KINDS: [(&str, [&str; 2]); 2] = [
    ("wgpolicyk8s.io", ["PolicyReport", "ClusterPolicyReport"]),
    ("openreports.io", ["Report", "ClusterReport"]),
];
const NONE: &str = "none";
const MAX_MESSAGE_BYTES: usize = 300;

/// The result and the message, by policy and rule.
type Results = BTreeMap<[String; 2], [String; 2]>;

/// Compares the results of a scan with the cluster's PolicyReports, object by object.
#[derive(Default, Serialize)]
pub struct Comparison {
    pub disagreements: Vec<Disagreement>,
    summary: Summary,
    /// By the uid of each object.
    #[serde(skip)]
    reported: HashMap<String, (Reference, Results)>,
    /// Those of which the scan has seen an object.
    #[serde(skip)]
    kinds: HashSet<String>,
    /// What both engines run on stored objects. A policy without rules has the empty one.
    #[serde(skip)]
    rules: HashSet<[String; 2]>,
}

/// A rule for which usher and a stored report have different results on one object.
#[derive(Serialize)]
pub struct Disagreement {
    resource: Reference,
    policy: String,
    rule: String,
    /// Each is a result, or `none`.
    usher: String,
    report: String,
    /// Of the side that does not pass.
    message: String,
}

#[derive(Default, Serialize)]
struct Summary {
    compared: usize,
    /// Objects that have no report, and in which usher finds no fault.
    unreported: usize,
    agreements: usize,
}

impl Comparison {
    pub async fn read(
        live: &Live,
        policies: &Policies<'_>,
        namespace: &str,
    ) -> anyhow::Result<Self> {
        let mut comparison = Self::default();
        let kyvernos = policies.sources.iter().filter(|it| it.policy.id.dialect.name == "kyverno");
        for source in kyvernos.filter(|it| it.policy.id.profile.is_reported) {
            let profile = &source.policy.id.profile;
            let written = source.json.at_path(&["spec", "rules"]).items();
            let validates = |name: &String| {
                // The name of a generated rule may be cut short.
                let stems = ["autogen-", "autogen-cronjob-"].map(|start| name.strip_prefix(start));
                let mut all = written.iter().filter(|it| it.get("validate").is_some());
                all.any(|it| {
                    let own = it.at("name").text();
                    own == name || stems.iter().flatten().any(|stem| own.starts_with(stem))
                })
            };
            let mut rules = source.policy.rule_names.clone();
            rules.retain(validates);
            rules.extend(source.policy.id.kind.ends_with("ValidatingPolicy").then(String::new));
            let scanned = rules.into_iter().filter(|_| profile.reporting.scanned.is_some());
            comparison.rules.extend(scanned.map(|rule| [profile.key().to_string(), rule]));
        }
        let mut reports = 0;
        for (group, kinds) in KINDS {
            for kind in kinds.into_iter().take(if namespace.is_empty() { 2 } else { 1 }) {
                let add = |report: Json<'_>| {
                    reports += 1;
                    comparison.add_report(report);
                };
                live.each((group, &[], kind), [namespace, ""], add).await?;
            }
        }
        anyhow::ensure!(reports > 0, "the cluster has no PolicyReport to compare with");
        Ok(comparison)
    }

    fn key(&self, policy: &str, rule: &str) -> Option<[String; 2]> {
        [rule, ""]
            .into_iter()
            .map(|rule| [policy, rule].map(str::to_owned))
            .find(|it| self.rules.contains(it))
    }

    /// A report is about its `scope`, or each of its results names objects.
    fn add_report(&mut self, report: Json<'_>) {
        for result in report.at("results").items() {
            let text = |key| result.at(key).text();
            for subject in result.at("resources").items().iter().chain(&report.get("scope")) {
                let found =
                    self.key(text("policy"), text("rule")).filter(|_| text("result") != "skip");
                let message = if text("result") == "pass" { "" } else { text("message") };
                let said = [text("result").into(), shorten(message, MAX_MESSAGE_BYTES).into()];
                let object: Reference = serde_json::from_value(json!(subject)).unwrap_or_default();
                let (_, results) =
                    self.reported.entry(object.uid.clone()).or_insert((object, Results::new()));
                results.extend(found.map(|key| (key, said)));
            }
        }
    }

    /// A skip counts as no result, since engines differ in which of those they list.
    pub fn add(&mut self, object: Json<'_>, results: &[RuleResult]) {
        let resource = Reference::of(object);
        let mut own = Results::new();
        for result in results.iter().filter(|it| it.result != "skip" && it.dialect == "kyverno") {
            let said = [result.result.into(), shorten(&result.message, MAX_MESSAGE_BYTES).into()];
            own.extend(self.key(&result.policy.to_string(), &result.rule).map(|key| (key, said)));
        }
        self.kinds.insert(resource.kind.clone());
        let reported = self.reported.remove(&resource.uid).map(|(_, results)| results);
        if reported.is_none() && own.values().all(|[result, _]| result == "pass") {
            self.summary.unreported += usize::from(!own.is_empty());
            return;
        }
        self.compare(&resource, own, reported.unwrap_or_default());
    }

    /// Lists the results on kinds that the scan has not visited. Another report that is left over is
    /// that of an object which is gone.
    pub fn finish(&mut self) {
        let mut left = Vec::from_iter(std::mem::take(&mut self.reported).into_values());
        left.retain(|(object, results)| !results.is_empty() && !self.kinds.contains(&object.kind));
        left.sort_by_cached_key(|(object, _)| object.to_string());
        for (object, results) in left {
            self.compare(&object, Results::new(), results);
        }
    }

    fn compare(&mut self, resource: &Reference, own: Results, reported: Results) {
        self.summary.compared += 1;
        let keys: std::collections::BTreeSet<_> = own.keys().chain(reported.keys()).collect();
        for key in keys {
            let none = || [NONE.to_owned(), String::new()];
            let [[usher, said], [report, other]] =
                [&own, &reported].map(|side| side.get(key).cloned().unwrap_or_else(none));
            if usher == report {
                self.summary.agreements += 1;
                continue;
            }
            let message = if ["pass", NONE].contains(&&*usher) { other } else { said };
            let [policy, rule] = key.clone();
            self.disagreements.push(Disagreement {
                resource: resource.clone(),
                policy,
                rule,
                usher,
                report,
                message,
            });
        }
    }

    pub fn table(&self) -> String {
        let heading = ["RESOURCE", "POLICY", "RULE", "USHER", "REPORT", "MESSAGE"];
        let mut rows = vec![Vec::from(heading.map(str::to_owned))];
        rows.extend(self.disagreements.iter().map(|it| {
            let message = it.message.replace('\n', "; ");
            [&it.resource.to_string(), &it.policy, &it.rule, &it.usher, &it.report, &message]
                .map(String::clone)
                .into()
        }));
        let (mut page, Summary { compared, unreported, agreements }) =
            (Page::default(), &self.summary);
        if rows.len() > 1 {
            page.table(&rows);
        }
        page.line(format_args!(
            "{} and {} on {}; {unreported} more pass and have no report",
            count(self.disagreements.len(), "disagreement", "disagreements"),
            count(*agreements, "agreement", "agreements"),
            count(*compared, "object", "objects"),
        ));
        page.into_text()
    }
}
