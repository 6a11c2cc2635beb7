//! Whatever happens to usher or to the cluster, no violating object is stored and no good write fails.

use std::time::Instant;

use futures::StreamExt;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use serde_json::{Value, json};

use super::{governed_traffic, installed, requiring_team, rules};
use crate::support::installation::{Installation, leader};
use crate::support::kyverno::{pod, yaml};
use crate::support::traffic::Traffic;
use crate::support::usher::Usher;
use crate::support::wait;

const WIDGETS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.acme.test}
spec:
  group: acme.test
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn replicas_come_and_go() {
    let Some(installation) = installed("").await else { return };
    let mut replicas = installation.two_replicas().await;
    let traffic = governed_traffic(&installation).await;
    let version =
        async || installation.configuration("validating").await["metadata"]["generation"].clone();
    let before = version().await;

    roll(&installation, &mut replicas).await;
    traffic.check("a rolling restart", |_| false).await;
    assert_eq!(version().await, before, "a restart rewrote the webhooks");

    let killed = replicas.remove(leader(&replicas).await);
    let (address, at) = (killed.webhook.address, Instant::now());
    drop(killed);
    installation.endpoints.until_listed(address, false).await;
    traffic.flow().await;
    let unlisted = Instant::now();
    // Only a new leader can register this, and only once it has given the old one up.
    installation.enforce(&requiring_team("pods", &["Pod"])).await;
    installation.plane.kubectl.dry_run(&pod("shop", "app")).await.fails_with("a team is required");
    traffic
        .check("kill -9 of the leader", |failure| {
            failure.message.contains("failed calling webhook")
                && failure.during.end > at
                && failure.during.start < unlisted
        })
        .await;

    let (api, numbers) = (policies(&installation).await, futures::stream::iter(0..1000));
    let one = |number| apply(&api, requiring_team(&format!("many-{number}"), &["Secret"]));
    numbers.for_each_concurrent(4, one).await;
    installation.until_ready(&requiring_team("many-0", &["Secret"]), "True").await;
    let before = version().await;
    roll(&installation, &mut replicas).await;
    traffic.check("a start while 1,000 policies load", |_| false).await;
    assert_eq!(version().await, before, "a start rewrote the webhooks");
    assert_eq!(traffic.count("!stamped").await, 0);
}

/// Replaces each replica as a Deployment does: the new one is ready before the old one is told.
async fn roll(installation: &Installation, replicas: &mut Vec<Usher>) {
    for old in std::mem::take(replicas) {
        replicas.push(installation.replica().await);
        old.process.terminate();
        assert_eq!(old.process.wait_for_exit().await.code(), Some(0));
    }
}

async fn policies(installation: &Installation) -> Api<DynamicObject> {
    let kind = GroupVersionKind::gvk("kyverno.io", "v1", "ClusterPolicy");
    Api::all_with(installation.plane.client().await, &ApiResource::from_gvk(&kind))
}

async fn apply(api: &Api<DynamicObject>, policy: Value) {
    let name = policy["metadata"]["name"].as_str().unwrap();
    api.patch(name, &PatchParams::apply("test").force(), &Patch::Apply(&policy)).await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_cluster_and_its_policies_change() {
    let Some(mut installation) = installed("").await else { return };
    let _replicas = installation.two_replicas().await;
    let traffic = governed_traffic(&installation).await;

    // Each form enforces the same, and every tenth moves the policy to the other webhook.
    let api = policies(&installation).await;
    for round in 0..100 {
        let mut policy = requiring_team("team", &["ConfigMap"]);
        policy["spec"]["rules"][0]["name"] = json!(format!("round-{round}"));
        policy["spec"]["failurePolicy"] = json!(["Ignore", "Fail"][round / 10 % 2]);
        apply(&api, policy).await;
        if round % 10 == 0 {
            traffic.flow().await;
        }
    }
    let open = "validate-ignore Ignore /*/configmaps CREATE,UPDATE";
    wait::until("the old rule to go", async || !rules(&installation).await.contains(open)).await;
    traffic.check("a policy replaced 100 times", |_| false).await;

    a_kind_comes_and_goes(&installation).await;
    traffic.check("a CRD added and removed", |_| false).await;

    installation.plane.compact().await;
    installation.enforce(&requiring_team("after-compaction", &["Secret"])).await;
    traffic.check("etcd compaction under a watch", |_| false).await;

    let stopped = Instant::now();
    installation.plane.stop_api_server();
    installation.plane.compact().await;
    installation.plane.start_api_server().await;
    let started = Instant::now();
    installation.enforce(&requiring_team("after-restart", &["Pod"])).await;
    installation.plane.kubectl.dry_run(&pod("shop", "app")).await.fails_with("a team is required");
    let found_it_down = |failure: &crate::support::traffic::Failure| {
        failure.during.end > stopped
            && failure.during.start < started
            && !failure.message.contains("webhook")
    };
    traffic.check("an API server restart", found_it_down).await;
    assert_eq!(traffic.count("!stamped").await, 0);
}

/// The writes start before the kind is served, so the first that can be stored is checked.
async fn a_kind_comes_and_goes(installation: &Installation) {
    let (kubectl, policy) = (&installation.plane.kubectl, requiring_team("widgets", &["Widget"]));
    installation.store(&policy).await;
    let message = installation.until_ready(&policy, "True").await;
    assert_eq!(message, "Ready; the cluster does not serve Widget");
    let widgets = Traffic::start(&installation.plane, "shop", ["acme.test", "v1", "Widget"]).await;
    let has = async |group| {
        rules(installation)
            .await
            .contains(&format!("validate Fail {group}/*/widgets CREATE,UPDATE"))
    };
    for _ in 0..2 {
        kubectl.apply(&yaml(WIDGETS)).await.succeeds();
        wait::until("the exact rule", async || has("acme.test").await && !has("*").await).await;
        // Not served, being deleted, or not yet in the API server's cache.
        widgets
            .check("a new kind", |it| {
                matches!(it.code, Some(403..=405 | 429 | 503)) && !it.message.contains("webhook")
            })
            .await;
        kubectl.run("delete crd widgets.acme.test").await.succeeds();
    }
}
