//! A rollout from the last release and back, with its own binary and chart. `make test-upgrade`
//! builds those into the folder that `RELEASED` names.

use serde_json::json;

use super::governed_traffic;
use crate::support::api::namespace;
use crate::support::control_plane::{ControlPlane, Profile};
use crate::support::installation::{Installation, Release};
use crate::support::kyverno::{cluster_policy, config_map, yaml};
use crate::support::review::Review;
use crate::support::usher::Usher;
use crate::support::wait;

const PASSWORD: &str = "/api/v1/namespaces/bank/configmaps/password";

async fn roll(it: &mut Installation, replicas: &mut Vec<Usher>, release: Release) {
    it.change_release(release).await;
    for old in std::mem::take(replicas) {
        replicas.push(it.run(it.pod_with_certificate()).await);
        old.process.terminate();
        assert_eq!(old.process.wait_for_exit().await.code(), Some(0));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_write_fails_and_no_password_changes_in_an_upgrade_or_a_rollback() {
    let released = Release::built_in(std::env::var("RELEASED").expect("run make test-upgrade"));
    let mut it = ControlPlane::start_as(Profile::UncheckedOwners)
        .await
        .unwrap()
        .install_release(released.clone(), "")
        .await;
    let pods = [(); 2].map(|()| it.run(it.pod_with_certificate()));
    let mut replicas = futures::future::join_all(pods).await;
    it.grant("configmaps").await;
    let rule =
        "{match: {resources: {kinds: [Namespace], names: [bank]}}, generate: {apiVersion: v1,
        kind: ConfigMap, namespace: bank, name: password, synchronize: true,
        data: {metadata: {labels: {team: a}}, data: {is: '{{random(''[a-z]{20}'')}}'}}}}";
    it.enforce(&cluster_policy("password", yaml(rule))).await;
    let traffic = governed_traffic(&it).await;
    it.create(&namespace("bank", json!({}))).await;
    let password = it.until_field(PASSWORD, "/kind", "ConfigMap").await["data"].take();

    let stranger = Review::create(config_map("shop", "a", json!({})));
    for _ in 0..2 {
        roll(&mut it, &mut replicas, Release::current()).await;
        for replica in &replicas {
            let is_refused = async || replica.post("/validate", &stranger).await.status == 403;
            wait::until("a refusal", is_refused).await;
        }
        traffic.check("an upgrade", |_| false).await;
        it.delete(PASSWORD).await;
        it.until_field(PASSWORD, "/data", password.clone()).await;

        roll(&mut it, &mut replicas, released.clone()).await;
        crate::support::installation::leader(&replicas).await;
        traffic.check("a rollback", |_| false).await;
        assert_eq!(it.get(PASSWORD).await["data"], password);
    }
}
