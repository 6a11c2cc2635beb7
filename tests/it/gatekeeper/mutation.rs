//! Mutators and ExpansionTemplates.

use serde_json::{Value, json};

use super::{constraint, in_rego, serve};
use crate::cli::{Scratch, yaml};
use crate::support::kyverno::deployment;
use crate::support::review::Review;

/// One for Pods.
fn mutator(kind: &str, name: &str, location: &str, parameters: &str) -> Value {
    let mut spec = json!({"location": location, "parameters": yaml(parameters)});
    if kind != "AssignMetadata" {
        spec["applyTo"] = yaml("[{groups: [''], versions: [v1], kinds: [Pod]}]");
    }
    json!({"apiVersion": "mutations.gatekeeper.sh/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn pod() -> Value {
    yaml(
        "{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: web, labels: {team: a}}, spec: {affinity: null, containers: [
          {name: a, image: 'nginx:1', args: [x, z]}, {name: b, image: 'r.io/b@sha256:0', ports: [{containerPort: 80}]}]}}",
    )
}

#[tokio::test]
async fn each_mutator_changes_its_location() {
    let tested = |sub_path: &str, condition: &str| {
        format!(
            "{{assign: {{value: 1}}, pathTests: [{{subPath: '{sub_path}', condition: {condition}}}]}}"
        )
    };
    let (one, to_z) = ("{assign: {value: 1}}", "{assign: {value: z}}");
    for (kind, location, parameters, pointer, expected) in [
        ("Assign", "spec.containers[name: *].tty", one, "/spec/containers/1/tty", json!(1)),
        (
            "Assign",
            "spec.containers[name:c].tty",
            one,
            "/spec/containers/2",
            json!({"name": "c", "tty": 1}),
        ),
        ("Assign", "spec.initContainers[name: *].tty", one, "/spec/initContainers", json!(null)),
        ("Assign", "spec.affinity.'a.b'", one, "/spec/affinity", json!({"a.b": 1})),
        (
            "Assign",
            "spec.containers[name: b].ports[containerPort: 80].x",
            one,
            "/spec/containers/1/ports",
            json!([{"containerPort": 80, "x": 1}]),
        ),
        (
            "Assign",
            "spec.containers[name: a]",
            "{assign: {value: {name: a}}}",
            "/spec/containers/0",
            json!({"name": "a"}),
        ),
        (
            "Assign",
            "spec.hostname",
            "{assign: {fromMetadata: {field: namespace}}}",
            "/spec/hostname",
            json!("shop"),
        ),
        (
            "Assign",
            "spec.containers[name: c].tty",
            &tested("spec.containers[name: c]", "MustExist"),
            "/spec/containers/2",
            json!(null),
        ),
        (
            "Assign",
            "spec.containers[name: *].args",
            &tested("spec.containers[name: *].args", "MustNotExist"),
            "/spec/containers/0/args",
            json!(["x", "z"]),
        ),
        (
            "Assign",
            "spec.containers[name: *].args",
            &tested("spec.containers[name: *].args", "MustNotExist"),
            "/spec/containers/1/args",
            json!(1),
        ),
        ("AssignMetadata", "metadata.labels.team", to_z, "/metadata/labels/team", json!("a")),
        (
            "AssignMetadata",
            "metadata.annotations.\"a.io/b\"",
            to_z,
            "/metadata/annotations",
            json!({"a.io/b": "z"}),
        ),
        (
            "ModifySet",
            "spec.containers[name: a].args",
            "{values: {fromList: [w, x]}}",
            "/spec/containers/0/args",
            json!(["x", "z", "w"]),
        ),
        (
            "ModifySet",
            "spec.containers[name: *].args",
            "{operation: prune, values: {fromList: [x]}}",
            "/spec/containers/0/args",
            json!(["z"]),
        ),
        (
            "ModifySet",
            "spec.containers[name: *].args",
            "{operation: prune, values: {fromList: [x]}}",
            "/spec/containers/1/args",
            json!(null),
        ),
        (
            "AssignImage",
            "spec.containers[name: *].image",
            "{assignDomain: m.io}",
            "/spec/containers/0/image",
            json!("m.io/nginx:1"),
        ),
        (
            "AssignImage",
            "spec.containers[name: *].image",
            "{assignPath: c/d, assignTag: ':2'}",
            "/spec/containers/1/image",
            json!("r.io/c/d:2"),
        ),
    ] {
        let answer = serve(&[mutator(kind, "m", location, parameters)])
            .await
            .mutate(&Review::create(pod()))
            .await;
        assert!(
            answer.allowed() && answer.warnings().is_empty(),
            "{location}: {:?}",
            answer.warnings()
        );
        assert_eq!(
            answer.patched(&pod()).pointer(pointer).unwrap_or(&Value::Null),
            &expected,
            "{location}"
        );
    }
}

