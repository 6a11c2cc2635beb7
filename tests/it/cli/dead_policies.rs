//! The warnings of `usher check` for policies that can never work.

use serde_json::{Value, json};

use super::diff::in_cel;
use super::{Scratch, policy, yaml};
use crate::gatekeeper::{constraint, in_rego, template};

const WIDGETS: &str = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com},
  spec: {group: example.com, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [{name: v1, storage: true,
  schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {
    colour: {type: string}, extra: {type: object, x-kubernetes-preserve-unknown-fields: true}}}}}}}]}}";

fn in_foreground(kind: &str, rule: &str) -> String {
    policy(kind, rule).replacen("spec: {", "spec: {background: false, ", 1)
}

/// An empty `expected` stands for no warning.
#[track_caller]
fn assert_warning(documents: &str, expected: &str) {
    let output =
        Scratch::new().file("p.yaml", documents).file("crd.yaml", WIDGETS).run("check . -o json");
    let report = output.json();
    let problems = report["policies"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["problems"].as_array().unwrap());
    let messages = Vec::from_iter(problems.map(|it| it["message"].as_str().unwrap()));
    let is_right = if expected.is_empty() {
        messages.is_empty()
    } else {
        matches!(messages[..], [only] if only.contains(expected))
    };
    assert!(output.code == 0 && is_right, "{documents}\n{messages:#?}");
}

