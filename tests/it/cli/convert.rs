//! `usher convert`.

use serde_json::{Value, json};

use super::{Scratch, policy};

const PINNED: &str = "validate: {pattern: {spec: {containers: [{image: '!*:latest'}]}}}";
const EXCEPTION: &str = "{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {name: e, namespace: default},
  spec: {exceptions: [{policyName: p, ruleNames: [r]}], match: {any: [{resources: {kinds: [Pod], names: ['debug-*']}}]}}}";

fn pod(name: &str, spec: &str) -> String {
    format!("---\n{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {spec}}}\n")
}

fn with_image(name: &str, image: &str) -> String {
    pod(name, &format!("{{containers: [{{name: a, image: '{image}'}}]}}"))
}

/// The folder also has the result, as `new.yaml`.
fn convert(original: &str, flags: &str) -> (Scratch, Vec<Value>) {
    let scratch = Scratch::new().file("old.yaml", original);
    let output = scratch.run(&format!("convert old.yaml --requests 300 {flags}"));
    assert_eq!(output.code, 0, "{original}: {output:?}");
    let documents = serde_saphyr::from_multiple(&output.stdout).unwrap();
    (scratch.file("new.yaml", output.stdout), documents)
}

fn results(scratch: &Scratch, file: &str, objects: &str, key: &str) -> Vec<Value> {
    let report = scratch.pipe(objects, &format!("apply {file} -r - -o json")).json();
    report["resources"].as_array().unwrap().iter().map(|it| it[key].clone()).collect()
}

#[test]
fn each_form_of_validation_keeps_its_verdicts() {
    let each = "validate: {foreach: [{list: request.object.spec.containers, deny: {conditions: {any: [{key: '{{ element.image }}', operator: Equals, value: '*:latest'}]}}}]}";
    let any =
        "validate: {anyPattern: [{spec: {containers: [{image: '*:1'}]}}, {spec: {hostPID: true}}]}";
    let anchored = "validate: {pattern: {spec: {containers: [{(image): '*:latest', name: b}]}}}";
    let cel = "validate: {cel: {expressions: [{expression: \"object.spec.containers.all(c, !c.image.endsWith(':latest'))\"}]}}";
    let objects = with_image("a", "web:1") + &with_image("b", "web:latest");
    for (rule, to) in [PINNED, each, any, anchored, cel]
        .into_iter()
        .flat_map(|it| [(it, "kyverno"), (it, "kubernetes")])
    {
        let (scratch, _) = convert(&policy("Pod", rule), &format!("--to {to}"));
        assert_eq!(results(&scratch, "new.yaml", &objects, "allowed"), [true, false], "{rule}");
    }
}

#[test]
fn the_result_is_readable_and_the_same_each_time() {
    let (scratch, documents) = convert(&policy("Pod", PINNED), "");
    let expression = &documents[0]["spec"]["validations"][0]["expression"];
    assert_eq!(
        expression,
        "variables.pod.spec.containers.all(container, !container.image.endsWith(':latest'))"
    );
    let again = scratch.run("convert old.yaml --requests 300");
    assert_eq!(again.stdout, scratch.read("new.yaml"));
    assert_eq!(again.stderr.matches("already violates").count(), 1, "{again:?}");
}

#[test]
fn a_rule_without_autogen_stays_away_from_controllers() {
    let original = policy("Pod", PINNED)
        .replace(
            "name: p}",
            "name: p, annotations: {pod-policies.kyverno.io/autogen-controllers: none}}",
        )
        .replace("[Pod]", "[Pod], operations: [CREATE]");
    let (_, documents) = convert(&original, "");
    assert_eq!(documents[0]["spec"]["autogen"], json!({"podControllers": {"controllers": []}}));
}

#[test]
fn a_mutation_gives_the_same_object() {
    let merge = "mutate: {patchStrategicMerge: {metadata: {labels: {+(team): a}}, spec: {containers: [{(image): '*:latest', imagePullPolicy: Never}]}}}";
    let patch =
        "mutate: {patchesJson6902: '[{op: add, path: /spec/tolerations/-, value: {key: a}}]'}";
    for rule in [merge, patch] {
        let (scratch, documents) = convert(&policy("Pod", rule), "");
        assert_eq!(documents[0]["kind"], "MutatingPolicy");
        let [old, new] = ["old.yaml", "new.yaml"]
            .map(|it| results(&scratch, it, &with_image("a", "web:latest"), "patched"));
        assert!(old[0].is_object() && old == new, "{old:?} {new:?}");
    }
}

#[test]
fn each_kind_has_its_counterpart() {
    let generate = "generate: {apiVersion: v1, kind: ConfigMap, name: a, namespace: '{{ request.object.metadata.name }}', data: {data: {a: b}}}";
    let cleanup = "{apiVersion: kyverno.io/v2, kind: ClusterCleanupPolicy, metadata: {name: c}, spec: {schedule: '0 * * * *', match: {any: [{resources: {kinds: [Pod]}}]},
      conditions: {all: [{key: '{{ target.metadata.name }}', operator: Equals, value: 'tmp-*'}]}}}";
    let namespaced = policy("Pod", PINNED)
        .replace("ClusterPolicy", "Policy")
        .replace("name: p}", "name: p, namespace: shop}");
    for (original, kind) in [
        (policy("Namespace", generate), "GeneratingPolicy"),
        (cleanup.to_owned(), "DeletingPolicy"),
        (namespaced, "NamespacedValidatingPolicy"),
    ] {
        assert_eq!(convert(&original, "").1[0]["kind"], kind);
    }
}

