//! Warns, when an exception is applied, of what keeps it from counting.

use std::sync::Arc;

use jiff::Timestamp;
use usher_core::policy::Policy;
use usher_core::policy_kind::KindRole;
use usher_core::spec::{Field, Severity, did_you_mean};
use usher_expr::wildcard;

use crate::cel::CelException;
use crate::exception::Exception;

/// `stored` are the documents in force.
pub fn check(exception: &Policy, stored: &[Arc<Policy>], document: &Field<'_>) {
    let spec = document.get("spec");
    let policies = || stored.iter().filter(|it| it.kind.role == KindRole::Policy);
    let hint = |name: &str, known: Vec<&str>| match policies().find(|it| *it.id.name == *name) {
        Some(namesake) => format!("; this exception does not count for {}", namesake.id),
        None => did_you_mean(name, known),
    };
    if let Some(end) = exception.expires.and_then(|it| Timestamp::try_from(it).ok())
        && end <= Timestamp::now()
    {
        spec.report(Severity::Warning, format!("it excuses nothing, since it lapsed at {end:.0}"));
    }
    if let Some(compiled) = exception.body::<CelException>() {
        for ((kind, name), field) in compiled.policies.iter().zip(spec.get("policyRefs").items()) {
            let of_kind = || policies().filter(|it| it.id.kind == *kind).map(|it| &*it.id.name);
            if of_kind().all(|known| known != &**name) {
                field.report(
                    Severity::Warning,
                    format!("there is no {kind} {name}{}", hint(name, of_kind().collect())),
                );
            }
        }
    }
    let Some(compiled) = exception.body::<Exception>() else { return };
    for ((name, rules), field) in compiled.rules.iter().zip(spec.get("exceptions").items()) {
        let with_rules = || policies().filter(|it| !it.rule_names.is_empty());
        let Some(policy) = with_rules().find(|it| *it.id.profile.key() == **name) else {
            let kind = if name.contains('/') { "Policy" } else { "ClusterPolicy" };
            let known = with_rules().filter(|it| it.id.namespace.is_empty()).map(|it| &*it.id.name);
            let message = format!("there is no {kind} {name}{}", hint(name, known.collect()));
            field.get("policyName").report(Severity::Warning, message);
            continue;
        };
        let known = || policy.rule_names.iter().map(String::as_str);
        for rule in rules.iter().filter(|rule| !known().any(|it| wildcard::matches(rule, it))) {
            let message =
                format!("{} has no rule {rule}{}", policy.id, did_you_mean(rule, known()));
            field.get("ruleNames").report(Severity::Warning, message);
        }
    }
}
