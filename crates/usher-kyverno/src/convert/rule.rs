//! One rule: the requests that it acts on, and the policies that it is split into.

use serde_json::{Value as Json, json};
use usher_core::json::Json as Document;
use usher_core::request::{Operation, Operations};
use usher_core::spec::{Diagnostics, Field, breakage};

use super::document::{AUTOGEN, policy_name};
use super::kinds::Resource;
use super::request::Requests;
use super::selection::Resolved;
use super::{Conversion, Converted, CornerCase, Destination, Note, Options, refuse};
use crate::autogen::{self, Controller};
use crate::rule::Variant;
use crate::spec::{EffectSpec, PolicySpec, RuleSpec};

/// A rule of a parsed policy, with its kinds resolved.
pub struct Rule<'r> {
    pub document: Document<'r>,
    pub policy: &'r PolicySpec,
    pub spec: &'r RuleSpec,
    position: usize,
    pub options: &'r Options<'r>,
    /// The names of the rules for controllers, each with the keys of the template.
    pub generated: Vec<(Box<str>, &'static [&'static str])>,
    controllers: Vec<Controller>,
    pub matching: Resolved,
    pub excluding: Resolved,
    pub namespace_selector: Option<Json>,
    pub resources: Vec<Resource>,
    notes: Vec<Note>,
}

/// Which of the policies for one rule is meant.
#[derive(Clone, Copy)]
pub struct Part {
    pub enforces: bool,
    /// The position of its target, or of its entry of `verifyImages`.
    pub item: usize,
}

pub fn parse(document: Document<'_>) -> Converted<PolicySpec> {
    let diagnostics = Diagnostics::default();
    let policy = PolicySpec::parse(&Field::root(document, &diagnostics));
    match breakage(&diagnostics.into_vec()).filter(|_| policy.breakage.is_some()) {
        Some(cause) => refuse(cause, "Mend it first."),
        None => Ok(policy),
    }
}

/// Converts the rule at `position` in a ClusterPolicy or a Policy.
pub fn convert_rule(
    document: Document<'_>,
    position: usize,
    options: &Options<'_>,
) -> Converted<Conversion> {
    let policy = &parse(document)?;
    let rule = Rule::new(document, policy, position, options)?;
    let mut notes = rule.notes.clone();
    let mut documents = Vec::new();
    for part in rule.parts() {
        let acts_on = |operation| {
            rule.draft(part, Operations::ALL.filter(|it| it == operation)).map(|it| !it.is_idle())
        };
        let sent =
            rule.matching.with_operations(rule.possible_operations(), rule.usual_operations());
        let mut operations = Vec::new();
        for operation in Operation::ALL.into_iter().filter(|it| {
            sent.iter().any(|(own, wanted)| wanted.contains(*it) && own.operations().contains(*it))
        }) {
            operations.extend(acts_on(operation)?.then_some(operation));
        }
        if !operations.is_empty() {
            let operations = operations.into_iter().collect();
            let draft = rule.draft(part, operations)?;
            notes.extend(draft.shared.notes.take());
            documents.extend(rule.documents(part, operations, draft)?);
        }
    }
    if documents.is_empty() {
        return refuse(
            "the rule can never fail or change a request",
            "Keep it as it is, or delete it if that is so.",
        );
    }
    Ok(Conversion { documents, original: rule.alone(), notes })
}

/// Joins the [`Conversion::original`]s of some rules of one policy.
pub fn as_one_policy(originals: &[&Json]) -> Json {
    let lacks_controllers = |it: &&&Json| {
        it.pointer("/metadata/annotations")
            .and_then(|it| it.get(AUTOGEN))
            .is_some_and(|it| it == "none")
    };
    let mut policy = originals
        .iter()
        .min_by_key(lacks_controllers)
        .map(|it| Json::clone(it))
        .unwrap_or_default();
    if let Some(rules) = policy.pointer_mut("/spec/rules") {
        *rules = originals.iter().filter_map(|it| it.pointer("/spec/rules/0")).cloned().collect();
    }
    policy
}

impl<'r> Rule<'r> {
    pub fn new(
        document: Document<'r>,
        policy: &'r PolicySpec,
        position: usize,
        options: &'r Options<'r>,
    ) -> Converted<Self> {
        let field = format!("spec.rules[{position}]");
        let [spec] = Vec::from_iter(policy.rules.iter().filter(|it| *it.field == field))[..] else {
            return refuse("the rule both mutates and validates", "Split it into two rules.");
        };
        if let Some(cause) = &spec.breakage {
            return refuse(cause, "Mend it first, or keep it as it is.");
        } else if policy.settings.stops_at_first && policy.rules.len() > 1 {
            return refuse(
                "separate policies cannot stop at the first rule that applies, as applyRules: One does",
                "Make the rules exclude each other.",
            );
        }
        let mut controllers = autogen::controllers(policy);
        let original = Variant::new(&spec.name, spec.matching.clone(), spec.excluding.clone(), &[]);
        let variants = if autogen::is_fit(&spec.effect) {
            autogen::variants(&original, &controllers)
        } else {
            Vec::new()
        };
        controllers.retain(|_| !variants.is_empty());
        let mut notes = Vec::new();
        let mut matching =
            Resolved::new(&spec.matching, &controllers, options.definitions, &mut notes);
        let excluding =
            Resolved::new(&spec.excluding, &controllers, options.definitions, &mut Vec::new());
        let namespace_selector = matching.take_namespace_selector();
        let resources = matching.resources();
        let generated = variants.into_iter().map(|it| (it.name, it.template)).collect();
        let mut rule = Self {
            document,
            policy,
            spec,
            position,
            options,
            generated,
            controllers,
            matching,
            excluding,
            namespace_selector,
            resources,
            notes,
        };
        if ["request.roles", "request.clusterRoles"]
            .iter()
            .any(|it| rule.written().to_string().contains(it))
        {
            return refuse(
                "a policy in CEL cannot read the roles of a user",
                "Test the user's name or groups.",
            );
        }
        rule.notes.extend(rule.forced_differences());
        Ok(rule)
    }

