//! The PolicyException of `policies.kyverno.io`.

use std::sync::Arc;

use usher_core::budget::Halt;
use usher_core::outcome::Status;
use usher_core::policy::PolicyId;
use usher_core::program::Context;
use usher_core::spec::Field;
use usher_core::trace::{Kind, Step};
use usher_expr::cel_policy::{Expression, Frame, Reader, Style};

use crate::expiry::Expiry;
use crate::judged::Judged;

/// A PolicyException of `policies.kyverno.io`, compiled.
pub struct CelException {
    pub id: Arc<PolicyId>,
    /// The kind and the name of each.
    pub policies: Vec<(Box<str>, Box<str>)>,
    conditions: Vec<Expression>,
    /// With any of these, the policy still runs and reads them from `exceptions`.
    pub images: Vec<Box<str>>,
    pub values: Vec<Box<str>>,
    pub expiry: Expiry,
    pub result: Status,
}

impl CelException {
    pub fn compile(id: &Arc<PolicyId>, document: &Field<'_>) -> Self {
        let spec = &document.get("spec");
        spec.only(&[
            "allowedValues",
            "evaluationMode",
            "expiresAt",
            "images",
            "matchConditions",
            "policyRefs",
            "properties",
            "reportResult",
        ]);
        let reference = |item: &Field<'_>| {
            (
                item.only(&["kind", "name"]).get("kind").required_string().into(),
                item.get("name").required_string().into(),
            )
        };
        if spec.get("policyRefs").items().is_empty() {
            spec.get("policyRefs").refuse("must specify at least one policy ref");
        }
        let expires = spec.get("expiresAt").string().and_then(|text| {
            let parsed = text.parse::<jiff::Timestamp>().inspect_err(|_| {
                spec.get("expiresAt").fail("expected a time such as 2030-01-31T00:00:00Z")
            });
            parsed.ok()
        });
        Self {
            id: Arc::clone(id),
            policies: spec.get("policyRefs").items().iter().map(reference).collect(),
            conditions: Reader::new(Style::Kyverno, false).conditions(&spec.get("matchConditions")),
            images: spec.get("images").owned_strings(),
            values: spec.get("allowedValues").owned_strings(),
            expiry: Expiry::new(document, expires),
            result: spec
                .get("reportResult")
                .one_of(&[("skip", Status::Skip), ("pass", Status::Pass)])
                .unwrap_or(Status::Skip),
        }
    }

    /// Whether it holds for the request of `frame`. The inner error is that of a condition.
    pub fn applies<'a>(&'a self, frame: &Frame<'_, 'a>) -> Result<Result<bool, &'a str>, Halt> {
        let cx = frame.cx;
        let mark = cx.trace.mark();
        let has_passed = self.expiry.has_passed(cx);
        let applies = if has_passed { Ok(false) } else { frame.meets(&self.conditions)? };
        cx.trace.record_parent(mark, || {
            Step::new(Kind::Exception, self.expiry.title(cx, &self.id)).holds(applies == Ok(true))
        });
        Ok(applies)
    }

    /// Whether it would hold, had it not expired.
    pub fn has_lapsed_for<'a>(&'a self, frame: &Frame<'_, 'a>) -> Result<bool, Halt> {
        let mark = frame.cx.trace.mark();
        let has_lapsed =
            self.expiry.has_passed(frame.cx) && frame.meets(&self.conditions)? == Ok(true);
        frame.cx.trace.retract(mark);
        Ok(has_lapsed)
    }

    /// The result of a policy that it lifts.
    pub fn lift<'a>(&'a self, cx: &Context<'a>, status: Status) -> Result<Judged<'a>, Halt> {
        let verb = if status == Status::Pass { "passed" } else { "skipped" };
        let PolicyId { namespace, name, .. } = &*self.id;
        let message =
            cx.format(format_args!("rule is {verb} due to policy exception: {namespace}/{name}"))?;
        Ok(Judged::new(status, message).lifted_by(cx, [&*self.id].into_iter()))
    }

    pub fn names(&self, policy: &PolicyId) -> bool {
        self.policies.iter().any(|(kind, name)| *kind == policy.kind && *name == policy.name)
    }
}
