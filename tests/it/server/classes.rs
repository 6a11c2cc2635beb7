//! Each policy runs on the path of its hook class, and on the paths above that.

use serde_json::json;

use crate::support::cluster::list;
use crate::support::kyverno::{config_map, pod, policy, yaml};
use crate::support::review::{Answer, Review};
use crate::support::usher::Usher;

const MIXED: &str = "
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: mixed}
spec:
  emitWarning: true
  rules:
    - name: enforced
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate: {failureAction: Enforce, message: enforced, deny: {}}
    - name: audited
      match: {any: [{resources: {kinds: ['*']}}]}
      validate: {failureAction: Audit, message: audited, deny: {}}";

#[tokio::test]
async fn what_only_an_audit_rule_matches_fails_open_and_runs_once() {
    let usher = Usher::launch().policies(MIXED).start().await;
    let (pod, map) =
        (Review::create(pod("a", "a")), Review::create(config_map("a", "a", json!({}))));
    for (review, path, results) in [
        (&pod, "/validate/fail", 2),
        (&pod, "/validate/ignore", 0),
        (&pod, "/validate", 2),
        (&map, "/validate/fail", 0),
        (&map, "/validate/ignore", 1),
        (&map, "/validate", 1),
    ] {
        let count = async || usher.metrics().await.count("usher_policy_results_total", &[]);
        let before = count().await;
        let allowed = Answer::read(review, &usher.post(path, review).await).allowed();
        assert_eq!((count().await - before, allowed), (results, results < 2), "{path}");
    }
}

#[tokio::test]
async fn a_mutation_runs_on_the_path_of_its_reinvocation_policy() {
    let policy = |name: &str, reinvocation: &str| {
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]});
        let patch =
            format!("[JSONPatch{{op: 'add', path: '/data/by', value: object.data.by + '{name}'}}]");
        let spec = json!({
            "reinvocationPolicy": reinvocation,
            "matchConstraints": {"resourceRules": [rule]},
            "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
        });
        json!({"apiVersion": "policies.kyverno.io/v1", "kind": "MutatingPolicy", "metadata": {"name": name}, "spec": spec})
    };
    let policies = list(vec![policy("a", "Never"), policy("b", "IfNeeded")]);
    let usher = Usher::launch().policies(&policies.to_string()).start().await;
    let review = Review::create(config_map("a", "a", json!({"by": ""})));
    for (path, by) in [
        ("/mutate", Some("ba")),
        ("/mutate/fail", Some("ba")),
        ("/mutate/fail/cluster/once", Some("a")),
        ("/mutate/fail/cluster", Some("b")),
        ("/mutate/fail/namespaced", None),
    ] {
        let patch = Answer::read(&review, &usher.post(path, &review).await).patch();
        assert_eq!(patch.as_ref().and_then(|patch| patch[0]["value"].as_str()), by, "{path}");
    }
}

/// Each rule of the table enforces and denies a creation. The flag says whether it can deny a deletion.
#[tokio::test]
async fn a_deletion_fails_closed_only_if_a_rule_can_deny_it() {
    let on = |operator: &str, value: &str| {
        format!(
            "[{{key: \"{{{{ request.operation || 'BACKGROUND' }}}}\", operator: {operator}, value: {value}}}]"
        )
    };
    let denying_if =
        |conditions: String| format!("preconditions: {conditions}, validate: {{deny: {{}}}}");
    let each = "list: request.object.spec.containers || request.oldObject.spec.containers";
    let rules = [
        ("validate: {pattern: {spec: {a: b}}}".to_owned(), false),
        ("validate: {anyPattern: [{spec: {a: b}}]}".to_owned(), false),
        ("validate: {podSecurity: {level: restricted, version: latest}}".to_owned(), false),
        ("validate: {deny: {}}".to_owned(), true),
        ("exclude: {any: [{resources: {operations: [DELETE]}}]}, validate: {deny: {}}".to_owned(), false),
        ("exclude: {any: [{resources: {operations: [DELETE], names: [b]}}]}, validate: {deny: {}}".to_owned(), true),
        (denying_if(on("NotEquals", "DELETE")), false),
        (denying_if(on("Equals", "CREATE")), false),
        (denying_if(on("NotEquals", "UPDATE")), true),
        (denying_if(on("AnyIn", "['*E']")), true),
        (denying_if(format!("{{any: {}}}", on("AnyIn", "[CREATE, UPDATE]"))), false),
        (denying_if(format!("{{all: {}}}", on("AllIn", "[CREATE, DELETE]"))), true),
        (denying_if(format!("{{all: {}}}", on("AnyNotIn", "[DELETE, UPDATE]"))), false),
        (denying_if(format!("{{all: {}}}", on("AllNotIn", "[UPDATE]"))), true),
        (format!("validate: {{deny: {{conditions: {}}}}}", on("NotIn", "[DELETE]")), false),
        ("validate: {foreach: [{list: 'request.object.spec.[containers][]', deny: {}}]}".to_owned(), false),
        ("validate: {foreach: [{list: \"request.object.spec.a != 'no'\", deny: {}}]}".to_owned(), true),
        ("validate: {foreach: [{list: request.object.spec.to_string(@), deny: {}}]}".to_owned(), true),
        (format!("validate: {{foreach: [{{{each}, pattern: {{a: b}}}}]}}"), true),
        (format!("validate: {{foreach: [{{{each}, preconditions: {{all: {}}}, deny: {{}}}}]}}", on("In", "[CREATE]")), false),
    ];
    let confined = |(index, (rule, _)): (usize, &(String, bool))| {
        let rule = format!("{{match: {{any: [{{resources: {{kinds: [Pod]}}}}]}}, {rule}}}");
        policy(&format!("n{index}"), "p", yaml(&rule))
    };
    let mut policies = Vec::from_iter(rules.iter().enumerate().map(confined));
    let erring = "{match: {any: [{resources: {kinds: [Pod]}}]}, validate: {pattern: {a: '{{request.object.nothing}}'}}}";
    policies.push(policy("erring", "p", yaml(erring)));
    let usher = Usher::launch().policies(&list(policies).to_string()).start().await;
    let allows = async |path, review: &Review| {
        Answer::read(review, &usher.post(path, review).await).allowed()
    };
    for (index, (rule, can_deny)) in rules.iter().enumerate() {
        let object = pod(&format!("n{index}"), "a");
        assert!(!allows("/validate/fail", &Review::create(object.clone())).await, "{rule}");
        let deletion = Review::delete(object);
        assert_eq!(allows("/validate/fail", &deletion).await, !can_deny, "{rule}");
        assert!(allows("/validate/ignore", &deletion).await, "{rule}");
    }

    // While usher answers, an error still follows the policy's own failure policy, as in Kyverno.
    let deletion = Review::delete(pod("erring", "a"));
    assert!(
        allows("/validate/fail", &deletion).await && !allows("/validate/ignore", &deletion).await
    );
}
