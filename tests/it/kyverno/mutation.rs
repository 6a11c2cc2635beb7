//! Mutations: what each form of patch does, and what holds for every patch.

use serde_json::{Value, json};

use super::{controller, pod, policy, serve, serve_each};
use crate::cli::yaml;
use crate::support::client::Protocol;
use crate::support::review::{Answer, Review};
use crate::support::usher::Usher;

const ABC: &str = "{containers: [{name: a, image: 'x:1'}, {name: b, image: 'y:1', tty: false}, {name: c, image: 'x:2'}]}";

/// `mutate`, the `spec` that is sent, and the patch that comes back.
#[rustfmt::skip]
const CASES: &[(&str, &str, &str)] = &[
    ("patchStrategicMerge: {spec: {+(a): 1, +(b): 2, c: null, d: null}}", "{a: 0, c: 1}", "[{op: remove, path: /spec/c}, {op: add, path: /spec/b, value: 2}]"),
    ("patchStrategicMerge: {spec: {containers: [{(image): 'x:*', tty: true}]}}", ABC, "[{op: add, path: /spec/containers/0/tty, value: true}, {op: add, path: /spec/containers/2/tty, value: true}]"),
    // Each item decides for itself what is absent.
    ("patchStrategicMerge: {spec: {containers: [{(name): 'b | c', +(tty): true}]}}", ABC, "[{op: add, path: /spec/containers/2/tty, value: true}]"),
    ("patchStrategicMerge: {spec: {containers: [{(image): 'x:1', image: 'z:1'}, {(image): 'x:1', tty: true}]}}", ABC, "[{op: replace, path: /spec/containers/0/image, value: 'z:1'}, {op: add, path: /spec/containers/0/tty, value: true}]"),
    ("patchStrategicMerge: {spec: {containers: [{name: new}, {name: c, tty: true}]}}", ABC, "[{op: add, path: /spec/containers/0, value: {name: new}}, {op: add, path: /spec/containers/3/tty, value: true}]"),
    ("patchStrategicMerge: {spec: {containers: [{name: b, $patch: delete}]}}", ABC, "[{op: remove, path: /spec/containers/1}]"),
    ("patchStrategicMerge: {spec: {containers: [{(image): 'x:*', $patch: delete}]}}", ABC, "[{op: remove, path: /spec/containers/0}, {op: remove, path: /spec/containers/1}]"),
    ("patchStrategicMerge: {spec: {volumes: [{$patch: replace}, {name: w}]}}", "{volumes: [{name: v}, {name: w}]}", "[{op: remove, path: /spec/volumes/0}]"),
    ("patchStrategicMerge: {spec: {m: {$patch: replace, b: 2}}}", "{m: {a: 1, b: 2}}", "[{op: remove, path: /spec/m/a}]"),
    ("patchStrategicMerge: {spec: {tolerations: [{key: b}]}}", "{tolerations: [{key: a}]}", "[{op: replace, path: /spec/tolerations/0/key, value: b}]"),
    ("patchStrategicMerge: {spec: {containers: [{name: a, ports: [{containerPort: 53, protocol: UDP}]}]}}", "{containers: [{name: a, ports: [{containerPort: 53, protocol: TCP}]}]}", "[{op: add, path: /spec/containers/0/ports/0, value: {containerPort: 53, protocol: UDP}}]"),
    ("patchStrategicMerge: {spec: {containers: [{<(image): 'y:*'}], a: 1}}", ABC, "[{op: add, path: /spec/a, value: 1}]"),
    ("patchStrategicMerge: {spec: {containers: [{<(image): 'z:*'}], a: 1}}", ABC, "null"),
    ("patchStrategicMerge: {spec: {(m): {a: '*'}, b: 1}}", "{m: {a: x}}", "[{op: add, path: /spec/b, value: 1}]"),
    ("patchStrategicMerge: {spec: {m: {'a/b~': '{{ request.object.spec.t }}'}}}", "{m: {}, t: '{{ request.uid }}'}", "[{op: add, path: /spec/m/a~1b~0, value: '{{ request.uid }}'}]"),
    ("overlay: {spec: {volumes: [{(emptyDir): {}}], a: 1}}", "{volumes: [{name: v, hostPath: {}}]}", "null"),
    ("overlay: {metadata: {annotations: {+(safe): true}}, spec: {volumes: [{(emptyDir): {}}]}}", "{volumes: [{name: v, emptyDir: {}}]}", "[{op: add, path: /metadata/annotations, value: {safe: 'true'}}]"),
    ("patches: [{op: add, path: /spec/m/a, value: 1}, {op: remove, path: /spec/none}]", "{}", "[{op: add, path: /spec/m, value: {a: 1}}]"),
    (r#"patchesJson6902: "- {op: add, path: /spec/a, value: {{ request.object.spec.t }} }\n- {op: add, path: /spec/b, value: '{{ request.object.spec.t }}'}""#, "{t: '5'}", "[{op: add, path: /spec/a, value: 5}, {op: add, path: /spec/b, value: '5'}]"),
    // Text from the request cannot add an operation.
    (r#"patchesJson6902: "- op: add\n  path: /spec/a\n  value: {{ request.object.spec.t }}""#, r#"{t: "x\n- {op: add, path: /spec/hostPID, value: true}"}"#, r#"[{op: add, path: /spec/a, value: "x\n- {op: add, path: /spec/hostPID, value: true}"}]"#),
    ("foreach: [{list: request.object.spec.containers, order: Descending, preconditions: {all: [{key: '{{ element.image }}', operator: Equals, value: 'x:*'}]}, patchesJson6902: '[{op: remove, path: \"/spec/containers/{{ elementIndex }}\"}]'}]", ABC, "[{op: remove, path: /spec/containers/0}, {op: remove, path: /spec/containers/1}]"),
    ("foreach: [{list: 'request.object.spec.l', foreach: [{list: element, context: [{name: v, variable: {value: '{{ elementIndex0 }}-{{ element }}'}}], patchStrategicMerge: {spec: {'k{{ v }}': 1}}}]}]", "{l: [[a], [b]]}", "[{op: add, path: /spec/k0-a, value: 1}, {op: add, path: /spec/k1-b, value: 1}]"),
    ("foreach: [{list: '[`1`]', patchStrategicMerge: {spec: {a: 1}}}, {list: '[request.object.spec.a]', patchStrategicMerge: {spec: {b: '{{ element }}'}}}]", "{}", "[{op: add, path: /spec/a, value: 1}, {op: add, path: /spec/b, value: 1}]"),
];

fn mutating(name: &str, mutate: &str) -> Value {
    policy(name, &format!("mutate: {{{mutate}}}"))
}

#[tokio::test]
async fn each_form_gives_a_minimal_patch_once() {
    let rules: Vec<String> = CASES.iter().map(|case| format!("mutate: {{{}}}", case.0)).collect();
    let usher = serve_each(rules.iter().map(String::as_str)).await;
    for (index, (mutate, spec, patch)) in CASES.iter().enumerate() {
        let sent = pod(&format!("n{index}"), &format!("spec: {spec}"));
        let answer = usher.mutate(&Review::create(sent.clone())).await;
        assert_eq!(
            (answer.message(), answer.patch().unwrap_or_default()),
            ("", yaml(patch)),
            "{mutate}"
        );
        assert_eq!(
            usher.mutate(&Review::create(answer.patched(&sent))).await.patch(),
            None,
            "{mutate}"
        );
        assert_eq!(usher.mutate(&Review::delete(sent)).await.patch(), None, "{mutate}");
    }
}

#[tokio::test]
async fn a_custom_resource_has_its_lists_replaced_but_loses_no_anchored_item() {
    let rule = "{match: {resources: {kinds: [Thing]}}, mutate: {patchStrategicMerge: {spec: {volumes: [{name: w}], containers: [{(name): a, tty: true}]}}}}";
    let thing = |spec| json!({"apiVersion": "a.test/v1", "kind": "Thing", "metadata": {"name": "t"}, "spec": yaml(spec)});
    let sent = thing("{volumes: [{name: v}], containers: [{name: a, image: i}, {name: b}]}");
    let patched = serve(&[policy("p", rule)])
        .await
        .mutate(&Review::create(sent.clone()))
        .await
        .patched(&sent);
    assert_eq!(
        patched,
        thing("{volumes: [{name: w}], containers: [{name: a, image: i, tty: true}, {name: b}]}")
    );
}

#[tokio::test]
async fn policies_chain_by_class_then_name_and_an_error_leaves_no_partial_change() {
    let append = |name: &str| {
        mutating(
            name,
            &format!(
                "patchStrategicMerge: {{spec: {{order: '{{{{ request.object.spec.order }}}}{name}'}}}}"
            ),
        )
    };
    let lenient = |mut policy: Value| {
        policy["spec"]["failurePolicy"] = json!("Ignore");
        policy
    };
    let half = mutating(
        "half",
        "patches: [{op: add, path: /spec/a, value: 1}, {op: replace, path: /spec/none, value: 1}]",
    );
    let sent = pod("a", "spec: {order: x}");
    let usher =
        serve(&[append("c"), lenient(append("a")), append("b"), lenient(half.clone())]).await;
    assert_eq!(
        usher.mutate(&Review::create(sent.clone())).await.patched(&sent)["spec"],
        json!({"order": "xbca"})
    );

    let answer = serve(&[append("a"), half]).await.mutate(&Review::create(sent)).await;
    let expected = "mutation policy half error: failed to apply policy half rules [r: failed to patch resource: \
        replace operation does not apply: doc is missing path: /spec/none]";
    assert_eq!((answer.message(), answer.patch()), (expected, None));
}

#[tokio::test]
async fn an_audited_mutation_is_reported_and_not_applied() {
    let mut audited = mutating("p", "patchStrategicMerge: {spec: {a: 1}}");
    audited["metadata"]["annotations"] = json!({"usher/mutation-action": "Audit"});
    let answer = serve(&[audited]).await.mutate(&Review::create(pod("a", "spec: {}"))).await;
    let message = r#"would patch the object: [{"op":"add","path":"/spec/a","value":1}]"#;
    assert_eq!(
        (answer.patch(), answer.warnings()),
        (None, vec![format!("policy p.r: {message}").as_str()])
    );
    assert_eq!(
        yaml(answer.0["auditAnnotations"]["unenforced"].as_str().unwrap())[0]["message"],
        message
    );
}

const SIDECAR: &str = "patchStrategicMerge: {metadata: {labels: {+(seen): 'yes'}}, spec: {
    +(priority): 5, containers: [{name: sidecar, image: s}, {(image): 'x:*', tty: true, env: [{name: E, value: v}]}]}}";

