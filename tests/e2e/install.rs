//! The life of one installation, from `helm install` to its removal.

use serde_json::{Value, json};

use crate::artifacts::{Artifacts, Chart};
use crate::cluster::{Cluster, container};
use crate::support::kyverno::config_map;
use crate::support::traffic::{Failure, Traffic};
use crate::support::wait;
use crate::{shop, step};

pub async fn run(artifacts: &Artifacts) {
    let chart = artifacts.current();
    let cluster = step("a ready node", Cluster::start(artifacts)).await;
    step("the placeholder image blocks no write", install_placeholder(&cluster)).await;
    step("helm install gives two ready replicas", cluster.deploy("install", &chart)).await;
    step("policies become Ready", shop::govern(&cluster)).await;
    step("a violating Pod is denied", shop::assert_denial(&cluster)).await;
    let pod = step("a mutated Pod runs", shop::run_workload(&cluster)).await;
    step("the Pod has a report", shop::report(&cluster, &pod, "fail")).await;

    let traffic = shop::traffic(&cluster).await;
    step("a rolling restart fails no write", restart(&cluster, &chart, &traffic)).await;
    step("a killed leader is replaced", kill_leader(&cluster, &chart, &traffic)).await;
    step("with no replica, only governed writes fail", scale_to_zero(&cluster, &chart)).await;
    step("scaling back restores them", scale_back(&cluster, &chart, &traffic)).await;
    drop(traffic);

    step("nothing has drifted from the chart", assert_no_drift(&cluster)).await;
    step("helm uninstall leaves the cluster writable", uninstall(&cluster)).await;
    step("install.yaml enforces the stored policies", apply(&cluster, artifacts)).await;
    step("it can be deleted while usher is down", delete(&cluster, artifacts)).await;
}

fn is_failed_call(failure: &Failure) -> bool {
    failure.message.contains("failed calling webhook")
}

/// Installs and uninstalls the chart of the sources, with its default image.
async fn install_placeholder(cluster: &Cluster) {
    let kubectl = cluster.kubectl();
    let notes = kubectl.helm("install usher deploy/chart").await;
    assert!(notes.succeeds().contains("Set image.repository"), "{}", notes.stdout);
    let cannot_pull = |pods: &Value| {
        let reason = container(&pods["items"][0])["state"]["waiting"]["reason"].as_str();
        matches!(reason, Some("ErrImagePull" | "ImagePullBackOff"))
    };
    cluster.until("/api/v1/namespaces/usher/pods", cannot_pull).await;
    kubectl.dry_run(&config_map("default", "a", json!({}))).await.succeeds();
    kubectl.helm("uninstall usher --wait").await.succeeds();
}

async fn restart(cluster: &Cluster, chart: &Chart, traffic: &Traffic) {
    cluster.assert_no_restart().await;
    let old = cluster.pods().await;
    cluster.kubectl().run("-n usher rollout restart deployment/usher").await.succeeds();
    cluster.until_replicas(2, chart).await;
    for pod in cluster.pods().await {
        assert!(old.iter().all(|old| old["metadata"]["uid"] != pod["metadata"]["uid"]));
    }
    cluster.assert_no_restart().await;
    shop::assert_undisturbed(traffic, "a rolling restart").await;
}

async fn kill_leader(cluster: &Cluster, chart: &Chart, traffic: &Traffic) {
    let (killed, pod) = cluster.leader().await;
    cluster.node.kill(container(&pod)["containerID"].as_str().unwrap());
    let name = pod["metadata"]["name"].as_str().unwrap();
    let path = format!("/api/v1/namespaces/usher/pods/{name}");
    let restarted = cluster.until(&path, |pod| container(pod)["restartCount"] == 1).await;
    assert_eq!(container(&restarted)["lastState"]["terminated"]["exitCode"], 137);

    wait::until("another leader", async || cluster.leader().await.0 != killed).await;
    cluster.until_replicas(2, chart).await;
    // Until the Service drops the killed replica, the calls that it gets fail closed.
    traffic.check("a killed leader", is_failed_call).await;
    // Only a leader generates.
    shop::generate_password(cluster, "bank").await;
    shop::assert_undisturbed(traffic, "after a killed leader").await;
}

async fn scale_to_zero(cluster: &Cluster, chart: &Chart) {
    let kubectl = cluster.kubectl();
    kubectl.run("-n usher scale deployment/usher --replicas=0").await.succeeds();
    cluster.until_replicas(0, chart).await;
    kubectl.dry_run(&shop::violating_config_map()).await.fails_with("failed calling webhook");
    kubectl.run("-n shop create serviceaccount ungoverned --dry-run=server").await.succeeds();
    for namespace in ["usher", "kube-system"] {
        kubectl.dry_run(&config_map(namespace, "exempt", json!({}))).await.succeeds();
    }
}

async fn scale_back(cluster: &Cluster, chart: &Chart, traffic: &Traffic) {
    cluster.kubectl().run("-n usher scale deployment/usher --replicas=2").await.succeeds();
    cluster.until_replicas(2, chart).await;
    cluster.until_policies_are_ready().await;
    traffic.check("an outage", is_failed_call).await;
    shop::assert_undisturbed(traffic, "after an outage").await;
    shop::assert_denial(cluster).await;
}

/// As a GitOps tool asks: a server-side dry run of the chart's objects changes none. Without
/// `--force-conflicts`, it also fails if usher owns a field that the chart sets differently.
async fn assert_no_drift(cluster: &Cluster) {
    let kubectl = cluster.kubectl();
    let manifests = kubectl.helm("get manifest usher").await;
    // Helm's own label and annotations are not in its manifests, so this is another manager.
    let diff = "diff --server-side --field-manager=gitops -f -";
    let diff = kubectl.run_with_input(diff, manifests.succeeds()).await;
    assert!(diff.success, "{}{}", diff.stdout, diff.stderr);
}

async fn uninstall(cluster: &Cluster) {
    cluster.kubectl().helm("uninstall usher").await.succeeds();
    shop::assert_uninstalled(cluster).await;
}

async fn apply(cluster: &Cluster, artifacts: &Artifacts) {
    let kubectl = cluster.kubectl();
    kubectl.run(&format!("apply -f {}", artifacts.manifests().display())).await.succeeds();
    cluster.until_replicas(2, &artifacts.current()).await;
    // The policies are still Ready from the last installation, so their status tells nothing.
    let violating = shop::violating_config_map();
    wait::until("a denial", async || {
        kubectl.dry_run(&violating).await.stderr.contains("a team is required")
    })
    .await;
}

async fn delete(cluster: &Cluster, artifacts: &Artifacts) {
    scale_to_zero(cluster, &artifacts.current()).await;
    // The Namespace comes first, and its controller may delete an object before kubectl does.
    let delete = format!("delete --ignore-not-found -f {}", artifacts.manifests().display());
    cluster.kubectl().run(&delete).await.succeeds();
    shop::assert_uninstalled(cluster).await;
}
