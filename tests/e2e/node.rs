//! containerd and a kubelet, in the namespaces of `scripts/node-namespaces.sh`.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use walkdir::WalkDir;

use crate::support::control_plane::{ControlPlane, KUBERNETES_SERVICE};
use crate::support::process::Process;
use crate::support::{repo_path, wait};

/// Where `containerd.toml` expects the programs and the network's configuration.
const PROGRAMS: &str = "/run/node/bin";
const NETWORKS: &str = "/run/node/cni";

const POD_LOGS: &str = "/var/log/pods";

/// A ready node. If a panic drops it, the end of each container's log is printed.
pub struct Node {
    _kubelet: Process,
    _containerd: Process,
}

impl Node {
    /// Returns once Pods can be scheduled. Nothing can be pulled, so `images` are all that it runs.
    pub async fn start(plane: &ControlPlane, images: &[PathBuf]) -> Self {
        create_bridge();
        let containerd = start_containerd().await;
        for archive in images {
            let import = ["images", "import", "--snapshotter=native"];
            run(ctr().args(import).arg(archive));
        }

        let mut kubelet = plane.component("kubelet");
        kubelet.arg("--config").arg(repo_path("tests/e2e/kubelet.yaml"));
        kubelet.args(["--hostname-override=node", "--node-ip=10.88.0.1"]);
        let kubelet = Process::spawn("kubelet", &mut kubelet);
        let state = r#"get node node -o jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}"#;
        wait::until_ok("a ready node without taints", async || {
            containerd.assert_running();
            kubelet.assert_running();
            let state = plane.kubectl.run(state).await.into_result()?;
            if state == "True" { Ok(()) } else { Err(state) }
        })
        .await;
        Self { _kubelet: kubelet, _containerd: containerd }
    }

    /// Sends SIGKILL to a container, given as a Pod's status names it.
    pub fn kill(&self, container_id: &str) {
        let id = container_id.trim_start_matches("containerd://");
        run(ctr().args(["tasks", "kill", "--signal=SIGKILL", id]));
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        for file in WalkDir::new(POD_LOGS).min_depth(3).into_iter().flatten() {
            let log = fs::read_to_string(file.path()).unwrap_or_default();
            eprintln!("--- last output of {} ---", file.path().display());
            for line in log.lines().skip(log.lines().count().saturating_sub(30)) {
                eprintln!("{line:.400}");
            }
        }
    }
}

/// The bridge has the API server's cluster address too, so Pods reach that without kube-proxy.
fn create_bridge() {
    for line in [
        "link add cni0 address 02:00:0a:58:00:01 type bridge",
        "address add 10.88.0.1/24 dev cni0",
        &format!("address add {KUBERNETES_SERVICE}/32 dev cni0"),
        "link set cni0 up",
    ] {
        run(Command::new("ip").args(line.split(' ')));
    }
}

async fn start_containerd() -> Process {
    fs::create_dir_all(NETWORKS).unwrap();
    fs::copy(repo_path("tests/e2e/bridge.conflist"), Path::new(NETWORKS).join("bridge.conflist"))
        .unwrap();
    let programs = env::var("NODE_PROGRAMS").expect("run make e2e");
    symlink(fs::canonicalize(programs).unwrap(), PROGRAMS).unwrap();

    let mut command = Command::new(Path::new(PROGRAMS).join("containerd"));
    command.arg("--config").arg(repo_path("tests/e2e/containerd.toml"));
    command.env("PATH", format!("{PROGRAMS}:{}", env::var("PATH").unwrap()));
    let containerd = Process::spawn("containerd", &mut command);
    containerd.wait_for_line(&["containerd successfully booted"]).await;
    containerd
}

fn ctr() -> Command {
    let mut command = Command::new(Path::new(PROGRAMS).join("ctr"));
    command.args(["--address=/run/containerd/containerd.sock", "--namespace=k8s.io"]);
    command
}

/// Runs `command` to its end, and asserts success.
#[track_caller]
fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}
