//! usher behind a real etcd and kube-apiserver.
//!
//! A control plane takes seconds to start, so each file has one test, which runs its scenarios in
//! turn. Each scenario has a namespace of its own.

mod admission;
mod cel_language;
mod connection;
mod decoding;
pub mod hnc;
mod installed;
mod kyverno;
mod lookups;
mod mutation;
mod native;
mod replay;
mod rights;
mod scan;
mod schemas;
mod watches;

use serde_json::{Value, json};

use crate::support::cluster::{FLEET_CRDS, KYVERNO_CRDS};
use crate::support::control_plane::ControlPlane;
use crate::support::fleet::{git_repo, policy};
use crate::support::kyverno::pod;
use crate::support::review::Review;
use crate::support::usher::Usher;
use crate::support::wait;

/// Part of the denial of [`bare_repo`] under [`requiring_account`].
const ACCOUNT_REQUIRED: &str = "serviceAccount is required by Policy but is not set";

fn requiring_account(namespace: &str) -> Value {
    policy(namespace, "require", json!({"requireServiceAccount": true}))
}

fn bare_repo(namespace: &str) -> Value {
    git_repo(namespace, json!({"repo": "https://git.acme.test/app"}))
}

/// A control plane with the Fleet kinds, and usher registered in it.
async fn registered() -> Option<(ControlPlane, Usher)> {
    let plane = ControlPlane::start().await?;
    plane.install_crds(FLEET_CRDS).await;
    let usher = plane.usher().await.start().await;
    plane.register(&usher, &bare_repo("default")).await;
    Some((plane, usher))
}

/// A control plane with Kyverno's kinds, and usher registered in it.
async fn with_kyverno(args: &[&str]) -> Option<(ControlPlane, Usher)> {
    let plane = ControlPlane::start().await?;
    plane.install_crds(KYVERNO_CRDS).await;
    let usher = plane.usher().await.args(args).start().await;
    plane.register(&usher, &pod("default", "probe")).await;
    Some((plane, usher))
}

/// Waits until the creation of `object` is refused with `text`.
async fn until_refused(plane: &ControlPlane, object: &Value, text: &str) {
    wait::until_ok(text, async || {
        let output = plane.kubectl.dry_run(object).await;
        if !output.success && output.stderr.contains(text) { Ok(()) } else { Err(output.stderr) }
    })
    .await;
}

async fn until_admitted(plane: &ControlPlane, object: &Value) {
    wait::until_ok("admission", async || plane.kubectl.dry_run(object).await.into_result()).await;
}

/// Stores [`requiring_account`] and waits until it is in force.
async fn require_account(plane: &ControlPlane, usher: &Usher, namespace: &str) {
    plane.kubectl.apply(&requiring_account(namespace)).await.succeeds();
    usher.wait_until_denied(&Review::create(bare_repo(namespace))).await;
}
