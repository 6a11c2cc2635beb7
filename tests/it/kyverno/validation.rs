//! Patterns, conditions, variables, actions and what a denial says.

use serde_json::{Value, json};

use super::{allows, pod, policy, serve, serve_each};
use crate::cli::yaml;
use crate::support::review::Review;

const TWO: &str = "{spec: {containers: [{name: a, image: 'a:1'}, {name: b, image: 'b:latest'}]}}";

/// The rule, the Pod, and the message of the denial if there is one.
#[rustfmt::skip]
const CASES: &[(&str, &str, Option<&str>)] = &[
    ("validate: {message: pin it, pattern: {spec: {containers: [{image: '!*:latest'}]}}}", TWO, Some("validation error: pin it. rule r failed at path /spec/containers/1/image/")),
    ("validate: {pattern: {spec: {containers: [{(name): a, image: '!*:latest'}]}}}", TWO, None),
    ("validate: {pattern: {spec: {containers: [{<(image): 'c:*'}], hostPID: true}}}", TWO, None),
    ("validate: {pattern: {spec: {containers: [{<(image): 'b:*'}], hostPID: true}}}", TWO, Some("failed at path /spec/hostPID/")),
    ("validate: {pattern: {spec: {^(containers): [{name: b}]}}}", TWO, None),
    ("validate: {pattern: {spec: {^(containers): [{name: c}]}}}", TWO, Some("failed at path /spec/containers/")),
    ("validate: {pattern: {spec: {=(volumes): [{X(hostPath): 'null'}]}}}", "spec: {volumes: [{hostPath: {}}]}", Some("failed at path /spec/volumes/0/hostPath/")),
    ("validate: {pattern: {spec: {nodeName: '*'}}}", TWO, Some("failed at path /spec/")),
    ("validate: {pattern: {spec: {a: $(<=./../b), b: 5}}}", "spec: {a: 6, b: 5}", Some("failed at path /spec/a/")),
    ("validate: {anyPattern: [{spec: {a: 1}}, {spec: {b: 1}}]}", "spec: {b: 1}", None),
    ("validate: {anyPattern: [{spec: {a: 1}}, {spec: {b: 1}}]}", "spec: {}", Some("validation error: rule r[0] failed at path /spec/a/ rule r[1] failed at path /spec/b/")),
    // A wildcard key checks every key that it matches, and a null beside it is not dropped.
    ("validate: {pattern: {metadata: {labels: {=(x/*): good}}}}", "metadata: {labels: {x/a: good, x/b: bad, x/c: good}}", Some("failed at path /metadata/labels/x/b/")),
    ("validate: {pattern: {metadata: {labels: {X(debug): null}}}}", "metadata: {labels: {debug: 'on'}}", Some("failed at path /metadata/labels/debug/")),
    // The words of a skip inside a value do not make one.
    ("validate: {pattern: {spec: {a: b}}}", "spec: {a: conditional anchor mismatch}", Some("failed at path /spec/a/")),
    ("validate: {pattern: {spec: {a: '{{ request.object.metadata.name }}-*'}}}", "spec: {a: p-1}", None),
    ("validate: {pattern: {spec: {a: '{{ request.object.spec.none }}'}}}", "spec: {}", Some("variable substitution failed: failed to resolve request.object.spec.none")),
    (r"validate: {message: 'a {{ request.object.spec.a }} \{{ b }}', deny: {}}", "spec: {a: '{{ request.uid }}'}", Some("r: a {{ request.uid }} {{ b }}\n")),
    ("validate: {message: '{{ request.object.spec.{{ request.object.spec.a }} }}', deny: {}}", "spec: {a: b, b: nested}", Some("r: nested\n")),
    ("validate: {message: '{{ images.containers.b.reference }}', deny: {}}", TWO, Some("r: docker.io/b:latest\n")),
    ("{context: [{name: v, variable: {value: '\\{{ request.name }}'}}], validate: {message: 'x {{ v }} y', deny: {}}}", "{}", Some("r: x p y\n")),
    ("{context: [{name: v, variable: {value: '\\{{ request.name }}'}}], validate: {message: 'x {{- v }} y', deny: {}}}", "{}", Some("r: x {{ request.name }} y\n")),
    ("{context: [{name: v, variable: {jmesPath: request.none, default: 1}}, {name: v, variable: {jmesPath: 'add(v, `1`)'}}], validate: {message: 'v{{ v }}', deny: {}}}", "{}", Some("r: v2\n")),
    ("{context: [{name: v, variable: {jmesPath: '{{ request.object.spec.a }}'}}], validate: {message: 'v{{ v }}', deny: {}}}", "spec: {a: request.name}", Some("r: vp\n")),
    ("{context: [{name: v, variable: {jmesPath: '{{ request.object.spec.a }}', default: 1}}], validate: {pattern: {kind: '{{ v }}'}}}", "spec: {a: [b]}", Some("jmespath value must be a string v {{ request.object.spec.a }}")),
    ("{context: [{name: v, globalReference: {name: none}}], validate: {pattern: {kind: '{{ v }}'}}}", "{}", Some("failed to marshal APICall data for context entry v: failed to fetch entry key=none")),
    ("{context: [{name: unused, apiCall: {urlPath: /api/v1/secrets}}], validate: {pattern: {kind: Pod}}}", "{}", None),
    ("{preconditions: {any: [{key: 1, operator: Equals, value: 2}]}, validate: {deny: {}}}", "{}", None),
    ("{preconditions: [{key: '{{ request.none }}', operator: Equals, value: 2}], validate: {deny: {}}}", "{}", Some("failed to evaluate preconditions")),
    ("validate: {foreach: [{list: request.object.spec.containers, pattern: {image: '*:1'}}]}", TWO, Some("validation failure: validation error: rule r failed at path /image/")),
    ("validate: {foreach: [{list: request.object.spec.none, deny: {}}]}", TWO, None),
    ("validate: {message: '{{ elementIndex0 }}{{ element0.name }}{{ element }}', foreach: [{list: 'request.object.spec.containers[1:]', foreach: [{list: '[`7`]', deny: {}}]}]}", TWO, Some("validation failure: validation failure: 0b7")),
    // A lookup that fails is an error also where upstream passes over errors.
    ("{context: [{name: c, configMap: {name: c, namespace: other}}], validate: {foreach: [{list: '[`1`]', preconditions: {all: [{key: '{{ c.data }}', operator: Equals, value: 1}]}, deny: {}}]}}", "{}", Some("different from policy namespace")),
    ("{context: [{name: c, apiCall: {urlPath: '/api/v1/namespaces/{{ request.namespace }}/../x/pods', default: []}}], validate: {foreach: [{list: c, deny: {}}]}}", "{}", Some("empty, relative or encoded segment")),
    ("validate: {podSecurity: {level: baseline, version: latest}}", "spec: {hostPID: true, containers: [{name: a}]}", Some("It violates PodSecurity \"baseline:latest\"")),
    ("validate: {podSecurity: {level: baseline, exclude: [{controlName: Host Namespaces}]}}", "spec: {hostPID: true, containers: [{name: a}]}", None),
    ("validate: {patern: {}}", "{}", Some("spec.rules[0].validate.patern: unknown field; did you mean pattern?")),
    ("validate: {assert: {object: {}}}", "{}", Some("usher does not support validate.assert")),
];

