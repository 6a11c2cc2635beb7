//! Which rules and exceptions the records have matched. All threads note it in one table.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use foldhash::HashMap;
use serde::Serialize;
use usher_core::outcome::{Remarks, Status};
use usher_core::policy::{Policy, PolicyId};
use usher_core::policy_kind::KindRole;
use usher_core::program::Program;
use usher_engine::Evaluation;
use usher_engine::snapshot::Snapshot;

const NEVER: u8 = 0;
const SKIPPED: u8 = 1;
const MATCHED: u8 = 2;

/// By the address of a policy's id.
pub struct Coverage(HashMap<usize, Vec<Rule>>);

struct Rule {
    /// Empty for a document without named rules.
    name: String,
    /// Those of the rules that are generated from it for Pod controllers.
    aliases: Vec<String>,
    reached: AtomicU8,
}

/// The rules and exceptions that no record has matched.
#[derive(Default, Serialize)]
pub struct NeverMatched {
    pub rules: Vec<IdleRule>,
    pub exceptions: Vec<String>,
}

/// One such rule.
#[derive(Serialize)]
pub struct IdleRule {
    pub policy: String,
    pub rule: String,
    /// Whether it selected requests, and skipped them all.
    pub skipped: bool,
}

impl Rule {
    fn new(name: String) -> Self {
        Self { name, aliases: Vec::new(), reached: NEVER.into() }
    }

    fn reach(&self, level: u8) {
        // Reading first keeps the line in every core's cache.
        if self.reached.load(Ordering::Relaxed) < level {
            self.reached.fetch_max(level, Ordering::Relaxed);
        }
    }
}

/// Kyverno lists the generated rules after the one that they come from.
fn rules(names: Vec<String>) -> Vec<Rule> {
    let mut rules = Vec::<Rule>::new();
    for name in names {
        match rules.last_mut().filter(|_| name.starts_with("autogen-")) {
            Some(original) => original.aliases.push(name),
            None => rules.push(Rule::new(name)),
        }
    }
    if rules.is_empty() { vec![Rule::new(String::new())] } else { rules }
}

impl Coverage {
    pub fn new(snapshot: &Snapshot) -> Self {
        // The others are looked up or validated, and match nothing themselves.
        let can_match = |it: &&Arc<Policy>| {
            !matches!(it.kind.role, KindRole::Configuration | KindRole::Template)
                && it.id.dialect.name != "aperture"
        };
        let policies = snapshot.policies.iter().filter(can_match);
        Self(policies.map(|it| (it.id.address(), rules(it.rule_names.clone()))).collect())
    }

    fn rules_of(&self, id: &PolicyId) -> &[Rule] {
        self.0.get(&id.address()).map_or(&[], Vec::as_slice)
    }

    fn reach_all(&self, id: &PolicyId, level: u8) {
        self.rules_of(id).iter().for_each(|rule| rule.reach(level));
    }

    pub fn note(&self, evaluation: &Evaluation<'_>) {
        let outcomes = || evaluation.outcomes.iter().chain(&evaluation.deferred);
        for outcome in outcomes() {
            let Remarks { exceptions, partial_exceptions, .. } =
                outcome.remarks.copied().unwrap_or_default();
            exceptions.iter().chain(partial_exceptions).for_each(|id| self.reach_all(id, MATCHED));
            let is_idle = outcome.status == Status::Skip && exceptions.is_empty();
            let is_named = |rule: &&Rule| {
                rule.name.is_empty()
                    || rule.name == outcome.rule
                    || rule.aliases.iter().any(|alias| alias == outcome.rule)
            };
            let level = if is_idle { SKIPPED } else { MATCHED };
            self.rules_of(outcome.policy)
                .iter()
                .filter(is_named)
                .for_each(|rule| rule.reach(level));
        }
        for program in evaluation.programs.iter() {
            // Fleet's outcomes name one of the policies that it has merged.
            if program.policy.dialect.name == "fleet" {
                program.documents().for_each(|id| self.reach_all(id, MATCHED));
            }
            // The rule of a native policy's outcome is its binding.
            for binding in program.companions.iter().filter(|id| id.kind.ends_with("Binding")) {
                let own = outcomes().filter(|it| std::ptr::eq(it.policy, &*program.policy));
                for outcome in own.filter(|it| it.rule == &*binding.name) {
                    self.reach_all(
                        binding,
                        if outcome.status == Status::Skip { SKIPPED } else { MATCHED },
                    );
                }
            }
        }
    }

    /// Of a program that could not be evaluated, nothing can be said to have never matched.
    pub fn give_up_on(&self, program: &Program) {
        program.documents().for_each(|id| self.reach_all(id, MATCHED));
    }

    pub fn never_matched(&self, snapshot: &Snapshot) -> NeverMatched {
        let mut found = NeverMatched::default();
        for id in snapshot.policies.iter().map(|policy| &policy.id) {
            for rule in self.rules_of(id) {
                match rule.reached.load(Ordering::Relaxed) {
                    MATCHED => {}
                    _ if &*id.kind == "PolicyException" => found.exceptions.push(id.to_string()),
                    level => found.rules.push(IdleRule {
                        policy: id.to_string(),
                        rule: rule.name.clone(),
                        skipped: level == SKIPPED,
                    }),
                }
            }
        }
        found
    }
}
