//! A real etcd and kube-apiserver on loopback, which know nothing of usher.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::client::{Connection, Endpoint, Protocol};
use super::front::kubeconfig;
use super::kubectl::Kubectl;
use super::pki::Pki;
use super::process::{Process, free_address};
use super::review::new_uid;
use super::wait;

/// The folder with the binaries: `KUBEBUILDER_ASSETS`, or where `make test` installs them.
pub fn assets() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("KUBEBUILDER_ASSETS").or_else(|| {
        let cache = variable("XDG_CACHE_HOME").or(variable("HOME").map(|home| home.join(".cache")));
        Some(cache?.join("usher/control-plane/bin")).filter(|dir| dir.join("etcd").exists())
    })
}

#[derive(Clone, Copy, PartialEq)]
pub enum Profile {
    /// Works without a controller manager, and checks who may set owners, as OpenShift does.
    Bare,
    /// The same, and anyone may set owner references. The release 87da622 needs that to register.
    UncheckedOwners,
    /// As kubeadm sets one up: Pods get a ServiceAccount, controllers act under their own, client
    /// certificates are signed and accepted, and the administrator is `kubernetes-admin`.
    Kubeadm,
    /// As `Bare`, and it writes an audit log by [`AUDIT_POLICY`].
    Audited,
    /// As `Bare`, and it serves that kind, which is off by default.
    LeaseCandidates,
    /// For Pods on a node without kube-proxy. It listens on port 443 of every address, so it needs
    /// a network namespace of its own, in which [`KUBERNETES_SERVICE`] is a local address.
    Node,
}

/// The cluster address of the Service `kubernetes`, with [`Profile::Node`].
pub const KUBERNETES_SERVICE: &str = "10.96.0.1";

/// Whole bodies, except in two namespaces that are named after their level.
const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
  - {level: Metadata, users: ['system:apiserver']}
  - {level: Metadata, namespaces: [metadata]}
  - {level: Request, namespaces: [request]}
  - {level: RequestResponse}";

/// Stopped and erased on drop.
pub struct ControlPlane {
    /// Acts as the cluster's administrator.
    pub kubectl: Kubectl,
    pub endpoint: Endpoint,
    profile: Profile,
    api_server: Option<Process>,
    etcd: Process,
    etcd_address: SocketAddr,
    assets: PathBuf,
    dir: TempDir,
}

impl ControlPlane {
    /// `None` if the binaries are missing, which is a failure with `CI=true`.
    pub async fn start() -> Option<Self> {
        Self::start_as(Profile::Bare).await
    }

    pub async fn start_as(profile: Profile) -> Option<Self> {
        let Some(assets) = assets() else {
            let advice = "no etcd and kube-apiserver: run `make test` or set KUBEBUILDER_ASSETS";
            assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "{advice}");
            eprintln!("{advice}");
            return None;
        };
        let dir = TempDir::with_prefix("usher-cluster-").unwrap();
        let pki = Pki::generate_for(KUBERNETES_SERVICE);
        pki.write(dir.path());
        fs::write(dir.path().join("ca.key"), &pki.ca_key).unwrap();
        let signing_key = rcgen::KeyPair::generate().unwrap();
        fs::write(dir.path().join("accounts.key"), signing_key.serialize_pem()).unwrap();
        fs::write(dir.path().join("accounts.pub"), signing_key.public_key_pem()).unwrap();
        fs::write(dir.path().join("audit-policy.yaml"), AUDIT_POLICY).unwrap();
        let token = new_uid();
        let admin = if profile == Profile::Kubeadm { "kubernetes-admin" } else { "admin" };
        fs::write(dir.path().join("tokens.csv"), format!("{token},{admin},1,system:masters\n"))
            .unwrap();

