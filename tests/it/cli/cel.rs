//! CEL policies in the offline commands.

use super::{Scratch, example};

const DEFINITION: &str = "---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: mice.zoo.test}
spec:
  group: zoo.test
  scope: Namespaced
  names: {kind: Mouse, plural: mice}
  versions:
    - name: v1
      schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {tails: {type: integer}}}}}}
";

fn validating(group: &str, resources: &str, expression: &str) -> String {
    format!(
        "apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata: {{name: p}}
spec:
  matchConstraints:
    resourceRules: [{{apiGroups: ['{group}'], apiVersions: [v1], resources: [{resources}], operations: [CREATE]}}]
  validations:
    - expression: {expression:?}
"
    )
}

#[test]
fn apply_lists_every_failure_after_the_api_servers_text() {
    let scratch = Scratch::new().file("p.yaml", example("cel/policy.yaml"));
    let output = scratch.pipe(&example("cel/deployment.yaml"), "apply p.yaml -r - -o json");
    let lead = "ValidatingAdmissionPolicy 'replicas' with binding 'everywhere' denied request:";
    assert_eq!(
        output.json()["resources"][0]["message"],
        format!("{lead} at most 5 replicas\n{lead} name a team")
    );
    assert_eq!(output.code, 1);
}

#[test]
fn check_holds_expressions_against_schemas() {
    for (group, resources, expression, expected) in [
        (
            "apps",
            "deployments",
            "object.spec.replcas < 3",
            "<stdin>:8: warning: ValidatingPolicy p: spec.validations[0].expression: does not fit the schema: ERROR: <input>:1:12: undefined field 'replcas'",
        ),
        (
            "apps",
            "deployments",
            "oldObject.spec.template.spec.containers.all(c, has(c.imag))",
            "undefined field 'imag'",
        ),
        ("apps", "deployments", "object.spec.replicas == 'three'", "no matching overload"),
        ("apps", "deployments", "object.spec.replicas < 3", ""),
        (
            "apps",
            "deployments, statefulsets",
            "has(object.spec.paused) || has(object.spec.serviceName)",
            "",
        ),
        ("apps", "deployments, unknowns", "has(object.spec.anything)", ""),
        ("apps", "'*'", "has(object.spec.anything)", ""),
        ("zoo.test", "mice", "object.spec.tails == 1 && object.metadata.name != ''", ""),
        ("zoo.test", "mice", "object.spec.tail == 1", "undefined field 'tail'"),
    ] {
        let output = Scratch::new()
            .pipe(&(validating(group, resources, expression) + DEFINITION), "check -");
        assert_eq!(output.code, 0, "{}", output.stdout);
        assert!(output.stdout.contains(expected), "{}", output.stdout);
        assert_eq!(
            output.stdout.contains("does not fit"),
            !expected.is_empty(),
            "{}",
            output.stdout
        );
    }
}

#[test]
fn a_compile_error_has_a_caret_under_its_place() {
    let output = Scratch::new().pipe(&validating("", "pods", "1 + nothing > 2"), "check -");
    assert_eq!(output.code, 1);
    assert!(output.stdout.contains("undeclared reference to 'nothing'"), "{}", output.stdout);
    assert!(output.stdout.contains("\n | 1 + nothing > 2\n | ....^\n"), "{}", output.stdout);
}

#[test]
fn a_policy_in_json_mode_judges_plain_json_alone() {
    let policy = "{apiVersion: policies.kyverno.io/v1, kind: ValidatingPolicy, metadata: {name: p},
        spec: {evaluation: {mode: JSON}, validations: [{expression: 'object.port > 1024', message: too low}]}}";
    let scratch = Scratch::new()
        .file("p.yaml", policy)
        .file("low.json", "{\"port\": 80}")
        .file("high.json", "\u{feff}{\"port\": 8080}\r\n");
    let low = scratch.run("apply p.yaml --json low.json");
    assert!(low.code == 1 && low.stdout.contains("Policy p failed: too low"), "{}", low.stdout);
    assert_eq!(scratch.run("apply p.yaml --json high.json").code, 0);
    assert_eq!(scratch.pipe(&example("cel/deployment.yaml"), "apply p.yaml -r -").code, 0);
}

#[test]
fn a_native_policy_judges_webhook_configurations_but_not_its_own_kinds() {
    let policy = "apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: p}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: ['*'], apiVersions: [v1], resources: ['*'], operations: [CREATE]}]
  validations: [{expression: 'false'}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: b}
spec: {policyName: p, validationActions: [Deny]}
";
    let scratch = Scratch::new().file("p.yaml", policy);
    for (kind, denied) in [
        ("ValidatingWebhookConfiguration", true),
        ("MutatingWebhookConfiguration", true),
        ("ValidatingAdmissionPolicyBinding", false),
    ] {
        let object = format!(
            "{{apiVersion: admissionregistration.k8s.io/v1, kind: {kind}, metadata: {{name: x}}, spec: {{policyName: q, validationActions: [Deny]}}}}"
        );
        assert_eq!(scratch.pipe(&object, "apply p.yaml -r -").code == 1, denied, "{kind}");
    }
}

#[test]
fn a_denial_names_the_item_only_if_it_is_the_cause_and_part_of_the_object() {
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: a, labels: {x: z}},
      spec: {containers: [{name: web, image: 'a:1'}], initContainers: [{name: one, image: 'a:1'}, {name: two, image: b}]}}";
    let pinned = "all(c, c.image.contains(':'))";
    for (expression, expected) in [
        (
            format!("(object.spec.containers + object.spec.initContainers).{pinned}"),
            "at spec.initContainers[1] (two)",
        ),
        (
            format!(
                "(!has(object.spec.initContainers) || object.spec.initContainers.{pinned}) && object.kind != ''"
            ),
            "at spec.initContainers[1] (two)",
        ),
        (
            "!object.spec.containers.exists(c, c.name == 'web')".to_owned(),
            "at spec.containers[0] (web)",
        ),
        ("object.metadata.labels.all(key, key != 'x')".to_owned(), "at metadata.labels.x"),
        (
            format!(
                "(object.spec.initContainers.{pinned} || object.kind == 'Pod') && object.kind == ''"
            ),
            "",
        ),
        ("object.spec.containers.exists(c, c.name == 'web') && object.kind == ''".to_owned(), ""),
        ("[{'name': 'web'}].all(c, c.name == '')".to_owned(), ""),
    ] {
        let scratch = Scratch::new()
            .file("p.yaml", super::diff::in_cel("pods", &expression))
            .file("pod.yaml", pod);
        let output = scratch.run("apply p.yaml -r pod.yaml");
        let named = output
            .stdout
            .lines()
            .filter_map(|line| line.split_once("failed: "))
            .map(|(_, it)| it)
            .find(|it| it.starts_with("at "));
        assert_eq!(
            (output.code, named.unwrap_or_default()),
            (1, expected),
            "{expression}: {output:?}"
        );
    }
}
