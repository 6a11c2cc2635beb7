//! `apply`, `explain` and `test` with the policies that delete, and with GeneratingPolicies.

use super::{Scratch, example};

const CLEANUP: &str = "{apiVersion: kyverno.io/v2, kind: CleanupPolicy, metadata: {namespace: shop, name: active}, spec: {
  schedule: '@daily', match: {any: [{resources: {kinds: [Job]}}]},
  conditions: {all: [{key: '{{ target.status.active || `0` }}', operator: Equals, value: 1}]}}}";

fn files() -> Scratch {
    Scratch::new()
        .file("finished.yaml", example("cleanup/finished-jobs.yaml"))
        .file("active.yaml", CLEANUP)
        .file("jobs.yaml", example("cleanup/jobs.yaml"))
        .file("quota.yaml", example("generate/team-quota.yaml"))
        .file(
            "shop.yaml",
            "{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: a}}}",
        )
}

#[test]
fn apply_and_explain_say_what_would_be_deleted_or_generated() {
    let scratch = files();
    let applied =
        scratch.run("apply finished.yaml active.yaml quota.yaml -r jobs.yaml -r shop.yaml");
    let lines = applied.stdout.lines().map(str::trim);
    assert_eq!(
        Vec::from_iter(lines.filter(|it| it.starts_with("deletes") || it.starts_with("generates"))),
        [
            "deletes Job shop/import (finished-jobs)",
            "deletes Job shop/export (shop/active)",
            "generates ResourceQuota shop/team-a (team-quota)",
        ],
        "{applied:?}"
    );
    assert_eq!(applied.code, 0);
    let explained = scratch.run("explain finished.yaml -r jobs.yaml");
    assert!(
        explained.stdout.contains("pass: DeletingPolicy finished-jobs (cleanup)"),
        "{explained:?}"
    );
}

#[test]
fn a_test_passes_for_an_object_that_would_be_deleted() {
    let test = |result: &str| {
        let text = format!(
            "{{apiVersion: cli.kyverno.io/v1alpha1, kind: Test, metadata: {{name: t}}, policies: [finished.yaml, active.yaml],
              resources: [jobs.yaml], results: [
              {{isDeletingPolicy: true, policy: finished-jobs, kind: Job, resources: [shop/import], result: {result}}},
              {{policy: shop/active, kind: Job, resources: [shop/export], result: {result}}}]}}"
        );
        files().file("kyverno-test.yaml", text).run("test .")
    };
    assert_eq!(test("pass").code, 0, "{:?}", test("pass"));
    assert_eq!(test("fail").code, 1);
}

/// The results are those of Kyverno's cleanup controller.
#[test]
fn nothing_is_deleted_that_kyverno_leaves() {
    let objects = "[{apiVersion: v1, kind: Service, metadata: {namespace: a, name: core}},
        {apiVersion: serving.example.dev/v1, kind: Service, metadata: {namespace: a, name: other}}]";
    let cleanup = |kind: &str, rest: &str| {
        format!("{{apiVersion: kyverno.io/v2, kind: ClusterCleanupPolicy, metadata: {{name: p}}, spec: {{
          schedule: '@daily', match: {{any: [{{resources: {{kinds: ['{kind}']}}}}]}}, {rest}}}}}")
    };
    let deleting = |version: &str, resource: &str| {
        format!("{{apiVersion: policies.kyverno.io/v1, kind: DeletingPolicy, metadata: {{name: p}}, spec: {{schedule: '@daily',
          matchConstraints: {{resourceRules: [{{apiGroups: [''], apiVersions: ['{version}'], resources: ['{resource}']}}]}}}}}}")
    };
    let if_core = |key: &str| {
        format!("conditions: {{all: [{{key: '{{{{ {key} }}}}', operator: Equals, value: core}}]}}")
    };
    for (policy, expected) in [
        (cleanup("Service", ""), "a/core"),
        (cleanup("serving.example.dev/v1/Service", ""), "a/other"),
        (cleanup("*", ""), ""),
        (cleanup("Serv*", ""), ""),
        (cleanup("Service", "exclude: {}"), ""),
        (cleanup("Service", "exclude: {any: []}"), ""),
        (cleanup("Service", "exclude: null"), "a/core"),
        (cleanup("Service", "exclude: {any: [{resources: {operations: [DELETE]}}]}"), ""),
        (
            cleanup(
                "Service",
                "exclude: {all: [{resources: {names: [core]}}, {resources: {operations: [DELETE]}}]}",
            ),
            "",
        ),
        (cleanup("Service", &if_core("target.metadata.name")), "a/core"),
        (cleanup("Service", &if_core("request.object.metadata.name")), ""),
        (cleanup("Service", &if_core("request.name")), ""),
        (deleting("v1", "services"), "a/core"),
        (deleting("*", "services"), ""),
        (deleting("v1beta1", "services"), ""),
        (deleting("v1", "*"), ""),
        (deleting("v1", "*/*"), ""),
    ] {
        let applied = Scratch::new()
            .file("p.yaml", &policy)
            .file("o.yaml", objects)
            .run("apply p.yaml -r o.yaml");
        let deleted = applied
            .stdout
            .lines()
            .filter_map(|line| line.strip_prefix("  deletes Service ")?.strip_suffix(" (p)"));
        assert!(applied.stdout.contains("2 allowed"), "{policy}: {applied:?}");
        assert_eq!(Vec::from_iter(deleted).join(" "), expected, "{policy}: {applied:?}");
    }
}
