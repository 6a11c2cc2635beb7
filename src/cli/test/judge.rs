//! Holds what a suite expects against what the engine did.
//!
//! A case fails if its result differs, or if it names a policy or a rule that does not exist. A
//! resource that the rule does not match satisfies `pass` and `skip`, and nothing else. Of a CEL
//! policy it satisfies `pass` only if the policy leaves some resources out on purpose.

use std::sync::Arc;

use serde::Serialize;
use usher_core::json::{Arena, Json};
use usher_core::lookup::NOT_CHECKED;
use usher_core::outcome::{Outcome, Status};
use usher_core::spec::{Diagnostic, Severity, UNSUPPORTED, nearest};

use super::suite::Expectation;
use super::written::compare;
use crate::cli::simulation::{Admission, Policies, Source};

/// Kyverno cuts the names of the rules that it generates to this length.
const MAX_RULE_NAME: usize = 63;

/// Whether a case has had the result that it expects.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Grade {
    Passed,
    Failed,
    Skipped,
}

/// The grade of a case, and the reason for it.
#[derive(Clone)]
pub struct Judgement {
    pub grade: Grade,
    /// The result of the rule, `unmatched`, or nothing where it was not run.
    pub found: &'static str,
    /// Why the case failed or was skipped.
    pub reason: String,
    /// What the rule said.
    pub message: String,
    pub diff: String,
}

impl Judgement {
    pub fn new(grade: Grade, reason: impl Into<String>) -> Self {
        Self {
            grade,
            found: "",
            reason: reason.into(),
            message: String::new(),
            diff: String::new(),
        }
    }

    pub fn failed(reason: impl Into<String>) -> Self {
        Self::new(Grade::Failed, reason)
    }

    /// What the rule said here, with the grade that a comparison of its objects gave.
    pub fn graded(self, comparison: Self) -> Self {
        Self { found: self.found, message: self.message, ..comparison }
    }

    /// Whether this comparison found an object that is not as the suite has it. With `result: fail`,
    /// that is how a suite says that a resource is not to be patched so.
    pub fn is_difference(&self) -> bool {
        !self.diff.is_empty()
    }

    /// A skip, if `message` says that a feature is missing.
    pub fn unsupported(message: &str) -> Option<Self> {
        let feature = message.split_once(UNSUPPORTED)?.1.split([';', '\n']).next()?;
        Some(Self::new(Grade::Skipped, format!("{UNSUPPORTED}{feature}")))
    }
}

/// The rule that an entry of `results` names.
pub struct Target<'t> {
    source: &'t Source<'t>,
    /// Empty for every rule.
    rule: &'t str,
    has_rules: bool,
    /// Whether `pass` needs the policy to match the resource.
    must_match: bool,
}

/// Whether `name` is `rule`, or a rule that was generated from it.
fn stems_from(name: &str, rule: &str) -> bool {
    ["", "autogen-", "autogen-cronjob-"].iter().filter_map(|prefix| name.strip_prefix(prefix)).any(
        |rest| {
            rest == rule
                || name.len() == MAX_RULE_NAME && rest.len() < name.len() && rule.starts_with(rest)
        },
    )
}

/// Whether `source` is a CEL policy that leaves out no resource of the kinds that it names. If such
/// a policy does not match, its `resourceRules` are wrong, or the suite is.
fn must_match(policies: &Policies<'_>, source: &Source<'_>) -> bool {
    let id = &source.policy.id;
    let constraints = source.json.at_path(&["spec", "matchConstraints"]);
    let binding_kind = format!("{}Binding", id.kind);
    let is_narrow_binding = |other: &Source<'_>| {
        let spec = other.json.at("spec");
        *other.policy.id.kind == *binding_kind
            && *spec.at("policyName").text() == *id.name
            && narrows(spec.at("matchResources"))
    };
    !constraints.is_null()
        && !narrows(constraints)
        && !policies.sources.iter().any(is_narrow_binding)
}

/// Whether these `matchConstraints` or `matchResources` have a selector, an exclusion or names.
fn narrows(matching: Json<'_>) -> bool {
    let selects = |selector: Json<'_>| {
        !selector.at("matchLabels").members().is_empty()
            || !selector.at("matchExpressions").items().is_empty()
    };
    let has_names = |rule: &Json<'_>| !rule.at("resourceNames").items().is_empty();
    selects(matching.at("namespaceSelector"))
        || selects(matching.at("objectSelector"))
        || !matching.at("excludeResourceRules").items().is_empty()
        || matching.at("resourceRules").items().iter().any(has_names)
}

