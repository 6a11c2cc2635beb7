//! The way of docs/guide/migrate-from-kyverno.md, in a cluster that is as Kyverno's chart leaves it.

mod preparation;
mod real_kyverno;
mod round_trip;

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cli::{Output, run_in};
use crate::support::control_plane::ControlPlane;
use crate::support::kyverno::{config_map, yaml};
use crate::support::process::Process;
use crate::support::usher::command;
use crate::support::wait;

const ADDED_ROLE: &str = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole,
  metadata: {name: 'kyverno:added', labels: {rbac.kyverno.io/aggregate-to-background-controller: 'true'}},
  rules: [{apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: ['*']}]}";

/// The Helm release `kyverno`, with the definitions, the ConfigMap, a role and an account.
struct Release {
    chart: TempDir,
    _aggregation: Process,
}

impl Release {
    async fn install(plane: &ControlPlane) -> Self {
        let printed = command()
            .args(["crds", "kyverno.io", "policies.kyverno.io", "wgpolicyk8s.io"])
            .output();
        let mut objects: Vec<Value> =
            serde_saphyr::from_slice_multiple(&printed.unwrap().stdout).unwrap();
        let is_ushers = |kind: &str| kind == "GenerateRequest" || kind.ends_with("Violation");
        objects.retain(|it| !is_ushers(it["spec"]["names"]["kind"].as_str().unwrap()));
        let selector = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["kyverno"]});
        let webhooks = json!({"namespaceSelector": {"matchExpressions": [selector]}});
        objects.push(config_map(
            "kyverno",
            "kyverno",
            json!({"webhooks": format!("{webhooks:#}"), "resourceFilters": "[Event,*,*]"}),
        ));
        objects.extend(
            [ADDED_ROLE, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: kyverno}}"]
                .map(yaml),
        );

        let chart = tempfile::tempdir().unwrap();
        fs::create_dir(chart.path().join("templates")).unwrap();
        fs::write(
            chart.path().join("Chart.yaml"),
            "{apiVersion: v2, name: kyverno, version: 3.9.0}",
        )
        .unwrap();
        let documents =
            objects.iter().map(|it| format!("---\n{}", serde_saphyr::to_string(it).unwrap()));
        fs::write(chart.path().join("templates/all.yaml"), String::from_iter(documents)).unwrap();
        let install =
            format!("install kyverno {} -n kyverno --create-namespace", chart.path().display());
        plane.kubectl.helm(&install).await.succeeds();
        wait::until_ok("the kinds", async || {
            plane.kubectl.run("get cpol,polr,polex -A").await.into_result()
        })
        .await;
        Self { chart, _aggregation: plane.start_controllers("clusterrole-aggregation-controller") }
    }

    /// Runs a command of usher's as the administrator.
    fn usher(&self, plane: &ControlPlane, line: &str) -> Output {
        let kubeconfig = ["--kubeconfig", plane.kubectl.kubeconfig.to_str().unwrap()];
        tokio::task::block_in_place(|| {
            run_in(self.chart.path(), line.split(' ').chain(kubeconfig), "")
        })
    }
}

/// One that usher cannot run, with the label by which it is left to Kyverno.
fn asserting() -> Value {
    yaml(
        "{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: old, labels: {engine: kyverno}}, spec: {
          validationFailureAction: Enforce,
          rules: [{name: r, match: {resources: {kinds: [Pod]}}, validate: {assert: {object: {}}}}]}}",
    )
}
