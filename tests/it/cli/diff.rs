//! `usher diff`.

use serde_json::{Value, json};

use super::repository::{commit, rendering};
use super::{Scratch, policy};
use crate::gatekeeper::{constraint, in_rego};
use crate::replay::{labelled, record, requiring};
use crate::support::control_plane::ControlPlane;
use crate::support::review::Review;

const PINNED: &str = "validate: {pattern: {spec: {containers: [{image: '!*:latest'}], '=(initContainers)': [{image: '!*:latest'}]}}}";

pub fn in_cel(resource: &str, expression: &str) -> String {
    let group = if resource == "deployments" { "apps" } else { "" };
    let rule = json!({"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]});
    let spec = json!({"validationActions": ["Deny"], "matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": expression}]});
    json!({"apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy", "metadata": {"name": "v"}, "spec": spec}).to_string()
}

fn pair(old: &str, new: &str) -> Scratch {
    Scratch::new().file("old.yaml", old).file("new.yaml", new)
}

/// Each is checked with `usher apply`.
fn differences(old: &str, new: &str) -> Vec<Value> {
    let scratch = pair(old, new);
    let output = scratch.run("diff old.yaml new.yaml --requests 600 -o json");
    let all = output.json()["differences"].as_array().unwrap().clone();
    assert_eq!(output.code, i32::from(!all.is_empty()), "{output:?}");
    for it in all.iter().filter(|it| it["operation"] == "CREATE" && it.get("userInfo").is_none()) {
        let context = it.get("context").unwrap_or(&json!([])).to_string();
        let scratch = pair(old, new)
            .file("object.json", it["object"].to_string())
            .file("context.json", context);
        for side in ["old", "new"] {
            let applied = scratch.run(&format!(
                "apply {side}.yaml -r object.json --context-file context.json -o json"
            ));
            assert_eq!(applied.json()["resources"][0]["allowed"], it[side]["allowed"], "{it}");
        }
    }
    all
}

