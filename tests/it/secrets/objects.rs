//! Patches and objects: they keep the Secret's data, and what is shown of them does not.

use serde_json::{Value, json};

use super::{PASSWORDS, secret, shown_alike, with_lookup};
use crate::cli::Scratch;
use crate::replay::{record, replay};
use crate::support::kyverno::{cluster_policy, config_map, pod, yaml};
use crate::support::review::Review;
use crate::support::usher::Usher;

fn copying() -> Value {
    let rule = r#"mutate: {patchStrategicMerge: {
        metadata: {annotations: {lower: 'is {{ to_lower(pw) }}', first: '{{ truncate(pw, `1`) }}', '{{ truncate(pw, `4`) }}': key, plain: kept}},
        spec: {priority: '{{ to_number(base64_decode(s.data.pin)) }}'}}}"#;
    with_lookup("app", yaml(rule))
}

#[tokio::test]
async fn a_patch_has_the_derived_values_and_the_decision_log_has_none() {
    let by_path = r#"mutate: {patchesJson6902: '[{op: add, path: "/spec/{{ truncate(pw, `4`) }}", value: {{ base64_decode(s.data.pin) }} }]'}"#;
    let shown = shown_alike(&[copying(), with_lookup("path", yaml(by_path))], "/mutate").await;
    let annotations =
        yaml("{lower: 'is [redacted]', first: '[redacted]', '[redacted]': key, plain: kept}");
    assert_eq!(shown[0].line["patch"][0]["value"], annotations);
    assert_eq!(
        shown[1].line["patch"],
        yaml("[{op: add, path: '/spec/[redacted]', value: '[redacted]'}]")
    );

    let usher = Usher::launch().policies(&json!([copying(), secret(0)]).to_string()).start().await;
    let review = Review::create(pod("shop", "app"));
    let patched = usher.mutate(&review).await.patched(review.object());
    assert_eq!(
        patched["metadata"]["annotations"]["lower"],
        format!("is {}", PASSWORDS[0].to_lowercase())
    );
    assert_eq!(patched["spec"]["priority"], 8_675_309);
}

#[tokio::test]
async fn the_warning_of_an_audited_mutation_has_no_derived_value() {
    let mut audited = copying();
    audited["metadata"]["annotations"] = json!({"usher/mutation-action": "Audit"});
    let shown = shown_alike(&[audited], "/mutate").await;
    let warning = shown[0].answer["warnings"][0].as_str().unwrap();
    assert!(warning.contains("is [redacted]") && warning.contains("kept"), "{warning}");
}

#[tokio::test]
async fn a_lookup_by_a_derived_name_is_logged_without_its_answer() {
    let rule = "{context: [{name: c, configMap: {namespace: shop, name: '{{ to_lower(truncate(pw, `5`)) }}'}}],
        validate: {message: '{{ c.data.a }}', deny: {}}}";
    let name = "qz7xj";
    let documents = [
        with_lookup("app", yaml(rule)),
        secret(0),
        config_map("shop", name, json!({"a": "found"})),
    ];
    let log = record(&documents, &[], &["/validate"], &[Review::create(pod("shop", "app"))]).await;
    let line: Value = serde_json::from_str(&log).unwrap();
    assert_eq!(
        line["lookups"][1],
        yaml("{need: 'ConfigMap shop/[redacted]', omitted: secret, redacted: true}")
    );
    assert!(!log.contains(name) && line["results"][0]["message"] == "found", "{log}");
}

#[tokio::test]
async fn one_character_in_a_cel_patch_is_not_logged() {
    let mut policy = yaml(
        "{apiVersion: policies.kyverno.io/v1, kind: MutatingPolicy, metadata: {name: app}, spec: {
          matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}]}}}",
    );
    let value = format!("{}.charAt(0)", super::CEL_PASSWORD);
    let patch = format!("[JSONPatch{{op: 'add', path: '/spec/nodeName', value: {value}}}]");
    policy["spec"]["mutations"] =
        json!([{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}]);
    let shown = shown_alike(&[policy], "/mutate").await;
    assert_eq!(shown[0].line["patch"][0]["value"], "[redacted]");
}

