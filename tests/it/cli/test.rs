//! `usher test`: what passes, what fails and how that is said.

use serde_json::json;

use super::{Scratch, example, policy, yaml};

const SUITE: &str = "a/.kyverno-test/kyverno-test.yaml";

/// The example, with `from` replaced by `to` in each file.
fn edited(from: &str, to: &str) -> Scratch {
    let files =
        ["kyverno-test", "resources", "patched"].map(|name| format!(".kyverno-test/{name}.yaml"));
    files.iter().map(String::as_str).chain(["policy.yaml"]).fold(Scratch::new(), |scratch, name| {
        scratch.file(&format!("a/{name}"), example(&format!("kyverno/{name}")).replace(from, to))
    })
}

#[test]
fn the_example_passes_from_a_folder_or_a_file() {
    for line in ["test .", "test a a/.kyverno-test --remove-color", &format!("test {SUITE}")] {
        let output = edited("", "").run(line);
        assert_eq!((output.code, output.stdout.as_str()), (0, "3 passed, 0 failed, 0 skipped\n"));
    }
}

#[test]
fn a_failure_says_what_was_expected_and_found() {
    let output = edited("+(team): platform", "+(team): core").run("test a");
    let expected = format!(
        "{SUITE}:10: failed: pod-basics/default-team on Pod web: the patched resource differs (- expected, + found)
  mutated Pod/web in namespace default
  @@ -3,7 +3,7 @@
   metadata:
     name: web
     labels:
  -    team: platform
  +    team: core
     namespace: default
   spec:
     containers:
2 passed, 1 failed, 0 skipped
"
    );
    assert_eq!((output.code, output.stdout), (1, expected));
}

#[test]
fn nothing_passes_unchecked() {
    for (from, to, reason) in [
        ("worker:latest", "worker:2", "expected fail, found pass"),
        ("[worker]", "[wroker]", "the suite has no such resource"),
        ("[worker]", "[other/worker]", "the suite has no such resource"),
        ("rule: default-team", "rule: default-taem", "no such rule; did you mean default-team?"),
        ("policy: pod-basics", "policy: pod-basic", "no such policy; did you mean pod-basics?"),
        ("[Pod]", "[Service]", "expected fail, but the rule does not match the resource"),
        ("web\n  labels", "other\n  labels", "patchedResources has no object of this kind"),
        ("pattern:", "patern:", "the policy does not compile: "),
    ] {
        let output = edited(from, to).run("test a");
        assert!(output.code == 1 && output.stdout.contains(reason), "{to}: {output:?}");
    }
}

#[test]
fn a_resource_that_is_not_matched_satisfies_pass_and_skip() {
    for (result, code) in [("pass", 0), ("skip", 0), ("fail", 1), ("warn", 1), ("error", 1)] {
        let suite = format!(
            "{{policies: [p.yaml], resources: [r.yaml], results: [{{policy: p, rule: r, result: {result}}}]}}"
        );
        let scratch = Scratch::new()
            .file("p.yaml", policy("Pod", "validate: {deny: {}}"))
            .file("r.yaml", "{apiVersion: v1, kind: Service, metadata: {name: a}}")
            .file("other.yaml", suite);
        assert_eq!(scratch.run("test . -f other.yaml").code, code, "{result}");
    }
}

#[test]
fn only_the_rule_that_needs_a_registry_is_skipped() {
    let scratch = edited(
        "      validate:",
        "      context: [{name: i, imageRegistry: {reference: nginx}}]\n      preconditions: [{key: '{{ i.image }}', operator: Equals, value: a}]\n      validate:",
    );
    let expected = "skipped 2 cases: an image was not checked without --registry\n1 passed, 0 failed, 2 skipped\n";
    let output = scratch.run("test a");
    assert_eq!((output.code, output.stdout.as_str()), (0, expected));
    let junit = scratch.run("test a -o junit").stdout;
    let xml = roxmltree::Document::parse(&junit).unwrap();
    assert_eq!(xml.descendants().filter(|node| node.has_tag_name("skipped")).count(), 2);
}

#[test]
fn a_selector_picks_cases() {
    for (selector, passed) in
        [("policy=*,rule=*,resource=*", 3), ("rule=pinned-*", 2), ("rule=pinned-*,resource=we?", 1)]
    {
        let report = edited("", "").run(&format!("test a -t {selector} -o json")).json();
        assert_eq!(report["summary"], json!({"passed": passed, "failed": 0, "skipped": 0}));
    }
}

#[test]
fn json_and_yaml_hold_each_case() {
    let scratch = edited("worker:latest", "worker:2");
    let report = scratch.run("test a -o json").json();
    assert_eq!(yaml(&scratch.run("test a -o yaml").stdout), report);
    let case = &report["suites"][0]["cases"][2];
    assert_eq!(
        ["status", "expected", "found", "resource"].map(|key| &case[key]),
        ["failed", "fail", "pass", "worker"]
    );
}

#[test]
fn a_suite_that_cannot_be_read_fails_alone() {
    for (suite, cause) in [
        (
            "policies: [p]\nresults:\n- {policy: p, result: passed}",
            "3: results[0].result: expected one of pass, fail, skip, warn, error, found \"passed\"",
        ),
        ("policies: [p]\nresult: []", "2: result: unknown field; did you mean results?"),
        (
            "policies: [p]\nresults: [{policy: p, result: pass}]",
            " b/p: No such file or directory (os error 2)",
        ),
        ("", " the file holds no suite"),
    ] {
        let output = edited("", "").file("b/kyverno-test.yaml", suite).run("test a b");
        let expected =
            format!("error: b/kyverno-test.yaml:{cause}\n3 passed, 1 failed, 0 skipped\n");
        assert_eq!((output.code, output.stdout), (2, expected));
    }
}

