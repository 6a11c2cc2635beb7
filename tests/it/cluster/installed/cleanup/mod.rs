//! What deletes stored objects.
//!
//! That an object has not been deleted is asserted once a whole later run has ended.

mod label;
mod policies;
mod safety;

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::support::installation::Installation;
use crate::support::kyverno::{config_map, yaml};
use crate::support::usher::Usher;
use crate::support::wait;

const MAPS: &str = "/api/v1/namespaces/shop/configmaps";
const OBJECTS: &str = "usher_cleanup_objects_total";
/// The chart's values by which ConfigMaps may be deleted.
const DELETING_MAPS: &str = r#"--set-json cleanup.delete=[{"apiGroups":[""],"resources":["configmaps"]}]
    --set preview.time=25s,webhook.timeoutSeconds=30,reports.enabled=false"#;

/// A DeletingPolicy for ConfigMaps that runs every second.
fn deleting(name: &str, condition: &str) -> Value {
    let mut policy = yaml(
        "{apiVersion: policies.kyverno.io/v1, kind: DeletingPolicy, spec: {schedule: '* * * * * * *',
          matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [configmaps]}]}}}",
    );
    policy["metadata"] = json!({"name": name});
    policy["spec"]["conditions"] = json!([{"name": "c", "expression": condition}]);
    policy
}

fn deleting_old() -> Value {
    deleting("old", "object.?data.state.orValue('') == 'old'")
}

fn map_in_state(name: &str, state: &str) -> Value {
    config_map("shop", name, json!({"state": state}))
}

async fn create_maps(it: &Installation, state: &str, count: usize) {
    let create =
        async |index| drop(it.create(&map_in_state(&format!("{state}-{index:03}"), state)).await);
    stream::iter(0..count).for_each_concurrent(8, create).await;
}

async fn names(it: &Installation) -> Vec<String> {
    let name = |map: &Value| map["metadata"]["name"].as_str().unwrap().to_owned();
    it.items(MAPS).await.iter().map(name).collect()
}

async fn until_names(it: &Installation, expected: &[&str]) {
    wait::until_ok("the ConfigMaps", async || match names(it).await {
        found if found == expected => Ok(()),
        found => Err(format!("{found:?}")),
    })
    .await;
}

/// Until a run that starts from now on has ended with `result`.
async fn until_run(usher: &Usher, result: &str) {
    let runs =
        async || usher.metrics().await.count("usher_cleanup_runs_total", &[("result", result)]);
    let before = runs().await;
    wait::until("a run", async || runs().await >= before + 2).await;
}

async fn until_counted(usher: &Usher, cause: &str, result: &str) {
    let labels = [("cause", cause), ("result", result)];
    wait::until(result, async || usher.metrics().await.count(OBJECTS, &labels) > 0).await;
}

/// Sets the break-glass switch, and waits until `usher` has seen its number of entries.
async fn break_glass(it: &Installation, usher: &Usher, entry: &str) {
    let switch = config_map("usher", "usher-break-glass", json!({"policies": entry}));
    it.plane.kubectl.apply(&switch).await.succeeds();
    usher.wait_for_metric("usher_break_glass", u64::from(!entry.is_empty())).await;
}
