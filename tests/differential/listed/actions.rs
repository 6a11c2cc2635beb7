//! The listed differences of failure actions and failure policies.

use serde_json::Value;

use super::policy::items;
use super::{Listed, rewrites};
use crate::comparison::Difference;
use crate::outcome::Effect;

pub const ROWS: &[Listed] = &[
    rewrites("An audit rule in a policy with `matchConditions`", |it, suite| {
        let spec = &mut suite.documents[0]["spec"];
        let is_named =
            |rule: &&Value| it.upstream_says(&format!("{}: ", rule["name"].as_str().unwrap()));
        let [own, upstream] = it.effects().map(|effect| effect == Effect::Denied);
        if upstream && !own && it.rules().iter().filter(is_named).any(|rule| audits(it, rule)) {
            // A denial for a violation would remain.
            spec["failurePolicy"] = "Ignore".into();
        } else if own && !upstream && spec["applyRules"] == "One" && audits(it, &it.rules()[0]) {
            spec.as_object_mut().unwrap().shift_remove("applyRules");
        }
    }),
    rewrites("A rule error under `Ignore`", |it, suite| {
        let mutations = it.rules().iter().filter(|rule| rule.get("mutate").is_some());
        let has_erred = it.usher_says("fail") || it.upstream_says("fail");
        if it.ignores_errors() && mutations.count() > 1 && has_erred {
            suite.documents[0]["spec"]["failurePolicy"] = "Fail".into();
        }
    }),
    rewrites(
        "An expression error in a ValidatingPolicy with `failurePolicy: Ignore`",
        |it, suite| {
            let is_validating = it.is_of("kyverno-cel") && it.has("validations");
            let has_warned = it.usher_did_nothing() && !it.usher.message().is_empty();
            if is_validating && it.ignores_errors() && has_warned && it.upstream_says("error") {
                suite.documents[0]["spec"]["failurePolicy"] = "Fail".into();
            }
        },
    ),
];

/// Whether `rule` validates, and only audits in the namespace of the request.
fn audits(difference: &Difference, rule: &Value) -> bool {
    let spec = &difference.suite.policy()["spec"];
    let Some(validation) = rule.get("validate") else { return false };
    let actions = [
        overriding(&validation["failureActionOverrides"]),
        validation.get("failureAction"),
        overriding(&spec["validationFailureActionOverrides"]),
        spec.get("validationFailureAction"),
    ];
    actions.into_iter().flatten().next().is_none_or(|action| action == "Audit")
}

/// The action of the first override for the namespace of the request.
fn overriding(overrides: &Value) -> Option<&Value> {
    items(overrides).iter().find(|it| it["namespaces"][0] != "other").map(|it| &it["action"])
}