#[test]
fn an_exception_excuses_the_same_objects() {
    let objects = with_image("debug-1", "web:latest") + &with_image("web", "web:latest");
    for to in ["kyverno", "kubernetes"] {
        let (scratch, documents) =
            convert(&format!("{}\n---\n{EXCEPTION}", policy("Pod", PINNED)), &format!("--to {to}"));
        assert_eq!(documents.iter().any(|it| it["kind"] == "PolicyException"), to == "kyverno");
        assert_eq!(results(&scratch, "new.yaml", &objects, "allowed"), [true, false]);
    }
}

#[test]
fn a_rule_without_an_equivalent_is_left_with_its_reason() {
    let of_roles = policy("Pod", &format!("exclude: {{clusterRoles: [admin]}}, {PINNED}"))
        .replace("name: p}", "name: q}");
    let scratch = Scratch::new().file("p.yaml", policy("Pod", PINNED)).file("q.yaml", of_roles);
    let output = scratch.run("convert . --requests 100");
    assert_eq!(
        (output.code, output.stdout.matches("kind: ValidatingPolicy").count()),
        (1, 1),
        "{output:?}"
    );
    assert!(output.stderr.contains("q.yaml:2: ClusterPolicy q, rule r\n  a policy in CEL cannot select users by their roles\n  Name the users"), "{output:?}");
    let report = scratch.run("convert . --requests 100 --report");
    assert!(
        report.stdout.contains("to ValidatingPolicy p")
            && report.stdout.contains("1 of 2 documents"),
        "{report:?}"
    );
}

#[test]
fn a_result_that_differs_is_not_printed() {
    // The null in the copied labels removes one, and the translation keeps it.
    let rule = "mutate: {patchStrategicMerge: {metadata: {labels: '{{ merge(request.object.metadata.annotations, {\"a\": null}) }}'}}}";
    let output = Scratch::new().file("p.yaml", policy("ConfigMap", rule)).run("convert p.yaml");
    assert_eq!((output.code, &*output.stdout), (1, ""), "{output:?}");
    assert!(output.stderr.contains("the result would differ from the original"), "{output:?}");
}

#[test]
fn a_suite_is_converted_with_its_files_and_nothing_is_overwritten() {
    let suite = "{apiVersion: cli.kyverno.io/v1alpha1, kind: Test, metadata: {name: t}, policies: [../p.yaml], exceptions: [../e.yaml], resources: [pods.yaml], results: [
      {policy: p, rule: r, kind: Pod, resources: [good], result: pass}, {policy: p, rule: r, kind: Pod, resources: [bad], result: fail},
      {policy: p, rule: r, kind: Pod, resources: [debug-1], result: skip}]}";
    let pods = with_image("good", "web:1")
        + &with_image("bad", "web:latest")
        + &with_image("debug-1", "web:latest");
    let scratch = Scratch::new()
        .file("in/p.yaml", policy("Pod", PINNED))
        .file("in/e.yaml", EXCEPTION)
        .file("in/.test/kyverno-test.yaml", suite)
        .file("in/.test/pods.yaml", pods);
    for _ in 0..2 {
        let output = scratch.run("convert in -o out --requests 100");
        assert!(output.code == 0 && output.stderr.contains("3 cases"), "{output:?}");
    }
    assert!(scratch.read("out/.test/kyverno-test.yaml").contains("isValidatingPolicy: true"));
    assert_eq!(scratch.run("test out -o json").json()["summary"]["passed"], 3);
    let in_place = scratch.run("convert in -o in --requests 100");
    assert!(in_place.code == 2 && in_place.stderr.contains("nothing was written"), "{in_place:?}");
    assert_eq!(scratch.read("in/e.yaml"), EXCEPTION);
}

#[test]
fn a_rule_is_left_with_an_exception_that_is_left() {
    let by_namespace =
        EXCEPTION.replace("names: ['debug-*']", "namespaceSelector: {matchLabels: {a: b}}");
    let output = Scratch::new()
        .file("p.yaml", format!("{}\n---\n{by_namespace}", policy("Pod", PINNED)))
        .run("convert p.yaml --requests 100");
    assert_eq!((output.code, &*output.stdout), (1, ""), "{output:?}");
    assert!(output.stderr.contains("it would lose its exception e"), "{output:?}");
}

#[test]
fn common_rules_convert_and_are_compared() {
    let clone = "generate: {apiVersion: v1, kind: Secret, name: a, namespace: '{{ request.object.metadata.name }}', clone: {namespace: default, name: NAME}}";
    for (kind, rule) in [
        (
            "Pod",
            "validate: {deny: {conditions: {any: [{key: '{{ images.containers.*.registry }}', operator: AnyNotIn, value: [ghcr.io]}]}}}",
        ),
        (
            "ConfigMap",
            "mutate: {patchStrategicMerge: {metadata: {annotations: {+(by): '{{ request.userInfo.username }}'}}}}",
        ),
        ("Namespace", &clone.replace("NAME", "a")),
        ("Namespace", &clone.replace("NAME", "other")),
    ] {
        let output =
            Scratch::new().file("p.yaml", policy(kind, rule)).run("convert p.yaml --requests 300");
        assert!(output.code == 0 && !output.stderr.contains("not compared"), "{output:?}");
    }
}

#[test]
fn a_policy_without_a_namespace_gets_none() {
    let (_, documents) = convert(&policy("Pod", PINNED).replace("ClusterPolicy", "Policy"), "");
    assert_eq!(documents[0]["metadata"], json!({"name": "p"}));
}
