//! Each policy runs on the path of its hook class, and on the paths above that.

use serde_json::json;

use crate::support::cluster::list;
use crate::support::kyverno::{config_map, pod};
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