#[tokio::test]
async fn each_rule_gives_its_verdict_and_message() {
    let usher = serve_each(CASES.iter().map(|case| case.0)).await;
    for (index, (rule, fields, denial)) in CASES.iter().enumerate() {
        let answer = usher.validate(&Review::create(pod(&format!("n{index}"), fields))).await;
        let right = denial.map_or(answer.allowed(), |text| answer.message().contains(text));
        assert!(right, "{rule} on {fields}: {}", answer.0);
    }
}

/// Key, operator, value, and whether the condition holds.
#[rustfmt::skip]
const CONDITIONS: &[(&str, &str, &str, bool)] = &[
    ("1h", "Equals", "3600", true), ("1Gi", "Equal", "1024Mi", true), ("abc", "Equals", "a*", true),
    ("1", "Equals", "'1'", true), ("'1'", "Equals", "1", false), ("[a]", "NotEqual", "[a]", false),
    ("null", "NotEquals", "a", false), ("true", "NotEquals", "'true'", true),
    ("a", "In", "[a, b]", true), ("[a, c]", "In", "[a, b]", false), ("[a, c]", "NotIn", "[a, b]", true),
    ("a", "NotIn", "b", false), ("a", "In", "'[\"a\"]'", true),
    ("[a, c]", "AnyIn", "[a, b]", true), ("[a, c]", "AllIn", "[a, b]", false), ("[]", "AllIn", "[a]", true),
    ("[a, c]", "AnyNotIn", "[a, b]", true), ("[a, c]", "AllNotIn", "[a, b]", false), ("a", "AnyNotIn", "b", true),
    ("[ab]", "AnyIn", "['a*']", true), ("['a*']", "AnyIn", "[ab]", true), ("[80]", "AnyIn", "80", true),
    ("[5000, 7000]", "AnyNotIn", "5000-6000", true), ("[5000, 6000]", "AllIn", "5000-6000", true),
    ("1000000", "AnyIn", "['1000000']", true),
    ("2Gi", "GreaterThan", "1024Mi", true), ("90m", "GreaterThanOrEquals", "2h", false),
    ("1.10.0", "GreaterThan", "1.9.0", true), ("'3'", "LessThan", "10", true), ("a", "LessThanOrEquals", "a", false),
    ("2h", "DurationGreaterThan", "3600", true), ("60", "DurationLessThanOrEquals", "1m", true),
];

