//! What is refused or warned of when a policy is applied.

use serde_json::{Value, json};

use super::{policy, serve};
use crate::cli::{Scratch, yaml};
use crate::support::review::{Answer, Review};
use crate::support::usher::Usher;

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
    ("background: true", "validate: {message: '{{ request.object.spec.serviceAccountName }} {{ request.object.metadata.labels.roles }}', deny: {}}", Silent),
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
    ("{}", "{context: [{name: request.a, variable: {value: 1}}], validate: {deny: {}}}", Refused("context[0].name: request.a conflicts with a pre-defined variable request")),
    ("{}", "{context: [{name: requested, variable: {value: 1}}], validate: {deny: {}}}", Silent),
    ("{}", "mutate: {patchStrategicMerge: {metadata: {labels: {a: 1}}}}", Refused("metadata.labels.a: labels and annotations supports only string values")),
    ("{}", "mutate: {foreach: [{list: request.object.a, patchStrategicMerge: {spec: {template: {metadata: {annotations: {+(a): true}}}}}}]}", Refused("supports only string values")),
    ("{}", "mutate: {patchStrategicMerge: {spec: '{{ request.object.spec }}', metadata: {labels: '{{ request.object.metadata.labels }}', annotations: {a: null}}}}", Silent),
    ("{}", "{exclude: {resources: {selector: {}}}, validate: {deny: {}}}", Refused("The requirements are not specified in selector")),
    ("{}", "validate: {cel: {expressions: [{expression: 'object.spec.hostPID'}]}}", Refused("must evaluate to bool")),
    ("{}", "validate: {anyPattern: [{^(a): b}]}", Refused("existence anchor should have value of type list")),
    ("{}", "validate: {foreach: [{list: request.object.a, context: [{name: a, variable: {}}], deny: {}}]}", Warned("a variable must define a value")),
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
    let launch = Usher::launch().args(["--exception-namespace", "a"]);
    let usher = launch.policies(&policy("p", "validate: {deny: {}}").to_string()).start().await;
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

#[tokio::test]
async fn the_condition_of_an_exception_must_compile() {
    let exception = yaml(
        "{apiVersion: policies.kyverno.io/v1, kind: PolicyException, metadata: {name: a, namespace: a},
        spec: {policyRefs: [{name: a, kind: ValidatingPolicy}], matchConditions: [{name: a, expression: object.a}]}}",
    );
    let answer = serve(&[]).await.validate(&Review::create(exception)).await;
    check(&answer, &Refused("must evaluate to bool"), "a condition of any type");
}

/// The namespace of the policy, its rule, and the mistake if there is one.
#[rustfmt::skip]
const PLACES: &[(&str, &str, Option<&str>)] = &[
    ("", "generate: {apiVersion: v1, kind: Secret, name: s, namespace: '{{ request.name }}', data: {}}", None),
    ("", "generate: {apiVersion: v1, kind: Secret, name: s, data: {}}", Some("generate.namespace: target namespace must be set for a namespaced resource")),
    ("", "generate: {foreach: [{list: request.object.a, apiVersion: v1, kind: Secret, name: s, data: {}}]}", Some("generate.foreach[0].namespace: target namespace must be set")),
    ("", "generate: {apiVersion: v1, kind: Namespace, name: s, namespace: a, data: {}}", Some("generate.namespace: target namespace must not be set for a cluster-wide resource")),
    ("", "generate: {kind: Namespace, name: s, namespace: a, data: {}}", None),
    ("", "generate: {apiVersion: a.test/v1, kind: Secret, name: s, data: {}}", None),
    ("", "generate: {namespace: a, cloneList: {namespace: b, kinds: [v1/Secret, v1/ConfigMap]}}", None),
    ("", "generate: {namespace: a, cloneList: {namespace: b, kinds: [v1/Secret, v1/Node]}}", Some("cloneList.kinds: mixed scope of target resources is forbidden")),
    ("", "generate: {namespace: a, cloneList: {kinds: [v1/Secret]}}", Some("cloneList.namespace: namespace is required")),
    ("", "generate: {namespace: a, cloneList: {namespace: b, kinds: [v1/Node]}}", Some("cloneList.namespace: namespace is forbidden")),
    ("", "generate: {namespace: a, cloneList: {namespace: b, kinds: [v1/Secret], selector: {matchLabels: {a: 'b*'}}}}", Some("selector.matchLabels.a: wildcard characters")),
    ("", "generate: {apiVersion: v1, kind: Secret, name: s, namespace: a, data: {+(type): a}}", Some("data.+(type): anchors not supported on generate resources")),
    ("", "{match: {resources: {kinds: ['*']}}, verifyImages: [{imageReferences: ['*']}]}", Some("kinds[0]: wildcard policy does not support rule type")),
    ("a", "{match: {resources: {kinds: [Node]}}, validate: {deny: {}}}", Some("Cluster type resource 'Node' is not allowed in a Policy")),
    ("a", "generate: {apiVersion: v1, kind: Secret, name: s, namespace: a, clone: {namespace: a, name: t}}", None),
    ("a", "generate: {apiVersion: v1, kind: Secret, name: s, namespace: b, data: {}}", Some("cannot generate resources in other namespaces, expected: a, received: b")),
    ("a", "generate: {apiVersion: v1, kind: Secret, name: s, namespace: a, clone: {namespace: b, name: t}}", Some("clone.namespace: a namespaced policy cannot clone resources from other namespaces")),
    ("a", "generate: {apiVersion: v1, kind: Node, name: s, namespace: a, data: {}}", Some("generate.kind: the target must be a namespaced resource")),
    ("a", "generate: {namespace: a, cloneList: {namespace: a, kinds: [v1/Node]}}", Some("the source in cloneList must be a namespaced resource")),
    ("a", "mutate: {targets: [{apiVersion: v1, kind: Secret}], patchStrategicMerge: {a: b}}", None),
    ("a", "mutate: {targets: [{apiVersion: v1, kind: Secret, namespace: b}], patchStrategicMerge: {a: b}}", Some("targets[0].namespace: a namespaced policy cannot mutate resources in other namespaces")),
    ("", "mutate: {targets: [{apiVersion: v1, kind: Secret, preconditions: [{key: '{{ target.type }}', operator: Equals, value: a}]}], patchStrategicMerge: {targets: [{name: '{{ target.type }}'}]}}", None),
    ("", "mutate: {targets: [{apiVersion: v1, kind: Secret, name: '{{ target.type }}'}], patchStrategicMerge: {a: b}}", Some("targets[0].name: the variable target is not defined here")),
    ("", "{preconditions: [{key: '{{ target.type }}', operator: Equals, value: a}], mutate: {targets: [{apiVersion: v1, kind: Secret}], patchStrategicMerge: {a: b}}}", Some("preconditions[0].key: the variable target is not defined here")),
];

