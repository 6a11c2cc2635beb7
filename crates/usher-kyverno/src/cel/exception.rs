//! The PolicyException of `policies.kyverno.io`.

use std::sync::Arc;
use std::time::SystemTime;

use usher_core::outcome::Status;
use usher_core::policy::PolicyId;
use usher_core::spec::Field;
use usher_expr::cel_policy::{Expression, Reader, Style};

/// A PolicyException of `policies.kyverno.io`, compiled.
pub struct CelException {
    pub id: Arc<PolicyId>,
    /// The kind and the name of each.
    policies: Vec<(Box<str>, Box<str>)>,
    pub conditions: Vec<Expression>,
    /// With any of these, the policy still runs and reads them from `exceptions`.
    pub images: Vec<Box<str>>,
    pub values: Vec<Box<str>>,
    pub expires: Option<SystemTime>,
    pub result: Status,
}

impl CelException {
    pub fn compile(id: &Arc<PolicyId>, spec: &Field<'_>) -> Self {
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
            parsed.ok().map(SystemTime::from)
        });
        Self {
            id: Arc::clone(id),
            policies: spec.get("policyRefs").items().iter().map(reference).collect(),
            conditions: Reader::new(Style::Kyverno, false).conditions(&spec.get("matchConditions")),
            images: spec.get("images").owned_strings(),
            values: spec.get("allowedValues").owned_strings(),
            expires,
            result: spec
                .get("reportResult")
                .one_of(&[("skip", Status::Skip), ("pass", Status::Pass)])
                .unwrap_or(Status::Skip),
        }
    }

    pub fn names(&self, policy: &PolicyId) -> bool {
        self.policies.iter().any(|(kind, name)| *kind == policy.kind && *name == policy.name)
    }
}
