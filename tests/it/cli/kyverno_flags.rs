//! `usher apply` with the flags and the exit codes of `kyverno apply`.

use serde_json::json;

use super::{Scratch, policy, yaml};

const POD: &str = "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {hostPID: true}}";
const NO_HOST_PID: &str = "validate: {message: not allowed, pattern: {spec: {hostPID: false}}}";
const LABEL: &str = "mutate: {patchStrategicMerge: {metadata: {labels: {team: a}}}}";

fn with(policy: &str) -> Scratch {
    Scratch::new().file("p.yaml", policy).file("r.yaml", POD)
}

fn audit(rule: &str) -> String {
    policy("Pod", rule).replace("Enforce", "Audit")
}

#[test]
fn an_audit_failure_is_shown_with_its_findings() {
    let expected = "\
allowed Pod default/a (r.yaml:1)
  audit: p/r: validation error: not allowed. rule r failed at path /spec/hostPID/
    spec.hostPID is true
1 allowed (0 patched), 0 denied, 1 audit failure
";
    let scratch = with(&audit(NO_HOST_PID));
    assert_eq!(scratch.run("apply p.yaml -r r.yaml").stdout, expected);
    let result =
        scratch.run("apply p.yaml -r r.yaml -o json").json()["resources"][0]["results"][0].take();
    assert_eq!(
        (&result["action"], &result["findings"]),
        (&json!("audit"), &json!(["spec.hostPID is true"]))
    );
    assert!(scratch.run("apply p.yaml -r r.yaml -o junit").stdout.contains("failures=\"1\""));
    let table =
        "POLICY  RULE  RESOURCE       RESULT  ACTION\np       r     Pod default/a  fail    audit\n";
    assert!(scratch.run("apply p.yaml -r r.yaml --table").stdout.starts_with(table));
}

#[test]
fn exit_codes() {
    let unscored = audit(NO_HOST_PID)
        .replace("{name: p}", "{name: p, annotations: {policies.kyverno.io/scored: 'false'}}");
    let erring = audit("validate: {pattern: {spec: {a: '{{ request.missing }}'}}}");
    for (policy, flags, code) in [
        (audit(NO_HOST_PID), "", 1),
        (audit(NO_HOST_PID), "--audit-warn", 0),
        (audit(NO_HOST_PID), "--audit-warn --warn-exit-code 3", 3),
        (policy("Pod", NO_HOST_PID), "--audit-warn --warn-exit-code 3", 1),
        (unscored, "", 0),
        (erring, "--audit-warn", 1),
        (policy("Service", NO_HOST_PID), "--warn-exit-code 3", 0),
        (policy("Service", NO_HOST_PID), "--warn-exit-code 3 --warn-no-pass", 3),
    ] {
        let output = with(&policy).run(&format!("apply p.yaml -r r.yaml {flags}"));
        assert_eq!(output.code, code, "{policy} {flags}: {output:?}");
    }
}

#[test]
fn inputs_reach_the_rule() {
    let rule = "context: [{name: c, configMap: {name: c}}], validate: {deny: {},
        message: '{{ a }} {{ b }} {{ request.userInfo.username }} {{ c.data.k }}'}";
    let exception = "{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {name: e},
        spec: {exceptions: [{policyName: p, ruleNames: [r]}], match: {any: [{resources: {names: [a]}}]}}}";
    let scratch = with(&policy("Pod", rule))
        .file("v.yaml", "globalValues: {a: file, b: file}")
        .file("u.yaml", "userInfo: {username: kim}")
        .file("c.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {k: stored}}")
        .file("e.yaml", exception);
    let line = "apply p.yaml -r r.yaml -f v.yaml -s b=flag -u u.yaml --context-file c.yaml -n default -o json";
    assert_eq!(
        scratch.run(line).json()["resources"][0]["results"][0]["message"],
        "file flag kim stored"
    );
    for (flags, code) in
        [("e.yaml", 1), ("-e e.yaml", 0), ("e.yaml --exceptions-within-resources", 0)]
    {
        assert_eq!(scratch.run(&format!("apply p.yaml -r r.yaml {flags}")).code, code, "{flags}");
    }
}

