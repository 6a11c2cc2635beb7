//! One rule: the requests that it acts on, its conditions, and the policies that come of it.

use serde_json::{Value as Json, json};
use usher_core::json::Json as Document;
use usher_core::program::FailurePolicy;
use usher_core::request::{Operation, Operations};
use usher_core::spec::{Diagnostics, Field, breakage};

use super::cel::{Cel, EMPTY_LIST, FALSE, TRUE, literal, name};
use super::cel_rule::CelRule;
use super::conditions::both;
use super::document::{API_VERSION, AUTOGEN, joined, metadata, policy_name, without_empty};
use super::kinds::Resource;
use super::request::Requests;
use super::scope::{Scope, Shared};
use super::selection::{Resolved, namespace_object, selects};
use super::validate::Validation;
use super::value::Value;
use super::wildcard::any_pattern_matches;
use super::{
    BY_HAND, Conversion, Converted, CornerCase, Destination, Note, Options, exception, mutate,
    refuse, validate,
};
use crate::autogen::{self, Controller};
use crate::rule::Variant;
use crate::spec::{CheckSpec, EffectSpec, PolicySpec, RuleSpec};

const NATIVE: &str = "admissionregistration.k8s.io";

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
    matching: Resolved,
    excluding: Resolved,
    namespace_selector: Option<Json>,
    pub resources: Vec<Resource>,
    notes: Vec<Note>,
}

/// Which of the policies for one rule is meant.
#[derive(Clone, Copy)]
struct Part {
    enforces: bool,
    /// The position of its target, or of its entry of `verifyImages`.
    item: usize,
}

/// What a policy does where it applies.
enum Effect {
    Validations(Vec<Validation>),
    Mutations(Vec<Cel>),
    Generation(Vec<Cel>),
}

/// A policy for some operations, before it is written out.
struct Draft {
    shared: Shared,
    conditions: Vec<(String, Value)>,
    kind: &'static str,
    effect: Effect,
    /// The fields of the `spec` that only its kind has.
    fields: Json,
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
            "Delete it, or mend it first.",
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

impl Draft {
    fn is_idle(&self) -> bool {
        self.conditions.iter().any(|(_, it)| it.get.is(false))
            || match &self.effect {
                Effect::Validations(all) => all.iter().all(|it| it.holds.is(true)),
                Effect::Mutations(all) => all.iter().all(|it| *it == EMPTY_LIST),
                Effect::Generation(_) => false,
            }
    }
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

    fn written(&self) -> Document<'r> {
        self.document
            .at_path(&["spec", "rules"])
            .items()
            .get(self.position)
            .copied()
            .unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&'r str> {
        let namespace =
            self.document.at_path(&["metadata", "namespace"]).as_str().unwrap_or("default");
        (self.document.at("kind").text() == "Policy").then_some(namespace)
    }

    fn mutating_rules(&self) -> Vec<&RuleSpec> {
        self.policy.rules.iter().filter(|it| matches!(it.effect, EffectSpec::Mutate(_))).collect()
    }