impl<'t> Target<'t> {
    /// The error is the judgement of every case of an entry that cannot be run.
    pub fn find(policies: &'t Policies<'t>, wanted: &Expectation<'t>) -> Result<Self, Judgement> {
        let (namespace, name) = wanted.policy.split_once('/').unwrap_or(("", wanted.policy));
        let candidates = policies.sources.iter().filter(|source| {
            !["Exception", "Binding"].iter().any(|end| source.policy.id.kind.ends_with(end))
        });
        let named = candidates.clone().filter(|source| *source.policy.id.name == *name);
        let Some(source) = named.min_by_key(|source| {
            (
                *source.policy.id.namespace != *namespace,
                !source.policy.id.kind.ends_with(wanted.policy_kind),
            )
        }) else {
            let names = candidates.map(|source| &*source.policy.id.name);
            return Err(Judgement::failed(format!(
                "the suite has no such policy{}",
                hint(name, names)
            )));
        };
        let rules = source.policy.rule_names.clone();
        // A kind of policy without rules has one result, whatever a suite calls it.
        let target = Self {
            source,
            has_rules: !rules.is_empty(),
            must_match: must_match(policies, source),
            rule: if rules.is_empty() { "" } else { wanted.rule },
        };
        let mut broken =
            source.policy.diagnostics.iter().filter(|found| target.is_broken_by(found));
        if let Some(skipped) =
            broken.clone().find_map(|found| Judgement::unsupported(&found.message))
        {
            return Err(skipped);
        }
        if let Some(mistake) = broken.next().filter(|_| wanted.result != "error") {
            let place = source.policy.place_of(mistake).unwrap_or_default();
            return Err(Judgement::failed(format!(
                "the policy does not compile: {place}: {mistake}"
            )));
        }
        if !target.rule.is_empty() && !rules.iter().any(|rule| stems_from(rule, target.rule)) {
            let hint = hint(target.rule, rules.iter().map(String::as_str));
            return Err(Judgement::failed(format!("the policy has no such rule{hint}")));
        }
        Ok(target)
    }

