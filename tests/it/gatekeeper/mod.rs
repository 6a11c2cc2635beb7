//! Gatekeeper's templates and constraints. Every one here is written for the test.

mod differential;
mod exemptions;
mod inventory;
mod mutation;
mod services;

use serde_json::{Value, json};

use crate::cli::{Scratch, yaml};
use crate::support::kyverno::{config_map, pod};
use crate::support::review::Review;
use crate::support::usher::Usher;

const ALWAYS: &str = r#"violation[{"msg": "refused"}] { true }"#;

/// It defines the kind `Check`, which takes any parameters.
pub fn template(target: Value) -> Value {
    let mut template = yaml(
        "{apiVersion: templates.gatekeeper.sh/v1beta1, kind: ConstraintTemplate, metadata: {name: check},
          spec: {crd: {spec: {names: {kind: Check}}}}}",
    );
    template["spec"]["targets"] = json!([target]);
    template["spec"]["targets"][0]["target"] = "admission.k8s.gatekeeper.sh".into();
    template
}

pub fn in_rego(rules: &str) -> Value {
    template(json!({"rego": format!("package check\n{rules}")}))
}

pub fn constraint(name: &str, spec: &str) -> Value {
    json!({"apiVersion": "constraints.gatekeeper.sh/v1beta1", "kind": "Check", "metadata": {"name": name}, "spec": yaml(spec)})
}

async fn serve(documents: &[Value]) -> Usher {
    Usher::launch().policies(&json!(documents).to_string()).start().await
}

#[tokio::test]
async fn violations_are_worded_and_ordered_as_gatekeeper_does() {
    let saying =
        in_rego(r#"violation[{"msg": input.parameters.say[_], "other": [1, 2][_]}] { true }"#);
    let scoped = |point: &str| {
        format!("{{enforcementAction: scoped, parameters: {{say: [scoped]}},
          scopedEnforcementActions: [{{action: warn, enforcementPoints: [{{name: {point}.gatekeeper.sh}}]}}]}}")
    };
    let usher = serve(&[
        saying,
        constraint("a", "{parameters: {say: [z, b]}}"),
        constraint("b", "{parameters: {say: [c]}}"),
        constraint("dry", "{enforcementAction: dryrun, parameters: {say: [a]}}"),
        constraint("mistaken", "{enforcementAction: warn, parameters: {say: [1]}}"),
        constraint("here", &scoped("validation")),
        constraint("elsewhere", &scoped("audit")),
    ])
    .await;
    let answer = usher.validate(&Review::create(pod("shop", "a"))).await;
    assert_eq!(answer.message(), "[a] b\n[b] c\n[a] z");
    assert_eq!(
        answer.warnings(),
        ["[here] scoped", "[mistaken] the msg of a violation must be a string"]
    );
    assert!(usher.validate(&Review::delete(pod("shop", "a"))).await.allowed());
}

#[tokio::test]
async fn each_part_of_match_must_hold() {
    let parts = [
        ("all", "{}"),
        ("apps", "{kinds: [{apiGroups: [apps]}]}"),
        ("cluster", "{scope: Cluster}"),
        ("excluded", "{excludedNamespaces: ['*op']}"),
        ("generated", "{source: Generated}"),
        ("in", "{namespaces: ['sh*']}"),
        ("labels", "{labelSelector: {matchLabels: {team: a}}}"),
        ("name", "{name: 'web-*'}"),
        ("namespace-labels", "{namespaceSelector: {matchLabels: {team: a}}}"),
        ("pods", "{kinds: [{apiGroups: [''], kinds: [Pod]}]}"),
    ];
    let mut documents = vec![
        in_rego(ALWAYS),
        yaml("{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: a}}}"),
    ];
    documents.extend(parts.map(|(name, part)| constraint(name, &format!("{{match: {part}}}"))));
    let usher = serve(&documents).await;
    let object = |kind: &str, metadata: &str| {
        yaml(&format!("{{apiVersion: v1, kind: {kind}, metadata: {metadata}}}"))
    };
    let labelled = object("ConfigMap", "{namespace: shop, name: a, labels: {team: a}}");
    for (review, expected) in [
        (
            Review::create(object("Pod", "{namespace: shop, generateName: web-}")),
            "all in name namespace-labels pods",
        ),
        (
            Review::update(labelled, config_map("shop", "a", json!({}))),
            "all in labels namespace-labels",
        ),
        (Review::create(object("Namespace", "{name: bank}")), "all cluster excluded"),
        (Review::create(object("Namespace", "{name: shop}")), "all cluster in"),
        (Review::create(object("Node", "{name: a}")), "all cluster excluded in namespace-labels"),
    ] {
        let answer = usher.validate(&review).await;
        assert_eq!(answer.message().replace("] refused\n[", " "), format!("[{expected}] refused"));
    }
}

