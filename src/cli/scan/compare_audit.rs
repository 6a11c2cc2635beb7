//! Compares the results of a scan with what an audit has written into the status of each constraint.

use foldhash::HashMap;
use serde::Serialize;
use usher_core::json::Json;
use usher_core::text::{count, qualified};

use super::report::Scanned;
use crate::cli::report::Page;
use crate::cli::simulation::Policies;

/// Where usher and the last audit differ.
#[derive(Serialize)]
pub struct AuditComparison {
    pub disagreements: Vec<Disagreement>,
    constraints: usize,
    /// Those that usher finds.
    violations: usize,
}

/// One difference for one constraint.
#[derive(Serialize)]
pub struct Disagreement {
    constraint: String,
    /// Empty for the totals.
    resource: String,
    usher: String,
    audit: String,
}

/// An object by kind, namespace and name, and a message.
type Violation<'v> = ([&'v str; 3], &'v str);

/// An audit cuts a long message short.
fn is_same(own: &Violation<'_>, listed: &Violation<'_>) -> bool {
    own == listed
        || own.0 == listed.0
            && listed.1.strip_suffix("...").is_some_and(|start| own.1.starts_with(start))
}

impl AuditComparison {
    /// A status lists only the first violations, so those that it lacks show in the totals alone.
    pub fn new(policies: &Policies<'_>, scanned: &[Scanned]) -> anyhow::Result<Self> {
        let mut found = HashMap::<_, Vec<Violation<'_>>>::default();
        for object in scanned {
            for result in object.results.iter().filter(|it| it.dialect == usher_gatekeeper::NAME) {
                let violation =
                    ([&*object.kind, &object.namespace, &object.name], &*result.message);
                found
                    .entry([&*result.policy.kind, &result.policy.name])
                    .or_default()
                    .push(violation);
            }
        }
        let mut comparison = Self { disagreements: Vec::new(), constraints: 0, violations: 0 };
        for source in policies
            .sources
            .iter()
            .filter(|it| it.policy.kind.group == usher_gatekeeper::CONSTRAINTS)
        {
            let id = &source.policy.id;
            let own = found.remove(&[&*id.kind, &id.name]).unwrap_or_default();
            comparison.add(&id.to_string(), &own, source.json.at("status"));
        }
        anyhow::ensure!(
            comparison.constraints > 0,
            "the cluster has no constraint to compare with"
        );
        Ok(comparison)
    }

    fn add(&mut self, constraint: &str, own: &[Violation<'_>], status: Json<'_>) {
        self.constraints += 1;
        self.violations += own.len();
        let mut differs = |resource: String, usher: &str, audit: &str| {
            let [constraint, usher, audit] = [constraint, usher, audit].map(str::to_owned);
            self.disagreements.push(Disagreement { constraint, resource, usher, audit });
        };
        let [own_total, total] =
            [Some(own.len()), status.at("totalViolations").to_string().parse().ok()].map(|total| {
                total.map_or("not audited".to_owned(), |it| count(it, "violation", "violations"))
            });
        if own_total != total {
            differs(String::new(), &own_total, &total);
        }
        let listed = Vec::from_iter(status.at("violations").items().iter().map(|it| {
            (["kind", "namespace", "name"].map(|key| it.at(key).text()), it.at("message").text())
        }));
        let title =
            |[kind, namespace, name]: [&str; 3]| format!("{kind} {}", qualified(namespace, name));
        for (object, message) in listed.iter().filter(|it| !own.iter().any(|own| is_same(own, it)))
        {
            differs(title(*object), "none", message);
        }
        let lists_all = status.at("totalViolations") == Json::Int(listed.len() as i64);
        for (object, message) in
            own.iter().filter(|own| lists_all && !listed.iter().any(|it| is_same(own, it)))
        {
            differs(title(*object), message, "none");
        }
    }

    pub fn table(&self) -> String {
        let mut rows =
            vec![Vec::from(["CONSTRAINT", "RESOURCE", "USHER", "AUDIT"].map(str::to_owned))];
        rows.extend(self.disagreements.iter().map(|it| {
            [&it.constraint, &it.resource, &it.usher, &it.audit]
                .map(|cell| cell.replace('\n', "; "))
                .into()
        }));
        let mut page = Page::default();
        if rows.len() > 1 {
            page.table(&rows);
        }
        page.line(format_args!(
            "{} on {}, of which usher finds {}",
            count(self.disagreements.len(), "disagreement", "disagreements"),
            count(self.constraints, "constraint", "constraints"),
            count(self.violations, "violation", "violations"),
        ));
        page.into_text()
    }
}
