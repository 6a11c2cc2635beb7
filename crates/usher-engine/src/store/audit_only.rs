//! The break-glass switch: the policies that one ConfigMap names only warn, and fail open.

use std::sync::Arc;

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::lookup::Lookup;
use usher_core::outcome::{Action, Outcome};
use usher_core::policy::{Policy, PolicyId};
use usher_core::program::{Context, Evaluate, FailurePolicy, Program};

pub const ALL: &str = "*";

/// The entries of `data.policies`, which commas or white space separate.
pub fn audit_only_entries(config_map: Json<'_>) -> Vec<String> {
    let text = config_map.at_path(&["data", "policies"]).text();
    let entries = text.split(|c: char| c == ',' || c.is_whitespace());
    entries.filter(|entry| !entry.is_empty()).map(str::to_owned).collect()
}

/// Whether one of the `entries` of the break-glass switch names this policy.
pub fn is_audit_only(id: &PolicyId, entries: &[String]) -> bool {
    let name = (&*id.namespace, &*id.name);
    entries.iter().any(|entry| entry == ALL || entry.split_once('/').unwrap_or(("", entry)) == name)
}

/// `programs` are those of one dialect's `policies`. Where it has `merged` those of a namespace,
/// naming one of them names all.
pub fn apply(
    mut programs: Vec<Program>,
    policies: &[Arc<Policy>],
    merged: bool,
    entries: &[String],
) -> Vec<Program> {
    if entries.is_empty() {
        return programs;
    }
    let named = policies.iter().filter(|policy| merged && is_audit_only(&policy.id, entries));
    let namespaces: foldhash::HashSet<_> = named.map(|policy| &policy.id.namespace).collect();
    // A label that passed unchecked would take effect once the switch is off, so its check must be named.
    let by_name = Vec::from_iter(entries.iter().filter(|entry| *entry != ALL).cloned());
    let is_named = |program: &mut Program| {
        let checks_label = program.class.own.is_some_and(|own| own.changed_label.is_some());
        is_audit_only(&program.policy, if checks_label { &by_name } else { entries })
            || namespaces.contains(&program.policy.namespace)
    };
    let audited = programs.extract_if(.., is_named).map(|mut program| {
        program.class.failure_policy = FailurePolicy::Ignore;
        program.action = program.action.min(Action::Warn);
        Program { evaluator: Box::new(Audited(program.evaluator)), ..program }
    });
    let audited: Vec<_> = audited.collect();
    programs.extend(audited);
    programs
}

struct Audited(Box<dyn Evaluate>);

impl Evaluate for Audited {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let mut found = Vec::new();
        let ended = self.0.evaluate(cx, &mut found);
        for outcome in found {
            let is_quiet = outcome.action == Action::Audit && outcome.mutated.is_none();
            outcomes.push(if is_quiet { outcome } else { cx.withhold(outcome)? });
        }
        ended
    }

    fn warm_up(&self, lookup: &dyn Lookup) -> Result<(), Halt> {
        self.0.warm_up(lookup)
    }

    fn runs_last(&self) -> bool {
        self.0.runs_last()
    }
}