    fn forced_differences(&self) -> Vec<Note> {
        let spec = self.spec;
        let allows_existing = matches!(&spec.effect, EffectSpec::Validate(it) if it.allows_existing_violations && spec.preconditions.is_none());
        let has_sets =
            ["AnyIn", "AllIn", "NotIn"].iter().any(|it| self.written().to_string().contains(it));
        let notes = [
            (Note::Results, true),
            (Note::ExistingViolations, allows_existing),
            (
                Note::Wildcards,
                has_sets && !self.options.corner_cases.contains(&CornerCase::Wildcards),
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
    fn usual_operations(&self) -> Operations {
        Operations::ALL.filter(|it| {
            it != Operation::Delete || matches!(self.spec.effect, EffectSpec::Validate(_))
        })
    }

    fn parts(&self) -> Vec<Part> {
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

    fn name(&self, part: Part) -> String {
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

    /// Whether the request's namespace has the action of `part`.
    fn has_action(&self, part: Part, requests: &Requests<'_>) -> Cel {
        let action = &self.spec.action;
        let labels = namespace_object(requests).path(&["metadata", "labels"]);
        action.overrides.iter().rev().fold(
            literal(action.enforces == part.enforces),
            |otherwise, it| {
                let is_named = literal(it.namespaces.is_empty())
                    | any_pattern_matches(&it.namespaces, &requests.namespace().or(literal("")));
                super::cel::choose(
                    is_named & it.selector.as_ref().map_or(TRUE, |it| selects(it, &labels)),
                    literal(it.enforces == part.enforces),
                    otherwise,
                )
            },
        )
    }

    fn draft(&self, part: Part, operations: Operations) -> Converted<Draft> {
        let shared = Shared {
            corner_cases: self.options.corner_cases,
            ignores_errors: self.policy.settings.failure_policy == FailurePolicy::Ignore,
            namespace: self.namespace().map(str::to_owned),
            reserved: CelRule::variable_names(self.written()),
            ..Shared::default()
        };
        let requests = &self.requests(operations);
        let scope = &requests.scope(&shared).with_entries(&self.spec.context);
        let subject = &requests.subject(&shared);
        let is_native = self.options.destination == Destination::Kubernetes;
        let of_webhook = self
            .document
            .at_path(&["spec", "webhookConfiguration", "matchConditions"])
            .items()
            .iter();
        let mut conditions = Vec::from_iter(of_webhook.map(|it| {
            (
                it.at("name").text().to_owned(),
                Value::flag(Cel::Written(it.at("expression").text().trim().to_owned())),
            )
        }));
        let own = [
            ("matched", Value::flag(self.matching.beyond_rules(requests, subject)?)),
            ("not-excluded", Value::flag(!self.excluding.holds(requests, subject)?)),
            (
                if part.enforces { "enforced" } else { "audited" },
                Value::flag(if self.parts().len() > 1 {
                    self.has_action(part, requests)
                } else {
                    TRUE
                }),
            ),
            (
                "not-excepted",
                Value::flag(!if is_native {
                    exception::any_applies(self, requests, &shared)?
                } else {
                    FALSE
                }),
            ),
            (
                "preconditions",
                self.spec
                    .preconditions
                    .as_ref()
                    .map_or(Ok(Value::flag(TRUE)), |it| scope.conditions(it))?,
            ),
        ];
        conditions.extend(own.map(|(name, condition)| (name.to_owned(), condition)));
        let in_cel = CelRule { scope, requests, rule: self.written() };
        conditions.extend(in_cel.preconditions()?);
        let (kind, effect, fields) = self.effect(part, scope, &in_cel, subject)?;
        Ok(Draft { shared, conditions, kind, effect, fields })
    }

    fn effect(
        &self,
        part: Part,
        scope: &Scope<'_>,
        in_cel: &CelRule<'_>,
        subject: &Value,
    ) -> Converted<(&'static str, Effect, Json)> {
        let (requests, shared, definitions) =
            (in_cel.requests, scope.shared, self.options.definitions);
        let settings = &self.policy.settings;
        let switch = |is_on: bool| json!({"enabled": is_on});
        let missing = || refuse("the rule does nothing", BY_HAND);
        Ok(match &self.spec.effect {
            EffectSpec::Validate(validate) => {
                let is_deleted = Operation::ALL
                    .iter()
                    .all(|it| *it == Operation::Delete || !requests.operations.contains(*it));
                let object = Some(requests.view(shared, "pod", subject)).filter(|_| !is_deleted);
                let validations = match (&validate.check, &object) {
                    (CheckSpec::Cel(_), _) => in_cel.validations()?,
                    (CheckSpec::PodSecurity(_), Some(object)) => {
                        let keys = self
                            .resources
                            .first()
                            .and_then(|it| usher_expr::pod_controller::pod_path(&it.kind))
                            .unwrap_or_default();
                        scope.pod_security(
                            self.written().at_path(&["validate", "podSecurity"]),
                            &object.path(keys),
                        )?
                    }
                    (check, _) => scope.validations(check, &validate.message, object.as_ref())?,
                };
                let properties = self
                    .spec
                    .properties
                    .0
                    .iter()
                    .map(|(key, it)| Ok((key.to_string(), scope.text(it)?.get)));
                let annotations =
                    [in_cel.annotations()?, properties.collect::<Converted<_>>()?].concat();
                let annotations = Json::from_iter(
                    annotations
                        .iter()
                        .map(|(key, it)| json!({"key": key, "valueExpression": it.wrapped()})),
                );
                (
                    "ValidatingPolicy",
                    Effect::Validations(validations),
                    json!({"auditAnnotations": annotations}),
                )
            }
            EffectSpec::Mutate(mutation) => {
                let place = match requests.have_controllers() {
                    true => {
                        let path = requests.by_template(|keys| {
                            literal(String::from_iter(keys.iter().map(|key| format!("/{key}"))))
                        });
                        let pod = requests.template_value(shared, "pod", subject);
                        let metadata = requests.view(shared, "pod", subject).field("metadata");
                        mutate::root(
                            pod.with_members([("metadata", metadata)]),
                            &self.resources,
                            shared.variable("podPath", path),
                        )
                    }
                    false => mutate::root(subject.clone(), &self.resources, literal("")),
                };
                (
                    "MutatingPolicy",
                    Effect::Mutations(scope.mutations(mutation, &place)?),
                    json!({"reinvocationPolicy": "IfNeeded"}),
                )
            }
            EffectSpec::MutateTargets(targeted) => {
                let Some(target) = targeted.targets.get(part.item) else { return missing() };
                let (constraints, mutations) =
                    scope.targeted(target, &targeted.mutation, definitions)?;
                let fields = json!({"evaluation": {"mutateExisting": switch(true)}, "targetMatchConstraints": constraints});
                ("MutatingPolicy", Effect::Mutations(mutations), fields)
            }
            EffectSpec::Generate(generation) => {
                let switches = [
                    ("synchronize", generation.synchronize),
                    (
                        "generateExisting",
                        generation.for_existing.unwrap_or(settings.generates_for_existing),
                    ),
                    ("orphanDownstreamOnPolicyDelete", generation.orphans),
                ];
                let evaluation = Json::from_iter(
                    switches
                        .into_iter()
                        .filter(|(_, is_on)| *is_on)
                        .map(|(key, _)| (key, switch(true))),
                );
                let fields = json!({"evaluation": evaluation, "useServerSideApply": settings.uses_server_side_apply.then_some(true)});
                (
                    "GeneratingPolicy",
                    Effect::Generation(scope.generation(generation, definitions)?),
                    fields,
                )
            }
            EffectSpec::VerifyImages(images) => {
                let Some((entry, check)) = self
                    .written()
                    .at("verifyImages")
                    .items()
                    .iter()
                    .zip(&images.checks)
                    .nth(part.item)
                else {
                    return missing();
                };
                let (fields, validations) =
                    scope.verification(*entry, check, &images.extractors, subject)?;
                ("ImageValidatingPolicy", Effect::Validations(validations), fields)
            }
            EffectSpec::Missing => return missing(),
        })
    }

    /// The fields of a `spec` that hold the expressions of `draft`.
    fn expressions(draft: &Draft) -> Json {
        let shared = &draft.shared;
        let mut conditions = Vec::new();
        let mut applies = Value::flag(TRUE);
        for (name, condition) in draft.conditions.iter().filter(|(_, it)| !it.get.is(true)) {
            match shared.as_match_condition(&condition.get).filter(|_| {
                condition.defined.is(true)
                    || applies.get.is(true) && !shared.spells(CornerCase::Errors)
            }) {
                Some(it) => conditions
                    .push(json!({"name": policy_name(&[name]), "expression": it.wrapped()})),
                None => applies = both(applies, condition.clone()),
            }
        }
        let is_defined =
            shared.failing_on_errors(Value::flag(TRUE).defined_if(applies.defined.clone()));
        if !applies.get.is(true) {
            let may_fail =
                matches!(applies.get, Cel::Written(_)) && shared.spells(CornerCase::Errors);
            applies.get = shared.variable("applies", shared.with_named_lists(applies.get.clone()));
            applies = applies.defined_if(if may_fail { name("variables") } else { TRUE });
        }
        let text = |expression: Cel| shared.with_named_lists(expression).wrapped();
        let body = match &draft.effect {
            Effect::Validations(all) => {
                let validation = |it: &Validation| {
                    let message = it.message.text().map_or_else(
                        || json!({"messageExpression": it.message.wrapped()}),
                        |it| json!({"message": it}),
                    );
                    joined([
                        json!({"expression": text(is_defined.clone() & validate::guarded(&applies, it.holds.clone()))}),
                        message,
                        without_empty(it.others.clone()),
                    ])
                };
                json!({"validations": Json::from_iter(all.iter().filter(|it| !it.holds.is(true)).map(validation))})
            }
            Effect::Mutations(all) => {
                let all = if shared.spells(CornerCase::SharedVariables) {
                    vec![super::cel::concatenation(all.clone())]
                } else {
                    all.clone()
                };
                let mutation = |it: &Cel| json!({"patchType": "JSONPatch", "jsonPatch": {"expression": text(mutate::guarded(&applies, it.clone()))}});
                json!({"mutations": Json::from_iter(all.iter().filter(|it| **it != EMPTY_LIST).map(mutation))})
            }
            Effect::Generation(all) => {
                let generate =
                    |it: &Cel| json!({"expression": text(validate::guarded(&applies, it.clone()))});
                json!({"generate": Json::from_iter(all.iter().map(generate))})
            }
        };
        let variables = shared.used_variables(&json!([body, draft.fields]));
        joined([json!({"matchConditions": conditions, "variables": variables}), body])
    }

    fn documents(&self, part: Part, operations: Operations, draft: Draft) -> Converted<Vec<Json>> {
        let settings = &self.policy.settings;
        let name = &self.name(part);
        let constraints = joined([
            self.matching.constraints(operations, self.usual_operations()),
            json!({"namespaceSelector": self.namespace_selector}),
        ]);
        let audits =
            if settings.emits_warnings { json!(["Audit", "Warn"]) } else { json!(["Audit"]) };
        let validates = matches!(draft.effect, Effect::Validations(_));
        let actions = json!({"validationActions": validates.then(|| if part.enforces { json!(["Deny"]) } else { audits })});
        let admits = !matches!(draft.effect, Effect::Generation(_));
        let failure_policy =
            json!({"failurePolicy": (admits && draft.shared.ignores_errors).then_some("Ignore")});
        let expressions = Self::expressions(&draft);
        if self.options.destination == Destination::Kyverno {
            let switches = [
                ("admission", settings.admission),
                ("background", settings.background || !validates),
            ];
            let switches = Json::from_iter(
                switches
                    .into_iter()
                    .filter(|(_, is_on)| !is_on)
                    .map(|(key, _)| (key, json!({"enabled": false}))),
            );
            let skips_own = json!({"skipBackgroundRequests": (!self.spec.skips_background_requests && !validates).then_some(false)});
            let evaluation = json!({"evaluation": joined([switches, skips_own, draft.fields.get("evaluation").cloned().unwrap_or_default()])});
            let timeout = json!({"webhookConfiguration": settings.timeout_seconds.map(|it| json!({"timeoutSeconds": it}))});
            // Kyverno would extend a policy that is only for Pods to their controllers.
            let is_for_pods = constraints.pointer("/resourceRules/0/resources")
                == Some(&json!(["pods"]))
                && constraints.pointer("/resourceRules/1").is_none();
            let autogen = json!({"autogen": (is_for_pods && admits).then(|| json!({"podControllers": {"controllers": []}}))});
            let spec = joined([
                actions,
                autogen,
                failure_policy,
                evaluation.clone(),
                timeout,
                json!({"matchConstraints": constraints}),
                draft.fields,
                evaluation,
                expressions,
            ]);
            let kind = format!(
                "{}{}",
                if self.namespace().is_some() { "Namespaced" } else { "" },
                draft.kind
            );
            return Ok(vec![
                json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata(self.document, name, self.namespace()), "spec": spec}),
            ]);
        }
        let (kind, version) = match &self.spec.effect {
            EffectSpec::Validate(_) if settings.admission => ("ValidatingAdmissionPolicy", "v1"),
            EffectSpec::Mutate(_) if settings.admission && !settings.audits_mutations => {
                ("MutatingAdmissionPolicy", "v1beta1")
            }
            _ => {
                return refuse(
                    "the API server only validates and mutates the object of a request",
                    "Convert this rule without --to kubernetes.",
                );
            }
        };
        let api_version = format!("{NATIVE}/{version}");
        let name = &policy_name(&[self.namespace().unwrap_or_default(), name]);
        let metadata = metadata(self.document, name, None);
        let spec = joined([
            json!({"failurePolicy": "Fail"}),
            without_empty(failure_policy),
            json!({"matchConstraints": constraints}),
            draft.fields,
            expressions,
        ]);
        let own = self.namespace().map(
            |it| json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": it}}}),
        );
        let binding =
            joined([json!({"policyName": name}), actions, json!({"matchResources": own})]);
        Ok(vec![
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}),
            json!({"apiVersion": api_version, "kind": format!("{kind}Binding"), "metadata": {"name": name}, "spec": binding}),
        ])
    }
}
