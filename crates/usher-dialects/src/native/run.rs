//! Runs a policy once for each binding that matches and each of its parameters.

use std::sync::Arc;

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::outcome::{Action, Outcome, Reason, Status};
use usher_core::policy::PolicyId;
use usher_core::program::{Context, Evaluate, FailurePolicy};
use usher_core::request::{Operation, Request};
use usher_core::trace::{Kind, Step};
use usher_expr::cel_policy::{Annotation, Atomics, Frame, Inputs, Misconfigured, Validation};

use super::definition::{Binding, Definition};

/// The API server never asks a policy about these, so that none can lock itself in.
fn is_exempt(request: &Request<'_>) -> bool {
    match request.resource.group {
        "admissionregistration.k8s.io" => !request.resource.name.ends_with("webhookconfigurations"),
        group => matches!(group, "authentication.k8s.io" | "authorization.k8s.io"),
    }
}

/// The program of one policy with all its bindings.
pub struct Runner {
    pub id: Arc<PolicyId>,
    pub definition: Arc<Definition>,
    pub broken: Option<String>,
    /// Each with why it cannot be used, if it cannot.
    pub bindings: Vec<(Arc<Binding>, Option<String>)>,
}

impl Evaluate for Runner {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let definition = &*self.definition;
        let mutates = self.mutates();
        if is_exempt(cx.request) || mutates && cx.request.operation == Operation::Delete {
            let text = "the API server asks no such policy about this request";
            cx.trace.record(|| Step::new(Kind::Exclude, text).holds(true));
            return Ok(());
        }
        match (definition.matching.matches(cx)?, &self.broken) {
            (Ok(false), _) => return Ok(()),
            (Ok(true), None) => {}
            (Err(cause), _) => return self.misconfigured(cx, "", cause, outcomes),
            (_, Some(cause)) => return self.misconfigured(cx, "", cause, outcomes),
        }
        let mut cx = *cx;
        for (binding, broken) in &self.bindings {
            cx.trace.begin(&self.id, &binding.name);
            let params = match (binding.matching.matches(&cx)?, broken, &definition.param_kind) {
                (Ok(false), ..) => continue,
                (Err(cause), ..) => Err(Misconfigured::Binding(cause)),
                (_, Some(cause), _) => Err(Misconfigured::Binding(cause)),
                (_, _, None) => {
                    self.run(&mut cx, binding, Json::Null, outcomes)?;
                    continue;
                }
                (_, _, Some(kind)) => kind.collect(binding.param_ref.as_ref(), &cx, None)?,
            };
            match params {
                Ok(params) => params
                    .into_iter()
                    .try_for_each(|params| self.run(&mut cx, binding, params, outcomes))?,
                Err(Misconfigured::Binding(cause)) => {
                    self.misconfigured(&cx, &binding.name, cause, outcomes)?
                }
                Err(Misconfigured::Policy(cause)) => {
                    return self.misconfigured(&cx, "", cause, outcomes);
                }
            }
        }
        Ok(())
    }

    fn applies_failure_policy(&self) -> bool {
        true
    }
}

impl Runner {
    fn mutates(&self) -> bool {
        self.id.kind.starts_with("Mutating")
    }

    /// Under `Ignore` the API server drops an error without a word to the client.
    fn error<'a>(&'a self, binding: &'a str, action: Action, message: &'a str) -> Outcome<'a> {
        let action = if self.definition.failure_policy == FailurePolicy::Fail {
            action
        } else {
            Action::Audit
        };
        let reason = self.mutates().then_some(Reason { code: 403, name: "Invalid" });
        Outcome { action, message, reason, ..Outcome::new(&self.id, binding, Status::Error) }
    }

    /// This denies whatever the actions of the binding are.
    fn misconfigured<'a>(
        &'a self,
        cx: &Context<'a>,
        binding: &'a str,
        cause: &str,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let what = if binding.is_empty() { "policy" } else { "binding" };
        let error = self.error(
            binding,
            Action::Deny,
            cx.format(format_args!("failed to configure {what}: {cause}"))?,
        );
        outcomes.push(Outcome {
            reason: error.reason.map(|reason| Reason { name: "Forbidden", ..reason }),
            ..error
        });
        Ok(())
    }

    fn run<'a>(
        &'a self,
        cx: &mut Context<'a>,
        binding: &'a Binding,
        params: Json<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let definition = &*self.definition;
        let name = &*binding.name;
        let outcome =
            |status| Outcome { action: binding.action, ..Outcome::new(&self.id, name, status) };
        if !params.is_null() {
            cx.trace.record(|| Step::new(Kind::Variable, "params").value(params));
        }
        if !definition.body.conditions.is_empty() {
            let inputs = Inputs { params, hides_namespace: true, ..Inputs::of(cx) };
            let unmet = match Frame::new(cx, &definition.body.variables, inputs)
                .meets(&definition.body.conditions)?
            {
                Ok(true) => None,
                Ok(false) => {
                    Some(Outcome { message: "match conditions not met", ..outcome(Status::Skip) })
                }
                Err(cause) => Some(self.error(name, binding.action, cause)),
            };
            if unmet.is_some() {
                outcomes.extend(unmet);
                return Ok(());
            }
        }
        let first = outcomes.len();
        for mutation in &definition.body.mutations {
            let frame =
                Frame::new(cx, &definition.body.variables, Inputs { params, ..Inputs::of(cx) });
            match mutation.apply(&frame, cx.object, &[], Atomics::Refused)? {
                Ok(mutated) if mutated == cx.object => {}
                Ok(mutated) => {
                    outcomes.push(Outcome { mutated: Some(mutated), ..outcome(Status::Pass) });
                    cx.object = mutated;
                }
                Err(cause) => outcomes.push(self.error(name, Action::Deny, cause)),
            }
        }
        let frame = Frame::new(cx, &definition.body.variables, Inputs { params, ..Inputs::of(cx) });
        for failure in Validation::run_all(&definition.body.validations, &frame)? {
            let message = failure.text(&frame)?;
            outcomes.push(if failure.is_error {
                self.error(name, binding.action, message)
            } else {
                let findings = cx.arena.alloc_slice_copy(failure.finding(&frame)?.as_slice());
                Outcome { message, findings, reason: failure.reason, ..outcome(Status::Fail) }
            });
        }
        let annotations = Annotation::run_all(&definition.body.annotations, &frame)?;
        outcomes.extend(annotations.err().map(|cause| self.error(name, Action::Deny, cause)));
        if outcomes.len() == first {
            outcomes.push(outcome(Status::Pass));
        }
        if let Some(outcome) = outcomes.get_mut(first) {
            outcome.annotations = annotations.unwrap_or_default();
        }
        Ok(())
    }
}
