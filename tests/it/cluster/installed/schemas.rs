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