#[test]
fn a_run_that_tests_nothing_is_an_error() {
    for (line, message) in [
        ("test a -f other.yaml", "no other.yaml found in a"),
        ("test a -t rule=none", "no test case was found or selected"),
        ("test gone", "gone: No such file or directory (os error 2)"),
    ] {
        let output = edited("", "").run(line);
        assert_eq!((output.code, output.stderr), (2, format!("error: {message}\n")));
    }
}

#[test]
fn require_tests_fails_if_every_case_is_skipped() {
    let unsupported = "validate: {assert: {object: {}}}";
    let scratch = one_case(&policy("Pod", unsupported), "result: fail");
    assert_eq!(scratch.run("test .").code, 0);
    let output = scratch.run("test . --require-tests");
    assert_eq!(
        (output.code, output.stderr.as_str()),
        (1, "error: --require-tests: every case was skipped\n")
    );
    assert_eq!(edited("", "").run("test a --require-tests").code, 0);
}

/// A suite with the policy `p`, one Pod, and an entry that has `fields`.
fn one_case(policy: &str, fields: &str) -> Scratch {
    let suite =
        format!("{{policies: [p.yaml], resources: [r.yaml], results: [{{policy: p, {fields}}}]}}");
    Scratch::new()
        .file("p.yaml", policy)
        .file("r.yaml", "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {volumes: []}}")
        .file("kyverno-test.yaml", suite)
}

#[test]
fn a_cel_policy_must_match_to_pass_unless_it_selects() {
    let validation = "validations: [{expression: 'true'}]";
    let mutation = "mutations: [{patchType: JSONPatch, jsonPatch: {expression: '[]'}}]";
    for (kind, body) in [
        ("policies.kyverno.io/v1, kind: ValidatingPolicy", validation),
        ("policies.kyverno.io/v1, kind: MutatingPolicy", mutation),
        ("admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy", validation),
    ] {
        for (group, selector, result, said) in [
            ("apps", "", "pass", "expected pass, but the policy does not match the resource"),
            ("apps", "", "skip", "1 passed, 0 failed"),
            (
                "''",
                "objectSelector: {matchLabels: {a: b}}",
                "pass",
                "1 passed (1 unmatched), 0 failed",
            ),
        ] {
            let rule = format!(
                "{{apiGroups: [{group}], apiVersions: [v1], operations: [CREATE], resources: [pods]}}"
            );
            let policy = format!(
                "{{apiVersion: {kind}, metadata: {{name: p}},
                  spec: {{{body}, matchConstraints: {{resourceRules: [{rule}], {selector}}}}}}}"
            );
            let output = one_case(&policy, &format!("result: {result}")).run("test .");
            assert!(output.stdout.contains(said), "{kind}: {output:?}");
        }
    }
}

#[test]
fn the_summary_counts_the_passes_that_were_not_matched() {
    let scratch = one_case(&policy("Service", "validate: {deny: {}}"), "result: pass");
    assert_eq!(scratch.run("test .").stdout, "1 passed (1 unmatched), 0 failed, 0 skipped\n");
    assert_eq!(scratch.run("test . -o json").json()["summary"]["unmatched"], 1);
}

#[test]
fn fail_with_patched_resources_says_that_the_result_differs() {
    let mutation = policy("Pod", "mutate: {patchStrategicMerge: {metadata: {labels: {a: b}}}}");
    for (label, code) in [("other", 0), ("b", 1)] {
        let patched =
            format!("{{apiVersion: v1, kind: Pod, metadata: {{name: a, labels: {{a: {label}}}}}}}");
        let scratch = one_case(&mutation, "result: fail, patchedResources: patched.yaml");
        assert_eq!(scratch.file("patched.yaml", patched).run("test .").code, code, "{label}");
    }
}

#[test]
fn policies_see_resources_as_they_are_written() {
    let rule = "validate: {pattern: {spec: {X(dnsPolicy): 'null'}}}";
    let output = one_case(&policy("Pod", rule), "result: pass").run("test .");
    assert_eq!(output.stdout, "1 passed, 0 failed, 0 skipped\n");
}

#[test]
fn coverage_names_what_no_case_of_any_suite_reaches() {
    let rule = "preconditions: {all: [{key: '{{ request.object.metadata.name }}', operator: NotEquals, value: none}]}, validate: {pattern: {metadata: {name: good}}}";
    let suite = |name: &str, result: &str| {
        format!(
            "{{name: s, policies: [../p.yaml], resources: [pod.yaml], results: [{{policy: p, rule: r, kind: Pod, resources: [{name}], result: {result}}}]}}"
        )
    };
    let pod = |name: &str| format!("{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}}}");
    let scratch = Scratch::new()
        .file("p.yaml", super::policy("Pod", rule))
        .file("a/kyverno-test.yaml", suite("good", "pass"))
        .file("a/pod.yaml", pod("good"))
        .file("b/kyverno-test.yaml", suite("bad", "fail"))
        .file("b/pod.yaml", pod("bad"));
    let missing = |folder: &str| {
        let report = scratch.run(&format!("test {folder} --coverage -o json")).json();
        Vec::from_iter(
            report["unreached"].as_array().unwrap().iter().map(|it| it["missing"].to_string()),
        )
    };
    assert_eq!(missing("a"), [r#""never failed or changed anything""#, r#""never false""#]);
    assert_eq!(missing("."), [r#""never false""#]);
}
