//! What the report says, in each form.

use super::*;
use crate::support::kyverno::deployment;

fn exception(name: &str, pod: &str) -> Value {
    yaml(&format!(
        "{{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {{name: {name}, namespace: shop}},
        spec: {{exceptions: [{{policyName: require-team, ruleNames: [rule]}}],
        match: {{any: [{{resources: {{kinds: [Pod], names: [{pod}]}}}}]}}}}}}"
    ))
}

#[tokio::test]
async fn differences_are_grouped_and_idle_rules_named() {
    let writes = [
        Review::create(pod("shop", "a")).user("ann"),
        Review::create(pod("shop", "b")).user("bob\u{1b}[2J\n"),
        Review::create(pod("bank", "c")).user("ann"),
        Review::create(pod("shop", "legacy")),
    ];
    let log = record(&[audited(requiring("team"))], &[], &BARE[1..], &writes).await;
    let mut idle = requiring("tier");
    idle["spec"]["rules"][0]["match"]["resources"]["kinds"] = json!(["Service"]);
    let documents =
        [requiring("team"), idle, exception("used", "legacy"), exception("stale", "gone")];

    let output = replay(&log, &documents, "");
    let why = "rule: validation error: no team. rule rule failed at path /metadata/labels/";
    let expected = format!(
        r"ClusterPolicy require-team: 3 newly denied
  newly denied CREATE Pod shop/a by ann (log:1)
    {why}
  newly denied CREATE Pod shop/b by bob\u{{1b}}[2J\n (log:2)
    {why}
  newly denied CREATE Pod bank/c by ann (log:3)
    {why}

NAMESPACE  DENIED  ALLOWED  PATCHED  UNDECIDED  EXAMPLE
shop       2       0        0        0          log:1
bank       1       0        0        0          log:3

USER            DENIED  ALLOWED  PATCHED  UNDECIDED  EXAMPLE
ann             2       0        0        0          log:1
bob\u{{1b}}[2J\n  1       0        0        0          log:2

Rules that never matched:
  ClusterPolicy require-tier, rule rule

Exceptions that never matched:
  PolicyException shop/stale

4 decisions: 1 unchanged, 3 newly denied, 0 newly allowed, 0 patched differently, 0 undecided
"
    );
    assert_eq!((output.code, output.stdout), (1, expected));

    let report = replay(&log, &documents, "-o json").json();
    let row = json!({
        "change": "newlyDenied", "policy": "ClusterPolicy require-team", "rule": "rule",
        "operation": "CREATE", "namespace": "bank", "resource": "Pod bank/c", "user": "ann",
        "message": why.strip_prefix("rule: "), "file": "log", "line": 3,
    });
    let group = json!({
        "name": "bank", "newlyDenied": 1, "newlyAllowed": 0, "patchedDifferently": 0,
        "undecided": 0, "examples": [row],
    });
    assert_eq!((&report["rows"][2], &report["byNamespace"][1]), (&row, &group));

    let junit = replay(&log, &documents, "-o junit").stdout;
    let suite = roxmltree::Document::parse(&junit).unwrap();
    assert_eq!(suite.root_element().attribute("failures"), Some("1"));
}

#[tokio::test]
async fn a_rule_for_pods_has_matched_if_a_controller_did() {
    let log = record(&[], &[], &BARE[1..], &[Review::create(deployment("shop"))]).await;
    let mut never = requiring("tier");
    never["spec"]["rules"][0]["preconditions"] =
        yaml("{all: [{key: a, operator: Equals, value: b}]}");
    let report = assert_rows(&log, &[requiring("app"), never], &[]);
    let skipped =
        json!([{"policy": "ClusterPolicy require-tier", "rule": "rule", "skipped": true}]);
    assert_eq!(report["neverMatched"]["rules"], skipped);
}

#[tokio::test]
async fn a_policy_that_cannot_run_fails_the_replay() {
    let log = record(&[], &[], &BARE, &[Review::create(pod("shop", "a"))]).await;
    let broken = crate::support::fleet::policy("bank", "p", json!({"requireServiceAccount": "x"}));
    let output = replay(&log, &[broken], "");
    assert!(output.code == 1 && output.stdout.contains("error: Policy bank/p"), "{output:?}");
}

#[tokio::test]
async fn rows_and_groups_are_bounded_and_counts_are_not() {
    let line = record(&[], &[], &BARE[1..], &[Review::create(pod("shop", "a"))]).await;
    let user = |number| line.replace(r#""dev""#, &format!(r#""u{number}""#));
    let log = String::from_iter((0..10_010).map(user));
    let report = replay(log, &["a", "b", "c", "d", "e"].map(requiring), "-o json").json();
    assert_eq!(report["summary"]["newlyDenied"], 10_010);
    assert_eq!(report["summary"]["omittedRows"], 50);
    let lines = report["rows"].as_array().unwrap().iter().map(|row| row["line"].as_u64().unwrap());
    assert!(lines.eq((1..=10_000).flat_map(|line| [line; 5])), "rows are in the log's order");
    let users = &report["byUser"];
    assert_eq!((&users[0]["name"], &users[0]["newlyDenied"]), (&json!("(others)"), &json!(10)));
    assert_eq!(report["byPolicy"][4]["examples"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn an_exception_that_excuses_only_a_part_has_matched() {
    let mut privileged = pod("shop", "a");
    privileged["spec"]["hostPID"] = true.into();
    let log = record(&[], &[], &BARE[1..], &[Review::create(privileged)]).await;
    let baseline = for_pods("require-team", "validate: {podSecurity: {level: baseline}}");
    let mut control = exception("control", "a");
    control["spec"]["podSecurity"] = yaml("[{controlName: HostPath Volumes}]");
    let cel = yaml(
        "{apiVersion: policies.kyverno.io/v1, kind: ValidatingPolicy, metadata: {name: v}, spec: {
        matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]}]},
        validations: [{expression: 'size(exceptions.allowedImages) == 1'}]}}",
    );
    let images = |name: &str, condition: bool| {
        yaml(&format!(
            "{{apiVersion: policies.kyverno.io/v1, kind: PolicyException, metadata: {{name: {name}, namespace: shop}},
            spec: {{policyRefs: [{{name: v, kind: ValidatingPolicy}}], images: [a],
            matchConditions: [{{name: c, expression: '{condition}'}}]}}}}"
        ))
    };
    let documents = [baseline, control, cel, images("used", true), images("stale", false)];
    let report =
        assert_rows(&log, &documents, &["newlyDenied ClusterPolicy require-team Pod shop/a"]);
    assert_eq!(report["neverMatched"]["exceptions"], json!(["PolicyException shop/stale"]));
}