#[test]
fn a_kind_is_reported_only_if_no_definition_can_explain_it() {
    for (kind, expected) in [
        ("Deploymnet", "did you mean Deployment?"),
        ("Pods", "did you mean Pod?"),
        ("Pdo", "did you mean Pod?"),
        ("Widgit", "did you mean Widget?"),
        ("app/v1/Deployment", "it is in the group apps"),
        ("networking.k8s.io/v1/Service", "it is in the core group"),
        ("apps/v1/Rollout", "no kind Rollout in the group apps"),
        (
            "HelmRelease, Rule, serving.knative.dev/v1/Service, extensions/v1beta1/Ingress, Pod/exec, 'Dep*'",
            "",
        ),
    ] {
        assert_warning(&in_foreground(kind, "validate: {deny: {}}"), expected);
    }
    assert_warning(&in_cel("statefulsets", "true"), "it is in the group apps");
    assert_warning(&in_cel("Pod", "true"), "did you mean pods?");
    assert_warning(&in_cel("bindings", "true"), "");
    let in_either = in_cel("deployments", "true").replace(r#"["apps"]"#, r#"["", "apps"]"#);
    assert_warning(&in_either, "");
}

#[test]
fn a_field_is_reported_if_no_matched_kind_has_it() {
    let pattern = |pattern: &str| format!("validate: {{pattern: {pattern}}}");
    let condition = |key: &str| {
        format!("deny: {{conditions: [{{key: \"{{{{ {key} }}}}\", operator: Equals, value: a}}]}}")
    };
    let reading = |key: &str| format!("validate: {{{}}}", condition(key));
    let each =
        |list: &str, body: &str| format!("validate: {{foreach: [{{list: '{list}', {body}}}]}}");
    let all = "request.object.spec.[containers, initContainers][]";
    let patch = |path: &str| {
        format!("mutate: {{patchesJson6902: '[{{op: add, path: \"{path}\", value: a}}]'}}")
    };
    for (kind, rule, expected) in [
        ("Pod", pattern("{spec: {=(hostNetwrok): false}}"), "Pod has no field spec.hostNetwrok; did you mean hostNetwork?"),
        ("Deployment", pattern("{spec: {=(containers): []}}"), "did you mean spec.template.spec.containers?"),
        ("Pod", pattern("{spec: {containers: {image: a}}}"), "spec.containers is of type array"),
        ("Widget", pattern("{spec: {color: a}}"), "did you mean colour?"),
        ("Widget", pattern("{metadata: {labels: {'a*': b}}, spec: {extra: {any: a}}}"), ""),
        ("Pod, Service", pattern("{spec: {=(type): a, =(hostPID): false}}"), ""),
        ("Pod, Unknown", pattern("{spec: {any: a}}"), ""),
        ("Pod", reading("request.object.spec.hostNetwrok || `false`"), "did you mean hostNetwork?"),
        ("Pod", reading("request.objcet.spec"), "request has no field objcet; did you mean object?"),
        ("Pod", reading("length(request.object.spec.containers[?imgae == 'a'])"), "spec.containers[].imgae"),
        ("Pod", reading(r#"request.\"object\".spec.replicas"#), ""),
        ("Pod/exec", reading("request.object.command"), ""),
        ("Pod", each(all, &condition("element.imgae")), "did you mean image?"),
        ("Pod", each(all, "pattern: {imgae: a}"), "did you mean image?"),
        ("Pod", each(all, "elementScope: false, pattern: {spec: {nodeName: a}}"), ""),
        ("Pod", each("request.object.spec.containers[].image", "pattern: {spec: {nodeName: a}}"), ""),
        ("Pod", format!("context: [{{name: s, variable: {{jmesPath: request.object.spec}}}}], {}", reading("s.nodeNmae")), "nodeName?"),
        ("Pod", "mutate: {patchStrategicMerge: {spec: {nodeSelecter: {a: b}}}}".to_owned(), "nodeSelector?"),
        ("Pod", patch("/spec/containers/{{request.name}}/imgae"), "did you mean image?"),
        ("Pod", patch("/metadata/labels/a~1b"), ""),
        ("Pod", "mutate: {targets: [{apiVersion: v1, kind: ConfigMap}], patchStrategicMerge: {data: {a: b}}}".to_owned(), ""),
        ("Namespace", "generate: {apiVersion: v1, kind: ConfigMap, name: a, namespace: a, data: {dta: {}}}".to_owned(), "data?"),
    ] {
        assert_warning(&in_foreground(kind, &rule), expected);
    }
    assert_warning(
        &in_cel("pods/ephemeralcontainers", "!object.spec.?hostNetwrok.orValue(false)"),
        "undefined field 'hostNetwrok'",
    );
}

#[test]
fn rego_is_followed_through_rules_and_calls() {
    let matching = |kind: &str| {
        constraint("c", &format!("{{match: {{kinds: [{{apiGroups: ['*'], kinds: [{kind}]}}]}}}}"))
    };
    let violation = |body: &str, rest: &str| {
        in_rego(&format!("violation[{{\"msg\": \"m\"}}] {{ {body} }}\n{rest}"))
    };
    let containers = "all[c] { c := input.review.object.spec.containers[_] }\n";
    let in_cel = template(
        json!({"code": [{"engine": "K8sNativeValidation", "source": {"validations": [{"expression": "variables.anyObject.spec.hostPDI == true"}]}}]}),
    );
    let mut typed = violation("input.parameters.lables[_]", "");
    typed["spec"]["crd"]["spec"]["validation"] = yaml(
        "{legacySchema: false, openAPIV3Schema: {type: object, properties: {labels: {type: array, items: {type: string}}}}}",
    );
    let cases: [(Value, _, _); _] = [
        (
            violation("input.review.object.spec.hostNetwrok", ""),
            "Pod",
            "line 2: Pod has no field spec.hostNetwrok; did you mean hostNetwork?",
        ),
        (
            violation(
                "all[c]; bad(c)",
                &format!("{containers}bad(x) {{ x.securityContext.priviliged }}"),
            ),
            "Pod",
            "line 4: ",
        ),
        (
            violation(r#"object.get(all[_], "imgae", "") == """#, containers),
            "Pod",
            "did you mean image?",
        ),
        (
            violation("all[_]", containers),
            "Deployment",
            "did you mean spec.template.spec.containers?",
        ),
        (violation("input.request.object", ""), "Pod", "input has no field request"),
        (typed, "Pod", "input.parameters has no field lables; did you mean labels?"),
        (in_cel, "Pod", "undefined field 'hostPDI'"),
        (
            violation(
                "bad(all[_]); bad(input.review.object.spec)",
                &format!("{containers}bad(x) {{ x.securityContext.fsGroup }}"),
            ),
            "Pod",
            "",
        ),
        (
            violation(
                "all[_]",
                &format!(
                    "{containers}all[c] {{ c := input.review.object.spec.template.spec.containers[_] }}"
                ),
            ),
            "Pod",
            "",
        ),
        (
            violation(r#"input.review.kind.kind == "Route"; input.review.object.spec.to"#, ""),
            "Ingress",
            "",
        ),
        (violation("true", ""), "Deploymnet", "did you mean Deployment?"),
        (violation("input.review.object.command", ""), "PodExecOptions", ""),
    ];
    for (template, kind, expected) in cases {
        assert_warning(&json!([template, matching(kind)]).to_string(), expected);
    }
    let assign = "{apiVersion: mutations.gatekeeper.sh/v1, kind: Assign, metadata: {name: a}, spec: {parameters: {assign: {value: a}},
      applyTo: [{groups: [''], versions: [v1], kinds: [Pod], operations: [CREATE]}], location: 'spec.containers[name: *].imgae'}}";
    assert_warning(assign, "did you mean image?");
}

#[test]
fn an_exception_must_name_one_of_the_given_policies() {
    let exception = |name: &str, rule: &str| {
        format!("{{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {{name: e, namespace: a}}, spec: {{
          exceptions: [{{policyName: {name}, ruleNames: [{rule}]}}], match: {{any: [{{resources: {{kinds: [Pod]}}}}]}}}}}}")
    };
    let policies = format!(
        "{}\n---\n{}\n---\n",
        policy("Pod", "validate: {deny: {}}"),
        in_cel("pods", "true")
    );
    for (name, rule, expected) in [
        ("p", "autogen-r", ""),
        ("p", "other", "has no rule other"),
        ("v", "r", "this exception does not count for ValidatingPolicy v"),
    ] {
        assert_warning(&(policies.clone() + &exception(name, rule)), expected);
    }
    assert_warning(&exception("elsewhere", "r"), "");
}
