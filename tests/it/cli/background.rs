//! `generate` and `mutate.targets`, which `usher apply` and `usher test` run.

use serde_json::{Value, json};

use super::{Scratch, policy, yaml};
use crate::support::review::Review;
use crate::support::usher::Usher;

const TRIGGER: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: trigger, namespace: shop}, data: {to: 'a,b', text: '{{ request }}'}}";
const EXISTING: &str = "
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Secret
    metadata: {name: pull, namespace: base, uid: u1, labels: {copy: 'yes'}, ownerReferences: [{name: owner}]}
    stringData: {token: hunter2}
  - {apiVersion: v1, kind: Secret, metadata: {name: private, namespace: base}}
  - {apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop, labels: {tier: front}}}
  - {apiVersion: v1, kind: Service, metadata: {name: db, namespace: shop}}
  - {apiVersion: v1, kind: Service, metadata: {name: web, namespace: base}}";

fn applied(policy: &str, flags: &str) -> Value {
    let scratch =
        Scratch::new().file("p.yaml", policy).file("r.yaml", TRIGGER).file("e.yaml", EXISTING);
    let output = scratch.run(&format!("apply p.yaml e.yaml -r r.yaml -o json {flags}"));
    assert!(
        !output.stdout.contains("hunter2") && !output.stdout.contains("aHVudGVyMg"),
        "{output:?}"
    );
    output.json()["resources"][0].take()
}

/// `Kind namespace/name` of each write, or else the result and its message.
fn told(resource: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let Some(writes) = resource["writes"].as_array() else {
        return format!(
            "{}: {}",
            text(&resource["results"][0]["result"]),
            text(&resource["results"][0]["message"])
        );
    };
    let title = |write: &Value| {
        let metadata = &write["object"]["metadata"];
        format!(
            "{} {}/{}",
            text(&write["object"]["kind"]),
            text(&metadata["namespace"]),
            text(&metadata["name"])
        )
    };
    Vec::from_iter(writes.iter().map(title)).join(", ")
}

#[rustfmt::skip]
const RULES: &[(&str, &str, &str)] = &[
    // The rule; what a ClusterPolicy makes of it; and a Policy of `shop`, if that differs.
    ("generate: {kind: NetworkPolicy, namespace: shop, name: '{{request.name}}'}", "NetworkPolicy shop/trigger", ""),
    ("generate: {kind: Gadget, namespace: shop, name: a}", "error: no kind Gadget is served; give its apiVersion", ""),
    ("generate: {apiVersion: v1, kind: Service, namespace: shop, name: a, data: {kind: Pod, metadata: {name: b, namespace: c}}}", "Service shop/a", ""),
    ("generate: {apiVersion: v1, kind: Service, namespace: shop, name: '../a'}", "error: \"../a\" is no name for a Service", ""),
    ("generate: {apiVersion: v1, kind: Namespace, name: new}", "Namespace /new", "error: the target must be a namespaced resource: Namespace"),
    ("generate: {apiVersion: v1, kind: Service, name: a}", "error: target namespace must be set for a namespaced resource: Service", "error: a namespaced policy cannot generate resources in other namespaces, expected: shop, received: "),
    ("generate: {apiVersion: v1, kind: Secret, namespace: shop, name: copy, clone: {namespace: base, name: pull}}", "Secret shop/copy", "error: failed to list secrets: path /api/v1/namespaces/base/secrets refers to namespace base, which is different from the policy namespace shop"),
    ("generate: {apiVersion: v1, kind: Service, namespace: shop, name: copy, clone: {namespace: shop, name: 'w*'}}", "error: source resource Service shop/w* not found", ""),
    ("generate: {apiVersion: v1, kind: Service, namespace: shop, name: web, clone: {namespace: shop, name: web}}", "pass: generates 0 objects", ""),
    ("generate: {namespace: shop, cloneList: {namespace: base, kinds: [v1/Secret, Service], selector: {matchLabels: {copy: 'yes'}}}}", "Secret shop/pull", "error: failed to list secrets: path /api/v1/namespaces/base/secrets refers to namespace base, which is different from the policy namespace shop"),
    ("generate: {foreach: [{list: \"split(request.object.data.to, ',')\", preconditions: [{key: '{{element}}', operator: NotEquals, value: a}], apiVersion: v1, kind: Service, namespace: shop, name: '{{element}}'}]}", "Service shop/b", ""),
    ("mutate: {targets: [{apiVersion: v1, kind: Service, name: web}], patchStrategicMerge: {metadata: {labels: {a: b}}}}", "Service base/web, Service shop/web", "Service shop/web"),
    ("mutate: {targets: [{apiVersion: v1, kind: Service, namespace: 's*', selector: {matchLabels: {tier: front}}}], patchStrategicMerge: {metadata: {labels: {a: b}}}}", "Service shop/web", ""),
    ("mutate: {targets: [{apiVersion: v1, kind: Service, preconditions: [{key: '{{target.metadata.name}}', operator: Equals, value: db}]}], patchStrategicMerge: {metadata: {labels: {a: b}}}}", "Service shop/db", ""),
    ("mutate: {targets: [{apiVersion: v1, kind: Service, namespace: shop, name: web}], patchStrategicMerge: {metadata: {labels: {tier: front}}}}", "skip: no patches applied", ""),
];

