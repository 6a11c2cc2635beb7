//! The workload `cleanup`: the memory of one run of a policy that deletes many Pods.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::report::target;
use crate::scan::{PODS, create_pods};
use crate::server::status_bytes;
use crate::support::api::path;
use crate::support::control_plane::ControlPlane;
use crate::support::kyverno::yaml;

pub const NAME: &str = "cleanup";

const OPTIONS: &str = r#"--set-json cleanup.delete=[{"apiGroups":[""],"resources":["pods"]}]
    --set cleanup.deletesPerSecond=1000,reports.enabled=false,preview.enabled=false"#;
/// It spares a tenth of the Pods.
const POLICY: &str = r#"{apiVersion: policies.kyverno.io/v1, kind: DeletingPolicy, metadata: {name: most}, spec: {
  schedule: '* * * * * * *', conditions: [{name: c, expression: "!object.metadata.name.endsWith('0')"}],
  matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [pods]}]}}}"#;
const PATIENCE: Duration = Duration::from_secs(1800);

pub async fn run() {
    let Some(plane) = ControlPlane::start().await else { return };
    println!("\n{NAME}: {PODS} Pods, of which one DeletingPolicy deletes nine in ten\n");
    create_pods(&plane).await;
    let installation = plane.install(OPTIONS).await;
    let usher = installation.replica().await;
    usher.wait_for_metric("usher_leader", 1).await;
    let mib = |field| status_bytes(usher.process.pid(), field) >> 20;
    let policy = yaml(POLICY);
    installation.store(&policy).await;

    println!("| Deleted | Time | Memory | Its peak |");
    println!("|---:|---:|---:|---:|");
    let (started, due) = (Instant::now(), PODS as u64 / 10 * 9);
    let mut polls = tokio::time::interval(Duration::from_millis(200));
    let mut peaks = Vec::new();
    for quarter in 0..=4 {
        loop {
            polls.tick().await;
            let metrics = usher.metrics().await;
            let deleted = metrics.count("usher_cleanup_objects_total", &[("result", "deleted")]);
            if deleted >= due * quarter / 4 {
                let time = started.elapsed();
                println!(
                    "| {deleted} | {time:.0?} | {} MiB | {} MiB |",
                    mib("VmRSS:"),
                    mib("VmHWM:")
                );
                peaks.push(mib("VmHWM:"));
                break;
            }
            assert!(started.elapsed() < PATIENCE, "the run has not ended");
        }
    }
    installation.delete(&path(&policy)).await;
    let left = installation.get("/api/v1/pods?limit=1").await;
    assert_eq!(left["metadata"]["remainingItemCount"], json!(PODS / 10 - 1));

    let growth = peaks[4] - peaks[1];
    println!();
    target(peaks[4] < 100, format!("the peak is {} MiB (under 100)", peaks[4]));
    target(growth < 10, format!("it grows by {growth} MiB after the first quarter (under 10)"));
}