#[test]
fn each_kind_of_change_is_found_and_shrunk() {
    let replicas = |sign| in_cel("deployments", &format!("object.spec.replicas {sign} 5"));
    let selected = |team| {
        policy("Pod", "validate: {deny: {}}").replace(
            "kinds: [Pod]",
            &format!("kinds: [Pod], namespaceSelector: {{matchLabels: {{team: {team}}}}}"),
        )
    };
    let stamping = |key| {
        policy(
            "ConfigMap",
            &format!("mutate: {{patchStrategicMerge: {{metadata: {{labels: {{'{key}': x}}}}}}}}"),
        )
    };
    let on_host = json!([
        in_rego(r#"violation[{"msg": "m"}] { input.review.object.spec.hostPID }"#),
        constraint("c", "{match: {kinds: [{apiGroups: [''], kinds: [Pod]}]}}")
    ]);
    let unique = json!([
        in_rego(
            r#"violation[{"msg": "m"}] { data.inventory.namespace[_].v1.Pod[name]; name != input.review.name }"#
        ),
        constraint("c", "{match: {kinds: [{apiGroups: [''], kinds: [Pod]}]}}")
    ]);
    let excluding = |role| {
        policy("Secret", &format!("exclude: {{clusterRoles: [{role}]}}, validate: {{deny: {{}}}}"))
            .replace("spec: {", "spec: {background: false, ")
    };
    let in_secret = |value| {
        policy("Secret", &format!("mutate: {{patchStrategicMerge: {{data: {{key: '{value}'}}}}}}"))
    };
    let custom = |bound| {
        policy(
            "example.com/v1/Widget",
            &format!("validate: {{pattern: {{spec: {{parts: [{{size: '<={bound}'}}]}}}}}}"),
        )
    };
    for (old, new, change, pointer) in [
        (replicas("<"), replicas("<="), "newly allowed", "/object/spec/replicas"),
        (
            policy("Pod", PINNED),
            in_cel("pods", "object.spec.containers.all(c, !c.image.endsWith(':latest'))"),
            "newly allowed",
            "/object/spec/initContainers/0/image",
        ),
        (selected("red"), selected("blue"), "newly denied", "/context/0/metadata/labels/team"),
        (
            stamping("+(team)"),
            stamping("team"),
            "patched differently",
            "/object/metadata/labels/team",
        ),
        (
            in_cel("pods", "!object.spec.?hostIPC.orValue(false)"),
            on_host.to_string(),
            "newly denied",
            "/object/spec/hostPID",
        ),
        (in_cel("pods", "true"), unique.to_string(), "newly denied", "/context/0/kind"),
        (excluding("admin"), excluding("edit"), "newly allowed", "/context/0/roleRef/name"),
        (in_secret("YQ=="), in_secret("Yg=="), "patched differently", "/new/patched/data/key"),
        (custom(10), custom(9), "newly denied", "/object/spec/parts/0/size"),
    ] {
        let found = differences(&old, &new);
        let witness =
            found.iter().find(|it| it["change"] == change && it.pointer(pointer).is_some());
        assert!(
            witness.is_some_and(|it| it["object"].to_string().len() < 300),
            "{pointer}: {}",
            json!(found)
        );
    }
}

#[test]
fn finding_nothing_names_the_requests_and_the_branches_not_reached() {
    let unreachable = "preconditions: {all: [{key: '{{ sha256(request.object.metadata.name) }}', operator: Equals, value: ab}]}, ";
    let scratch = pair(
        &policy("Pod", &format!("{unreachable}{PINNED}")),
        &policy("Pod", &format!("{unreachable}validate: {{deny: {{}}}}")),
    );
    let output = scratch.run("diff old.yaml new.yaml --requests 100");
    assert!(
        output.code == 0 && output.stdout.contains("never true, in the new ClusterPolicy p: r: "),
        "{output:?}"
    );
    assert!(output.stdout.ends_with(
        "no difference found in 100 requests for 8 kinds, which does not prove that there is none\n"
    ));
    assert_eq!(
        scratch
            .file("bad.yaml", policy("Pod", "validate: {patern: {}}"))
            .run("diff old.yaml bad.yaml")
            .code,
        2
    );
}

#[test]
fn a_revision_is_compared_and_the_witnesses_become_a_suite() {
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: '<b>'}, spec: {containers: [{name: a, image: 'a:1'}]}}";
    let scratch =
        Scratch::new().file("policies/p.yaml", policy("Pod", PINNED)).file("pod.yaml", pod);
    commit(&scratch);
    let scratch = scratch.file("policies/p.yaml", policy("Pod", &PINNED.replace(":latest", ":1")));
    let line = "diff HEAD policies --requests 200 -r pod.yaml -o markdown";
    let Some(comment) = rendering(&scratch, &format!("{line} --save cases")) else { return };
    assert!(
        comment.code == 1 && comment.stdout.contains("\n    newly denied: Pod <b> (pod.yaml:1)\n"),
        "{comment:?}"
    );
    assert_eq!(rendering(&scratch, line).unwrap().stdout, comment.stdout);
    let tested = scratch.run("test cases");
    assert!(tested.code == 0 && !tested.stdout.starts_with('0'), "{tested:?}");
    assert_eq!(rendering(&scratch, "diff HEAD:policies HEAD:policies").unwrap().code, 0);
    assert_eq!(rendering(&scratch, "diff HEAD:none policies").unwrap().code, 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_api_server_would_store_each_witness() {
    let Some(plane) = ControlPlane::start().await else { return };
    let at_level = |level| {
        policy("Pod", &format!("validate: {{podSecurity: {{level: {level}, version: latest}}}}"))
    };
    let allowing = in_cel("pods", "true");
    let services = in_cel(
        "services",
        "object.spec.type == 'ClusterIP' && !has(object.spec.externalIPs) && size(object.spec.ports) < 2",
    );
    let all =
        [differences(&allowing, &at_level("baseline")), differences(&allowing, &services)].concat();
    let created = Vec::from_iter(
        all.iter()
            .map(|it| it.get("oldObject").unwrap_or(&it["object"]))
            .filter(|it| it.pointer("/spec/ephemeralContainers").is_none()),
    );
    assert!(created.len() >= 8, "{}", json!(all));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": created});
    plane.kubectl.submit("create --dry-run=server", &list).await.succeeds();
}

#[test]
fn no_witness_is_made_of_the_data_of_a_secret() {
    let secret =
        "{apiVersion: v1, kind: Secret, metadata: {name: login}, data: {password: aHVudGVyMjIy}}";
    let long_label = "size(object.metadata.?labels[?'login'].orValue('')) != 12";
    let new = format!("{}\n---\n{secret}", in_cel("configmaps", long_label));
    let output =
        pair(&in_cel("configmaps", "true"), &new).run("diff old.yaml new.yaml --requests 600");
    assert!(output.code < 2 && !output.stdout.contains("aHVudGVy"), "{output:?}");
}

#[tokio::test]
async fn each_recorded_workload_whose_result_changes_is_listed_once() {
    let writes = [("a", "{team: x}"), ("b", "{team: x, cost: y}"), ("a", "{team: x}")];
    let writes = writes.map(|(name, labels)| Review::create(labelled("shop", name, labels)));
    let log = record(&[requiring("team")], &[], &["/mutate", "/validate"], &writes).await;
    let scratch =
        pair(&requiring("team").to_string(), &requiring("cost").to_string()).file("log", log);
    let report = scratch.run("diff old.yaml new.yaml --requests 0 --log log -o json").json();
    let listed = report["workloads"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["resource"], it["change"]]));
    assert_eq!(Vec::from_iter(listed), [json!(["Pod shop/a", "newly denied"])], "{report}");
    let broken = scratch.file("log", "{}\n").run("diff old.yaml new.yaml --requests 0 --log log");
    assert!(broken.code == 2 && broken.stderr.contains("log:1: "), "{broken:?}");
}

#[test]
fn a_bound_on_a_size_or_on_a_value_with_a_format_is_found() {
    for (resource, expression, bounds) in [
        ("pods", "size(object.spec.containers) <= #", ["5", "6"]),
        ("configmaps", "!has(object.data) || size(object.data) <= #", ["10", "20"]),
        ("namespaces", "size(object.metadata.name) <= #", ["40", "50"]),
        ("services", "object.spec.ports.all(p, p.?nodePort.orValue(0) < #)", ["31000", "31500"]),
    ] {
        let [old, new] = bounds.map(|it| in_cel(resource, &expression.replace('#', it)));
        assert_eq!(
            differences(&old, &new).first().map(|it| it["change"].clone()),
            Some(json!("newly allowed")),
            "{expression}"
        );
    }
}