#[tokio::test]
async fn mutators_run_in_passes_and_those_in_conflict_not_at_all() {
    let mut dependent = mutator("Assign", "a", "spec.hostname", "{assign: {value: late}}");
    dependent["spec"]["match"] = yaml("{labelSelector: {matchLabels: {added: b}}}");
    let usher = serve(&[
        dependent,
        mutator("AssignMetadata", "b", "metadata.labels.added", "{assign: {value: b}}"),
        mutator("Assign", "c", "spec.subdomain", "{assign: {value: first}}"),
        mutator("Assign", "d", "spec.subdomain", "{assign: {value: second}}"),
        mutator("Assign", "e", "spec.volumes.name", "{assign: {value: e}}"),
        mutator("ModifySet", "f", "spec.volumes", "{values: {fromList: [f]}}"),
    ])
    .await;
    let answer = usher.mutate(&Review::create(pod())).await;
    let spec = &answer.patched(&pod())["spec"];
    assert_eq!(
        json!([spec["hostname"], spec["subdomain"], spec["volumes"]]),
        json!(["late", "second", null])
    );
    assert!(
        answer.warnings().iter().filter(|it| it.contains("for another type")).count() == 2,
        "{:?}",
        answer.warnings()
    );

    let mistyped =
        serve(&[mutator("Assign", "g", "spec.containers.name", "{assign: {value: g}}")]).await;
    assert_eq!(
        mistyped.mutate(&Review::create(pod())).await.message(),
        "[g] mutation failed: expected a map along the location"
    );
}

#[test]
fn check_names_the_mistake_of_a_mutator() {
    let one = "{assign: {value: a}}";
    for (kind, location, parameters, expected) in [
        ("Assign", "spec.containers[0]", one, "invalid location: expected a name"),
        ("Assign", "spec.'a", one, "a quote is not closed"),
        ("Assign", "metadata.name", one, "only an AssignMetadata"),
        ("Assign", "spec.containers[name: a].name", one, "the key of an item"),
        ("Assign", "spec.containers[name: *]", one, "it must end in one item"),
        ("Assign", "spec.a", "{assign: {}}", "exactly one of"),
        (
            "Assign",
            "spec.a",
            "{assign: {externalData: {failurePolicy: UseDefault, provider: p}}}",
            "externalData.default: a value is required",
        ),
        (
            "Assign",
            "spec.a",
            "{assign: {value: a}, pathTests: [{subPath: spec.b, condition: MustExist}]}",
            "a prefix of the location",
        ),
        ("AssignMetadata", "metadata.name", one, "one label or one annotation"),
        ("AssignImage", "spec.image", "{assignTag: latest}", "assignTag: this is not such a part"),
    ] {
        let checked =
            Scratch::new().pipe(&mutator(kind, "m", location, parameters).to_string(), "check -");
        assert!(checked.code == 1 && checked.stdout.contains(expected), "{expected}: {checked:?}");
    }
}

#[tokio::test]
async fn a_constraint_reviews_the_pod_of_a_deployment_as_it_will_be_mutated() {
    let expansion = yaml(
        "{apiVersion: expansion.gatekeeper.sh/v1beta1, kind: ExpansionTemplate, metadata: {name: workloads}, spec: {
          applyTo: [{groups: [apps], versions: [v1], kinds: [Deployment]}], templateSource: spec.template,
          generatedGVK: {group: '', version: v1, kind: Pod}}}",
    );
    let rules = r#"violation[{"msg": sprintf("%v/%v on %v", [r.namespace, r.name, r.object.spec.hostname])}] { r := input.review }"#;
    let usher = serve(&[
        expansion,
        mutator("Assign", "m", "spec.hostname", "{assign: {value: host}}"),
        in_rego(rules),
        constraint("pods", "{match: {kinds: [{kinds: [Pod]}]}}"),
        constraint("written", "{match: {source: Original, kinds: [{kinds: [Pod]}]}}"),
    ])
    .await;
    let answer = usher.validate(&Review::create(deployment("shop"))).await;
    assert_eq!(answer.message(), "[pods] [Implied by workloads] shop/app-pod on host");
    let mut empty = deployment("shop");
    empty["spec"] = json!({});
    assert!(
        usher
            .validate(&Review::create(empty))
            .await
            .message()
            .contains("could not find source field \"spec.template\"")
    );
}
