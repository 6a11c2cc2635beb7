//! usher as the chart installs it: under its own account, registered by itself, behind a Service.

mod aperture;
mod audit_only;
mod authors;
mod background;
mod callers;
mod certificates;
mod chart;
mod classes;
mod cleanup;
mod defined_kinds;
mod disruptions;
mod expiry;
mod fairness;
mod gatekeeper;
mod images;
mod lockout;
mod native_reports;
mod oversize;
mod preview;
mod refusals;
mod registration;
mod reports;
mod schemas;
mod secrets;
mod takeover;
mod upgrade;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::control_plane::ControlPlane;
use crate::support::installation::Installation;
use crate::support::kyverno::{cluster_policy, yaml};
use crate::support::traffic::Traffic;
use crate::support::wait;

const CONFIG_MAPS: [&str; 3] = ["", "v1", "ConfigMap"];

async fn installed(options: &str) -> Option<Installation> {
    Some(ControlPlane::start().await?.install(options).await)
}

fn matching(kinds: &[&str]) -> Value {
    json!({"any": [{"resources": {"kinds": kinds, "operations": ["CREATE", "UPDATE"]}}]})
}

/// Denies what [`Traffic`] calls violating.
fn requiring_team(name: &str, kinds: &[&str]) -> Value {
    let validate =
        yaml("{message: a team is required, pattern: {metadata: {labels: {team: '?*'}}}}");
    cluster_policy(name, json!({"match": matching(kinds), "validate": validate}))
}

/// Adds the label `stamped`.
fn stamping(name: &str, kinds: &[&str]) -> Value {
    let mutate = yaml("patchStrategicMerge: {metadata: {labels: {stamped: 'true'}}}");
    cluster_policy(name, json!({"match": matching(kinds), "mutate": mutate}))
}

/// Writes of ConfigMaps in the namespace `shop`, which one policy checks and another stamps.
async fn governed_traffic(installation: &Installation) -> Traffic {
    installation.plane.create_namespace("shop").await;
    installation.store(&stamping("stamp", &["ConfigMap"])).await;
    installation.enforce(&requiring_team("team", &["ConfigMap"])).await;
    installation.until_ready(&stamping("stamp", &["ConfigMap"]), "True").await;
    let traffic = Traffic::start(&installation.plane, "shop", CONFIG_MAPS).await;
    traffic.check("the moment that the policies are Ready", |_| false).await;
    traffic
}

/// A line for each resource in each webhook, the policy kinds and the TTL label aside: the start of
/// the webhook's name, its failure policy, `group/version/resource`, the operations and any scope.
async fn rules(installation: &Installation) -> BTreeSet<String> {
    let (mut lines, list) =
        (BTreeSet::new(), |it: &Value| it.as_array().cloned().unwrap_or_default());
    let words =
        |it: &Value| list(it).iter().map(|it| it.as_str().unwrap()).collect::<Vec<_>>().join(",");
    for phase in ["mutating", "validating"] {
        for webhook in list(&installation.configuration(phase).await["webhooks"]) {
            let name = webhook["name"].as_str().unwrap().strip_suffix(".usher.usher.svc").unwrap();
            if name.starts_with("ttl") {
                continue;
            }
            let failure = webhook["failurePolicy"].as_str().unwrap();
            for rule in list(&webhook["rules"]) {
                let [group, version, operations] =
                    ["apiGroups", "apiVersions", "operations"].map(|key| words(&rule[key]));
                let scope = rule["scope"].as_str().unwrap().replace('*', "");
                for resource in list(&rule["resources"]).iter().map(|it| it.as_str().unwrap()) {
                    if !["polic", "restrictions", "contextentries"]
                        .iter()
                        .any(|it| resource.contains(it))
                    {
                        let line = format!(
                            "{name} {failure} {group}/{version}/{resource} {operations} {scope}"
                        );
                        lines.insert(line.trim().to_owned());
                    }
                }
            }
        }
    }
    lines
}

async fn until_rules(installation: &Installation, expected: &[&str]) {
    let expected: BTreeSet<_> = expected.iter().map(ToString::to_string).collect();
    wait::until_ok("the rules", async || match rules(installation).await {
        found if found == expected => Ok(()),
        found => Err(format!("{found:#?}")),
    })
    .await;
}
