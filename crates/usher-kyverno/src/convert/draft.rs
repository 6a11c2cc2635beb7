//! The conditions and the effect of one policy that comes of a rule.

use serde_json::{Value as Json, json};
use usher_core::program::FailurePolicy;
use usher_core::request::{Operation, Operations};

use super::cel::{Cel, EMPTY_LIST, FALSE, TRUE, literal};
use super::cel_rule::CelRule;
use super::request::Requests;
use super::rule::{Part, Rule};
use super::scope::{Scope, Shared};
use super::selection::{namespace_object, selects};
use super::validate::Validation;
use super::value::Value;
use super::wildcard::any_pattern_matches;
use super::{BY_HAND, Converted, Destination, exception, mutate, refuse};
use crate::spec::{CheckSpec, EffectSpec};

/// What a policy does where it applies.
pub enum Effect {
    Validations(Vec<Validation>),
    Mutations(Vec<Cel>),
    Generation(Vec<Cel>),
}

/// A policy for some operations, before it is written out.
pub struct Draft {
    pub shared: Shared,
    pub conditions: Vec<(String, Value)>,
    pub kind: &'static str,
    pub effect: Effect,
    /// The fields of the `spec` that only its kind has.
    pub fields: Json,
}

impl Draft {
    pub fn is_idle(&self) -> bool {
        self.conditions.iter().any(|(_, it)| it.get.is(false))
            || match &self.effect {
                Effect::Validations(all) => all.iter().all(|it| it.holds.is(true)),
                Effect::Mutations(all) => all.iter().all(|it| *it == EMPTY_LIST),
                Effect::Generation(_) => false,
            }
    }
}

impl Rule<'_> {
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

    pub fn draft(&self, part: Part, operations: Operations) -> Converted<Draft> {
        let shared = Shared {
            corner_cases: self.options.corner_cases,
            is_for_api_server: self.options.destination == Destination::Kubernetes,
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
                let properties = self.spec.properties.0.iter().map(|(key, it)| {
                    scope.text(it).map(|it| {
                        (
                            key.to_string(),
                            if it.get.text().is_some() {
                                it.get
                            } else {
                                super::cel::call("string", [it.get])
                            },
                        )
                    })
                });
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
                let place = if requests.have_controllers() {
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
                } else {
                    mutate::root(subject.clone(), &self.resources, literal(""))
                };
                // An API server would run a policy again after its own change, and so append twice.
                let reinvocation = if shared.is_for_api_server { "Never" } else { "IfNeeded" };
                (
                    "MutatingPolicy",
                    Effect::Mutations(scope.mutations(mutation, &place)?),
                    json!({"reinvocationPolicy": reinvocation}),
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
}