#[test]
fn each_form_gives_its_objects_and_a_namespaced_policy_stays_at_home() {
    for (rule, anywhere, at_home) in RULES {
        let mut policy = yaml(&policy("ConfigMap", rule));
        assert_eq!(told(&applied(&policy.to_string(), "")), *anywhere, "{rule}");
        (policy["kind"], policy["metadata"]["namespace"]) = (json!("Policy"), json!("shop"));
        let expected = if at_home.is_empty() { anywhere } else { at_home };
        assert_eq!(told(&applied(&policy.to_string(), "")), *expected, "{rule}");
    }
}

#[test]
fn an_object_has_what_the_rule_gives_it() {
    let object = |rule: &str| applied(&policy("ConfigMap", rule), "")["writes"][0]["object"].take();
    let copy = object(RULES[6].0);
    let labels = &copy["metadata"]["labels"];
    assert_eq!(
        (&labels["copy"], &labels["generate.kyverno.io/source-uid"]),
        (&json!("yes"), &json!("u1"))
    );
    assert_eq!(labels["generate.kyverno.io/policy-name"], "p");
    assert_eq!(
        (copy["metadata"].get("uid"), copy["metadata"].get("ownerReferences")),
        (None, None)
    );

    let made = object(
        "generate: {kind: ConfigMap, namespace: shop, name: a, data: {data: {k: '{{request.object.data.text}}'}}}",
    );
    assert_eq!((&made["apiVersion"], &made["data"]["k"]), (&json!("v1"), &json!("{{ request }}")));

    let changed = object(
        "mutate: {targets: [{apiVersion: v1, kind: Service, name: db, context: [{name: own, variable: {jmesPath: target.metadata.name}}]}],
         patchStrategicMerge: {metadata: {labels: {by: '{{request.object.metadata.name}}-{{own}}'}}}}",
    );
    assert_eq!(changed["metadata"]["labels"], json!({"by": "trigger-db"}));
}

#[test]
fn a_denied_write_and_an_unnamed_deletion_generate_nothing() {
    let mut both = yaml(&policy("ConfigMap", RULES[0].0));
    assert_eq!(applied(&both.to_string(), "-s request.operation=DELETE").get("writes"), None);
    both["spec"]["rules"][0]["match"]["resources"]["operations"] = json!(["CREATE", "DELETE"]);
    assert_eq!(told(&applied(&both.to_string(), "-s request.operation=DELETE")), RULES[0].1);

    let denying =
        yaml("{name: no-maps, match: {resources: {kinds: [ConfigMap]}}, validate: {deny: {}}}");
    both["spec"]["rules"].as_array_mut().unwrap().push(denying);
    let resource = applied(&both.to_string(), "");
    assert_eq!((&resource["allowed"], resource.get("writes")), (&json!(false), None));
}

#[test]
fn a_suite_fails_on_an_object_that_differs() {
    let service = |name, labels| {
        format!(
            "{{apiVersion: v1, kind: Service, metadata: {{name: {name}, namespace: shop, labels: {labels}}}}}"
        )
    };
    for (rule, entry, expected, reason) in [
        (RULES[2].0, "resources: [trigger], generatedResource", service("a", "{}"), ""),
        (
            RULES[2].0,
            "resources: [trigger], generatedResource",
            service("a", "{a: b}"),
            "the generated resource differs (- expected, + found)",
        ),
        (
            RULES[2].0,
            "resources: [trigger], generatedResource",
            service("b", "{}"),
            "Service shop/a was generated, and the suite does not expect it",
        ),
        (
            RULES[8].0,
            "resources: [trigger], generatedResource",
            service("web", "{}"),
            "no resource was generated",
        ),
        (RULES[13].0, "resources: [db], patchedResources", service("db", "{a: b}"), ""),
        (
            RULES[13].0,
            "resources: [db], patchedResources",
            service("db", "{}"),
            "the patched resource differs (- expected, + found)",
        ),
        (
            RULES[13].0,
            "resources: [web], patchedResources",
            service("db", "{a: b}"),
            "expected pass, but the rule changes no such target",
        ),
    ] {
        let suite = format!(
            "{{policies: [p.yaml], resources: [r.yaml], targetResources: [e.yaml], results: [{{policy: p, rule: r, result: pass, {entry}: x.yaml}}]}}"
        );
        let scratch = Scratch::new()
            .file("p.yaml", policy("ConfigMap", rule))
            .file("r.yaml", TRIGGER)
            .file("e.yaml", EXISTING);
        let output = scratch
            .file("x.yaml", &expected)
            .file("kyverno-test.yaml", suite)
            .run("test . -o json");
        let case = &output.json()["suites"][0]["cases"][0];
        assert_eq!(
            (output.code, case["reason"].as_str().unwrap_or_default()),
            (i32::from(!reason.is_empty()), reason),
            "{rule} {expected}"
        );
    }
}

#[tokio::test]
async fn the_webhook_says_that_it_does_not_run_them() {
    for rule in [RULES[0].0, RULES[11].0] {
        let policy = policy("ConfigMap", rule);
        let usher = Usher::launch().policies(&policy).start().await;
        assert!(
            usher
                .validate(&Review::create(yaml(&policy)))
                .await
                .message()
                .contains("only with --register")
        );
        assert!(usher.validate(&Review::create(yaml(TRIGGER))).await.allowed());
        assert_eq!(
            usher.metrics().await.count("usher_policy_results_total", &[("result", "error")]),
            1
        );
    }
}