#[tokio::test]
async fn a_message_shows_no_secret_data() {
    let rules = r#"violation[{"msg": sprintf("%v has %v", [input.review.name, upper(base64.decode(v))])}] { v := input.review.object.data[_] }"#;
    let usher = serve(&[in_rego(rules), constraint("c", "{}")]).await;
    let secret = yaml(
        "{apiVersion: v1, kind: Secret, metadata: {namespace: shop, name: login}, data: {key: aHVudGVyMg==}}",
    );
    assert_eq!(usher.validate(&Review::create(secret)).await.message(), "[c] login has [redacted]");
}

#[tokio::test]
async fn cel_wins_unless_rego_is_preferred() {
    let source = yaml(
        "{validations: [{expression: 'false', messageExpression: \"string(variables.anyObject.kind) + variables.params.end\"}]}",
    );
    let both = template(
        json!({"rego": format!("package p\n{ALWAYS}"), "code": [{"engine": "K8sNativeValidation", "source": source}]}),
    );
    let policies = json!([both, constraint("c", "{parameters: {end: '!'}}")]).to_string();
    for (flags, expected) in [(&[][..], "[c] Pod!"), (&["--gatekeeper-prefer-rego"], "[c] refused")]
    {
        let usher = Usher::launch().args(flags).policies(&policies).start().await;
        assert_eq!(usher.validate(&Review::create(pod("shop", "a"))).await.message(), expected);
    }
}