#[tokio::test]
async fn operators_compare_as_upstream_does() {
    let rule = |(key, operator, value, _): &(_, _, _, _)| {
        format!(
            "validate: {{deny: {{conditions: [{{key: {key}, operator: {operator}, value: {value}}}]}}}}"
        )
    };
    let rules: Vec<String> = CONDITIONS.iter().map(rule).collect();
    let usher = serve_each(rules.iter().map(String::as_str)).await;
    for (index, condition) in CONDITIONS.iter().enumerate() {
        let answer = usher.validate(&Review::create(pod(&format!("n{index}"), "{}"))).await;
        assert_eq!(
            answer.message().contains("rule r failed"),
            condition.3,
            "{condition:?}: {}",
            answer.0
        );
    }
}

#[tokio::test]
async fn a_denial_starts_with_upstreams_text_and_then_shows_every_value() {
    let image = policy(
        "images",
        "validate: {message: \"Don't.\", pattern: {spec: {containers: [{image: 'c:*'}]}}}",
    );
    let name = policy(
        "names",
        "validate: {message: Rename it, deny: {conditions: [{key: '{{ request.name }}', operator: Equals, value: p}]}}",
    );
    let usher = serve(&[name, image]).await;
    let expected = r#"

resource Pod/a/p was blocked due to the following policies 

images:
  r: 'validation error: Don''t. rule r failed at path /spec/containers/0/image/'
names:
  r: Rename it
# images/r: spec.containers[0].image is "a:1"
# images/r: spec.containers[1].image is "b:latest"
# names/r: request.name is "p"
"#;
    assert_eq!(usher.validate(&Review::create(pod("a", TWO))).await.message(), expected);
}

#[tokio::test]
async fn the_data_of_a_secret_is_in_no_message() {
    let matching = "match: {resources: {kinds: [Secret]}}";
    let pattern = policy(
        "a",
        &format!("{{{matching}, validate: {{pattern: {{data: {{^(none): [{{}}], key: x}}}}}}}}"),
    );
    let echo = "message: 'it is {{ base64_decode(request.object.data.key) }}', deny: {conditions: [{key: '{{ request.object.data }}', operator: NotEquals, value: 1}]}";
    let usher =
        serve(&[pattern, policy("b", &format!("{{{matching}, validate: {{{echo}}}}}"))]).await;
    let secret = yaml(
        "{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: a}, data: {key: aHVudGVyMg==}}",
    );
    let answer = usher.validate(&Review::create(secret)).await.0.to_string();
    assert!(
        answer.contains("it is [redacted]") && answer.contains("resource value ''[redacted]''"),
        "{answer}"
    );
    assert!(!answer.contains("hunter2") && !answer.contains("aHVudGVy"), "{answer}");
}

fn with_spec(mut policy: Value, spec: &str) -> Value {
    json_patch::merge(&mut policy["spec"], &yaml(spec));
    policy
}

#[tokio::test]
async fn actions_and_failure_policies_decide_what_blocks() {
    const FAILS: &str = "validate: {message: m, deny: {}}";
    const ERRS: &str = "validate: {pattern: {a: '{{ none }}'}}";
    let labelled =
        yaml("{apiVersion: v1, kind: Namespace, metadata: {name: a, labels: {tier: dev}}}");
    // The rule, the policy's settings, whether it is allowed, and whether the client is warned.
    for (rule, spec, allowed, warned) in [
        (FAILS, "validationFailureAction: null", true, false),
        (FAILS, "validationFailureAction: enforce", false, false),
        (FAILS, "{validationFailureAction: Audit, emitWarning: true}", true, true),
        (FAILS, "{admission: false, background: true}", true, false),
        ("validate: {failureAction: Audit, deny: {}}", "{}", true, false),
        (
            FAILS,
            "validationFailureActionOverrides: [{action: Audit, namespaces: ['a*']}]",
            true,
            false,
        ),
        (
            FAILS,
            "validationFailureActionOverrides: [{action: Audit, namespaces: [b]}]",
            false,
            false,
        ),
        (
            "validate: {failureActionOverrides: [{action: Audit, namespaceSelector: {matchLabels: {tier: dev}}}], deny: {}}",
            "{}",
            true,
            false,
        ),
        (ERRS, "{}", false, false),
        (ERRS, "failurePolicy: Ignore", true, true),
        (ERRS, "webhookConfiguration: {failurePolicy: Ignore}", true, true),
        (ERRS, "validationFailureAction: Audit", true, false),
        (FAILS, "failurePolicy: Ignore", false, false),
    ] {
        let usher = serve(&[with_spec(policy("p", rule), spec), labelled.clone()]).await;
        let answer = usher.validate(&Review::create(pod("a", "{}"))).await;
        assert_eq!(
            (answer.allowed(), !answer.warnings().is_empty()),
            (allowed, warned),
            "{rule} with {spec}"
        );
    }
}

