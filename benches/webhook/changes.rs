//! The workloads `changes` and `soak`: what loading policies costs, and whether anything piles up.

use std::time::{Duration, Instant};

use hyper::Method;
use serde_json::{Value, json};

use crate::contest::{median, mib};
use crate::inputs::{copies, pod_creations};
use crate::load::{self, Load};
use crate::report::target;
use crate::server::Running;
use crate::support::api::{collection, path};
use crate::support::client::Protocol;
use crate::support::control_plane::ControlPlane;
use crate::support::hnc::stream;
use crate::support::installation::Installation;
use crate::support::kyverno::{cluster_policy, config_map};
use crate::support::review::{Answer, Review};
use crate::support::usher::Usher;
use crate::support::wait;
use crate::workloads::Verdicts;

pub const NAME: &str = "changes";
pub const SOAK: &str = "soak";

const CHANGES: usize = 21;
/// A debug build only shows that the workload runs.
const SOAK_MINUTES: u64 = if cfg!(debug_assertions) { 3 } else { 10 };
const PACE: Duration = Duration::from_millis(250);
/// With a certificate that the load generator trusts.
const OPTIONS: &str = "--set extraArgs={--tls-cert=/tls/tls.crt,--tls-key=/tls/tls.key}";

/// So many policies for Pods, of each of Kyverno's three sets in turn.
fn policies(count: usize) -> Vec<Value> {
    let sets =
        ["kyverno-pss", "cel-pss", "kyverno-mutate"].map(|name| copies(name, count / 24 + 1));
    (0..count).map(|number| sets[number % 3][number / 3].clone()).collect()
}

pub async fn run() {
    let Some(plane) = ControlPlane::start().await else { return };
    println!("\n{NAME}: the start, and one policy changed among many\n");
    println!(
        "| Policies | Start from files | Start from a cluster | Memory | A change is in force after |"
    );
    println!("|---:|---:|---:|---:|---:|");
    let it = plane.install(OPTIONS).await;
    it.plane.install_own_crds(&["kyverno.io", "policies.kyverno.io"]).await;
    let (all, mut stored, mut rows) = (policies(1000), 0, Vec::new());
    it.create(&expecting(0)).await;
    for count in [100, 1000] {
        for policy in &all[stored..count] {
            it.create(policy).await;
        }
        stored = count;
        let (from_files, _) = start(Usher::launch().policies(&stream(&all[..count]))).await;
        let (from_cluster, usher) = start(it.plane.usher().await).await;
        let memory = mib(crate::server::status_bytes(usher.process.pid(), "VmRSS:"));
        let mut times = Vec::new();
        for number in 0..CHANGES {
            times.push(change(&it, &usher, count + number).await);
        }
        let row = [from_files, from_cluster, median(times)];
        println!(
            "| {count} | {:.0} ms | {:.0} ms | {memory:.0} MiB | {:.1} ms |",
            row[0], row[1], row[2]
        );
        rows.push(row);
    }
    let worst = (0..3).map(|column| rows[1][column] / rows[0][column]).fold(0.0, f64::max);
    println!();
    target(
        worst <= 12.0,
        format_args!("10 times the policies take up to {worst:.1} times as long (at most 12)"),
    );
}

/// With the milliseconds until it was ready.
async fn start(launch: crate::support::usher::Launch) -> (f64, Usher) {
    let started = Instant::now();
    let usher = launch.start().await;
    (started.elapsed().as_secs_f64() * 1000.0, usher)
}

fn expecting(number: usize) -> Value {
    let rule = json!({
        "match": {"any": [{"resources": {"kinds": ["ConfigMap"]}}]},
        "validate": {"pattern": {"data": {"number": format!("n{number}")}}},
    });
    cluster_policy("changing", rule)
}

/// The milliseconds from sending the write to the first verdict that follows from it.
async fn change(it: &Installation, usher: &Usher, number: usize) -> f64 {
    let review = Review::create(config_map("shop", "a", json!({"number": format!("n{number}")})));
    let mut connection = usher.webhook.connect(Protocol::Http1).await.unwrap();
    let route = it.keyed("/validate").await;
    let mut is_allowed = async || {
        Answer::read(&review, &connection.post(&route, review.bytes()).await.unwrap()).allowed()
    };
    assert!(!is_allowed().await);
    let (policy, started) = (expecting(number), Instant::now());
    it.patch(&path(&policy), json!({"spec": policy["spec"]})).await;
    wait::within("the change", async { while !is_allowed().await {} }).await;
    started.elapsed().as_secs_f64() * 1000.0
}

/// usher as the chart installs it answers reviews, while each policy in turn is replaced by one of
/// a new name.
pub async fn soak() {
    let Some(plane) = ControlPlane::start().await else { return };
    println!(
        "\n{SOAK}: {SOAK_MINUTES} minutes of reviews, with a policy replaced every {PACE:?}\n"
    );
    let it = plane.install(OPTIONS).await;
    let usher = it.replica().await;
    let mut policies = policies(42);
    for policy in &policies {
        it.enforce(policy).await;
    }
    let server = Running::new(usher.webhook.clone(), usher.process.pid(), usher);
    let (requests, mut loads) = (pod_creations(), Vec::new());
    for (path, verdicts) in
        [("/validate", Verdicts::DeniesViolations), ("/mutate", Verdicts::PatchesAll)]
    {
        let (mut load, _) =
            Load::verified(&server, &it.keyed(path).await, &requests, verdicts).await;
        load.accept_any_answer();
        loads.push(Load { connections: 4, ..load });
    }

    let (mut replaced, mut reviews, mut minutes) = (0, 0.0, Vec::new());
    let replace = async {
        let mut pace = tokio::time::interval(PACE);
        loop {
            pace.tick().await;
            let position = replaced % policies.len();
            let (policy, name) = (&mut policies[position], format!("policy-{replaced}"));
            let old = path(policy);
            policy["metadata"]["name"] = name.into();
            it.call(Method::POST, &collection(policy), policy).await.unwrap();
            it.delete(&old).await;
            replaced += 1;
        }
    };
    let send = async {
        for _ in 0..SOAK_MINUTES {
            let mut samples = Vec::new();
            for load in loads.iter().cycle().take(12) {
                reviews +=
                    5.0 * load::round(load, Duration::from_secs(5)).await.requests_per_second;
                samples.push(mib(server.resident_bytes()));
            }
            minutes.push(median(samples));
        }
    };
    tokio::select! { () = send => {}, () = replace => {} }
    println!(
        "{reviews:.0} reviews and {replaced} policies. Resident MiB by minute: {minutes:.1?}\n"
    );
    let growth = minutes[minutes.len() - 1] / minutes[1];
    target(
        growth <= 1.05,
        format_args!(
            "the last minute has {growth:.2} times the memory of the second (at most 1.05)"
        ),
    );
}