#[test]
fn parameters_are_checked_and_completed_by_the_schema() {
    let mut typed = in_rego(r#"violation[{"msg": json.marshal(input.parameters)}] { true }"#);
    typed["apiVersion"] = "templates.gatekeeper.sh/v1".into();
    typed["spec"]["crd"]["spec"]["validation"] = yaml(
        "openAPIV3Schema: {type: object, required: [mode], properties: {
          mode: {type: string, enum: [a, b], default: a}, most: {type: integer, minimum: 1},
          names: {type: array, items: {type: string, pattern: '^[a-z]+$'}}}}",
    );
    for (parameters, expected) in [
        ("{most: 2, names: null}", r#"[c] {"mode":"a","most":2}"#),
        ("null", "[c] {}"),
        ("{mode: c}", r#"spec.parameters.mode: expected one of ["a","b"], found "c""#),
        ("{most: 0}", "spec.parameters.most: the value does not meet minimum: 1"),
        ("{most: 1.5}", "spec.parameters.most: expected the type integer"),
        ("{names: [A]}", r#"spec.parameters.names[0]: "A" does not match"#),
        ("{name: []}", "spec.parameters.name: unknown field; did you mean names?"),
    ] {
        let documents = json!([typed, constraint("c", &format!("{{parameters: {parameters}}}"))]);
        let scratch = Scratch::new()
            .file("p.json", documents.to_string())
            .file("pod.json", pod("shop", "a").to_string());
        let applied = scratch.run("apply p.json -r pod.json");
        assert!(
            applied.code != 0 && (applied.stdout.clone() + &applied.stderr).contains(expected),
            "{applied:?}"
        );
        assert_eq!(
            scratch.run("check p.json").code == 0,
            expected.starts_with("[c]"),
            "{parameters}"
        );
    }
}

#[test]
fn check_names_each_mistake() {
    let with_library = |library: &str| {
        template(json!({"rego": format!("package p\n{ALWAYS}"), "libs": [library]}))
    };
    let mut misnamed = in_rego(ALWAYS);
    misnamed["metadata"]["name"] = "other".into();
    for (document, expected) in [
        (in_rego("\nviolation[x] { y }"), "spec.targets[0].rego: line 3: rego_unsafe_var_error"),
        (in_rego("allow { true }"), "must define the rule violation"),
        (in_rego("violation[data.secrets[_]] { true }"), "line 2: disallowed ref data.secrets"),
        (
            in_rego("violation[opa.runtime()] { true }"),
            "usher does not support the function opa.runtime",
        ),
        (
            in_rego("violation[msg] { msg := sprintf(\"no %v\", [input.review.name]) }"),
            "line 2: rego_type_error: a violation must be an object",
        ),
        (
            constraint("c", "{match: {namespaces: [team-*-prod]}}"),
            "the only wildcard is a * at the start",
        ),
        (with_library("package other"), "libs[0]: the package other must be below lib"),
        (with_library("package lib.a\nx := ("), "libs[0]: line 2: rego_parse_error"),
        (misnamed, "the name must be the lowercase of the kind Check"),
        (constraint("c", "{}"), "no ConstraintTemplate defines the kind Check"),
        (constraint("c", "{enforcementAction: audit}"), "spec.enforcementAction"),
        (constraint("c", "{match: {namespace: a}}"), "did you mean namespaces?"),
        (
            yaml("{apiVersion: config.gatekeeper.sh/v1alpha1, kind: Config, metadata: {name: a}}"),
            "config resource must have name 'config'",
        ),
        (
            yaml(
                "{apiVersion: externaldata.gatekeeper.sh/v1beta1, kind: Provider, metadata: {name: a}, spec: {url: 'http://127.0.0.1', caBundle: YQ==}}",
            ),
            "spec.url: only HTTPS is supported",
        ),
    ] {
        let checked = Scratch::new().pipe(&document.to_string(), "check -");
        assert!(checked.code == 1 && checked.stdout.contains(expected), "{expected}: {checked:?}");
    }
}

#[test]
fn explain_shows_how_far_each_rule_came_and_no_secret_data() {
    let rules = "violation[{\"msg\": \"short\"}] {\n  value := base64.decode(input.review.object.data[key])\n  is_short(value)\n}\n\
        is_short(text) {\n  count(text) < 3\n}";
    let secret = yaml(
        "{apiVersion: v1, kind: Secret, metadata: {namespace: shop, name: login}, data: {password: aHVudGVyMg==}}",
    );
    let scratch = Scratch::new()
        .file("p.json", json!([in_rego(rules), constraint("c", "{}")]).to_string())
        .file("s.json", secret.to_string());
    let explained = scratch.run("explain p.json -r s.json").stdout;
    for line in [
        "rule line 2: violation[{\"msg\": \"short\"}]: false",
        "variable key = \"password\"",
        "variable value = \"[redacted]\"",
        "condition line 4: is_short(value): false",
        "condition line 7: count(text) < 3: false",
    ] {
        assert!(explained.contains(line), "{line} is not in {explained}");
    }
    assert!(!explained.contains("hunter2"));
}

#[tokio::test]
async fn a_constraint_that_cannot_run_denies_only_if_the_failure_policy_says_so() {
    let policies = json!([in_rego("violation[x] { y }"), constraint("c", "{}")]).to_string();
    for (failure_policy, is_allowed) in [("Ignore", true), ("Fail", false)] {
        let flags = ["--gatekeeper-failure-policy", failure_policy];
        let usher = Usher::launch().args(flags).policies(&policies).start().await;
        let answer = usher.validate(&Review::create(pod("shop", "a"))).await;
        assert_eq!(answer.allowed(), is_allowed);
        assert!((answer.warnings().concat() + answer.message()).contains("rego_unsafe_var_error"));
    }
}
