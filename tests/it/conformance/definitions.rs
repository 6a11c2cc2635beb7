//! usher's CustomResourceDefinitions take every policy of the corpus as it is.

use std::collections::BTreeSet;

use futures::StreamExt;
use serde_json::Value;
use walkdir::WalkDir;

use super::{Tally, corpus};
use crate::support::cluster::manifests;
use crate::support::control_plane::ControlPlane;
use crate::support::usher;

const GROUPS: [&str; 3] = ["kyverno.io", "policies.kyverno.io", "fleet.cattle.io"];

/// Whether `stored` has all of `sent`. An API server adds defaults, and writes 1.0 as 1.
fn is_kept(sent: &Value, stored: &Value) -> bool {
    match (sent, stored) {
        (Value::Object(sent), Value::Object(stored)) => {
            sent.iter().all(|(key, sent)| stored.get(key).is_some_and(|it| is_kept(sent, it)))
        }
        (Value::Array(sent), Value::Array(stored)) => {
            sent.len() == stored.len() && sent.iter().zip(stored).all(|(a, b)| is_kept(a, b))
        }
        _ => sent == stored || sent.is_number() && sent.as_f64() == stored.as_f64(),
    }
}

fn has_a_wrong_type(policy: &Value) -> bool {
    let file = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    std::fs::write(&file, policy.to_string()).unwrap();
    let output = usher::command().arg("check").arg(file.path()).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap().contains(", found a ")
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_field_of_a_policy_is_pruned() {
    let Some(root) = corpus::find("") else { return };
    let mut tally = Tally::default();
    let Some(plane) = ControlPlane::start().await else {
        tally.skip("there is no control plane; set KUBEBUILDER_ASSETS");
        return tally.finish("definitions", 0);
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, usher::command().arg("crds").args(GROUPS).output().unwrap().stdout)
        .unwrap();
    let path = file.path().to_str().unwrap();
    plane.install_crds(path).await;
    let (definitions, client) = (manifests(path), plane.client().await);

    // Only what a policy says matters here, and an API server has its own rules for metadata.
    let mut policies = BTreeSet::new();
    let files = WalkDir::new(root).into_iter().map(|entry| entry.unwrap().into_path());
    for file in files.filter(|file| file.extension().is_some_and(|it| it == "yaml" || it == "yml"))
    {
        let text = std::fs::read_to_string(file).unwrap_or_default();
        if !GROUPS.iter().any(|group| text.contains(&format!("apiVersion: {group}/"))) {
            continue;
        }
        for mut policy in serde_saphyr::from_multiple::<Value>(&text).unwrap_or_default() {
            let Some(api_version) = policy["apiVersion"].as_str().map(str::to_owned) else {
                continue;
            };
            let mut specs = definitions.iter().map(|definition| &definition["spec"]);
            let group = api_version.split('/').next();
            let Some(spec) = specs
                .find(|it| it["group"].as_str() == group && it["names"]["kind"] == policy["kind"])
            else {
                continue;
            };
            let scope = if spec["scope"] == "Cluster" { "" } else { "/namespaces/default" };
            let plural = spec["names"]["plural"].as_str().unwrap();
            policy.as_object_mut().unwrap().remove("status");
            policy["metadata"] = serde_json::json!({"name": "policy"});
            policies.insert((
                format!("/apis/{api_version}{scope}/{plural}?dryRun=All&fieldValidation=Strict"),
                policy.to_string(),
            ));
        }
    }
    let create = async |(path, sent): (String, String)| {
        let request = hyper::Request::post(path).header("content-type", "application/json");
        let stored =
            client.request::<Value>(request.body(sent.clone().into_bytes()).unwrap()).await;
        (serde_json::from_str::<Value>(&sent).unwrap(), stored)
    };
    let mut results = futures::stream::iter(policies).map(create).buffer_unordered(4);
    while let Some((sent, stored)) = results.next().await {
        if stored.is_err() && has_a_wrong_type(&sent) {
            tally.skip("a value has the wrong type, for the schema and for `usher check` alike");
            continue;
        }
        let mut fields = sent.as_object().unwrap().iter().filter(|(key, _)| *key != "metadata");
        let is_whole = stored
            .as_ref()
            .is_ok_and(|stored| fields.all(|(key, value)| is_kept(value, &stored[key])));
        tally.check(is_whole, || match &stored {
            Ok(stored) => format!("{} became {}", sent["spec"], stored["spec"]),
            Err(error) => format!("{} was refused: {error:.300}", sent["spec"]),
        });
    }
    tally.finish("definitions", 1000);
}