#[test]
fn other_objects_must_be_where_they_can_be() {
    for (namespace, rule, mistake) in PLACES {
        let mut policy = policy("p", rule);
        if !namespace.is_empty() {
            policy["kind"] = json!("Policy");
            policy["metadata"]["namespace"] = json!(namespace);
        }
        let output = Scratch::new().pipe(&policy.to_string(), "check -");
        assert_eq!(output.code, i32::from(mistake.is_some()), "{rule}: {output:?}");
        assert!(output.stdout.contains(mistake.unwrap_or("1 of 1")), "{rule}: {output:?}");
    }
}

/// Whether the old rule synchronizes, what the update merges into it, and what is said of that.
#[rustfmt::skip]
const UPDATES: &[(bool, &str, Expected)] = &[
    (true, "generate: {synchronize: false, orphanDownstreamOnPolicyDelete: true, data: {type: b}}", Silent),
    (true, "{skipBackgroundRequests: true, context: [], generate: {clone: {}}}", Silent),
    (true, "name: other", Refused("rule r must keep its name, exclude, context, preconditions, match")),
    (true, "match: {resources: {names: [a]}}", Refused("changes of immutable fields")),
    (false, "match: {resources: {names: [a]}}", Silent),
    (false, "exclude: {resources: {names: [a]}}", Refused("changes of immutable fields")),
    (false, "preconditions: [{key: a, operator: Equals, value: a}]", Refused("changes of immutable fields")),
    (true, "{name: other, generate: {name: t}}", Warned("no synchronization will be performed to the old target resource")),
    (true, "{generate: null, validate: {deny: {}}}", Warned("no synchronization will be performed")),
];

#[tokio::test]
async fn a_generate_rule_stays_the_same_while_its_objects_do() {
    let usher = serve(&[]).await;
    for (synchronize, change, expected) in UPDATES {
        let rule =
            "generate: {apiVersion: v1, kind: Secret, namespace: a, name: s, data: {type: a}}";
        let mut old = policy("p", rule);
        old["spec"]["rules"][0]["generate"]["synchronize"] = json!(synchronize);
        let mut new = old.clone();
        json_patch::merge(&mut new["spec"]["rules"][0], &yaml(change));
        let mut answer = usher.validate(&Review::update(old, new)).await;
        // A server without a cluster also refuses the policy for generating at all.
        let causes = answer.0["status"]["details"]["causes"].as_array().into_iter().flatten();
        answer.0["allowed"] = json!(causes.filter(|it| it["field"] == "spec.rules").count() == 0);
        check(&answer, expected, change);
    }
}
