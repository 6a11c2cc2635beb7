//! What is refused or warned of when a policy is applied.

use serde_json::{Value, json};

use super::{policy, serve};
use crate::cli::yaml;
use crate::support::review::{Answer, Review};

#[derive(Debug)]
enum Expected {
    Silent,
    Warned(&'static str),
    Refused(&'static str),
}
use Expected::{Refused, Silent, Warned};

#[track_caller]
fn check(answer: &Answer, expected: &Expected, case: &str) {
    let holds = match expected {
        Silent => answer.allowed() && answer.warnings().is_empty(),
        Warned(text) => answer.allowed() && answer.warnings().concat().contains(text),
        Refused(text) => !answer.allowed() && answer.message().contains(text),
    };
    assert!(holds, "{case}: expected {expected:?}, found {}", answer.0);
}

fn with_spec(mut policy: Value, spec: &str) -> Value {
    json_patch::merge(&mut policy["spec"], &yaml(spec));
    policy
}

/// Fields of the spec, the rule, and the answer.
#[rustfmt::skip]
const RULES: &[(&str, &str, Expected)] = &[
    ("background: null", "{match: {any: [{resources: {kinds: [Pod]}, roles: [a]}]}, validate: {deny: {}}}", Refused("match.any[0].roles: invalid variable used")),
    ("background: true", "{exclude: {subjects: [{kind: User, name: a}]}, validate: {deny: {}}}", Refused("exclude.subjects: invalid variable used")),
    ("background: false", "{exclude: {subjects: [{kind: User, name: a}]}, validate: {deny: {}}}", Silent),
    ("background: true", "validate: {message: '{{ request.userInfo.username }}', deny: {}}", Refused("variable {{request.userInfo.username}} is not allowed")),
    ("background: true", "validate: {message: '{{ to_upper(serviceAccountName) }}', deny: {}}", Refused("is not allowed")),
    ("background: true", "validate: {message: '{{ request.object.spec.serviceAccountName }} {{ request.object.request.roles }}', deny: {}}", Silent),
    ("background: true", "mutate: {patchStrategicMerge: {a: '{{ request.roles }}'}}", Warned("variable {{request.roles}} is not allowed")),
    ("background: true", "{match: {resources: {kinds: ['*/status']}}, validate: {deny: {}}}", Refused("background scan enabled with subresource */status")),
    ("background: true", "{match: {resources: {kinds: [Scale]}}, validate: {deny: {}}}", Refused("background scan enabled with subresource Scale")),
    ("background: false", "{match: {resources: {kinds: [Scale]}}, validate: {deny: {}}}", Warned("Scale matches no subresource")),
    ("{}", "{celPreconditions: [{name: a, expression: 'true'}], validate: {deny: {}}}", Refused("celPrecondition can only be used with validate.cel")),
    ("{}", "{celPreconditions: [{name: a, expression: 'true'}], mutate: {patchStrategicMerge: {a: b}}}", Refused("celPrecondition can only be used with validate.cel")),
    ("{}", "{celPreconditions: [{name: a, expression: 'true'}], validate: {cel: {expressions: [{expression: 'true'}]}}}", Silent),
    ("{}", "validate: {cel: {expressions: [{expression: 'object.replicas > 1'}]}}", Warned("undefined field 'replicas'; | object.replicas > 1;")),
    ("{}", "validate: {deny: {conditions: [{key: a, operator: NotIn, value: [a]}]}}", Warned("Operator NotIn has been deprecated")),
    ("{}", "validate: {deny: {conditions: [{key: a, operator: Is, value: a}]}}", Refused("entered value of `operator` is invalid; expected one of Equal, ")),
    ("{}", "validate: {message: '{{ target.kind }}', deny: {}}", Refused("the variable target is not defined here")),
    ("generateExistingOnPolicyUpdate: false", "validate: {deny: {}}", Refused("spec.generateExistingOnPolicyUpdate: remove the deprecated field")),
    ("{failurePolicy: Fail, webhookConfiguration: {failurePolicy: Ignore}}", "validate: {deny: {}}", Refused("spec.failurePolicy: remove the deprecated field")),
    ("{failurePolicy: Fail, webhookConfiguration: {timeoutSeconds: 5}}", "validate: {deny: {}}", Silent),
];

#[tokio::test]
async fn a_rule_is_held_against_the_settings_of_its_policy() {
    let usher = serve(&[]).await;
    for (spec, rule, expected) in RULES {
        let review = Review::create(with_spec(policy("p", rule), spec));
        check(&usher.validate(&review).await, expected, rule);
    }
}

#[tokio::test]
async fn an_exception_for_scans_cannot_name_users() {
    let usher = serve(&[]).await;
    for (background, expected) in [
        (Value::Null, Refused("spec.match.any[0].subjects: invalid variable used")),
        (json!(false), Silent),
    ] {
        let mut exception = yaml(
            "{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {name: e, namespace: a},
              spec: {exceptions: [{policyName: p, ruleNames: [r]}],
                     match: {any: [{resources: {kinds: [Pod]}, subjects: [{kind: User, name: u}]}]}}}",
        );
        exception["spec"]["background"] = background;
        check(&usher.validate(&Review::create(exception)).await, &expected, "an exception");
    }
}

#[tokio::test]
async fn a_document_of_the_cel_kinds_must_say_what_it_is_for() {
    let usher = serve(&[]).await;
    for (kind, text) in [
        ("PolicyException", "spec.policyRefs: must specify at least one policy ref"),
        (
            "ValidatingPolicy",
            "spec.matchConstraints: a matchConstraints with at least one resource rule is required",
        ),
    ] {
        let metadata = json!({"name": "a", "namespace": "a"});
        let document = json!({"apiVersion": "policies.kyverno.io/v1", "kind": kind, "metadata": metadata, "spec": {}});
        check(&usher.validate(&Review::create(document)).await, &Refused(text), kind);
    }
}
