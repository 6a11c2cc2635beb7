//! Which branches of the policies the requests have reached, as their traces tell.

use std::hash::{DefaultHasher, Hash, Hasher};

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use serde_json::Value;
use usher_core::outcome::Status;
use usher_core::policy::{Policy, PolicyId};
use usher_core::policy_kind::KindRole;
use usher_core::text::{one_line, shorten};
use usher_core::trace::{Kind, Step};
use usher_engine::Evaluation;

/// A rule or a condition that has not gone each way.
#[derive(Serialize)]
pub struct Unreached {
    /// `old` or `new` in a comparison.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub side: &'static str,
    pub policy: String,
    pub rule: String,
    /// Empty for the rule as a whole.
    pub branch: String,
    /// Such as `never false`.
    pub missing: &'static str,
}

impl std::fmt::Display for Unreached {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { side, policy, rule, branch, missing } = self;
        let parts =
            [policy, rule, branch].into_iter().filter(|it| !it.is_empty()).map(String::as_str);
        let side = if side.is_empty() { String::new() } else { format!("the {side} ") };
        write!(f, "{missing}, in {side}{}", Vec::from_iter(parts).join(": "))
    }
}

/// The name of the rule that a rule for controllers was generated from.
pub fn rule_name(name: &str) -> &str {
    name.strip_prefix("autogen-").map_or(name, |it| it.strip_prefix("cronjob-").unwrap_or(it))
}

/// What all requests so far have done.
#[derive(Default)]
pub struct Coverage {
    seen: HashSet<u64>,
    /// Each with whether it has been false, and whether true.
    conditions: Vec<(Unreached, [bool; 2])>,
    positions: HashMap<u64, usize>,
    /// Those that are asked about, by their keys.
    rules: HashMap<u64, Unreached>,
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The same for each controller and each item of a list.
fn general(step: &Step) -> String {
    let text = step.text.replace("spec.jobTemplate.", "").replace("spec.template.", "");
    if matches!(step.kind, Kind::Field | Kind::Anchor | Kind::Element) {
        text.replace(|c: char| c.is_ascii_digit(), "")
    } else {
        text
    }
}

/// Values of one class are likely to take a policy the same way.
fn class(value: Option<&Value>) -> usize {
    match value {
        None => 0,
        Some(Value::Null) => 1,
        Some(Value::Bool(value)) => 2 + usize::from(*value),
        Some(Value::String(text)) => 4 + usize::from(text.is_empty()),
        Some(Value::Number(_) | Value::Object(_)) => 6,
        Some(Value::Array(items)) => 7 + items.len().min(2),
    }
}

/// One rule of one side.
#[derive(Clone, Copy)]
struct Rule<'r> {
    side: &'static str,
    policy: &'r PolicyId,
    name: &'r str,
}

impl Rule<'_> {
    fn key(self) -> u64 {
        hash((self.side, self.policy.key(), self.name))
    }

    fn branch(self, branch: String) -> Unreached {
        Unreached {
            side: self.side,
            policy: self.policy.to_string(),
            rule: self.name.to_owned(),
            branch,
            missing: "",
        }
    }
}

impl Coverage {
    /// How many different things have happened. It grows with each request that does something new.
    pub fn size(&self) -> usize {
        self.seen.len()
    }

    pub fn note(&mut self, event: impl Hash) {
        self.seen.insert(hash(event));
    }

    pub fn add(&mut self, side: &'static str, evaluation: &Evaluation<'_>) {
        for section in &evaluation.traces.sections {
            let rule = Rule { side, policy: &section.policy, name: rule_name(&section.rule) };
            section.steps.iter().for_each(|step| self.add_step(rule, rule.key(), step));
        }
        for outcome in &evaluation.outcomes {
            let rule = Rule { side, policy: outcome.policy, name: rule_name(outcome.rule) }.key();
            let acts = outcome.status == Status::Fail
                || outcome.mutated.is_some()
                || !outcome.writes.is_empty();
            self.note((rule, outcome.status as u8, acts, outcome.findings.len().min(2)));
            self.note((
                rule,
                acts || evaluation.phase.as_str() == "cleanup" && outcome.status == Status::Pass,
            ));
        }
    }

    fn add_step(&mut self, rule: Rule<'_>, rule_key: u64, step: &Step) {
        let text = general(step);
        let place = hash((rule_key, step.kind as u8, &text));
        self.note((
            place,
            step.holds,
            step.error.is_some(),
            step.unevaluated,
            class(step.value.as_ref()),
            class(step.found.as_ref()),
        ));
        let is_condition = matches!(
            step.kind,
            Kind::Condition | Kind::Exception | Kind::Exclude | Kind::Validation
        );
        if let Some(holds) = step.holds.filter(|_| is_condition && !text.is_empty()) {
            let position = *self.positions.entry(place).or_insert_with(|| {
                self.conditions
                    .push((rule.branch(shorten(&one_line(&text), 120).into_owned()), [false; 2]));
                self.conditions.len() - 1
            });
            self.conditions
                .get_mut(position)
                .and_then(|(_, ways)| ways.get_mut(usize::from(holds)))
                .into_iter()
                .for_each(|it| *it = true);
        }
        step.steps.iter().for_each(|part| self.add_step(rule, rule_key, part));
    }

    /// Has [`Self::unreached`] tell of `policy`, if it has results of its own.
    pub fn expect(&mut self, side: &'static str, policy: &Policy) {
        let own = policy.rule_names.iter().map(String::as_str).filter(|it| rule_name(it) == *it);
        for name in own
            .chain(policy.rule_names.is_empty().then_some(""))
            .filter(|_| policy.kind.role == KindRole::Policy)
        {
            let rule = Rule { side, policy: &policy.id, name };
            self.rules.entry(rule.key()).or_insert_with(|| rule.branch(String::new()));
        }
    }

    /// By side, policy and rule.
    pub fn unreached(self) -> Vec<Unreached> {
        let expected =
            HashSet::from_iter(self.rules.values().map(|it| (it.side, it.policy.clone())));
        let mut all = Vec::new();
        for (key, rule) in self.rules {
            let missing = match [false, true].map(|acts| self.seen.contains(&hash((key, acts)))) {
                [false, false] => "never matched",
                [true, false] => "never failed or changed anything",
                _ => continue,
            };
            all.push(Unreached { missing, ..rule });
        }
        for (branch, [was_false, was_true]) in self.conditions {
            if was_false != was_true && expected.contains(&(branch.side, branch.policy.clone())) {
                all.push(Unreached {
                    missing: if was_true { "never false" } else { "never true" },
                    ..branch
                });
            }
        }
        all.sort_by_cached_key(|it| {
            (it.side, it.policy.clone(), it.rule.clone(), it.branch.clone())
        });
        all
    }
}
