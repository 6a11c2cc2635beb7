//! `usher explain`.

use serde_json::{Value, json};

use super::{Scratch, example, policy, yaml};
use crate::support::repo_path;

const POD: &str = "
apiVersion: v1
kind: Pod
metadata: {name: web, labels: {x: 'y'}}
spec:
  containers:
    - {name: app, image: 'a.example/app:latest'}
    - {name: side, image: 'other.example/s:1', securityContext: {privileged: true}}";

fn scratch() -> Scratch {
    let policies = std::fs::read(repo_path("tests/fixtures/explained-policies.yaml")).unwrap();
    Scratch::new().file("p.yaml", policies).file("r.yaml", POD)
}

/// What is printed for the rules, without the first level of indentation.
fn rules(scratch: &Scratch, options: &str) -> String {
    let output = scratch.run(&format!("explain p.yaml -r r.yaml {options}"));
    let lines = output.stdout.lines().filter_map(|line| line.strip_prefix("  "));
    lines.map(|line| format!("{line}\n")).collect::<String>() + &output.stderr
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part}\nis not in\n{text}"));
}

#[test]
fn a_pattern_shows_each_place_with_expected_and_found() {
    let expected = r#"fail: ClusterPolicy hygiene, rule team (validate, deny)
  match kinds Pod: true
  exclude namespaces: false
    expected kube-*
    found    "default"
  pattern: false
    field spec.containers[0].image: false
      expected "!*:latest"
      found    "a.example/app:latest"
    anchor spec.containers[1].name: false
      field spec.containers[1].name: false
        expected "a*"
        found    "side"
    field metadata.labels.team: false
      expected "?*"
      found    not set
"#;
    assert_has(&rules(&scratch(), "--only hygiene/team"), &[expected]);
}

#[test]
fn variables_conditions_and_elements_have_their_values() {
    let parts = [
        "preconditions: true\n    condition all: {{ request.operation }} AnyIn [\"CREATE\"]: true",
        "lookup ConfigMap default/registries = {",
        "variable allowed = [\"a.example\",\"b.example\"]",
        "item 1 of request.object.spec.containers: false",
        "expected AnyNotIn [\"a.example\",\"b.example\"]\n        found    \"other.example\"",
        "condition any: 1 Equals 2: not evaluated",
        "variable unused: not evaluated",
    ];
    assert_has(&rules(&scratch(), "--only hygiene/registry"), &parts);
}

#[test]
fn a_rule_says_why_it_does_not_match_and_which_exception_lifts_it() {
    let text = rules(&scratch(), "");
    let parts = [
        "unmatched: ClusterPolicy hygiene, rule services (validate)\n  match any[0] kinds: false\n    expected Service",
        "match any[1] selector: false\n    expected a=b\n    found    {\"x\":\"y\",\"owner\":\"web\"}",
        "unmatched: ValidatingAdmissionPolicy replicas (validate)\n  match request: false\n    expected CREATE of deployments.apps",
        "skip: ClusterPolicy hygiene, rule excused (validate)\n  match kinds Pod: true\n  exception default/web: true",
        "field spec.containers[1].securityContext.privileged: false",
    ];
    assert_has(&text, &parts);
    assert!(!rules(&scratch(), "--matched").contains("unmatched"));
    assert_eq!(
        rules(&scratch(), "--only hygeine"),
        "error: --only: no policy or rule is \"hygeine\"\n"
    );
}

#[test]
fn a_cel_expression_shows_the_part_that_decided() {
    let parts = [
        "condition object.metadata.name != 'x': true\n    object.metadata.name = \"web\"",
        "item 1 of variables.all = {\"name\":\"side\"",
        "c.securityContext.?privileged.orValue(false) == false: false\n          expected == false\n          found    true",
        "&& true: false\n    size(variables.all) <= 1: false\n      expected <= 1\n      found    2",
        "== 'a': error\n    object.metadata.annotations.x: error\n      cause    no such key: annotations",
        "'a' in object.metadata.labels: false\n    expected contains \"a\"",
        "variable nope: not evaluated",
    ];
    assert_has(&rules(&scratch(), "--only limits"), &parts);
}

#[test]
fn json_has_the_steps_and_the_patch_of_each_rule() {
    let second = "mutate: {patchesJson6902: '[{op: add, path: /metadata/labels/b, value: c}]'}";
    let scratch = scratch().file("q.yaml", policy("Pod", second));
    let output = scratch.run("explain p.yaml q.yaml -r r.yaml -o json");
    let resource = &output.json()["resources"][0];
    assert_eq!((output.code, &resource["allowed"]), (1, &json!(false)));
    let rule = |name: &str| {
        resource["rules"].as_array().unwrap().iter().find(|it| it["rule"] == name).unwrap()
    };
    // `imagePullPolicy: Always` is the default for this image, so only the label is new.
    assert_eq!(rule("label")["patch"].as_array().unwrap().len(), 1);
    assert!(rule("label")["diff"].as_str().unwrap().contains("\n+    owner: web\n"));
    assert_eq!(
        rule("r")["patch"],
        json!([{"op": "add", "path": "/metadata/labels/b", "value": "c"}])
    );
    assert_eq!(
        rule("team")["steps"][2]["steps"][2],
        json!({"kind": "field", "text": "metadata.labels.team", "holds": false, "expected": "\"?*\"", "found": null})
    );
    assert_eq!(yaml(&scratch.run("explain p.yaml q.yaml -r r.yaml -o yaml").stdout), output.json());
}