#[tokio::test]
async fn immutable_fields_of_older_objects_are_left_alone() {
    let unfiltered =
        yaml("{apiVersion: v1, kind: ConfigMap, metadata: {name: kyverno, namespace: kyverno}}");
    let usher = serve(&[mutating("p", SIDECAR), unfiltered]).await;
    let old = pod("a", &format!("spec: {ABC}"));
    let patch = async |review: Review| usher.mutate(&review).await.patch();
    let label = yaml("[{op: add, path: /metadata/labels, value: {seen: 'yes'}}]");
    assert_eq!(patch(Review::update(old.clone(), old.clone())).await, Some(label));

    // Replacing a mutated Pod with its manifest is valid only if the mutation is made again.
    let stored = usher.mutate(&Review::create(old.clone())).await.patched(&old);
    assert_eq!(
        usher.mutate(&Review::update(stored.clone(), old.clone())).await.patched(&old),
        stored
    );

    let (job, mut replica_set) = (controller("Job", &old), controller("ReplicaSet", &old));
    assert!(patch(Review::create(job.clone())).await.is_some());
    assert_eq!(patch(Review::update(job.clone(), job)).await, None);
    assert!(patch(Review::create(replica_set.clone())).await.is_some());
    replica_set["metadata"]["ownerReferences"] =
        json!([{"kind": "Deployment", "controller": true}]);
    assert_eq!(patch(Review::create(replica_set)).await, None);
}

