//! How `usher apply` reads and decodes manifests, and what it prints of them.

use serde_json::json;

use super::{Scratch, policy, yaml};

const POD: &str = "apiVersion: v1
kind: Pod
metadata: {name: web, namespace: shop}
spec:
  volumes: []
  containers:
  - {name: app, image: 'app:1', resources: {limits: {cpu: 1}}}
";

fn with_rule(rule: &str) -> Scratch {
    Scratch::new().file("p.yaml", policy("Pod", rule))
}

#[test]
fn policies_see_the_decoded_object_unless_a_flag_says_otherwise() {
    let seen = "request.object.spec.[volumes, containers[0].resources.limits.cpu, restartPolicy]";
    let scratch =
        with_rule(&format!("validate: {{deny: {{}}, message: '{{{{ to_string({seen}) }}}}'}}"));
    for (flag, expected) in [("", r#"[null,"1","Always"]"#), ("--as-written", "[[],1,null]")] {
        let output = scratch.pipe(POD, &format!("apply p.yaml -r - -o json {flag}"));
        assert_eq!(output.json()["resources"][0]["results"][0]["message"], expected);
    }
}

#[test]
fn what_a_mutation_adds_is_validated_with_defaults_and_printed_without() {
    let add = "mutate: {patchesJson6902: '[{op: add, path: /spec/containers/0, value: {name: log, image: log}}]'}";
    let require = "validate: {pattern: {spec: {containers: [{imagePullPolicy: '?*'}]}}}";
    let scratch =
        with_rule(add).file("q.yaml", policy("Pod", require).replace("name: p", "name: q"));
    let output = scratch.pipe(POD, "apply p.yaml q.yaml -r - --stdin");
    let mut expected = yaml(POD);
    let containers = expected["spec"]["containers"].as_array_mut().unwrap();
    containers.insert(0, json!({"name": "log", "image": "log"}));
    assert_eq!((output.code, yaml(&output.stdout)), (0, expected));
}

#[test]
fn a_default_that_no_longer_follows_is_spelt_out() {
    let rule =
        "mutate: {patchStrategicMerge: {spec: {containers: [{name: app, image: 'app:latest'}]}}}";
    let output = with_rule(rule).pipe(POD, "apply p.yaml -r - --stdin");
    let expected = json!({"name": "app", "image": "app:latest", "resources": {"limits": {"cpu": 1}},
        "imagePullPolicy": "IfNotPresent"});
    assert_eq!(yaml(&output.stdout)["spec"]["containers"][0], expected);
}

#[test]
fn what_an_api_server_would_drop_or_refuse_gets_a_warning() {
    let pod = format!("{POD}  hostNetwrok: true\n  hostPID: 'no'\n  volumes: []\n");
    let output = with_rule("validate: {pattern: {kind: Pod}}").pipe(&pod, "apply p.yaml -r -");
    let expected = "\
warning: <stdin>:10: duplicate mapping key spec.volumes; the last value counts
warning: <stdin>:8: spec.hostNetwrok: unknown field; policies do not see it
warning: <stdin>:9: spec.hostPID: an API server accepts only a boolean
";
    assert_eq!((output.code, output.stderr.as_str()), (0, expected));
}

#[test]
fn a_repeated_key_is_an_error_in_a_policy() {
    let scratch = with_rule("validate: {deny: {}}, validate: {pattern: {kind: Pod}}");
    for line in ["apply p.yaml -r -", "check p.yaml"] {
        let output = scratch.pipe(POD, line);
        let expected = "error: p.yaml:2: duplicate mapping key spec.rules[0].validate\n";
        assert_eq!((output.code, output.stderr.as_str()), (2, expected));
    }
}

#[test]
fn a_file_past_the_limit_is_refused_and_a_long_pipe_is_read_whole() {
    let scratch = with_rule("validate: {deny: {}}");
    std::fs::File::create(scratch.path("big.yaml")).unwrap().set_len(300 << 20).unwrap();
    let output = scratch.run("apply p.yaml -r big.yaml");
    assert_eq!(output.stderr, "error: big.yaml: the file is past the limit of 256 MiB\n");
    let long = format!("#{}\n---\n{POD}", "x".repeat(9 << 20));
    let output = scratch.pipe(&long, "apply p.yaml -r - -o json");
    assert_eq!(output.json()["resources"][0]["line"], 3);
}
