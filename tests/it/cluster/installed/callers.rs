//! Only the API server is served, and the key by which it is known stays out of usher's output.

use serde_json::json;

use super::{governed_traffic, installed, requiring_team};
use crate::support::kyverno::config_map;
use crate::support::review::Review;
use crate::support::wait;

fn violating() -> Review {
    Review::create(config_map("shop", "a", json!({})))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_call_without_the_key_is_refused_and_an_outage_replaces_the_key() {
    let Some(it) = installed("--set log.level=debug").await else { return };
    let usher = it.run(it.pod_with_certificate()).await;
    let traffic = governed_traffic(&it).await;
    let key = it.keyed("").await;
    assert!(!it.validate(&usher, &violating()).await.allowed());

    let wrong = format!("/validate/fail/cluster/key-{}", "0".repeat(32));
    let paths =
        ["/validate", "/mutate", "/validate/fail/cluster", "/mutate/ignore", "/probe", &wrong];
    let review = violating();
    for reply in futures::future::join_all(paths.map(|path| usher.post(path, &review))).await {
        assert_eq!(reply.status, 403, "{}", reply.text());
    }
    let metrics = usher.metrics().await;
    assert_eq!(metrics.count("usher_refused_requests_total", &[("cause", "unknown_caller")]), 6);
    let digits = key.trim_start_matches("/key-");
    assert!(!metrics.0.contains(digits) && !usher.process.output().contains(digits));

    // The API server now tells each writer the URL that it cannot reach.
    drop(usher);
    let failed = it.plane.kubectl.dry_run(&config_map("shop", "a", json!({}))).await;
    failed.fails_with(&key);
    let usher = it.run(it.pod_with_certificate()).await;
    traffic.check("an outage", |failure| failure.message.contains("failed calling webhook")).await;
    let exposed = format!("/validate{key}");
    wait::until("a refusal", async || usher.post(&exposed, &violating()).await.status == 403).await;
    traffic.check("a new key", |_| false).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_registration_that_fails_is_logged_without_the_key() {
    let Some(it) = installed("").await else { return };
    // It is never among the endpoints.
    let usher = it.pod().start().await;
    let line = usher.process.wait_for_line(&["does not reach usher yet"]).await;
    assert!(line.contains("/probe/key-redacted"), "{line}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_paths_are_bare_for_as_long_as_a_replica_of_an_older_release_runs() {
    let Some(it) = installed("").await else { return };
    let usher = it.run(it.pod_with_certificate()).await;
    let traffic = governed_traffic(&it).await;
    let metadata = json!({
        "namespace": "usher", "name": "usher-replica-old", "labels": {"usher/replica-of": "usher"},
        "annotations": {"usher/in-force": r#"{"policies":{},"started":1,"waiting":false}"#},
    });
    it.create(
        &json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata}),
    )
    .await;
    wait::until("bare paths", async || it.keyed("/").await.is_empty()).await;
    assert!(!usher.validate(&violating()).await.allowed());

    // Nothing renews that Lease, so the leader deletes it.
    wait::until("a refusal", async || usher.post("/validate", &violating()).await.status == 403)
        .await;
    it.until_ready(&requiring_team("team", &["ConfigMap"]), "True").await;
    traffic.check("an older replica that comes and goes", |_| false).await;
}