#[test]
fn a_controller_is_explained_by_the_rule_that_was_generated_for_it() {
    let scratch = Scratch::new()
        .file("p.yaml", example("roll-out/require-team.yaml"))
        .file("r.yaml", example("cel/deployment.yaml"));
    let text = rules(&scratch, "");
    assert_has(&text, &["rule autogen-label (validate, audit)", "field spec.template.metadata"]);
    assert!(!text.contains("cronjob"), "{text}");
}

#[test]
fn every_dialect_explains() {
    let conflicting = "{apiVersion: hnc.x-k8s.io/v1alpha2, kind: HNCConfiguration, metadata: {name: config}, spec: {resources: [{resource: nothings}]}}";
    let empty = "{apiVersion: fluxninja.com/v1alpha1, kind: Policy, metadata: {name: a}, spec: {circuit: 1}}";
    let cases: [(_, _, &[&str]); 5] = [
        (
            "policies/fleet.yaml",
            example("resources/gitrepo-denied.yaml"),
            &[
                "field spec.serviceAccount: false\n    expected no value, or one of [\"deployer\"] (Policy default/tenant)\n    found    \"admin\"",
            ],
        ),
        (
            "cel/policy.yaml",
            example("cel/deployment.yaml"),
            &["match resourceRules: true", "variable params = {", "expected <= 5\n    found    8"],
        ),
        (
            "generate/default-deny.yaml",
            "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}".to_owned(),
            &["generates NetworkPolicy shop/"],
        ),
        (
            "cel/policy.yaml",
            empty.to_owned(),
            &["validation decoding: false", "validation signals: not evaluated", "spec.circuit"],
        ),
        (
            "cel/policy.yaml",
            conflicting.to_owned(),
            &["fail: HNC hncconfigurations", "field spec.resources[0] ", "message: Invalid value"],
        ),
    ];
    for (policies, resource, parts) in cases {
        let scratch = Scratch::new().file("p.yaml", example(policies)).file("r.yaml", resource);
        assert_has(&rules(&scratch, ""), parts);
    }
}

#[test]
fn secret_data_is_hidden_whatever_a_policy_makes_of_it() {
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: db, namespace: default}, stringData: {url: 'alice:hunter2', pin: '8675309'}}";
    let checks = |data: &str| {
        format!(
            "validate: {{message: '{{{{ base64_decode({data}.url) }}}}', deny: {{conditions: [
              {{key: '{{{{ split(base64_decode({data}.url), `\":\"`)[1] }}}}', operator: NotEquals, value: x}},
              {{key: 1, operator: LessThan, value: '{{{{ to_number(base64_decode({data}.pin)) }}}}'}},
              {{key: '{{{{ request.object.metadata.name }}}}', operator: NotEquals, value: x}}]}}}}"
        )
    };
    let lookup = "context: [{name: s, apiCall: {urlPath: /api/v1/namespaces/default/secrets/db}}]";
    let cel = "validate: {cel: {expressions: [{expression: \"object.data.url.substring(0, 8) == 'x'\"}]}}";
    for (policy, resource, shown) in [
        (policy("Secret", &checks("request.object.data")), secret, "found    \"db\""),
        (policy("Pod", &format!("{lookup}, {}", checks("s.data"))), POD, "found    \"web\""),
        (policy("Secret", cel), secret, "expected == \"x\""),
    ] {
        let scratch = Scratch::new()
            .file("p.yaml", format!("{policy}\n---\n{secret}"))
            .file("r.yaml", resource);
        assert_has(&rules(&scratch, ""), &[shown, "found    \"[redacted]\""]);
        for line in ["explain -o json", "explain -o text", "apply -o html"] {
            let text = scratch.run(&format!("{line} p.yaml -r r.yaml")).stdout;
            for leak in ["hunter2", "8675309", "YWxpY2U6"] {
                assert!(!text.contains(leak), "{leak} in {line}: {text}");
            }
        }
    }
}

#[test]
fn text_cannot_control_the_terminal_and_a_long_list_is_cut() {
    let each = "validate: {foreach: [{list: request.object.items, deny: {conditions: [{key: '{{ element }}', operator: NotEquals, value: fine}]}}]}";
    let mut items = vec![Value::from("fine"); 500];
    items.push("\u{1b}[2J\nallowed".into());
    let object = json!({"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a\u{1b}[2J"}, "items": items});
    let scratch =
        Scratch::new().file("p.yaml", policy("Thing", each)).file("r.yaml", object.to_string());
    let text = scratch.run("explain p.yaml -r r.yaml").stdout;
    assert_has(&text, &["item 500 of request.object.items: false", "and 472 more"]);
    assert!(!text.contains('\u{1b}') && text.lines().count() < 200, "{text}");
}
