//! What a suite puts in the place of a cluster: values, a user, exceptions and mocked context.

use super::{Scratch, policy};

const POD: &str = "{apiVersion: v1, kind: Pod, metadata: {name: a, labels: null}}";

/// The result and the message of the one case of a suite with these further `fields`.
fn run(scratch: Scratch, policy: &str, resource: &str, fields: &str) -> (String, String) {
    let suite = format!(
        "{{policies: [p.yaml], resources: [r.yaml], results: [{{policy: p, rule: r, result: error}}], {fields}}}"
    );
    let scratch =
        scratch.file("p.yaml", policy).file("r.yaml", resource).file("kyverno-test.yaml", suite);
    let output = scratch.run("test . -o json");
    let case = &output.json()["suites"][0]["cases"][0];
    let text = |key: &str| case[key].as_str().unwrap_or_default().to_owned();
    assert_ne!(text("found"), "", "{output:?}");
    (text("found"), text("message"))
}

/// What `expression` is in a rule with this context.
fn value(scratch: Scratch, context: &str, expression: &str, fields: &str) -> String {
    let rule = format!(
        "context: [{context}], validate: {{deny: {{}}, message: 'is {{{{ {expression} }}}}'}}"
    );
    let message = run(scratch, &policy("Pod", &rule), POD, fields).1;
    message.strip_prefix("is ").unwrap_or(&message).to_owned()
}

#[test]
fn the_nearest_value_wins() {
    let values = r#"values: {globalValues: {a: global, b: global, c: global, 'm."x.y"': quoted},
        policies: [{name: p, resources: [{name: a, values: {b: resource, c: resource}}, {name: z, values: {a: other}}],
                    rules: [{name: r, values: {c: rule}}]},
                   {name: q, resources: [{name: a, values: {a: other}}]}]}"#;
    let found = value(Scratch::new(), "", r#"[a, b, c, m."x.y"]"#, values);
    assert_eq!(found, r#"["global","resource","rule","quoted"]"#);
}

#[test]
fn values_shape_the_request() {
    let expression = "[request.operation, request.object.metadata.labels.k, request.oldObject.metadata.labels.k]";
    let file = "policies: [{name: p, resources: [{name: a, values: {request.operation: UPDATE,
        request.object.metadata.labels.k: new, request.oldObject.metadata.labels.k: old}}]}]";
    let rule = format!(
        "validate: {{allowExistingViolations: false, deny: {{}}, message: 'is {{{{ {expression} }}}}'}}"
    );
    let found =
        run(Scratch::new().file("v.yaml", file), &policy("Pod", &rule), POD, "variables: v.yaml");
    assert_eq!(found.1, r#"is ["UPDATE","new","old"]"#);
}

#[test]
fn context_comes_from_mocks_and_then_from_documents() {
    let objects = "{apiVersion: cli.kyverno.io/v1alpha1, kind: Context, spec: {resources: [
        {apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {k: stored}}]}}";
    let responses = "context: c.yaml, apiCallResponses: [
        {urlPath: /api/v1/namespaces/default/configmaps/c, response: {body: {data: {k: mocked}}}},
        {url: 'https://a.test/x', method: GET, response: {body: {data: {k: got}}}},
        {url: 'https://a.test/x', method: POST, response: {statusCode: 503, body: {}}}]";
    let globals =
        "globalContextEntries: [{name: g, data: {in: {all: {data: {k: global}}}}, fieldPath: in,
        projections: [{name: one, path: all}]}]";
    let path = "apiCall: {urlPath: /api/v1/namespaces/default/configmaps/c}";
    for (source, fields, expected) in [
        ("configMap: {name: c}", "context: c.yaml", "stored"),
        ("configMap: {name: c}", "values: {globalValues: {e.data.k: set}}", "set"),
        (path, "clusterResources: [c.yaml]", "stored"),
        (path, responses, "mocked"),
        ("apiCall: {service: {url: 'https://a.test/x'}}", responses, "got"),
        (
            "apiCall: {service: {url: 'https://a.test/x'}, method: POST, default: {data: {k: failed}}}",
            responses,
            "failed",
        ),
        ("globalReference: {name: g.one}", globals, "global"),
    ] {
        let scratch = Scratch::new().file("c.yaml", objects);
        assert_eq!(
            value(scratch, &format!("{{name: e, {source}}}"), "e.data.k", fields),
            expected,
            "{source}"
        );
    }
}

#[test]
fn selection_sees_namespaces_users_and_subresources() {
    let scale = "{apiVersion: autoscaling/v1, kind: Scale, metadata: {name: a}}";
    let subresources =
        "values: {subresources: [{parentResource: {group: apps, version: v1, kind: Deployment},
        subresource: {name: deployments/scale, group: autoscaling, version: v1, kind: Scale}}]}";
    let labelled = "resources: {kinds: [Pod], namespaceSelector: {matchLabels: {tier: gold}}}";
    let by_role = "resources: {kinds: [Pod]}, clusterRoles: [admin]";
    for (selection, resource, fields, expected) in [
        (labelled, POD, "", "unmatched"),
        (
            labelled,
            POD,
            "values: {namespaceSelector: [{name: default, labels: {tier: gold}}]}",
            "fail",
        ),
        (
            labelled,
            POD,
            "values: {namespaces: [{metadata: {name: default, labels: {tier: gold}}}]}",
            "fail",
        ),
        (by_role, POD, "userinfo: admin.yaml", "fail"),
        (by_role, POD, "userinfo: guest.yaml", "unmatched"),
        ("resources: {kinds: [Deployment/scale]}", scale, "", "unmatched"),
        ("resources: {kinds: [Deployment/scale]}", scale, subresources, "fail"),
        ("resources: {kinds: [Pod]}", POD, "exceptions: [e.yaml]", "skip"),
    ] {
        let exception = "{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {name: e},
            spec: {exceptions: [{policyName: p, ruleNames: [r]}], match: {any: [{resources: {names: [a]}}]}}}";
        let scratch = Scratch::new()
            .file("admin.yaml", "clusterRoles: [admin]")
            .file("guest.yaml", "userInfo: {username: guest}")
            .file("e.yaml", exception);
        let policy =
            policy("Pod", "validate: {deny: {}}").replace("resources: {kinds: [Pod]}", selection);
        assert_eq!(run(scratch, &policy, resource, fields).0, expected, "{selection} {fields}");
    }
}

#[test]
fn an_object_is_what_an_api_server_would_send() {
    for (kind, fields, expression, expected) in [
        (
            "Pod",
            "metadata: {name: a, labels: null}",
            "metadata",
            r#"{"name":"a","namespace":"default"}"#,
        ),
        (
            "Namespace",
            "metadata: {name: a, namespace: b}",
            "metadata",
            r#"{"labels":{"kubernetes.io/metadata.name":"a"},"name":"a"}"#,
        ),
        ("Secret", "metadata: {name: a}, stringData: {k: v}", "data | keys(@)", r#"["k"]"#),
    ] {
        let rule = format!(
            "validate: {{deny: {{}}, message: 'is {{{{ request.object.{expression} }}}}'}}"
        );
        let resource = format!("{{apiVersion: v1, kind: {kind}, {fields}}}");
        assert_eq!(
            run(Scratch::new(), &policy(kind, &rule), &resource, "").1,
            format!("is {expected}")
        );
    }
}
