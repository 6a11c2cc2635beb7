//! The smallest parts of what a webhook is sent, and their form in a stored webhook.
//!
//! No policy can make a webhook too large for etcd: past a limit, wildcards stand in.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::admissionregistration::v1::RuleWithOperations;
use serde_json::{Value, json};
use usher_core::program::HookClass;
use usher_core::request::Operation;
use usher_engine::local_objects::NAME_LABEL;
use usher_engine::moves::{Moves, ProgramId};

use super::webhooks::address;
use crate::cluster::text_at;
use crate::webhook_key;

pub const MAX_RULES: usize = 2000;
const MAX_RULE_BYTES: usize = 48 << 10;
const MAX_NAMESPACES: usize = 1000;

/// One thing that the webhook of a class must be sent.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    pub class: HookClass,
    pub target: RuleTarget,
}

/// What a [`Rule`] selects. A name may be `*`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RuleTarget {
    Write(Write),
    /// One of those that a webhook of namespaced policies selects.
    Namespace(String),
    /// A program that has come from another class.
    Moved(ProgramId),
}

/// One operation on one resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Write {
    pub group: String,
    pub version: String,
    /// Whether objects without a namespace are left out.
    pub namespaced: bool,
    /// With its subresource after a slash.
    pub resource: String,
    pub operation: Operation,
}

/// What one webhook is to be sent.
pub struct Wanted<'w> {
    pub writes: Vec<&'w Write>,
    /// Absent for all.
    pub namespaces: Option<Vec<&'w str>>,
}

impl Write {
    fn widest(&self) -> Self {
        let [group, version, resource] = ["*", "*", "*/*"].map(str::to_owned);
        Self { group, version, resource, ..*self }
    }
}

impl<'w> Wanted<'w> {
    pub fn new(rules: &[&'w Rule]) -> Self {
        let mut writes = Vec::new();
        let mut namespaces = Vec::new();
        for rule in rules {
            match &rule.target {
                RuleTarget::Write(write) => writes.push(write),
                RuleTarget::Namespace(name) => namespaces.push(name.as_str()),
                RuleTarget::Moved(_) => {}
            }
        }
        Self {
            writes,
            namespaces: Some(namespaces).filter(|all| (1..=MAX_NAMESPACES).contains(&all.len())),
        }
    }

    /// The `rules` of the webhook.
    pub fn rules(&self) -> Vec<RuleWithOperations> {
        self.exact_rules().unwrap_or_else(|| grouped(self.writes.iter().map(|it| it.widest())))
    }

    /// Absent where wildcards must stand in.
    pub fn exact_rules(&self) -> Option<Vec<RuleWithOperations>> {
        let exact =
            (self.writes.len() <= MAX_RULES).then(|| grouped(self.writes.iter().copied().cloned()));
        exact.filter(|rules| json!(rules).to_string().len() <= MAX_RULE_BYTES)
    }
}

pub fn grouped(writes: impl Iterator<Item = Write>) -> Vec<RuleWithOperations> {
    let mut operations = BTreeMap::<_, BTreeSet<_>>::new();
    for Write { group, version, namespaced, resource, operation } in writes {
        operations.entry((group, version, namespaced, resource)).or_default().insert(operation);
    }
    let mut resources = BTreeMap::<_, Vec<_>>::new();
    for ((group, version, namespaced, resource), operations) in &operations {
        // The API server refuses a wildcard beside a name that it covers.
        let alone = resource.contains('*').then_some(resource);
        resources
            .entry((group, version, *namespaced, operations, alone))
            .or_default()
            .push(resource.clone());
    }
    let rules =
        resources.into_iter().map(|((group, version, namespaced, operations, _), resources)| {
            RuleWithOperations {
                operations: Some(operations.iter().map(|it| it.as_str().to_owned()).collect()),
                api_groups: Some(vec![group.clone()]),
                api_versions: Some(vec![version.clone()]),
                resources: Some(resources),
                scope: Some(if namespaced { "Namespaced" } else { "*" }.to_owned()),
            }
        });
    rules.collect()
}

/// Such as `CREATE, UPDATE of * in the group "apps"`, for the first few resources of these rules.
pub fn describe(rules: &[&Rule]) -> String {
    const SHOWN: usize = 10;
    let mut by_resource = BTreeMap::<_, BTreeSet<_>>::new();
    for rule in rules {
        if let RuleTarget::Write(Write { group, resource, operation, .. }) = &rule.target {
            by_resource.entry((group, resource)).or_default().insert(operation.as_str());
        }
    }
    let describe = |((group, resource), operations): (&(&String, &String), &BTreeSet<&str>)| {
        let operations = Vec::from_iter(operations.iter().copied()).join(", ");
        format!("{operations} of {resource} in the group {group:?}")
    };
    let mut parts = Vec::from_iter(by_resource.iter().take(SHOWN).map(describe));
    if by_resource.len() > SHOWN {
        parts.push(format!("{} more resources", by_resource.len() - SHOWN));
    }
    parts.join(" and ")
}

fn items<'v>(object: &'v Value, pointer: &str) -> impl Iterator<Item = &'v Value> + use<'v> {
    object.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
}

