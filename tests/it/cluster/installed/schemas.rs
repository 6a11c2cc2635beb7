//! The schemas of the definitions that usher installs, as kubectl uses them.

use serde_json::json;

use super::{installed, requiring_team};
use crate::support::wait;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn kubectl_explains_a_field_and_usher_names_a_mistake() {
    let Some(it) = installed("").await else { return };
    let _usher = it.replica().await;
    let policy = requiring_team("team", &["ConfigMap"]);
    it.enforce(&policy).await;
    let kubectl = &it.plane.kubectl;
    let explain = async |field: &str| {
        let line = format!("explain clusterpolicy.spec.rules.{field}");
        wait::until_ok("the schema", async || kubectl.run(&line).await.into_result()).await
    };
    assert!(explain("validate").await.contains("anyPattern"));
    assert!(explain("preconditions.all").await.contains("operator"));

    for (parent, key, value, expected) in [
        ("/spec", "background", json!("no"), "spec.background: expected true or false"),
        ("/spec/rules/0/validate", "patern", json!({}), "did you mean pattern?"),
        ("/spec/rules/0/match", "any", json!({"resources": {}}), "match.any: expected a list"),
    ] {
        let mut mistaken = policy.clone();
        mistaken["metadata"]["name"] = "mistaken".into();
        mistaken.pointer_mut(parent).unwrap()[key] = value;
        kubectl.run_with_input("create -f -", &mistaken.to_string()).await.fails_with(expected);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_policy_that_can_never_work_is_admitted_with_a_warning() {
    let Some(it) = installed("").await else { return };
    let _usher = it.replica().await;
    it.enforce(&requiring_team("team", &["ConfigMap"])).await;
    let kubectl = &it.plane.kubectl;
    let mut misspelt = requiring_team("dead", &["Pod"]);
    misspelt["spec"]["rules"][0]["validate"]["pattern"] =
        json!({"spec": {"=(hostNetwrok)": false}});
    for (policy, expected) in [
        (misspelt, "Pod has no field spec.hostNetwrok; did you mean hostNetwork?"),
        (requiring_team("dead", &["HelmRelease"]), "the cluster serves no kind HelmRelease"),
        (requiring_team("dead", &["ClusterPolicey"]), "did you mean ClusterPolicy?"),
        (requiring_team("dead", &["apps/v2/Deployment"]), "as v1, and not as v2"),
        (requiring_team("dead", &["Pod/exce"]), "Pod has no subresource exce; did you mean exec?"),
    ] {
        let said = kubectl.dry_run(&policy).await;
        assert!(said.success && said.stderr.contains(expected), "{said:?}");
    }
}