fn random_pod(rng: &mut fastrand::Rng) -> Value {
    let mut names = vec!["a", "b", "c", "d", "sidecar"];
    rng.shuffle(&mut names);
    let count = rng.usize(1..=5);
    let container = |name: &&str| {
        let mut container = json!({"name": name, "image": rng.choice(["x:1", "y:1"]), "big": rng.i64(..), "part": rng.f64(), "nothing": null});
        if rng.bool() {
            container["env"] = json!([{"name": "Z", "value": "a/b~"}, {"name": rng.choice(["E", "F"]), "value": "old"}]);
        }
        container
    };
    let mut pod = pod("a", "{}");
    pod["spec"]["containers"] = names[..count].iter().map(container).collect();
    pod
}

/// What `SIDECAR` means, written without the engine.
fn with_sidecar(mut pod: Value) -> Value {
    pod["metadata"]["labels"]["seen"] = json!("yes");
    pod["spec"]["priority"] = json!(5);
    let containers = pod["spec"]["containers"].as_array_mut().unwrap();
    for container in containers.iter_mut().filter(|container| container["image"] == "x:1") {
        container["tty"] = json!(true);
        let mut env = container["env"].as_array().cloned().unwrap_or_default();
        match env.iter_mut().find(|variable| variable["name"] == "E") {
            Some(variable) => variable["value"] = json!("v"),
            None => env.insert(0, json!({"name": "E", "value": "v"})),
        }
        container["env"] = json!(env);
    }
    match containers.iter_mut().find(|container| container["name"] == "sidecar") {
        Some(sidecar) => sidecar["image"] = json!("s"),
        None => containers.insert(0, json!({"name": "sidecar", "image": "s"})),
    }
    pod
}