#[test]
fn a_policy_report_has_each_result() {
    let scratch = with(&audit(NO_HOST_PID));
    let report = yaml(&scratch.run("apply p.yaml -r r.yaml -p --audit-warn").stdout);
    assert_eq!(report["summary"], json!({"error": 0, "fail": 0, "pass": 0, "skip": 0, "warn": 1}));
    let subject = json!({"apiVersion": "v1", "kind": "Pod", "namespace": "default", "name": "a"});
    assert_eq!(report["results"][0]["resources"], json!([subject]));
    assert_eq!(
        scratch.run("apply p.yaml -r r.yaml -p --output-format json").json()["kind"],
        "ClusterReport"
    );
}

#[test]
fn mutated_manifests_go_to_a_file_a_folder_or_a_pipe() {
    let scratch =
        with(&policy("Pod", LABEL)).file("odd.yaml", POD.replace("name: a", "name: ../a"));
    let piped = scratch.run("apply p.yaml -r r.yaml --stdin");
    assert_eq!(yaml(&piped.stdout)["metadata"]["labels"], json!({"team": "a"}));
    assert!(piped.stderr.ends_with("1 allowed (1 patched), 0 denied\n"));
    scratch.run("apply p.yaml -r r.yaml -o all.yaml");
    scratch.run("apply p.yaml -r r.yaml odd.yaml -o out");
    assert_eq!([scratch.read("all.yaml"), scratch.read("out/a-mutated.yaml")], [&*piped.stdout; 2]);
    assert!(scratch.read("out/.._a-mutated.yaml").contains("../a"));
    assert_eq!(with(&policy("Pod", NO_HOST_PID)).run("apply p.yaml -r r.yaml --stdin").stdout, "");
}

#[test]
fn no_report_shows_the_data_of_a_secret() {
    let rule = "mutate: {patchStrategicMerge: {data: {old: bmV3LXZhbHVl, added: YWRkZWQtdmFsdWU=},
        metadata: {annotations: {copy: '{{ base64_decode(request.object.data.plain) }}'}}}}";
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {old: b2xkLXZhbHVl}, stringData: {plain: hunter2}}";
    let check = audit("validate: {pattern: {data: {old: x}}}")
        .replace("Pod", "Secret")
        .replace("name: p", "name: q");
    let scratch = Scratch::new()
        .file("p.yaml", format!("{}\n---\n{check}", policy("Secret", rule)))
        .file("r.yaml", secret);
    for flags in ["", "-o json", "-o junit", "-p", "-t --detailed-results"] {
        let shown = scratch.run(&format!("apply p.yaml -r r.yaml {flags}")).stdout;
        for value in ["bmV3LXZhbHVl", "YWRkZWQtdmFsdWU", "b2xkLXZhbHVl", "hunter2", "aHVudGVyMg"] {
            assert!(!shown.contains(value), "{shown}");
        }
    }
    let report = scratch.run("apply p.yaml -r r.yaml -o json").json();
    let change = json!({"op": "replace", "path": "/data/old", "value": "[redacted, changed]"});
    assert!(report["resources"][0]["patch"].as_array().unwrap().contains(&change));
}

#[test]
fn a_flag_without_meaning_here_gets_a_reason() {
    for (flags, message) in [
        ("--cluster", "usher apply reads no cluster"),
        ("-r https://a.test/r.yaml", "usher reads local files only"),
        ("-r r.yaml -o jsno", "did you mean json?"),
        ("-r r.yaml -s novalue", "expected name=value"),
        ("-r r.yaml -f r.yaml", "r.yaml:1: spec: unknown field"),
    ] {
        let output = with(&audit(NO_HOST_PID)).run(&format!("apply p.yaml {flags}"));
        assert!(output.code == 2 && output.stderr.contains(message), "{flags}: {output:?}");
    }
}