#[tokio::test]
async fn an_audited_failure_reaches_the_audit_log_from_the_fail_open_path() {
    let usher =
        serve(&[policy("p", "validate: {failureAction: Audit, message: m, deny: {}}")]).await;
    let review = Review::create(pod("a", "{}"));
    let annotations =
        |reply: crate::support::client::Reply| reply.json()["response"]["auditAnnotations"].take();
    assert_eq!(annotations(usher.post("/validate/fail", &review).await), Value::Null);
    let unenforced = r#"[{"policy":"ClusterPolicy p","rule":"r","result":"fail","message":"m"}]"#;
    assert_eq!(
        annotations(usher.post("/validate/ignore", &review).await),
        json!({"unenforced": unenforced})
    );
}

#[tokio::test]
async fn apply_rules_one_stops_at_the_first_rule_that_applies() {
    let mut both =
        with_spec(policy("p", "validate: {pattern: {spec: {(a): 1}}}"), "applyRules: One");
    let second = policy("p", "{name: second, validate: {deny: {}}}")["spec"]["rules"][0].take();
    both["spec"]["rules"].as_array_mut().unwrap().push(second);
    let usher = serve(&[both]).await;
    assert!(allows(&usher, Review::create(pod("a", "spec: {a: 1}"))).await);
    assert!(!allows(&usher, Review::create(pod("a", "spec: {a: 2}"))).await);
}

#[tokio::test]
async fn only_a_violation_that_the_old_object_had_is_excused() {
    let rule = "{context: [{name: a, variable: {jmesPath: request.object.spec.a}}],
        validate: {deny: {conditions: [{key: '{{ a }}', operator: Equals, value: bad}]}}}";
    let strict = rule.replace("validate: {", "validate: {allowExistingViolations: false, ");
    let guarded = rule.replace(
        "validate: {",
        "preconditions: [{key: a, operator: Equals, value: a}], validate: {",
    );
    let usher = serve_each([rule, &strict, &guarded].into_iter()).await;
    for (namespace, old, allowed) in [
        ("n0", "{a: bad}", true),
        ("n0", "{a: good}", false),
        ("n0", "{}", false),
        ("n1", "{a: bad}", false),
        ("n2", "{a: bad}", false),
    ] {
        let review = Review::update(
            pod(namespace, &format!("spec: {old}")),
            pod(namespace, "spec: {a: bad, b: 1}"),
        );
        assert_eq!(allows(&usher, review).await, allowed, "{namespace} {old}");
    }
}

#[tokio::test]
async fn on_a_delete_variables_read_the_old_object_and_patterns_do_not_apply() {
    let deny = "validate: {deny: {conditions: [{key: '{{ request.object.spec.keep }}', operator: Equals, value: true}]}}";
    let usher = serve_each([deny, "validate: {pattern: {spec: {keep: false}}}"].into_iter()).await;
    assert!(!allows(&usher, Review::delete(pod("n0", "spec: {keep: true}"))).await);
    assert!(allows(&usher, Review::delete(pod("n0", "spec: {keep: false}"))).await);
    assert!(allows(&usher, Review::delete(pod("n1", "spec: {keep: true}"))).await);
}

#[tokio::test]
async fn a_costly_policy_ends_in_an_error_that_names_the_limit() {
    let rule = "validate: {foreach: [{list: request.object.spec.l, foreach: [{list: request.object.spec.l, deny: {conditions: {any: []}}}]}]}";
    let usher = serve(&[policy("p", rule)]).await;
    let mut huge = pod("a", "{}");
    huge["spec"]["l"] = json!(vec![1; 100_000]);
    let answer = usher.validate(&Review::create(huge)).await;
    assert!(answer.message().contains("past the limit of 50,000,000 steps"), "{}", answer.0);
}
