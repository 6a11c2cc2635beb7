//! PolicyException: requests that named rules leave alone.

use std::sync::Arc;

use usher_core::policy::PolicyId;
use usher_core::spec::Field;
use usher_core::trace::{Kind, Step};
use usher_expr::pod_security::Exclusion;

use super::expiry::Expiry;
use super::fault::{Explain, Result};
use super::lint;
use super::selection::{Candidate, any_matches};
use super::variables::Scope;
use crate::spec::{Conditions, Role, Selection};

/// A PolicyException of `kyverno.io`, compiled.
pub struct Exception {
    pub id: Arc<PolicyId>,
    /// Each policy as `name` or `namespace/name`, with patterns for its rules.
    pub rules: Vec<(Box<str>, Vec<Box<str>>)>,
    pub expiry: Expiry,
    matching: Selection,
    conditions: Conditions,
    /// With these, a `podSecurity` rule still runs and excuses only what they name.
    pub pod_security: Vec<Exclusion>,
}

impl Exception {
    pub fn compile(id: &Arc<PolicyId>, document: &Field<'_>) -> Self {
        let spec = &document.get("spec");
        spec.only(&["background", "conditions", "exceptions", "match", "podSecurity"]);
        if spec.get("background").boolean().unwrap_or(true) {
            lint::check_scanned_users(&spec.get("match"));
        }
        let rules = |item: &Field<'_>| {
            let policy =
                item.only(&["policyName", "ruleNames"]).get("policyName").required_string();
            (policy.into(), item.get("ruleNames").owned_strings())
        };
        if spec.get("exceptions").items().is_empty() {
            spec.get("exceptions").refuse("a value is required");
        }
        Self {
            id: Arc::clone(id),
            rules: spec.get("exceptions").items().iter().map(rules).collect(),
            expiry: Expiry::new(document, None),
            matching: Selection::parse(&spec.get("match"), Role::Exception),
            conditions: Conditions::parse(&spec.get("conditions")).without_empty_any(),
            pod_security: spec.get("podSecurity").items().iter().map(Exclusion::compile).collect(),
        }
    }

    pub fn names(&self, policy: &str, rule: &str) -> bool {
        self.rules.iter().any(|(name, rules)| **name == *policy && any_matches(rules, rule))
    }

    /// Whether or not it has expired. One whose conditions cannot be evaluated excuses nothing.
    pub fn applies<'a>(
        &'a self,
        candidate: &Candidate<'_, 'a>,
        scope: &Scope<'_, 'a>,
    ) -> Result<bool> {
        let trace = candidate.cx.trace;
        let mark = candidate.cx.trace.mark();
        let applies = self.matching.matches(candidate, Role::Exception)?
            && matches!(
                self.conditions.evaluate(scope, Kind::Preconditions).caught()?,
                Ok((true, _))
            );
        trace.record_parent(mark, || {
            let step = Step::new(Kind::Exception, self.expiry.title(candidate.cx, &self.id));
            step.holds(applies && !self.expiry.has_passed(candidate.cx))
        });
        Ok(applies)
    }
}
