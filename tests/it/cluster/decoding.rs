//! Offline, policies see a manifest as an API server decodes it.

use serde_json::{Value, json};

use crate::cli::{Scratch, policy};
use crate::support::cluster::manifests;
use crate::support::control_plane::ControlPlane;

const DEFINITION: &str = "tests/fixtures/widget-crd.yaml";

/// What the server's storage and admission plugins add after decoding, by kind. `*` is each item.
const ADDED_LATER: &[(&str, &str)] = &[
    ("", "metadata/uid metadata/creationTimestamp metadata/generation"),
    ("Pod", "status spec/priority spec/preemptionPolicy spec/tolerations"),
    ("DaemonSet", "metadata/annotations"),
    ("Job", "spec/selector spec/template/metadata/labels"),
    ("Namespace", "spec/finalizers"),
    ("PersistentVolume", "metadata/finalizers status/lastPhaseTransitionTime"),
    ("PersistentVolumeClaim", "metadata/finalizers"),
    ("Service", "spec/clusterIP spec/clusterIPs spec/ipFamilies spec/ipFamilyPolicy"),
    ("Service", "spec/ports/*/nodePort"),
];

fn remove(value: &mut Value, path: &str) {
    match (path.split_once('/'), value) {
        (Some(("*", rest)), Value::Array(items)) => {
            items.iter_mut().for_each(|item| remove(item, rest));
        }
        (Some((key, rest)), Value::Object(map)) => {
            map.get_mut(key).into_iter().for_each(|child| remove(child, rest));
        }
        (None, Value::Object(map)) => drop(map.remove(path)),
        _ => {}
    }
}

fn comparable(mut object: Value) -> Value {
    let kind = object["kind"].clone();
    let added = ADDED_LATER.iter().filter(|(only, _)| only.is_empty() || kind == *only);
    added.flat_map(|(_, paths)| paths.split(' ')).for_each(|path| remove(&mut object, path));
    if let Some(labels) = object["metadata"].get_mut("labels").filter(|_| kind == "Job") {
        let is_generated = |key: &str| key.ends_with("job-name") || key.ends_with("controller-uid");
        labels.as_object_mut().unwrap().retain(|key, _| !is_generated(key));
    }
    object
}

/// The object that a policy sees. A Secret's data cannot be shown, so a rule compares it with `data`.
fn seen_offline(manifest: &Value, data: &Value) -> Value {
    let rule = "validate: {deny: {}, message: '{{ to_string(request.object) }}'}";
    let mut rule = rule.to_owned();
    if manifest["kind"] == "Secret" {
        let pattern = json!({"type": "Opaque", "data": data, "X(stringData)": "null"});
        rule = format!("validate: {{pattern: {pattern}}}");
    }
    let output = Scratch::new()
        .file("p.yaml", policy(manifest["kind"].as_str().unwrap(), &rule))
        .file("crd.json", manifests(DEFINITION)[0].to_string())
        .pipe(&manifest.to_string(), "apply p.yaml crd.json -r - -o json");
    let result = &output.json()["resources"][0]["results"][0];
    serde_json::from_str(result["message"].as_str().unwrap_or_default())
        .unwrap_or_else(|_| result["result"].clone())
}

#[tokio::test]
async fn manifests_are_decoded_as_by_the_api_server() {
    let Some(plane) = ControlPlane::start().await else { return };
    if !plane.is_at_least(34, "the comparison of defaults") {
        return;
    }
    plane.install_crds(DEFINITION).await;
    let documents = manifests("tests/fixtures/decoded-manifests.yaml");
    let unwrapped = |one: &Value| one["items"].as_array().cloned().unwrap_or(vec![one.clone()]);
    let mut differences = Vec::new();
    for manifest in documents.iter().flat_map(unwrapped) {
        let line = "create --dry-run=server --validate=false -o json";
        let served = plane.kubectl.submit(line, &manifest).await.json();
        let seen = seen_offline(&manifest, &served["data"]);
        if manifest["kind"] == "Secret" {
            assert_eq!(seen, "pass");
            continue;
        }
        let patch = json_patch::diff(&comparable(seen), &comparable(served));
        if !patch.is_empty() {
            differences
                .push(format!("{} {}: {patch}", manifest["kind"], manifest["metadata"]["name"]));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
