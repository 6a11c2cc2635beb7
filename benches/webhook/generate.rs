//! The workload `generate`: new namespaces get their objects, although the leader is killed halfway.

use std::time::{Duration, Instant};

use futures::StreamExt;
use serde_json::{Value, json};

use crate::server::status_bytes;
use crate::support::api::{GENERATE_REQUESTS, namespace};
use crate::support::cluster::manifests;
use crate::support::control_plane::ControlPlane;
use crate::support::installation::leader;
use crate::support::kyverno::{config_map, yaml};

pub const NAME: &str = "generate";

/// A debug build only shows that the workload runs.
const NAMESPACES: usize = if cfg!(debug_assertions) { 100 } else { 1000 };
const PATIENCE: Duration = Duration::from_secs(600);
const GENERATED: &str = "?labelSelector=generate.kyverno.io/policy-name";

pub async fn run() {
    println!("\n{NAME}: {NAMESPACES} namespaces, two rules, two replicas\n");
    let Some(plane) = ControlPlane::start().await else { return };
    let it = plane.install("").await;
    let mut replicas = it.two_replicas().await;
    it.grant("configmaps,networkpolicies").await;
    it.create(&config_map("default", "settings", json!({"tier": "gold"}))).await;
    let mut policy = manifests("examples/generate/default-deny.yaml").remove(0);
    let mut copy = policy["spec"]["rules"][0].clone();
    copy["name"] = "settings".into();
    copy["generate"] = yaml(
        "{apiVersion: v1, kind: ConfigMap, name: settings, namespace: '{{request.object.metadata.name}}',
          synchronize: true, clone: {namespace: default, name: settings}}",
    );
    policy["spec"]["rules"].as_array_mut().unwrap().push(copy);
    it.enforce(&policy).await;
    let first = leader(&replicas).await;

    let started = Instant::now();
    let create = futures::stream::iter(0..NAMESPACES).for_each_concurrent(4, async |index| {
        it.create(&namespace(&format!("n{index}"), json!({}))).await;
    });
    let kill = async {
        let creations = [("verb", "create")];
        let mut made = 0;
        while made < NAMESPACES as u64 && started.elapsed() < PATIENCE {
            tokio::time::sleep(Duration::from_millis(100)).await;
            made =
                replicas[first].metrics().await.count("usher_background_writes_total", &creations);
        }
        let peak = status_bytes(replicas[first].process.pid(), "VmHWM:");
        drop(replicas.remove(first));
        (started.elapsed(), made, peak)
    };
    let ((), (killed, made, first_peak)) = tokio::join!(create, kill);

    let completed = [("state", "Completed")];
    while replicas[0].metrics().await.count("usher_generate_requests", &completed)
        < NAMESPACES as u64
        && started.elapsed() < PATIENCE
    {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    let (converged, metrics) = (started.elapsed(), replicas[0].metrics().await);
    let writes = |verb| metrics.count("usher_background_writes_total", &[("verb", verb)]);
    let peak = first_peak.max(status_bytes(replicas[0].process.pid(), "VmHWM:")) >> 20;
    println!(
        "| Leader killed after | Objects by then | Converged after | Created, updated, deleted by the next | Peak memory |"
    );
    println!("|---:|---:|---:|---|---:|");
    let [created, updated, deleted] = ["create", "update", "delete"].map(writes);
    println!(
        "| {killed:.0?} | {made} | {converged:.0?} | {created}, {updated}, {deleted} | {peak} MiB |\n"
    );

    let maps = it.items(&format!("/api/v1/configmaps{GENERATED}")).await.len();
    let rules =
        it.items(&format!("/apis/networking.k8s.io/v1/networkpolicies{GENERATED}")).await.len();
    let requests = it.items(GENERATE_REQUESTS).await;
    let is_whole = |it: &&Value| {
        it["status"]["generatedResources"].as_array().is_some_and(|all| all.len() == 2)
    };
    let counts = [maps, rules, requests.len(), requests.iter().filter(is_whole).count()];
    let what = "ConfigMaps, NetworkPolicies, GenerateRequests and those with both objects";
    crate::report::target(
        counts == [NAMESPACES; 4] && deleted == 0,
        format_args!("{what} number {counts:?}"),
    );
}
