//! A policy and a binding, read and compiled.

use usher_core::outcome::Action;
use usher_core::program::{FailurePolicy, Phase, Reinvocation};
use usher_core::spec::Field;
use usher_expr::cel_policy::{Body, Matching, ParamKind, ParamRef, Reader, Style, read_actions};

/// A ValidatingAdmissionPolicy or a MutatingAdmissionPolicy.
pub struct Definition {
    /// Whether scans run it also without a binding.
    pub asks_for_reports: bool,
    pub matching: Matching,
    pub failure_policy: FailurePolicy,
    pub reinvocation: Reinvocation,
    pub param_kind: Option<ParamKind>,
    pub body: Body,
}

impl Definition {
    pub fn read(spec: &Field<'_>, phase: Phase) -> Self {
        let own = match phase {
            Phase::Validate | Phase::Background | Phase::Cleanup => {
                ["validations", "auditAnnotations"]
            }
            Phase::Mutate => ["mutations", "reinvocationPolicy"],
        };
        spec.only(
            &[
                &["matchConstraints", "failurePolicy", "paramKind", "matchConditions", "variables"],
                &own[..],
            ]
            .concat(),
        );
        let param_kind = ParamKind::read(&spec.get("paramKind"));
        let mut reader = Reader::new(
            Style::Kubernetes { has_params: param_kind.is_some() },
            phase == Phase::Mutate,
        );
        let body = Body::read(&mut reader, spec);
        let definition = Self {
            asks_for_reports: false,
            matching: Matching::read_constraints(&spec.get("matchConstraints")),
            failure_policy: FailurePolicy::read(spec),
            reinvocation: Reinvocation::read(spec, phase),
            param_kind,
            body,
        };
        if definition.body.does_nothing() {
            spec.get(own[0]).refuse("a value is required");
        }
        definition
    }
}

/// Puts the policy that it names into effect, for some requests and with some parameters.
pub struct Binding {
    pub name: Box<str>,
    pub policy: Box<str>,
    pub matching: Matching,
    pub param_ref: Option<ParamRef>,
    /// The strongest of its actions.
    pub action: Action,
}

/// What a test gives a policy that has no binding.
impl Default for Binding {
    fn default() -> Self {
        Self {
            name: Box::default(),
            policy: Box::default(),
            matching: Matching::default(),
            param_ref: None,
            action: Action::Deny,
        }
    }
}

impl Binding {
    pub fn read(name: &str, spec: &Field<'_>, phase: Phase) -> Self {
        let actions = (phase == Phase::Validate).then_some("validationActions");
        spec.only(&[&["policyName", "matchResources", "paramRef"], actions.as_slice()].concat());
        let action = actions.and_then(|key| {
            read_actions(&spec.get(key)).or_else(|| {
                spec.get(key).refuse("at least one validation action is required");
                None
            })
        });
        Self {
            name: name.into(),
            policy: spec.get("policyName").required_string().into(),
            matching: Matching::read(&spec.get("matchResources")),
            param_ref: ParamRef::read(&spec.get("paramRef")),
            action: action.unwrap_or(Action::Deny),
        }
    }
}