        let etcd_address = free_address();
        let address =
            if profile == Profile::Node { ([127, 0, 0, 1], 443).into() } else { free_address() };
        let mut plane = Self {
            kubectl: Kubectl {
                binary: assets.join("kubectl"),
                kubeconfig: dir.path().join("admin.kubeconfig"),
            },
            endpoint: Endpoint::new(address, &pki.ca),
            profile,
            api_server: None,
            etcd: spawn_etcd(&assets, dir.path(), etcd_address),
            etcd_address,
            assets,
            dir,
        };
        plane.write_kubeconfig("admin", &token, plane.endpoint.address);
        plane.start_api_server().await;
        Some(plane)
    }

    /// Writes `NAME.kubeconfig` for the API server, or for a relay to it, at `server`.
    pub fn write_kubeconfig(&self, name: &str, token: &str, server: SocketAddr) -> PathBuf {
        let cluster = json!({
            "server": format!("https://{server}"),
            "certificate-authority-data": BASE64_STANDARD.encode(&self.endpoint.ca),
        });
        let config = kubeconfig(cluster, json!({"token": token}));
        let path = self.dir.path().join(format!("{name}.kubeconfig"));
        fs::write(&path, config.to_string()).unwrap();
        path
    }

    /// A client that acts as the cluster's administrator.
    pub async fn client(&self) -> kube::Client {
        client_of(&self.kubectl.kubeconfig).await
    }

    /// What [`Profile::Audited`] has logged so far.
    pub fn audit_log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.path().join("audit.log")).unwrap()).into_owned()
    }

    /// Whether it is Kubernetes 1.`minor` or later. If not, it says that `what` is skipped.
    pub fn is_at_least(&self, minor: u32, what: &str) -> bool {
        let is_so = minor_version(&self.assets) >= minor;
        if !is_so {
            eprintln!("skipping {what}, which needs Kubernetes 1.{minor}");
        }
        is_so
    }

    pub fn api_server_pid(&self) -> u32 {
        self.api_server.as_ref().unwrap().pid()
    }

    /// Kills the API server, as a crash would. etcd keeps the cluster's state.
    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    /// Starts the API server, on the same port each time, and waits until it is ready.
    pub async fn start_api_server(&mut self) {
        self.stop_api_server();
        let mut command = Command::new(self.assets.join("kube-apiserver"));
        command.current_dir(self.dir.path()).args([
            &format!("--etcd-servers=http://{}", self.etcd_address),
            &format!("--secure-port={}", self.endpoint.address.port()),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--cert-dir=.",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--allow-privileged=true",
            "--service-account-issuer=https://localhost",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
        ]);
        if minor_version(&self.assets) >= 34 {
            command.args([
                "--feature-gates=MutatingAdmissionPolicy=true",
                "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
            ]);
        }
        command.args(match self.profile {
            // No controller manager runs to create each namespace's default account.
            Profile::Bare => &[
                "--disable-admission-plugins=ServiceAccount",
                "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            ][..],
            Profile::UncheckedOwners => &["--disable-admission-plugins=ServiceAccount"],
            Profile::Kubeadm => &["--client-ca-file=ca.crt"],
            Profile::LeaseCandidates => &[
                "--disable-admission-plugins=ServiceAccount",
                "--runtime-config=coordination.k8s.io/v1beta1=true",
            ],
            Profile::Node => &[
                "--bind-address=0.0.0.0",
                "--service-cluster-ip-range=10.96.0.0/24",
                // Calls a webhook's ready Pods in place of its cluster address.
                "--enable-aggregator-routing=true",
            ],
            Profile::Audited => &[
                "--disable-admission-plugins=ServiceAccount",
                "--audit-policy-file=audit-policy.yaml",
                "--audit-log-path=audit.log",
            ],
        });
        // Webhook calls must go straight to loopback, whatever proxy the user has.
        command.env("NO_PROXY", "*");
        let api_server = Process::spawn("kube-apiserver", &mut command);
        wait::until("the API server's readiness", async || {
            self.etcd.assert_running();
            api_server.assert_running();
            let Ok(mut connection) = self.endpoint.connect(Protocol::Http1).await else {
                return false;
            };
            connection.get("/readyz").await.is_ok_and(|reply| reply.status == 200)
        })
        .await;
        self.api_server = Some(api_server);
    }

    /// Runs the named controllers of kube-controller-manager until the result is dropped.
    pub fn start_controllers(&self, names: &str) -> Process {
        let mut command = Command::new(self.assets.join("kube-controller-manager"));
        command.current_dir(self.dir.path()).env("NO_PROXY", "*").args([
            "--kubeconfig=admin.kubeconfig",
            "--leader-elect=false",
            "--secure-port=0",
            &format!("--controllers={names}"),
        ]);
        if matches!(self.profile, Profile::Kubeadm | Profile::Node) {
            command.args([
                "--use-service-account-credentials",
                "--root-ca-file=ca.crt",
                "--cluster-signing-cert-file=ca.crt",
                "--cluster-signing-key-file=ca.key",
            ]);
        }
        Process::spawn("kube-controller-manager", &mut command)
    }

    /// A command for another program of the control plane's folder, as the administrator.
    pub fn component(&self, program: &str) -> Command {
        let mut command = Command::new(self.assets.join(program));
        command.arg("--kubeconfig").arg(&self.kubectl.kubeconfig).env("NO_PROXY", "*");
        command
    }

    /// Puts an object into etcd, as if an API server of another version had stored it there.
    pub async fn store(&self, key: &str, object: &Value) {
        let [key, value] =
            [format!("/registry/{key}"), object.to_string()].map(|it| BASE64_STANDARD.encode(it));
        self.etcd("kv/put", &json!({"key": key, "value": value})).await;
    }

    /// Discards etcd's history, so that no watch can resume from an earlier revision.
    pub async fn compact(&self) {
        let status = self.etcd("maintenance/status", &json!({})).await;
        let request = json!({"revision": status["header"]["revision"], "physical": true});
        self.etcd("kv/compaction", &request).await;
    }

    /// Calls a method of etcd's JSON gateway.
    pub async fn etcd(&self, method: &str, request: &Value) -> Value {
        let mut etcd = Connection::plain(self.etcd_address).await.unwrap();
        let reply = etcd.post(&format!("/v3/{method}"), request.to_string()).await.unwrap();
        assert_eq!(reply.status, 200, "{}", reply.text());
        reply.json()
    }
}

pub async fn client_of(kubeconfig: &Path) -> kube::Client {
    let file = kube::config::Kubeconfig::read_from(kubeconfig).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
    (config.proxy_url, config.default_retry) = (None, false);
    config.try_into().unwrap()
}

/// The 34 of Kubernetes 1.34.
fn minor_version(assets: &Path) -> u32 {
    static FOUND: OnceLock<u32> = OnceLock::new();
    *FOUND.get_or_init(|| {
        let printed =
            Command::new(assets.join("kube-apiserver")).arg("--version").output().unwrap();
        String::from_utf8_lossy(&printed.stdout).split('.').nth(1).unwrap().parse().unwrap()
    })
}

fn spawn_etcd(assets: &Path, dir: &Path, address: SocketAddr) -> Process {
    let peer = free_address();
    let mut command = Command::new(assets.join("etcd"));
    command.current_dir(dir).args([
        "--data-dir=etcd",
        "--unsafe-no-fsync",
        "--log-level=warn",
        &format!("--listen-client-urls=http://{address}"),
        &format!("--advertise-client-urls=http://{address}"),
        &format!("--listen-peer-urls=http://{peer}"),
        &format!("--initial-advertise-peer-urls=http://{peer}"),
        &format!("--initial-cluster=default=http://{peer}"),
    ]);
    Process::spawn("etcd", &mut command)
}