    pub fn policy_name(&self) -> &'t str {
        &self.source.policy.id.name
    }

    /// A mistake in another rule leaves this one running.
    fn is_broken_by(&self, found: &Diagnostic) -> bool {
        let index = found.path.strip_prefix("spec.rules[").and_then(|rest| rest.split_once(']'));
        let rules = self.source.json.at_path(&["spec", "rules"]).items();
        let rule = index.and_then(|(index, _)| rules.get(index.parse::<usize>().ok()?));
        let is_own =
            |rule: &Json<'_>| self.rule.is_empty() || stems_from(self.rule, rule.at("name").text());
        found.severity == Severity::Broken && rule.is_none_or(is_own)
    }

    fn owns(&self, outcome: &Outcome<'_>) -> bool {
        std::ptr::eq(outcome.policy, Arc::as_ptr(&self.source.policy.id))
    }

    fn names(&self, outcome: &Outcome<'_>) -> bool {
        self.owns(outcome)
            && (self.rule.is_empty()
                || outcome.rule.is_empty()
                || stems_from(outcome.rule, self.rule))
    }

    /// The objects that the rule generates or changes for one trigger.
    pub fn written<'a>(&self, admission: &Admission<'a>) -> Vec<Json<'a>> {
        let named = admission.background.outcomes.iter().filter(|outcome| self.names(outcome));
        named.flat_map(|outcome| outcome.writes).map(|write| write.after).collect()
    }

    /// Whether the entry's resources are the objects that the rule changes, and not its triggers.
    pub fn has_targets(&self) -> bool {
        let rules = self.source.json.at_path(&["spec", "rules"]).items().iter();
        let mut own =
            rules.filter(|rule| self.rule.is_empty() || rule.at("name").text() == self.rule);
        own.any(|rule| !rule.at_path(&["mutate", "targets"]).items().is_empty())
            || !self.source.json.at_path(&["spec", "targetMatchConstraints"]).members().is_empty()
    }

    fn result_of(&self, outcome: &Outcome<'_>) -> &'static str {
        if outcome.status == Status::Fail && !self.source.is_scored() {
            "warn"
        } else {
            outcome.status.as_str()
        }
    }

    /// `patched` are the objects of the entry's `patchedResources`.
    pub fn judge<'a>(
        &self,
        arena: &'a Arena,
        expected: &str,
        admission: &Admission<'a>,
        patched: Option<&[Json<'a>]>,
    ) -> anyhow::Result<Judgement> {
        let mutations = &admission.mutation.outcomes;
        let later = admission
            .validation
            .outcomes
            .iter()
            .chain(&admission.background.outcomes)
            .chain(&admission.cleanup.outcomes);
        let named = mutations.iter().chain(later).filter(|outcome| self.names(outcome));
        let telling = if self.has_rules {
            named.min_by_key(|outcome| self.result_of(outcome) == expected)
        } else {
            named.min_by_key(|outcome| {
                [Status::Fail, Status::Error, Status::Pass]
                    .iter()
                    .position(|status| *status == outcome.status)
                    .unwrap_or(usize::MAX)
            })
        };
        let found = telling.map_or("unmatched", |outcome| self.result_of(outcome));
        let mut judgement = match (telling, patched) {
            (None, _) if !matches!(expected, "pass" | "skip") => Judgement::failed(format!(
                "expected {expected}, but the rule does not match the resource"
            )),
            (None, _) if expected == "pass" && self.must_match => {
                Judgement::failed("expected pass, but the policy does not match the resource")
            }
            (Some(_), Some(patched)) if expected == "fail" && matches!(found, "pass" | "skip") => {
                let redactor = &admission.background.redactor;
                let object = self.object_after(admission);
                compare(arena, redactor, object, patched, "patched")?
                    .filter(Judgement::is_difference)
                    .map_or_else(
                        || Judgement::failed(format!("expected fail, found {found}")),
                        |_| Judgement::new(Grade::Passed, ""),
                    )
            }
            (Some(_), _) if found != expected => {
                Judgement::failed(format!("expected {expected}, found {found}"))
            }
            (_, Some(patched)) => {
                let redactor = &admission.background.redactor;
                match compare(arena, redactor, self.object_after(admission), patched, "patched")? {
                    Some(judgement) => judgement,
                    // One name may stand for several resources, of which the rule is for one.
                    None if telling.is_none() => Judgement::new(Grade::Passed, ""),
                    None => Judgement::failed(
                        "patchedResources has no object of this kind, namespace and name",
                    ),
                }
            }
            (_, None) => Judgement::new(Grade::Passed, ""),
        };
        // A mutation that usher cannot make may be why the result differs.
        let errors = mutations.iter().filter(|outcome| outcome.status == Status::Error);
        if judgement.grade == Grade::Failed
            && let Some(skipped) =
                errors.filter_map(|error| Judgement::unsupported(error.message)).next()
        {
            return Ok(skipped);
        }
        // So may an image that was not read, in the rule itself or in a mutation before it.
        let mut all = mutations.iter().chain(telling);
        if let Some(unread) =
            all.find(|it| it.status == Status::Error && it.message.contains(NOT_CHECKED))
            && (judgement.grade == Grade::Failed || self.names(unread))
        {
            let skipped = Judgement::new(Grade::Skipped, format!("an image {NOT_CHECKED}registry"));
            return Ok(Judgement { message: unread.message.to_owned(), ..skipped });
        }
        judgement.found = found;
        if let Some(outcome) = telling {
            let lines = [outcome.message].into_iter().chain(outcome.findings.iter().copied());
            judgement.message = lines.collect::<Vec<_>>().join("\n");
        }
        Ok(judgement)
    }

    /// The object once this policy has run, which later policies may still change.
    fn object_after<'a>(&self, admission: &Admission<'a>) -> Json<'a> {
        let outcomes = &admission.mutation.outcomes;
        // Images are pinned last, by a rule whose result is among the validations.
        let validations = &admission.validation.outcomes;
        if !admission.mutated.is_null()
            && validations.iter().any(|it| self.names(it))
            && !outcomes.iter().any(|it| self.names(it))
        {
            return admission.mutated;
        }
        let end = outcomes
            .iter()
            .rposition(|outcome| self.owns(outcome))
            .map_or(outcomes.len(), |last| last + 1);
        let changed = outcomes.iter().take(end).filter_map(|outcome| outcome.mutated).next_back();
        changed.unwrap_or(admission.mutation.request.subject())
    }
}

fn hint<'n>(typed: &str, names: impl IntoIterator<Item = &'n str>) -> String {
    nearest(typed, names).map(|name| format!("; did you mean {name}?")).unwrap_or_default()
}