    pub fn written(&self) -> Document<'r> {
        self.document
            .at_path(&["spec", "rules"])
            .items()
            .get(self.position)
            .copied()
            .unwrap_or_default()
    }

    /// Empty for a Policy that gets its namespace when it is applied.
    pub fn namespace(&self) -> Option<&'r str> {
        let namespace = self.document.at_path(&["metadata", "namespace"]).text();
        (self.document.at("kind").text() == "Policy").then_some(namespace)
    }

    fn mutating_rules(&self) -> Vec<&RuleSpec> {
        self.policy.rules.iter().filter(|it| matches!(it.effect, EffectSpec::Mutate(_))).collect()
    }

    fn forced_differences(&self) -> Vec<Note> {
        let spec = self.spec;
        let allows_existing = matches!(&spec.effect, EffectSpec::Validate(it) if it.allows_existing_violations && spec.preconditions.is_none());
        let compares_texts = ["AnyIn", "AllIn", "NotIn", r#""value":"{{"#]
            .iter()
            .any(|it| self.written().to_string().contains(it));
        let notes = [
            (Note::Results, true),
            (Note::ExistingViolations, allows_existing),
            (
                Note::Wildcards,
                compares_texts && !self.options.corner_cases.contains(&CornerCase::Wildcards),
            ),
            (
                Note::MutationOrder,
                matches!(spec.effect, EffectSpec::Mutate(_)) && self.mutating_rules().len() > 1,
            ),
            (Note::Generated, matches!(spec.effect, EffectSpec::Generate(_))),
            (Note::Kubernetes, self.options.destination == Destination::Kubernetes),
        ];
        notes.into_iter().filter_map(|(note, applies)| applies.then_some(note)).collect()
    }

    /// The policy with only this rule, for the same controllers, and with no excuse for existing violations.
    fn alone(&self) -> Json {
        let arena = &usher_core::json::Arena::new();
        let rule = match self.written() {
            rule if rule.get("validate").is_some() => rule.with_path(
                arena,
                &["validate", "allowExistingViolations"],
                Document::Bool(false),
            ),
            rule => rule,
        };
        let controllers = if self.controllers.is_empty() {
            "none"
        } else {
            &self.policy.settings.autogen_controllers
        };
        let alone =
            self.document.with_path(arena, &["spec", "rules"], Document::array(arena, &[rule]));
        json!(alone.with_path(
            arena,
            &["metadata", "annotations", AUTOGEN],
            Document::String(controllers)
        ))
    }

    fn possible_operations(&self) -> Operations {
        if matches!(self.spec.effect, EffectSpec::Mutate(_) | EffectSpec::VerifyImages(_)) {
            Operations::WRITES
        } else {
            Operations::ALL
        }
    }

    /// Those of a filter that names none.
    pub fn usual_operations(&self) -> Operations {
        Operations::ALL.filter(|it| {
            it != Operation::Delete || matches!(self.spec.effect, EffectSpec::Validate(_))
        })
    }

    pub fn parts(&self) -> Vec<Part> {
        let items = match &self.spec.effect {
            EffectSpec::MutateTargets(targeted) => targeted.targets.len(),
            EffectSpec::VerifyImages(_) => self.written().at("verifyImages").items().len(),
            _ => 1,
        };
        let action = &self.spec.action;
        let is_overridden =
            matches!(self.spec.effect, EffectSpec::Validate(_) | EffectSpec::VerifyImages(_))
                && action.overrides.iter().any(|it| it.enforces != action.enforces);
        let actions = Vec::from_iter(
            [action.enforces].into_iter().chain(is_overridden.then_some(!action.enforces)),
        );
        (0..items)
            .flat_map(|item| actions.iter().map(move |enforces| Part { enforces: *enforces, item }))
            .collect()
    }

    pub fn name(&self, part: Part) -> String {
        let has_others = self.policy.rules.len() > 1;
        let mutating = self.mutating_rules();
        let order = mutating
            .iter()
            .position(|it| std::ptr::eq(*it, self.spec))
            .filter(|_| mutating.len() > 1);
        let order = order
            .map(|it| format!("{:01$}", it + 1, mutating.len().to_string().len()))
            .unwrap_or_default();
        let item = if self.parts().iter().any(|it| it.item > 0) {
            (part.item + 1).to_string()
        } else {
            String::new()
        };
        let action = if part.enforces == self.spec.action.enforces {
            ""
        } else if part.enforces {
            "enforce"
        } else {
            "audit"
        };
        policy_name(&[
            self.document.at_path(&["metadata", "name"]).text(),
            &order,
            if has_others { &self.spec.name } else { "" },
            &item,
            action,
        ])
    }

    pub fn requests(&self, operations: Operations) -> Requests<'_> {
        let has_targets = matches!(self.spec.effect, EffectSpec::MutateTargets(_));
        let names = if has_targets {
            ["request.object", "request.oldObject"]
        } else {
            ["object", "oldObject"]
        };
        Requests {
            resources: &self.resources,
            operations,
            names,
            has_name: !matches!(self.spec.effect, EffectSpec::Mutate(_)),
        }
    }
}
