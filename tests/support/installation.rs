//! usher as the chart installs it. No kubelet runs, so each replica is a local process with the
//! arguments and the account of the chart's Pod, behind [`Endpoints`].

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::cluster::{list, loopback_service};
use super::control_plane::ControlPlane;
use super::endpoints::Endpoints;
use super::pki::Pki;
use super::review::{Answer, Review};
use super::usher::{Launch, Usher};
use super::wait;

/// A chart and the binary that goes with it.
#[derive(Clone)]
pub struct Release {
    chart: String,
    /// Absent for the one under test.
    binary: Option<PathBuf>,
}

impl Release {
    pub fn current() -> Self {
        Self { chart: "deploy/chart".to_owned(), binary: None }
    }

    /// From a folder with the chart in `deploy/chart` and the binary `usher`.
    pub fn built_in(folder: String) -> Self {
        Self {
            chart: format!("{folder}/deploy/chart"),
            binary: Some(Path::new(&folder).join("usher")),
        }
    }
}

pub struct Installation {
    release: Release,
    pub endpoints: Endpoints,
    /// What `helm template` gave.
    pub manifests: Vec<Value>,
    kubeconfig: PathBuf,
    /// What every replica has mounted, if the chart gives it a certificate.
    pki: Pki,
    pub client: kube::Client,
    pub plane: ControlPlane,
}

impl ControlPlane {
    /// The chart's objects. `options` are helm's.
    pub async fn render(&self, options: &str) -> Vec<Value> {
        self.render_release(&Release::current(), options).await
    }

    async fn render_release(&self, release: &Release, options: &str) -> Vec<Value> {
        let output =
            self.kubectl.helm(&format!("template usher {} {options}", release.chart)).await;
        serde_saphyr::from_multiple(output.succeeds()).unwrap()
    }

    async fn apply_chart(
        &self,
        release: &Release,
        endpoints: &Endpoints,
        options: &str,
    ) -> Vec<Value> {
        let port = endpoints.address.port();
        let mut manifests =
            self.render_release(release, &format!("--set service.port={port} {options}")).await;
        let service = manifests.iter_mut().find(|object| object["kind"] == "Service").unwrap();
        service["spec"] = loopback_service()["spec"].take();
        self.kubectl.apply(&list(manifests.clone())).await.succeeds();
        manifests
    }

    /// Applies the rendered chart, with a Service that leads to the endpoints. No replica runs yet.
    pub async fn install(self, options: &str) -> Installation {
        self.install_release(Release::current(), options).await
    }

    pub async fn install_release(self, release: Release, options: &str) -> Installation {
        let endpoints = Endpoints::start().await;
        let manifests = self.apply_chart(&release, &endpoints, options).await;
        let account = manifests.iter().find(|object| object["kind"] == "ServiceAccount").unwrap();
        let [namespace, name] = ["namespace", "name"].map(|key| account["metadata"][key].as_str());
        let kubeconfig =
            self.kubeconfig_of(namespace.unwrap(), name.unwrap(), self.endpoint.address).await;
        let (pki, client) = (Pki::generate(), self.client().await);
        Installation { release, endpoints, manifests, kubeconfig, pki, client, plane: self }
    }
}

/// A replica of the Deployment among `manifests`, on ports of its own.
pub fn pod_of(manifests: &[Value], kubeconfig: &Path) -> Launch {
    let deployment = manifests.iter().find(|object| object["kind"] == "Deployment").unwrap();
    let args = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
    let args = args[1..].iter().map(|arg| arg.as_str().unwrap());
    let args: Vec<_> = args.filter(|arg| !arg.contains("listen=")).collect();
    let (files, others): (Vec<_>, Vec<_>) = args.iter().partition(|arg| arg.starts_with("--tls-"));
    // The launch has a pair of its own under tls/, where the Pod would have a volume.
    let launch = Usher::launch().args(others).args(["--kubeconfig"]).args([kubeconfig]);
    let launch = launch.args(files.iter().map(|arg: &&str| arg.replace("=/", "=")));
    if files.is_empty() { launch.with_own_certificate() } else { launch }
}

impl Installation {
    pub fn pod(&self) -> Launch {
        let launch = pod_of(&self.manifests, &self.kubeconfig);
        self.pki.write(&launch.dir().join("tls"));
        match &self.release.binary {
            Some(binary) => launch.running(binary),
            None => launch,
        }
    }

    /// A replica that a test can call itself, since it knows the CA.
    pub fn pod_with_certificate(&self) -> Launch {
        self.pod().args(["--tls-cert", "tls/tls.crt", "--tls-key", "tls/tls.key"])
    }

