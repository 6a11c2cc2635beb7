//! Flux's helm-controller installs the chart, with drift detection on.
//!
//! The scenario serves the chart itself, in place of Flux's source-controller.

use std::fs;

use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::artifacts::{Artifacts, Chart};
use crate::cluster::Cluster;
use crate::support::cluster::manifests;
use crate::support::process::Process;
use crate::support::review::new_uid;
use crate::support::tool::variable;
use crate::{shop, step};

const RELEASE: &str = "/apis/helm.toolkit.fluxcd.io/v2/namespaces/default/helmreleases/usher";
const DRIFT_EVENTS: &str = "/api/v1/namespaces/default/events?fieldSelector=reason%3DDriftDetected";

/// The parts of Flux that the caller has.
pub struct Flux {
    controller: String,
    /// The file with the definition of HelmRelease.
    definition: String,
}

impl Flux {
    pub fn from_environment() -> Result<Self, String> {
        let required = |name| variable(name).ok_or(format!("the scenario flux needs {name}"));
        Ok(Self {
            controller: required("FLUX_HELM_CONTROLLER")?,
            definition: required("FLUX_CRD")?,
        })
    }

    async fn start(&self, cluster: &Cluster) -> Process {
        cluster.plane.install_crds("tests/e2e/flux.yaml").await;
        cluster.plane.install_crds(&self.definition).await;
        let mut command = std::process::Command::new(&self.controller);
        command.env("KUBECONFIG", &cluster.kubectl().kubeconfig).env("NO_PROXY", "*");
        command.args(["--metrics-addr=0", "--health-addr=127.0.0.1:0"]);
        Process::spawn("helm-controller", &mut command)
    }
}

pub async fn run(artifacts: &Artifacts, flux: &Flux) {
    let chart = artifacts.current();
    let cluster = step("a ready node", Cluster::start(artifacts)).await;
    let _controller = flux.start(&cluster).await;
    publish(&cluster, artifacts).await;
    step("a HelmRelease gives two ready replicas", install(&cluster, &chart)).await;
    step("policies become Ready", shop::govern(&cluster)).await;

    let traffic = shop::traffic(&cluster).await;
    step("reconciling finds no drift", assert_no_drift(&cluster, 1)).await;
    step("new values are rolled out", upgrade(&cluster, &chart)).await;
    step("reconciling still finds no drift", assert_no_drift(&cluster, 2)).await;
    step("no write has failed", shop::assert_undisturbed(&traffic, "Flux")).await;
    drop(traffic);

    step("a change by hand is found and undone", change_by_hand(&cluster)).await;
    step("deleting the HelmRelease leaves the cluster writable", uninstall(&cluster)).await;
}

/// Serves the packaged chart on loopback, and stores a ready HelmChart that leads to it.
async fn publish(cluster: &Cluster, artifacts: &Artifacts) {
    let package = fs::read(artifacts.package()).unwrap();
    let hash = digest(&SHA256, &package);
    let hash: String = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/usher.tgz", listener.local_addr().unwrap());
    let router = axum::Router::new().fallback(async move || package);
    tokio::spawn(axum::serve(listener, router).into_future());

    let artifact = json!({
        "url": url,
        "digest": format!("sha256:{hash}"),
        "revision": env!("CARGO_PKG_VERSION"),
    });
    let ready = json!({"type": "Ready", "status": "True", "observedGeneration": 1});
    let source = json!({
        "apiVersion": "source.toolkit.fluxcd.io/v1",
        "kind": "HelmChart",
        "metadata": {"name": "usher"},
        "status": {"observedGeneration": 1, "artifact": artifact, "conditions": [ready]},
    });
    cluster.kubectl().submit("create", &source).await.succeeds();
}

async fn install(cluster: &Cluster, chart: &Chart) {
    let release = json!({
        "apiVersion": "helm.toolkit.fluxcd.io/v2",
        "kind": "HelmRelease",
        "metadata": {"name": "usher"},
        "spec": {
            "interval": "5s",
            "chartRef": {"kind": "HelmChart", "name": "usher"},
            "driftDetection": {"mode": "enabled"},
            "values": manifests("tests/e2e/values.yaml")[0],
        },
    });
    cluster.kubectl().submit("create", &release).await.succeeds();
    reconcile(cluster).await;
    cluster.until_replicas(2, chart).await;
}

async fn upgrade(cluster: &Cluster, chart: &Chart) {
    let values = json!({"webhook": {"annotations": {"example.com/owner": "platform"}}});
    let patch = json!({"spec": {"values": values}});
    let line = format!("patch helmrelease usher --type=merge --patch={patch}");
    cluster.kubectl().run(&line).await.succeeds();
    reconcile(cluster).await;
    cluster.until_replicas(2, chart).await;
}

/// Asks for a reconciliation, and gives the HelmRelease once that has left it Ready.
async fn reconcile(cluster: &Cluster) -> Value {
    let token = new_uid();
    let line =
        format!("annotate helmrelease usher --overwrite reconcile.fluxcd.io/requestedAt={token}");
    cluster.kubectl().run(&line).await.succeeds();
    let is_done = |release: &Value| {
        let status = &release["status"];
        let mut conditions = status["conditions"].as_array().into_iter().flatten();
        status["lastHandledReconcileAt"] == token.as_str()
            && status["observedGeneration"] == release["metadata"]["generation"]
            && conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
    };
    cluster.until(RELEASE, is_done).await
}

async fn assert_no_drift(cluster: &Cluster, revision: u64) {
    for _ in 0..3 {
        let release = reconcile(cluster).await;
        assert_eq!(release["status"]["history"][0]["version"], revision, "{}", release["status"]);
    }
    assert_eq!(cluster.items(DRIFT_EVENTS).await, [Value::Null; 0]);
    shop::assert_denial(cluster).await;
}

/// Shows that drift would have been seen.
async fn change_by_hand(cluster: &Cluster) {
    cluster.kubectl().run("-n usher delete poddisruptionbudget usher").await.succeeds();
    cluster.until(DRIFT_EVENTS, |events| events["items"][0].is_object()).await;
    let budget = "/apis/policy/v1/namespaces/usher/poddisruptionbudgets/usher";
    cluster.until(budget, Value::is_object).await;
}

async fn uninstall(cluster: &Cluster) {
    cluster.kubectl().run("delete helmrelease usher").await.succeeds();
    shop::assert_uninstalled(cluster).await;
}
