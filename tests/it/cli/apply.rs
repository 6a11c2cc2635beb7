//! `usher apply`.

use serde_json::json;

use super::{Scratch, example, policy, yaml};

const UNSCOPED: &str = "{apiVersion: fleet.cattle.io/v1alpha1, kind: HelmOp, metadata: {name: a}}";

fn examples() -> Scratch {
    Scratch::new()
        .file("p.yaml", example("policies/fleet.yaml"))
        .file("good.yaml", example("resources/gitrepo-defaulted.yaml"))
        .file("bad.yaml", example("resources/gitrepo-denied.yaml"))
}

#[test]
fn a_patch_is_shown_as_a_diff() {
    let output = examples().run("apply p.yaml --resource good.yaml");
    let expected = "\
patched GitRepo default/shop (good.yaml:2)
  @@ -5,3 +5,4 @@
     namespace: default
   spec:
     repo: https://git.example.com/shop
  +  serviceAccount: deployer
1 allowed (1 patched), 0 denied
";
    assert_eq!((output.code, output.stdout.as_str()), (0, expected));
}

#[test]
fn every_format_gives_the_same_result() {
    let run = |format| examples().run(&format!("apply p.yaml -r good.yaml bad.yaml -o {format}"));
    let (json, junit) = (run("json"), run("junit"));
    assert_eq!((json.code, junit.code), (1, 1));
    assert_eq!(
        ["allowed", "patched", "denied"].map(|key| json.json()["summary"][key].take()),
        [1, 1, 1]
    );
    assert_eq!(yaml(&run("yaml").stdout), json.json());
    let xml = roxmltree::Document::parse(&junit.stdout).unwrap();
    let failures: Vec<_> = xml.descendants().filter(|node| node.has_tag_name("failure")).collect();
    assert_eq!(failures.len(), 1);
    assert_eq!(failures[0].text(), json.json()["resources"][1]["message"].as_str());
}

#[test]
fn standard_input_takes_the_given_namespace() {
    let rendered = format!("---\n# Source: chart/a.yaml\n---\n{UNSCOPED}\n");
    assert_eq!(examples().pipe(&rendered, "apply p.yaml --resource -").code, 1);
    assert_eq!(examples().pipe(&rendered, "apply p.yaml --resource - -n other").code, 0);
    let exempt = "apply p.yaml -r - --username ops --fleet-exempt-user ops";
    assert_eq!(examples().pipe(&rendered, exempt).code, 0);
}

#[test]
fn text_from_a_manifest_stays_text() {
    let hostile = UNSCOPED.replace("name: a", r#"name: "<a>&\e[2J\nallowed\0""#);
    let text = examples().pipe(&hostile, "apply p.yaml -r -").stdout;
    assert!(text.starts_with(r"denied  HelmOp default/<a>&\u{1b}[2J\nallowed\u{0} "), "{text}");
    let junit = examples().pipe(&hostile, "apply p.yaml -r - -o junit").stdout;
    let xml = roxmltree::Document::parse(&junit).unwrap();
    assert_eq!(xml.descendants().filter(|node| node.has_tag_name("testcase")).count(), 1);
}

#[test]
fn input_that_checks_nothing_is_an_error() {
    for (line, message) in [
        ("apply p.yaml -r -", "no manifest found in what --resource names"),
        ("apply good.yaml -r bad.yaml", "no policy found in good.yaml"),
        ("apply - -r -", "standard input can give the policies or the resources, not both"),
        ("apply p.yaml -r gone.yaml", "gone.yaml: No such file or directory (os error 2)"),
    ] {
        let output = examples().run(line);
        assert_eq!((output.code, output.stderr), (2, format!("error: {message}\n")));
    }
}

#[test]
fn an_unsupported_policy_follows_its_failure_policy() {
    let policy = "{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: p}, spec: {
        failurePolicy: Fail, validationFailureAction: Enforce,
        rules: [{name: r, match: {resources: {kinds: [Pod]}}, validate: {assert: {object: {}}}}]}}";
    let manifests = "[{apiVersion: v1, kind: Pod, metadata: {name: a}}, {apiVersion: v1, kind: Service, metadata: {name: a}}]";
    for (failure_policy, allowed) in [("Fail", false), ("Ignore", true)] {
        let scratch = Scratch::new().file("p.yaml", policy.replacen("Fail", failure_policy, 1));
        let output = scratch.pipe(manifests, "apply p.yaml -r - -o json");
        let resources = &output.json()["resources"];
        assert_eq!(
            (output.code, &resources[0]["allowed"], &resources[1]["allowed"]),
            (1, &json!(allowed), &json!(true))
        );
        let cause = "the policy does not compile: spec.rules[0].validate.assert: usher does not support validate.assert";
        assert_eq!(resources[0]["results"][0]["message"], cause);
    }
}

#[test]
fn a_misspelt_kind_does_not_slip_past_the_rules() {
    for kind in ["pod", "POD", "Pod."] {
        let output = examples().pipe(&format!("apiVersion: v1\nkind: {kind}"), "apply p.yaml -r -");
        let message = format!("error: <stdin>:2: v1 has no kind {kind:?}\n");
        assert_eq!((output.code, output.stderr), (2, message));
    }
}

#[test]
fn any_line_ending_is_read() {
    let both =
        [example("resources/gitrepo-defaulted.yaml"), example("resources/gitrepo-denied.yaml")]
            .join("---\n");
    let run = |ending| examples().pipe(&both.replace('\n', ending), "apply p.yaml -r -").stdout;
    assert!(run("\n").ends_with("1 allowed (1 patched), 1 denied\n"));
    assert_eq!([run("\r\n"), run("\r")], [run("\n"), run("\n")]);
}

#[test]
fn a_config_map_among_the_manifests_filters_nothing() {
    let filters = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {resourceFilters: '[*,*,*]'}}";
    let scratch = Scratch::new()
        .file("p.yaml", policy("Pod", "validate: {deny: {}}"))
        .file("pod.yaml", "{apiVersion: v1, kind: Pod, metadata: {name: a}}")
        .file("filters.yaml", filters);
    assert_eq!(scratch.run("apply p.yaml -r pod.yaml filters.yaml").code, 1);
    assert_eq!(scratch.run("apply p.yaml filters.yaml -r pod.yaml").code, 0);
}
