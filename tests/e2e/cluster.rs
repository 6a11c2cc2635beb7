//! A control plane with its controllers, a scheduler and one node, and usher's Pods on it.

use serde_json::Value;

use crate::artifacts::{Artifacts, Chart};
use crate::node::Node;
use crate::support::control_plane::{ControlPlane, Profile};
use crate::support::kubectl::Kubectl;
use crate::support::process::Process;
use crate::support::wait;

/// Stopped and erased on drop.
pub struct Cluster {
    pub node: Node,
    _scheduler: Process,
    _controllers: Process,
    client: kube::Client,
    pub plane: ControlPlane,
}

impl Cluster {
    /// One without usher, whose node has the images.
    pub async fn start(artifacts: &Artifacts) -> Self {
        let plane = ControlPlane::start_as(Profile::Node).await.unwrap();
        let controllers = plane.start_controllers("*");
        let mut scheduler = plane.component("kube-scheduler");
        scheduler.args(["--leader-elect=false", "--secure-port=0"]);
        let scheduler = Process::spawn("kube-scheduler", &mut scheduler);
        let node = Node::start(&plane, &artifacts.image_archives()).await;
        let client = plane.client().await;
        Self { node, _scheduler: scheduler, _controllers: controllers, client, plane }
    }

    pub fn kubectl(&self) -> &Kubectl {
        &self.plane.kubectl
    }

    /// Null if it cannot be had.
    pub async fn get(&self, path: &str) -> Value {
        let request = hyper::Request::get(path).body(Vec::new()).unwrap();
        self.client.request(request).await.unwrap_or_default()
    }

    pub async fn items(&self, path: &str) -> Vec<Value> {
        let list = self.get(path).await;
        list["items"].as_array().unwrap_or_else(|| panic!("cannot list {path}")).clone()
    }

    /// The object at `path`, once `condition` holds for it. A missing one is null.
    pub async fn until(&self, path: &str, condition: impl Fn(&Value) -> bool) -> Value {
        wait::until_ok(path, async || {
            let object = self.get(path).await;
            if condition(&object) {
                Ok(object)
            } else {
                Err(format!("{:.4000}", object.to_string()))
            }
        })
        .await
    }

    /// Runs `helm install` or `helm upgrade`, and waits for the two replicas of `chart`.
    pub async fn deploy(&self, verb: &str, chart: &Chart) {
        let line = format!("{verb} usher {} --values tests/e2e/values.yaml", chart.arguments);
        self.kubectl().helm(&line).await.succeeds();
        self.until_replicas(2, chart).await;
    }

    pub async fn pods(&self) -> Vec<Value> {
        self.items("/api/v1/namespaces/usher/pods").await
    }

    /// Waits until the rollout has ended, no Pod is left but `count` ready ones of `chart`, and
    /// the Service has exactly those.
    pub async fn until_replicas(&self, count: usize, chart: &Chart) {
        self.kubectl().run("-n usher rollout status deployment/usher").await.succeeds();
        wait::until_ok(&format!("{count} replicas of {}", chart.image), async || {
            let pods = self.pods().await;
            let is_current = |pod: &Value| {
                pod["spec"]["containers"][0]["image"] == chart.image
                    && pod["metadata"]["deletionTimestamp"].is_null()
                    && container(pod)["ready"] == true
            };
            if pods.len() == count && pods.iter().all(is_current) {
                Ok(())
            } else {
                Err(pods.iter().map(|pod| pod["status"].to_string()).collect())
            }
        })
        .await;
        wait::until("the Service's endpoints", async || self.ready_endpoints().await == count)
            .await;
    }

    async fn ready_endpoints(&self) -> usize {
        let slices = self.items("/apis/discovery.k8s.io/v1/namespaces/usher/endpointslices").await;
        let endpoints = slices.iter().filter_map(|slice| slice["endpoints"].as_array()).flatten();
        endpoints.filter(|endpoint| endpoint["conditions"]["ready"] == true).count()
    }

    /// Asserts that no container of usher's Pods has ended.
    pub async fn assert_no_restart(&self) {
        for pod in self.pods().await {
            assert_eq!(container(&pod)["restartCount"], 0, "{}", pod["status"]);
        }
    }

    /// The holder of usher's Lease and its Pod, once that is a Pod which exists.
    pub async fn leader(&self) -> (String, Value) {
        wait::until_ok("a leader", async || {
            let lease =
                self.get("/apis/coordination.k8s.io/v1/namespaces/usher/leases/usher").await;
            let holder = lease["spec"]["holderIdentity"].as_str().unwrap_or_default();
            let (name, _) = holder.rsplit_once('_').ok_or_else(|| lease.to_string())?;
            let pod = self.pods().await.into_iter().find(|pod| pod["metadata"]["name"] == name);
            Ok((holder.to_owned(), pod.ok_or_else(|| format!("{holder} has no Pod"))?))
        })
        .await
    }

    /// Applies ClusterPolicies, and waits until every stored one is Ready.
    pub async fn enforce(&self, file: &str) {
        let apply = format!("apply -f {file}");
        wait::until_ok("the kind", async || self.kubectl().run(&apply).await.into_result()).await;
        self.until_policies_are_ready().await;
    }

    pub async fn until_policies_are_ready(&self) {
        let is_ready = |policy: &Value| {
            let mut conditions = policy["status"]["conditions"].as_array().into_iter().flatten();
            conditions.any(|condition| {
                condition["type"] == "Ready"
                    && condition["status"] == "True"
                    && condition["observedGeneration"] == policy["metadata"]["generation"]
            })
        };
        self.until("/apis/kyverno.io/v1/clusterpolicies", |list| {
            list["items"].as_array().is_some_and(|policies| policies.iter().all(is_ready))
        })
        .await;
    }
}

/// The status of a Pod's one container.
pub fn container(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}
