//! Turns the targets of programs into the webhook rules that send their requests, and no others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use serde_json::{Value, json};

use crate::model::discovery::{Discovery, Served};
use crate::model::kinds::plural;
use crate::model::policy::PolicyId;
use crate::model::program::{HookClass, Name, Target};
use crate::model::request::Operation;
use crate::model::snapshot::{Snapshot, address};

/// A webhook with more rules than this gets every resource, so that etcd can still store it.
const MAX_RULES: usize = 2000;

/// One operation on one resource. A name may be `*`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rule {
    pub class: HookClass,
    group: String,
    version: String,
    /// With its subresource after a slash.
    resource: String,
    /// Whether objects without a namespace are left out.
    namespaced: bool,
    operation: Operation,
}

#[derive(Default)]
pub struct Needed {
    pub rules: BTreeSet<Rule>,
    /// Kinds that it names and the cluster does not serve.
    pub unserved: BTreeSet<String>,
}

/// What the programs of one snapshot need.
#[derive(Default)]
pub struct Needs {
    pub all: BTreeSet<Rule>,
    by_policy: HashMap<usize, Vec<Arc<Needed>>>,
}

impl Needs {
    pub fn new(snapshot: &Snapshot, discovery: &Discovery) -> Self {
        let mut by_kind = HashMap::<&str, Vec<&Served>>::default();
        for served in &discovery.resources {
            by_kind.entry(&served.kind).or_default().push(served);
        }
        let (mut needs, mut known) = (Self::default(), BTreeMap::<_, Vec<(_, Arc<Needed>)>>::new());
        for program in snapshot.programs() {
            let (class, namespaced) = (program.class, program.namespace.is_some());
            // Most policies have the targets of the one before.
            let alike = known.entry((class, namespaced)).or_default();
            let same = alike.iter().rev().take(8).find(|(targets, _)| *targets == &program.targets);
            let needed = same.map(|(_, needed)| Arc::clone(needed)).unwrap_or_else(|| {
                let mut needed = Needed::default();
                for target in program.targets.iter() {
                    needed.add(target, class, namespaced, &by_kind);
                }
                needs.all.extend(needed.rules.iter().cloned());
                let needed = Arc::new(needed);
                alike.push((&program.targets, Arc::clone(&needed)));
                needed
            });
            needs.by_policy.entry(address(&program.policy)).or_default().push(needed);
        }
        needs
    }

    /// One for each program of a policy in the snapshot.
    pub fn of(&self, policy: &Arc<PolicyId>) -> &[Arc<Needed>] {
        self.by_policy.get(&address(policy)).map_or(&[], Vec::as_slice)
    }
}

fn spelt(name: &Name) -> &str {
    if let Name::Is(name) = name { name } else { "*" }
}

/// Whether a request can have this name. One that none can have must not spoil the registration.
fn is_possible(name: &str) -> bool {
    name.len() <= 253
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.*".contains(&byte))
}

impl Needed {
    fn add(
        &mut self,
        target: &Target,
        class: HookClass,
        namespaced: bool,
        by_kind: &HashMap<&str, Vec<&Served>>,
    ) {
        let mut add = |group: &str, parent: &str, below: &str| {
            let version = spelt(&target.version);
            let is_named = !version.is_empty() && !parent.is_empty();
            if !is_named || ![group, version, parent, below].into_iter().all(is_possible) {
                return;
            }
            let slash = if below.is_empty() { "" } else { "/" };
            let operations =
                Operation::ALL.into_iter().filter(|it| target.operations.contains(*it));
            self.rules.extend(operations.map(|operation| Rule {
                class,
                group: group.to_owned(),
                version: version.to_owned(),
                resource: format!("{parent}{slash}{below}"),
                namespaced,
                operation,
            }));
        };
        let (group, below) = (spelt(&target.group), spelt(&target.subresource));
        let Name::Is(kind) = &target.parent else {
            return add(group, spelt(&target.resource), below);
        };
        let served = by_kind.get(&**kind).into_iter().flatten();
        let served: Vec<_> = served.filter(|served| target.group.admits(&served.group)).collect();
        for served in &served {
            match target.subresource {
                // In a rule, `pods/*` is Pods too.
                Name::NotEmpty => {
                    served
                        .subresources
                        .iter()
                        .for_each(|(name, _)| add(&served.group, &served.plural, name));
                }
                _ => add(&served.group, &served.plural, below),
            }
        }
        if served.is_empty() && !kind.is_empty() && is_possible(kind) {
            // So the rule is there before the kind is, unless its plural is irregular.
            add(group, &plural(kind), below);
            self.unserved.insert(kind.to_string());
        }
    }
}

impl Rule {
    /// The rule that stands for this one in a webhook that has too many.
    pub fn widest(&self) -> Self {
        let [group, version, resource] = ["*", "*", "*/*"].map(str::to_owned);
        Self { group, version, resource, ..self.clone() }
    }

    /// The `rules` of one webhook.
    pub fn write_all(rules: &[&Self]) -> Value {
        let is_many = rules.len() > MAX_RULES;
        let mut operations = BTreeMap::<_, BTreeSet<_>>::new();
        for rule in rules.iter().map(|rule| if is_many { rule.widest() } else { (*rule).clone() }) {
            let key = (rule.group, rule.version, rule.namespaced, rule.resource);
            operations.entry(key).or_default().insert(rule.operation);
        }
        let mut resources = BTreeMap::<_, Vec<_>>::new();
        for ((group, version, namespaced, resource), operations) in &operations {
            // The API server refuses a wildcard beside a name that it covers.
            let alone = resource.contains('*').then_some(resource);
            resources
                .entry((group, version, namespaced, operations, alone))
                .or_default()
                .push(resource);
        }
        let write = |((group, version, namespaced, operations, _), resources): (
            (_, _, &bool, &BTreeSet<Operation>, _),
            _,
        )| {
            json!({
                "operations": Vec::from_iter(operations.iter().map(|operation| operation.as_str())),
                "apiGroups": [group],
                "apiVersions": [version],
                "resources": resources,
                "scope": if *namespaced { "Namespaced" } else { "*" },
            })
        };
        resources.into_iter().map(write).collect()
    }

    /// Those in a stored webhook.
    pub fn read_all(class: HookClass, webhook: &Value) -> Vec<Self> {
        let mut rules = Vec::new();
        for rule in webhook.get("rules").and_then(Value::as_array).into_iter().flatten() {
            let words = |key| {
                let list = rule.get(key).and_then(Value::as_array);
                list.into_iter().flatten().filter_map(Value::as_str)
            };
            let namespaced = match rule.get("scope").and_then(Value::as_str) {
                Some("Cluster") => continue,
                scope => scope == Some("Namespaced"),
            };
            let versions = words("apiGroups")
                .flat_map(|group| words("apiVersions").map(move |it| (group, it)));
            for ((group, version), resource) in
                versions.flat_map(|pair| words("resources").map(move |it| (pair, it)))
            {
                rules.extend(words("operations").filter_map(Operation::parse).map(|operation| {
                    let [group, version, resource] = [group, version, resource].map(str::to_owned);
                    Self { class, group, version, resource, namespaced, operation }
                }));
            }
        }
        rules
    }
}