#[tokio::test]
async fn on_any_pod_the_patch_is_exact_minimal_idempotent_and_the_same_in_a_dry_run() {
    let usher: Usher = serve(&[mutating("p", SIDECAR)]).await;
    let mut connection = usher.connect(Protocol::Http1).await;
    let mut mutate = async |review: Review| {
        Answer::read(&review, &connection.post("/mutate", review.bytes()).await.unwrap())
    };
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..200 {
        let sent = random_pod(&mut rng);
        let answer = mutate(Review::create(sent.clone())).await;
        let (patch, patched) = (answer.patch().unwrap(), answer.patched(&sent));
        assert_eq!(patched, with_sidecar(sent.clone()), "{sent}");
        assert!(
            ["big", "part", "nothing", "remove", "\"Z\""]
                .iter()
                .all(|untouched| !patch.to_string().contains(untouched)),
            "{patch}"
        );
        assert_eq!(
            mutate(Review::create(sent.clone()).with("dryRun", true)).await.patch(),
            Some(patch)
        );
        assert_eq!(mutate(Review::create(patched)).await.patch(), None, "{sent}");
        assert_eq!(
            mutate(Review::update(sent.clone(), sent.clone())).await.patched(&sent)["spec"]["priority"],
            Value::Null
        );
    }
}

#[tokio::test]
async fn the_current_value_in_a_generated_rule_is_that_of_the_template() {
    let rule =
        "mutate: {patchStrategicMerge: {spec: {containers: [{name: a, image: 'r.test/{{ @ }}'}]}}}";
    let usher = serve(&[policy("p", rule)]).await;
    let review = Review::create(controller("Deployment", &pod("a", &format!("spec: {ABC}"))));
    let expected =
        "[{op: replace, path: /spec/template/spec/containers/0/image, value: 'r.test/x:1'}]";
    assert_eq!(usher.mutate(&review).await.patch(), Some(yaml(expected)));
}

#[tokio::test]
async fn an_update_of_tolerations_or_gates_stays_valid() {
    let rule = "mutate: {patchStrategicMerge: {spec: {tolerations: [{key: z}], schedulingGates: [{name: z}]}}}";
    let usher = serve(&[policy("p", rule)]).await;
    let old = pod("a", "spec: {tolerations: [{key: a}], schedulingGates: [{name: a}]}");
    let new = pod("a", "spec: {tolerations: [{key: a}, {key: b}]}");
    assert_eq!(usher.mutate(&Review::update(old, new)).await.patch(), None);
}
