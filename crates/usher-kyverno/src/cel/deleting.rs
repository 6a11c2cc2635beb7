//! DeletingPolicy and its namespaced kind.

use usher_core::outcome::Status;
use usher_core::program::{Context, Name, Phase, Target};
use usher_core::spec::{Field, Severity};
use usher_expr::cel_policy::{Body, Frame, Inputs, Matching, Reader, Style};

use super::CelPolicy;
use super::run::{NO_ALLOWANCES, Runner};
use crate::cleanup::{Deletion, Judge, Syntax, Verdict, WILDCARD};
use crate::fault::Result;

impl CelPolicy {
    pub(super) fn compile_deleting(document: &Field<'_>, spec: &Field<'_>) -> Self {
        spec.only(&[
            "conditions",
            "deletionPropagationPolicy",
            "matchConstraints",
            "schedule",
            "variables",
        ]);
        let constraints = spec.get("matchConstraints");
        let has_rules = !constraints.get("resourceRules").items().is_empty();
        if !has_rules {
            constraints
                .report(Severity::Warning, "the policy deletes nothing without resourceRules");
        }
        let matching = Matching::read_for_stored(&constraints);
        let (named, wild): (Vec<_>, Vec<_>) =
            matching.resources().partition(|names| !names.contains(&"*"));
        if !wild.is_empty() {
            constraints.get("resourceRules").report(Severity::Warning, WILDCARD);
        }
        let target = |[group, version, resource]: [&str; 3]| Target {
            resource: Name::new(resource),
            version: Name::new(version),
            ..Target::writes(group, "*")
        };
        let named = named.into_iter().map(target).collect();
        let mut reader = Reader::new(Style::Kyverno, false);
        let body = Body::read(&mut reader, spec);
        let body = Body { conditions: reader.conditions(&spec.get("conditions")), ..body };
        let variants = Vec::from_iter(has_rules.then_some((matching, &[][..])));
        let policy = Self::after_admission(Phase::Cleanup, variants, body);
        Self {
            deletion: Some(Deletion::parse(document, Syntax::Extended, policy.targets(), named)),
            ..policy
        }
    }
}

impl Judge for Runner {
    fn deletion(&self) -> Option<&Deletion> {
        self.policy.deletion.as_ref()
    }

    /// Any exception that applies keeps the object, and so does one that cannot be evaluated.
    fn verdict<'a>(&'a self, cx: &Context<'a>) -> Result<Verdict<'a>> {
        if self.select(cx)?.is_none() {
            return Ok(Verdict::Unselected);
        }
        self.with_inputs(cx, |inputs| {
            let body = &self.policy.body;
            let inputs = Inputs { own_namespace: cx.object, exceptions: NO_ALLOWANCES, ..inputs };
            let frame = Frame::new(cx, &body.variables, inputs);
            for exception in &self.exceptions {
                let applies = exception.applies(&frame)?;
                if applies.map_err(|cause| format!("{}: {cause}", exception.id))? {
                    return Ok(Verdict::Excepted(exception.lift(cx, Status::Skip)?));
                }
            }
            Ok(Verdict::ConditionsHold(frame.meets(&body.conditions)?.map_err(str::to_owned)?))
        })
    }
}
