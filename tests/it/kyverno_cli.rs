//! Points of Kyverno's language that existing suites depend on, through `usher apply`.

use serde_json::Value;

use crate::cli::{Scratch, policy};

/// The report on `resource` under a policy with this one rule for Pods.
fn apply(rule: &str, resource: &str) -> Value {
    let output = Scratch::new()
        .file("p.yaml", policy("Pod", rule))
        .pipe(resource, "apply p.yaml -r - -o json");
    output.json()["resources"][0].take()
}

#[test]
fn quotes_keep_a_generated_rule_on_the_controller() {
    let deployment =
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a, labels: {of: controller}},
        spec: {template: {metadata: {labels: {of: pod}}}}}";
    for (spelling, seen) in [
        ("request.object.metadata", "pod"),
        (r#"request."object".metadata"#, "controller"),
        (r#"request.object."metadata""#, "controller"),
    ] {
        let rule = format!("validate: {{deny: {{}}, message: '{{{{ {spelling}.labels.of }}}}'}}");
        assert_eq!(apply(&rule, deployment)["results"][0]["message"], seen, "{spelling}");
    }
}
