//! Turns the targets of programs into the rules that send their requests, and no others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use usher_core::discovery::{Discovery, Served};
use usher_core::kinds::{is_never_sent, plural};
use usher_core::policy::PolicyId;
use usher_core::program::{HookClass, Name, Narrowing, Program, Target};
use usher_core::request::Operation;
use usher_engine::snapshot::Snapshot;

use super::rules::{MAX_RULES, Rule, RuleTarget, Write};

type ByKind<'d> = HashMap<&'d str, Vec<&'d Served>>;

/// What the targets of one program come to.
#[derive(Default)]
struct Resolved {
    rules: BTreeSet<Rule>,
    /// Kinds that it names and the cluster does not serve.
    unserved: BTreeSet<String>,
}

/// The webhook rules that the programs of one policy need.
#[derive(Default)]
pub struct PolicyRules {
    resolved: Vec<Arc<Resolved>>,
    namespaces: Vec<Rule>,
}

/// The webhook rules that the programs of one snapshot need.
#[derive(Default)]
pub struct RequiredRules {
    pub all: BTreeSet<Rule>,
    /// Those that send the writes of policies.
    pub of_policy_check: Vec<Rule>,
    by_policy: HashMap<usize, PolicyRules>,
    /// What the guards of all policies of a class have in common.
    pub narrowings: BTreeMap<HookClass, Option<Narrowing>>,
    /// The timeouts that the policies of each class ask for. Absent for one that names none.
    pub timeouts: BTreeMap<HookClass, BTreeSet<Option<u8>>>,
}

impl RequiredRules {
    pub fn new(snapshot: &Snapshot, discovery: &Discovery) -> Self {
        let mut by_kind = ByKind::default();
        for served in &discovery.resources {
            by_kind.entry(&served.kind).or_default().push(served);
        }
        let mut required = Self::default();
        let mut known = BTreeMap::<_, Vec<(_, Arc<Resolved>)>>::new();
        for program in snapshot.programs().iter().filter(|it| it.class.phase.is_of_admission()) {
            required.timeouts.entry(program.class).or_default().insert(program.timeout_seconds);
            // The check of a policy can do without what the policies do not see.
            if !program.is_policy_check() {
                let own = program.guard.as_ref().and_then(|guard| guard.narrowing());
                let common =
                    required.narrowings.entry(program.class).or_insert_with(|| own.cloned());
                *common = common.take().zip(own).and_then(|(common, own)| common.shared(own));
            }
            // Most policies have the targets of one shortly before.
            let alike = known.entry((program.class, program.namespace.is_some())).or_default();
            let same = alike.iter().rev().take(8).find(|(targets, _)| *targets == &program.targets);
            let resolved = same.map(|(_, resolved)| Arc::clone(resolved)).unwrap_or_else(|| {
                let resolved = Arc::new(Resolved::new(program, &by_kind));
                required.all.extend(resolved.rules.iter().cloned());
                alike.push((&program.targets, Arc::clone(&resolved)));
                resolved
            });
            if program.is_policy_check() {
                required.of_policy_check.extend(resolved.rules.iter().cloned());
            }
            let needed = required.by_policy.entry(program.policy.address()).or_default();
            let is_selected = program.class.namespaced && !resolved.rules.is_empty();
            if let Some(namespace) = program.namespace.as_ref().filter(|_| is_selected) {
                let rule = Rule {
                    class: program.class,
                    target: RuleTarget::Namespace(namespace.to_string()),
                };
                required.all.insert(rule.clone());
                needed.namespaces.push(rule);
            }
            needed.resolved.push(resolved);
        }
        required
    }

    /// Absent for a policy of the snapshot that has no program.
    pub fn of(&self, policy: &Arc<PolicyId>) -> Option<&PolicyRules> {
        self.by_policy.get(&policy.address())
    }
}

impl PolicyRules {
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.resolved.iter().flat_map(|resolved| &resolved.rules).chain(&self.namespaces)
    }

    pub fn unserved(&self) -> BTreeSet<&str> {
        self.resolved.iter().flat_map(|resolved| &resolved.unserved).map(String::as_str).collect()
    }
}

/// Whether a request can have this name. One that none can have must not spoil the registration.
fn is_possible(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-.*".contains(&byte);
    name.len() <= 253 && name.bytes().all(is_plain)
}

impl Resolved {
    fn new(program: &Program, by_kind: &ByKind<'_>) -> Self {
        let mut resolved = Self::default();
        program.targets.iter().for_each(|target| resolved.add(program, target, by_kind));
        if resolved.rules.len() > MAX_RULES {
            resolved.rules = resolved.rules.iter().map(Rule::widest).collect();
        }
        resolved
    }

    fn add(&mut self, program: &Program, target: &Target, by_kind: &ByKind<'_>) {
        let mut add = |group: &str, parent: &str, below: &str| {
            let version = target.version.spelt();
            let is_named = !version.is_empty() && !parent.is_empty();
            if !is_named
                || ![group, version, parent, below].into_iter().all(is_possible)
                || is_never_sent(group, parent)
            {
                return;
            }
            let slash = if below.is_empty() { "" } else { "/" };
            let operations =
                Operation::ALL.into_iter().filter(|it| target.operations.contains(*it));
            self.rules.extend(operations.map(|operation| {
                let write = Write {
                    group: group.to_owned(),
                    version: version.to_owned(),
                    namespaced: program.namespace.is_some(),
                    resource: format!("{parent}{slash}{below}"),
                    operation,
                };
                Rule { class: program.class, target: RuleTarget::Write(write) }
            }));
        };
        let group = target.group.spelt();
        let below = target.subresource.spelt();
        let Name::Is(kind) = &target.parent else {
            return add(group, target.resource.spelt(), below);
        };
        let served = by_kind.get(&**kind).into_iter().flatten();
        let served: Vec<_> = served.filter(|served| target.group.admits(&served.group)).collect();
        for Served { group, plural, subresources, .. } in &served {
            match target.subresource {
                // In a rule, `pods/*` is Pods too.
                Name::NotEmpty => {
                    subresources.iter().for_each(|(name, _)| add(group, plural, name))
                }
                _ => add(group, plural, below),
            }
        }
        if served.is_empty() && !kind.is_empty() && is_possible(kind) {
            // So the rule is there before the kind is, unless its plural is irregular.
            add(group, &plural(kind), below);
            self.unserved.insert(kind.to_string());
        }
    }
}
