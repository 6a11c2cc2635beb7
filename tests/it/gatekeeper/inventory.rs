//! `data.inventory` without a cluster.

use serde_json::json;

use super::{constraint, in_rego, serve};
use crate::cli::{Scratch, yaml};
use crate::support::kyverno::pod;
use crate::support::review::Review;

const NAMESAKES: &str = r#"violation[{"msg": other}] { data.inventory.namespace[other].v1.Pod[input.review.name]; other != input.review.namespace }"#;

#[test]
fn a_command_has_all_that_it_was_given() {
    let pods = json!([pod("shop", "a"), pod("bank", "a"), pod("bank", "b")]);
    let scratch = Scratch::new()
        .file("p.json", json!([in_rego(NAMESAKES), constraint("unique", "{}")]).to_string())
        .file("pods.json", pods.to_string());
    let applied = scratch.run("apply p.json -r pods.json").stdout;
    assert!(
        applied.contains("[unique] bank") && applied.ends_with("1 allowed (0 patched), 2 denied\n"),
        "{applied}"
    );
}

#[tokio::test]
async fn a_server_has_the_kinds_that_are_synced_outside_the_excluded_namespaces() {
    let config = yaml(
        "{apiVersion: config.gatekeeper.sh/v1alpha1, kind: Config, metadata: {name: config},
          spec: {match: [{excludedNamespaces: [hidden], processes: [sync]}]}}",
    );
    let sync_set = yaml(
        "{apiVersion: syncset.gatekeeper.sh/v1alpha1, kind: SyncSet, metadata: {name: a}, spec: {gvks: [{version: v1, kind: Pod}]}}",
    );
    let documents = [
        in_rego(NAMESAKES),
        constraint("unique", "{}"),
        pod("bank", "a"),
        pod("hidden", "a"),
        config,
        sync_set,
    ];
    let review = Review::create(pod("shop", "a"));
    assert_eq!(serve(&documents).await.validate(&review).await.message(), "[unique] bank");
    assert!(serve(&documents[..5]).await.validate(&review).await.allowed());
}