#[test]
fn the_commands_show_the_same_for_any_secret() {
    let telling = with_lookup(
        "app",
        yaml("validate: {message: 'has {{ request.object.metadata.annotations }}', deny: {}}"),
    );
    let generate = "generate: {apiVersion: v1, kind: ConfigMap, namespace: shop, name: copy, data: {data: {a: '{{ reverse(pw) }}'}}}";
    let mut others = [telling, with_lookup("app", yaml(generate))];
    others[0]["spec"]["validationFailureAction"] = "Audit".into();
    others[0]["metadata"]["name"] = "tell".into();
    others[1]["metadata"]["name"] = "generate".into();
    let suite = "{apiVersion: cli.kyverno.io/v1alpha1, kind: Test, metadata: {name: t}, policies: [p.yaml], resources: [r.yaml],
        results: [{policy: app, rule: rule, kind: Pod, resources: [app], result: pass, patchedResources: r.yaml}]}";
    for line in [
        "apply p.yaml -r r.yaml",
        "apply p.yaml -r r.yaml -o json",
        "explain p.yaml -r r.yaml",
        "explain p.yaml -r r.yaml -o json",
        "test .",
    ] {
        let [first, second] = [0, 1].map(|variant| {
            let documents = json!([copying(), others[0], others[1], secret(variant)]);
            let scratch = Scratch::new()
                .file("p.yaml", documents.to_string())
                .file("kyverno-test.yaml", suite);
            scratch.file("r.yaml", pod("shop", "app").to_string()).run(line).stdout
        });
        assert!(first.contains("[redacted]") && first.contains("kept"), "{line}: {first}");
        let differing = first.lines().zip(second.lines()).find(|(first, second)| first != second);
        assert_eq!(differing, None, "{line}");
    }
}

#[test]
fn the_parts_of_an_image_and_a_number_in_a_label_are_redacted() {
    let image = r#"mutate: {patchStrategicMerge: {spec: {containers: [
        {(name): '*', image: "{{ to_lower(truncate(pw, `5`)) }}/app:{{ base64_decode(s.data.pin) }}"}]}}}"#;
    let telling = "validate: {message: 'from {{ images.containers.*.path }}', deny: {}}";
    let label = "generate: {apiVersion: v1, kind: ConfigMap, namespace: shop, name: copy,
        data: {metadata: {labels: {a: '{{ to_number(truncate(base64_decode(s.data.pin), `2`)) }}'}}}}";
    let policies = [("a", image), ("b", telling), ("c", label)].map(|(name, rule)| {
        let mut policy = with_lookup("app", yaml(rule));
        policy["metadata"]["name"] = name.into();
        policy["spec"]["validationFailureAction"] = "Audit".into();
        policy
    });
    let [first, second] = [0, 1].map(|variant| {
        let documents = json!([&policies[..], &[secret(variant)]].concat());
        let scratch = Scratch::new().file("p.yaml", documents.to_string());
        let scratch = scratch.file("r.yaml", pod("shop", "app").to_string());
        scratch.run("explain p.yaml -r r.yaml").stdout
    });
    assert!(first.contains(r#"from ["[redacted]"]"#) && first.contains("copy"), "{first}");
    assert_eq!(first, second);
}

#[tokio::test]
async fn a_former_value_in_an_annotation_is_in_no_line_and_a_replay_says_what_it_lacks() {
    let for_secrets = |name, validate: &str| {
        cluster_policy(
            name,
            json!({"match": {"resources": {"kinds": ["Secret"]}}, "validate": yaml(validate)}),
        )
    };
    let mut rotated = secret(1);
    rotated["metadata"]["annotations"] =
        json!({"acme.test/previous": PASSWORDS[0], "meta.helm.sh/release-name": "shop-db"});
    let writes = [Review::update(rotated.clone(), rotated)];
    let telling =
        for_secrets("tell", "{message: 'has {{ request.object.metadata.annotations }}', deny: {}}");
    let log = record(&[telling], &[], &["/validate"], &writes).await;
    assert!(!log.contains(PASSWORDS[0]) && log.contains("shop-db"), "{log}");

    let log = record(&[], &[], &["/validate"], &writes).await;
    let reading =
        for_secrets("read", "{pattern: {metadata: {annotations: {acme.test/previous: 'Q*'}}}}");
    let report = replay(&log, &[reading], "-o json");
    assert_eq!(report.json()["summary"]["undecided"], 1, "{report:?}");
    assert!(report.stdout.contains("the annotations of the Secret"), "{report:?}");
}
