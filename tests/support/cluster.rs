//! An usher that only reads its cluster, behind a registration that is kept by hand.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::control_plane::ControlPlane;
use super::usher::{Launch, Usher, command};
use super::{repo_path, wait};

/// Minimal CRDs for the Fleet kinds.
pub const FLEET_CRDS: &str = "tests/fixtures/fleet-crds.yaml";

/// Minimal CRDs for Kyverno's kinds.
pub const KYVERNO_CRDS: &str = "tests/fixtures/kyverno-crds.yaml";

/// The documents of a YAML file in this repository.
pub fn manifests(relative: &str) -> Vec<Value> {
    let text = fs::read_to_string(repo_path(relative));
    serde_saphyr::from_multiple(&text.unwrap_or_else(|error| panic!("{relative}: {error}")))
        .unwrap()
}

/// Several objects as one input for kubectl.
pub fn list(items: Vec<Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

/// An ExternalName takes production's path (HTTP/1.1, the Service's name in the certificate) and
/// stays on loopback. The API server would really dial a ClusterIP.
pub fn loopback_service() -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "usher", "namespace": "usher"},
        "spec": {"type": "ExternalName", "externalName": "localhost"},
    })
}

impl ControlPlane {
    /// Applies a file of CRDs and waits until their kinds are served.
    pub async fn install_crds(&self, relative: &str) {
        let crds = manifests(relative);
        self.kubectl.apply(&list(crds.clone())).await.succeeds();
        let names: Vec<_> =
            crds.iter().filter_map(|crd| crd["metadata"]["name"].as_str()).collect();
        let get = format!("get {} --all-namespaces", names.join(","));
        wait::until_ok("the new kinds", async || self.kubectl.run(&get).await.into_result()).await;
    }

    /// The definitions that `usher crds` prints for these groups.
    pub async fn install_own_crds(&self, groups: &[&str]) {
        let printed = command().arg("crds").args(groups).output().unwrap().stdout;
        let definitions = String::from_utf8(printed).unwrap();
        self.kubectl.run_with_input("create -f -", &definitions).await.succeeds();
        // It fails on a definition that has no condition yet.
        let established = "wait --for=condition=Established crds --all";
        wait::until_ok("the new kinds", async || self.kubectl.run(established).await.into_result())
            .await;
    }

    pub async fn create_namespace(&self, name: &str) {
        self.kubectl.run(&format!("create namespace {name}")).await.succeeds();
    }

    /// An usher that watches this cluster with no right to change it.
    pub async fn usher(&self) -> Launch {
        self.usher_through(self.endpoint.address).await
    }

    /// As [`Self::usher`], with the API server reached through a relay at `server`.
    pub async fn usher_through(&self, server: SocketAddr) -> Launch {
        self.kubectl.apply(&list(manifests("tests/fixtures/by-hand/rbac.yaml"))).await.succeeds();
        Usher::launch().args(["--kubeconfig"]).args([self.account_kubeconfig(server).await])
    }

    /// A kubeconfig with a token of usher's ServiceAccount.
    pub async fn account_kubeconfig(&self, server: SocketAddr) -> PathBuf {
        self.kubeconfig_of("usher", "usher", server).await
    }

    pub async fn kubeconfig_of(
        &self,
        namespace: &str,
        account: &str,
        server: SocketAddr,
    ) -> PathBuf {
        let create = format!("create token {account} -n {namespace} --duration=720h");
        let token = self.kubectl.run(&create).await;
        self.write_kubeconfig("usher", token.succeeds().trim(), server)
    }

    /// Registers usher for every write, and waits until the creation of `probe` calls all four hooks.
    pub async fn register(&self, usher: &Usher, probe: &Value) {
        self.kubectl.apply(&loopback_service()).await.succeeds();

        let mut configurations = manifests("tests/fixtures/by-hand/webhooks.yaml");
        for configuration in &mut configurations {
            for webhook in configuration["webhooks"].as_array_mut().unwrap() {
                let client = &mut webhook["clientConfig"];
                client["caBundle"] = BASE64_STANDARD.encode(&usher.webhook.ca).into();
                client["service"]["port"] = usher.webhook.address.port().into();
            }
        }
        self.kubectl.apply(&list(configurations)).await.succeeds();

        let kind = [("kind", probe["kind"].as_str().unwrap())];
        let calls = async || usher.metrics().await.count("usher_admission_requests_total", &kind);
        wait::until_ok("calls to the webhooks", async || {
            let before = calls().await;
            let output = self.kubectl.dry_run(probe).await;
            if calls().await >= before + 4 { Ok(()) } else { Err(output.stderr) }
        })
        .await;
    }
}