fn words<'v>(object: &'v Value, pointer: &str) -> impl Iterator<Item = &'v str> + use<'v> {
    items(object, pointer).filter_map(Value::as_str)
}

impl Rule {
    /// The rule that stands for this one in a webhook that has too many.
    pub fn widest(&self) -> Self {
        let target = match &self.target {
            RuleTarget::Write(write) => RuleTarget::Write(write.widest()),
            RuleTarget::Namespace(_) => RuleTarget::Namespace("*".to_owned()),
            RuleTarget::Moved(program) => RuleTarget::Moved(*program),
        };
        Self { class: self.class, target }
    }

    /// Those in a stored webhook.
    pub fn read_all(class: HookClass, webhook: &Value) -> Vec<Self> {
        let mut selectors = items(webhook, "/namespaceSelector/matchExpressions");
        let listed = selectors
            .find(|it| [text_at(it, "/key"), text_at(it, "/operator")] == [NAME_LABEL, "In"]);
        let namespaces = listed.map_or(vec!["*"], |selector| words(selector, "/values").collect());
        let mut targets: Vec<_> =
            namespaces.into_iter().map(|name| RuleTarget::Namespace(name.to_owned())).collect();
        if let Moves::Only(moves) = webhook_key::moves(address(webhook).unwrap_or_default()) {
            let own = moves.into_iter().filter(|(_, to)| *to == class);
            targets.extend(own.map(|(program, _)| RuleTarget::Moved(program)));
        }
        for rule in items(webhook, "/rules").filter(|rule| text_at(rule, "/scope") != "Cluster") {
            let namespaced = text_at(rule, "/scope") == "Namespaced";
            let versions = words(rule, "/apiGroups")
                .flat_map(|group| words(rule, "/apiVersions").map(move |it| (group, it)));
            for ((group, version), resource) in
                versions.flat_map(|pair| words(rule, "/resources").map(move |it| (pair, it)))
            {
                targets.extend(words(rule, "/operations").filter_map(Operation::parse).map(
                    |operation| {
                        let [group, version, resource] =
                            [group, version, resource].map(str::to_owned);
                        RuleTarget::Write(Write { group, version, namespaced, resource, operation })
                    },
                ));
            }
        }
        targets.into_iter().map(|target| Self { class, target }).collect()
    }
}

#[cfg(test)]
mod tests {
    use usher_core::program::{FailurePolicy, Phase};

    use super::*;

    #[test]
    fn long_or_many_names_become_wildcards_that_still_cover_them() {
        let class = HookClass::new(Phase::Validate, FailurePolicy::Fail);
        for (count, length, is_exact) in [(100, 10, true), (100, 250, false), (2001, 1, false)] {
            let mut rules = Vec::new();
            for name in (0..count).map(|number| format!("{number}{}", "a".repeat(length))) {
                let [group, version, resource] = [(); 3].map(|()| name.clone());
                let write = Write {
                    group,
                    version,
                    namespaced: true,
                    resource,
                    operation: Operation::Create,
                };
                rules.extend(
                    [RuleTarget::Write(write), RuleTarget::Namespace(name)]
                        .map(|target| Rule { class, target }),
                );
            }
            let wanted = Wanted::new(&rules.iter().collect::<Vec<_>>());
            let selectors = Vec::from_iter(
                wanted.namespaces.iter().map(|all| json!({"operator": "In", "values": all})),
            );
            let webhook = json!({"rules": wanted.rules(), "namespaceSelector": {"matchExpressions": selectors}});
            let stored = BTreeSet::from_iter(Rule::read_all(class, &webhook));
            assert!(
                rules.iter().all(|rule| stored.contains(rule) || stored.contains(&rule.widest()))
            );
            assert_eq!(stored.contains(&rules[0]), is_exact);
            assert!(webhook["rules"].to_string().len() <= MAX_RULE_BYTES);
        }
    }
}
