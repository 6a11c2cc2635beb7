//! From the last release, with the objects that it has stored, to this commit and back.

use serde_json::Value;

use crate::artifacts::{Artifacts, Chart};
use crate::cluster::Cluster;
use crate::support::api::GENERATE_REQUESTS;
use crate::support::traffic::Traffic;
use crate::{shop, step};

/// What the last release has admitted or written.
struct Stored {
    pod: Value,
    report: Value,
    password: Value,
    /// The uids of the policies and of the GenerateRequests.
    uids: Vec<Value>,
}

pub async fn run(artifacts: &Artifacts) {
    let released = artifacts.released();
    let current = artifacts.current();
    let cluster = step("a ready node", Cluster::start(artifacts)).await;
    step("the last release has two ready replicas", cluster.deploy("install", &released)).await;
    let stored = step("it stores a report and a generated object", store(&cluster)).await;

    let traffic = shop::traffic(&cluster).await;
    step("helm upgrade fails no write", upgrade(&cluster, &current, &traffic)).await;
    step("the stored objects are unchanged", assert_kept(&cluster, &stored)).await;
    step("the new leader maintains them", assert_maintained(&cluster, &stored)).await;
    step("helm rollback fails no write", roll_back(&cluster, &released, &traffic)).await;
    assert_eq!(shop::password(&cluster, "bank").await["data"], stored.password["data"]);
}

async fn uids(cluster: &Cluster) -> Vec<Value> {
    let mut objects = cluster.items("/apis/kyverno.io/v1/clusterpolicies").await;
    objects.extend(cluster.items(GENERATE_REQUESTS).await);
    objects.iter().map(|object| object["metadata"]["uid"].clone()).collect()
}

async fn store(cluster: &Cluster) -> Stored {
    shop::govern(cluster).await;
    let pod = shop::run_workload(cluster).await;
    let report = shop::report(cluster, &pod, "fail").await;
    let password = shop::generate_password(cluster, "bank").await;
    cluster.until(GENERATE_REQUESTS, |it| it["items"][0]["status"]["state"] == "Completed").await;
    Stored { pod, report, password, uids: uids(cluster).await }
}

async fn upgrade(cluster: &Cluster, chart: &Chart, traffic: &Traffic) {
    cluster.deploy("upgrade", chart).await;
    cluster.leader().await;
    cluster.until_policies_are_ready().await;
    cluster.assert_no_restart().await;
    shop::assert_undisturbed(traffic, "an upgrade").await;
}

async fn assert_kept(cluster: &Cluster, stored: &Stored) {
    shop::assert_denial(cluster).await;
    assert_eq!(uids(cluster).await, stored.uids);
    let report = shop::report(cluster, &stored.pod, "fail").await;
    assert_eq!(report["metadata"]["uid"], stored.report["metadata"]["uid"]);
    let password = shop::password(cluster, "bank").await;
    assert_eq!(password["metadata"]["uid"], stored.password["metadata"]["uid"]);
    assert_eq!(password["data"], stored.password["data"]);
}

async fn assert_maintained(cluster: &Cluster, stored: &Stored) {
    let kubectl = cluster.kubectl();
    kubectl.run("-n bank delete configmap password --wait=false").await.succeeds();
    let restored = shop::password(cluster, "bank").await;
    assert_ne!(restored["metadata"]["uid"], stored.password["metadata"]["uid"]);
    assert_eq!(restored["data"], stored.password["data"]);
    shop::generate_password(cluster, "bank-2").await;

    kubectl.run("-n shop label pods --all owner=alice").await.succeeds();
    let report = shop::report(cluster, &stored.pod, "pass").await;
    assert_eq!(report["metadata"]["uid"], stored.report["metadata"]["uid"]);
}

async fn roll_back(cluster: &Cluster, chart: &Chart, traffic: &Traffic) {
    cluster.kubectl().helm("rollback usher").await.succeeds();
    cluster.until_replicas(2, chart).await;
    cluster.leader().await;
    cluster.assert_no_restart().await;
    shop::assert_undisturbed(traffic, "a rollback").await;
}
