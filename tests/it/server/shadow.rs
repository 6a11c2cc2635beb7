//! A server that does only a part of the work, or none.

use serde_json::{Value, json};

use crate::support::kyverno::{cluster_policy, config_map, yaml};
use crate::support::review::Review;
use crate::support::usher::{Launch, Usher};

/// One policy each denies, patches and generates for a ConfigMap. `more` are other documents.
fn launch(more: &[Value]) -> Launch {
    let policy = |name, effect: &str| {
        cluster_policy(
            name,
            yaml(&format!("{{match: {{resources: {{kinds: [ConfigMap]}}}}, {effect}}}")),
        )
    };
    let policies = [
        policy("team", "validate: {message: no team, pattern: {data: {team: '?*'}}}"),
        policy("stamp", "mutate: {patchStrategicMerge: {data: {stamp: secret-value}}}"),
        policy(
            "copy",
            "generate: {apiVersion: v1, kind: Secret, namespace: a, name: b, data: {type: Opaque}}",
        ),
    ];
    let documents: Vec<_> = policies.iter().chain(more).map(Value::to_string).collect();
    Usher::launch().policies(&documents.join("\n---\n"))
}

fn violating() -> Review {
    Review::create(config_map("shop", "a", json!({})))
}

/// Whether it denies and whether it patches.
async fn acts(usher: &Usher, review: &Review) -> [bool; 2] {
    [!usher.validate(review).await.allowed(), usher.mutate(review).await.patch().is_some()]
}

#[tokio::test]
async fn a_shadow_answers_nothing_but_yes_and_tells_what_it_would_have_done() {
    let usher = launch(&[]).args(["--shadow"]).start().await;
    let (review, good) =
        (violating().user("bob"), Review::create(config_map("shop", "b", json!({"team": "a"}))));
    for answer in [usher.validate(&review).await, usher.mutate(&review).await] {
        assert_eq!(answer.0, json!({"uid": review.uid(), "allowed": true}));
    }
    usher.validate(&good).await;
    let metrics = usher.metrics().await;
    for action in ["deny", "patch", "generate"] {
        assert_eq!(
            metrics.count("usher_shadow_requests_total", &[("action", action)]),
            1,
            "{action}"
        );
    }
    assert_eq!(metrics.count("usher_admission_requests_total", &[("verdict", "allowed")]), 3);
    assert_eq!(
        metrics.count("usher_policy_results_total", &[("policy", "team"), ("result", "fail")]),
        1
    );
    usher.process.wait_for_line(&["would deny", "bob", "ConfigMap shop/a", "no team"]).await;
    usher.process.wait_for_line(&["would patch", "ClusterPolicy stamp rule"]).await;
    usher
        .process
        .wait_for_line(&["would generate", "ConfigMap shop/b", "ClusterPolicy copy rule"])
        .await;
    assert!(!usher.process.output().contains("secret-value"));
}

#[tokio::test]
async fn each_stage_switches_alone() {
    let unsupported = cluster_policy(
        "asserting",
        yaml("{match: {resources: {kinds: [Pod]}}, validate: {assert: {object: {}}}}"),
    );
    for (flag, expected) in [
        ("--validation=off", [false, true]),
        ("--mutation=off", [true, false]),
        ("--generation=off", [true, true]),
    ] {
        let usher = launch(&[]).args([flag]).start().await;
        assert_eq!(acts(&usher, &violating()).await, expected, "{flag}");
        let is_refused = !usher.validate(&Review::create(unsupported.clone())).await.allowed();
        assert_eq!(is_refused, expected[0], "{flag}");
    }
    let (code, said) = launch(&[]).args(["--leave-policies=a=b c"]).fail().await;
    assert!(code == Some(2) && said.contains("--leave-policies"), "{said}");
    let (code, said) = launch(&[]).args(["--mutation=standby"]).fail().await;
    assert!(code == Some(2) && said.contains("--mutation standby needs a cluster"), "{said}");
}

#[tokio::test]
async fn what_kyvernos_config_map_keeps_from_its_webhooks_meets_none_of_its_policies() {
    let namespaces = json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["open"]}]});
    let webhooks = json!({"namespaceSelector": namespaces, "objectSelector": {"matchExpressions": [{"key": "skip", "operator": "DoesNotExist"}]}});
    let conditions =
        json!([{"name": "not-root", "expression": "request.userInfo.username != 'root'"}]);
    let mut labelled = config_map("shop", "a", json!({}));
    labelled["metadata"]["labels"] = json!({"skip": "yes"});
    let left_out = [
        Review::create(config_map("open", "a", json!({}))),
        Review::create(labelled),
        violating().user("root"),
    ];
    for (webhooks, conditions, is_sound) in [
        (webhooks.clone(), conditions.to_string(), true),
        (json!([webhooks]), conditions.to_string(), true),
        (
            json!({"objectSelector": {"matchExpressions": [{"key": "skip", "operator": "Absent"}]}}),
            r#"[{"expression": "1 +"}]"#.to_owned(),
            false,
        ),
    ] {
        let config = config_map(
            "kyverno",
            "kyverno",
            json!({"webhooks": webhooks.to_string(), "matchConditions": conditions}),
        );
        let known = ["open", "shop"].map(|name| crate::support::api::namespace(name, json!({})));
        let usher = launch(&[&[config][..], &known].concat()).start().await;
        assert_eq!(acts(&usher, &violating()).await, [true; 2]);
        for review in &left_out {
            assert_eq!(acts(&usher, review).await, [!is_sound; 2], "{webhooks} {}", review.0);
        }
    }
}

#[tokio::test]
async fn its_conditions_hold_neither_for_a_cel_policy_nor_beside_those_of_a_policy() {
    let conditions = json!([{"name": "a", "expression": "request.userInfo.username != 'root'"}]);
    let config =
        config_map("kyverno", "kyverno", json!({"matchConditions": conditions.to_string()}));
    let rule = "{match: {resources: {kinds: [ConfigMap]}}, validate: {deny: {}}}";
    let mut own = cluster_policy("own", yaml(rule));
    own["spec"]["webhookConfiguration"] = yaml("matchConditions: [{name: b, expression: 'true'}]");
    let cel = yaml(
        "{apiVersion: policies.kyverno.io/v1, kind: ValidatingPolicy, metadata: {name: cel}, spec: {
          validationActions: [Deny], validations: [{expression: 'false'}],
          matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]}}}",
    );
    for policy in [own, cel] {
        let usher = launch(&[config.clone(), policy]).start().await;
        assert_eq!(acts(&usher, &violating().user("root")).await, [true, false]);
    }
}