    /// Starts a replica and waits until the endpoints have it.
    pub async fn run(&self, pod: Launch) -> Usher {
        let usher = pod.listen().await;
        self.endpoints.select(&usher);
        self.endpoints.until_listed(usher.webhook.address, true).await;
        usher
    }

    pub async fn replica(&self) -> Usher {
        self.run(self.pod()).await
    }

    /// Applies the chart with other options. The replicas that start from now on have them.
    pub async fn change_values(&mut self, options: &str) {
        self.manifests = self.plane.apply_chart(&self.release, &self.endpoints, options).await;
    }

    /// Applies the chart with other options, and replaces `running` as a rollout would.
    pub async fn upgrade(&mut self, running: Usher, options: &str) -> Usher {
        self.change_values(options).await;
        let new = [self.replica().await];
        running.process.terminate();
        running.process.wait_for_exit().await;
        leader(&new).await;
        new.into_iter().next().unwrap()
    }

    /// Applies the chart of `release`. The replicas that start from now on are of that.
    pub async fn change_release(&mut self, release: Release) {
        self.manifests = self.plane.apply_chart(&release, &self.endpoints, "").await;
        self.release = release;
    }

    /// Two that start together.
    pub async fn two_replicas(&self) -> Vec<Usher> {
        futures::future::join_all([self.replica(), self.replica()]).await
    }

    /// Applies a policy of Kyverno's, once its kind is served, and waits until it is Ready.
    pub async fn enforce(&self, policy: &Value) {
        self.store(policy).await;
        self.until_ready(policy, "True").await;
    }

    pub async fn store(&self, policy: &Value) {
        wait::until_ok("the kind", async || self.plane.kubectl.apply(policy).await.into_result())
            .await;
    }

    /// Waits until the policy's condition is about its present form and has `status`. Gives its message.
    pub async fn until_ready(&self, policy: &Value, status: &str) -> String {
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let [api_version, kind, name] =
            [&policy["apiVersion"], &policy["kind"], &policy["metadata"]["name"]]
                .map(|it| text(it).unwrap());
        let scope = text(&policy["metadata"]["namespace"]).map(|it| format!("namespaces/{it}/"));
        let resource = kind.to_lowercase().replace("policy", "policies");
        let path = format!("/apis/{api_version}/{}{resource}/{name}", scope.unwrap_or_default());
        wait::until_ok("the policy's status", async || {
            let stored = self.get(&path).await;
            let parent = stored["status"].get("conditionStatus").unwrap_or(&stored["status"]);
            let condition = &parent["conditions"][0];
            let is_current = condition["observedGeneration"] == stored["metadata"]["generation"];
            if is_current && condition["status"] == status {
                Ok(condition["message"].as_str().unwrap().to_owned())
            } else {
                Err(stored["status"].to_string())
            }
        })
        .await
    }

    /// `phase` is `mutating` or `validating`.
    pub async fn configuration(&self, phase: &str) -> Value {
        self.get(&format!(
            "/apis/admissionregistration.k8s.io/v1/{phase}webhookconfigurations/usher"
        ))
        .await
    }

    /// `route` with the key that the registered paths end in. Empty while they have none.
    pub async fn keyed(&self, route: &str) -> String {
        let configuration = self.configuration("validating").await;
        let path = configuration["webhooks"][0]["clientConfig"]["service"]["path"].as_str();
        let key = path.and_then(|path| path.rsplit_once("/key-"));
        key.map(|(_, key)| format!("{route}/key-{key}")).unwrap_or_default()
    }

    /// Has one replica validate `review`, as the API server would.
    pub async fn validate(&self, replica: &Usher, review: &Review) -> Answer {
        Answer::read(review, &replica.post(&self.keyed("/validate").await, review).await)
    }

    /// Null if it cannot be had. This costs far less than kubectl does.
    pub async fn get(&self, path: &str) -> Value {
        let request = hyper::Request::get(path).body(Vec::new()).unwrap();
        self.client.request(request).await.unwrap_or_default()
    }
}

/// The position of the replica that leads, once exactly one does.
pub async fn leader(replicas: &[Usher]) -> usize {
    wait::until_ok("one leader", async || {
        let mut leaders = Vec::new();
        for (position, replica) in replicas.iter().enumerate() {
            leaders.extend(
                (replica.metrics().await.count("usher_leader", &[]) == 1).then_some(position),
            );
        }
        if let [one] = leaders[..] { Ok(one) } else { Err(format!("{leaders:?} lead")) }
    })
    .await
}
