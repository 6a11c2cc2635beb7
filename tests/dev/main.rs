//! `make dev`: a throwaway control plane with usher registered, to try with kubectl.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    reason = "a test tool, which reports failure as the tests do"
)]

#[path = "../support/mod.rs"]
mod support;

use std::process::ExitCode;
use std::time::Duration;

use support::cluster::{FLEET_CRDS, list, manifests};
use support::control_plane::ControlPlane;
use support::usher::Usher;
use support::wait;
use tokio::signal::unix::{SignalKind, signal};

const POLICIES: &str = "examples/policies/fleet.yaml";
const DENIED: &str = "examples/resources/gitrepo-denied.yaml";
const DEFAULTED: &str = "examples/resources/gitrepo-defaulted.yaml";

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let [mut interrupt, mut terminate, mut hangup] =
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()]
            .map(|kind| signal(kind).unwrap());
    // A signal drops `run`, and with it every process and file that it made.
    tokio::select! {
        biased;
        _ = interrupt.recv() => ExitCode::SUCCESS,
        _ = terminate.recv() => ExitCode::SUCCESS,
        _ = hangup.recv() => ExitCode::SUCCESS,
        () = run() => ExitCode::FAILURE,
    }
}

/// Returns only on failure.
async fn run() {
    eprintln!("starting etcd, kube-apiserver and usher");
    let Some(plane) = ControlPlane::start().await else { return };
    // usher gets its rights to generate and look up objects by aggregation.
    let _controllers = plane.start_controllers("clusterrole-aggregation");
    plane.install_crds(FLEET_CRDS).await;
    plane.kubectl.apply(&list(manifests(POLICIES))).await.succeeds();
    let installation = plane.install("--set log.format=text").await;
    let (usher, plane, denied) =
        (installation.replica().await, &installation.plane, manifests(DENIED).remove(0));
    wait::until("a denial", async || {
        plane.kubectl.dry_run(&denied).await.stderr.contains("denied")
    })
    .await;

    let (kubeconfig, kubectl) = (&plane.kubectl.kubeconfig, &plane.kubectl.binary);
    println!(
        "
The cluster holds {POLICIES}. From another terminal in this folder:

  export KUBECONFIG={} PATH=\"$PATH:{}\"
  kubectl apply -f {DENIED}
  kubectl apply -f {DEFAULTED} -o yaml

Metrics are at http://{}/metrics, and usher's log follows. Ctrl-C removes it all.
",
        kubeconfig.display(),
        kubectl.parent().unwrap().display(),
        usher.admin,
    );
    follow_log(&usher).await;
}

/// Prints what usher logs from now on, until it exits.
async fn follow_log(usher: &Usher) {
    let mut shown = usher.process.output().len();
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let (exited, output) = (usher.process.exit_status(), usher.process.output());
        print!("{}", output.get(shown..).unwrap_or_default());
        shown = output.len();
        if let Some(status) = exited {
            return eprintln!("usher ended with {status}");
        }
    }
}
