//! Writes a draft out as a policy of Kyverno's, or as one of the API server's with its binding.

use serde_json::{Value as Json, json};
use usher_core::request::Operations;

use super::cel::{Cel, EMPTY_LIST, TRUE, name};
use super::conditions::both;
use super::document::{API_VERSION, joined, metadata, policy_name, without_empty};
use super::draft::{Draft, Effect};
use super::rule::{Part, Rule};
use super::validate::Validation;
use super::value::Value;
use super::{Converted, CornerCase, Destination, mutate, refuse, validate};
use crate::spec::EffectSpec;

const NATIVE: &str = "admissionregistration.k8s.io";

impl Rule<'_> {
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

    pub fn documents(
        &self,
        part: Part,
        operations: Operations,
        draft: Draft,
    ) -> Converted<Vec<Json>> {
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
        if self.namespace() == Some("") {
            return refuse(
                "a binding must name the namespace, and the Policy has none",
                "Give it its namespace.",
            );
        } else if let Some(function) = ["distinct", "flatten", "reverse", "sort"]
            .iter()
            .find(|it| expressions.to_string().contains(&format!(".{it}()")))
        {
            return refuse(
                format!("it needs {function}, which Kubernetes 1.34 does not have"),
                "Convert this rule without --to kubernetes.",
            );
        }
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
