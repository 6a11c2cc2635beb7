//! The break-glass switch.

use serde_json::json;

use super::{installed, requiring_team, stamping, until_rules};
use crate::cluster::{
    ACCOUNT_REQUIRED, bare_repo, requiring_account, until_admitted, until_refused,
};
use crate::support::cluster::{FLEET_CRDS, list};
use crate::support::installation::leader;
use crate::support::kyverno::{config_map, pod};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_policy_or_all_only_audit_while_the_switch_is_on() {
    let Some(installation) = installed("").await else { return };
    let (plane, kubectl) = (&installation.plane, &installation.plane.kubectl);
    plane.install_crds(FLEET_CRDS).await;
    let usher = installation.replica().await;
    let (maps, mut pods) =
        (requiring_team("maps", &["ConfigMap"]), requiring_team("pods", &["Pod"]));
    pods["metadata"]["annotations"] =
        json!({"pod-policies.kyverno.io/autogen-controllers": "none"});
    for policy in [&maps, &pods, &stamping("stamp", &["ConfigMap"]), &requiring_account("default")]
    {
        installation.store(policy).await;
    }
    let (map, pod, repo) =
        (config_map("default", "a", json!({})), pod("default", "a"), bare_repo("default"));
    until_refused(plane, &repo, ACCOUNT_REQUIRED).await;
    installation.until_ready(&maps, "True").await;
    let switch = async |policies: &str| {
        kubectl
            .apply(&config_map("usher", "usher-break-glass", json!({"policies": policies})))
            .await
            .succeeds();
    };

    switch("maps, misspelt\n").await;
    until_admitted(plane, &map).await;
    let admitted = kubectl.dry_run(&map).await;
    assert!(admitted.stderr.contains("a team is required"), "{admitted:?}");
    assert_eq!(admitted.json()["metadata"]["labels"]["stamped"], "true");
    kubectl.dry_run(&pod).await.fails_with("a team is required");
    let message = installation.until_ready(&maps, "False").await;
    assert_eq!(message, "the break-glass switch has made the policy audit-only");
    usher.wait_for_metric("usher_break_glass", 2).await;
    usher.process.wait_for_line(&["glass is broken", r#""entry":"misspelt","policies":0"#]).await;

    switch("default/require").await;
    until_admitted(plane, &repo).await;
    until_refused(plane, &map, "a team is required").await;

    switch("*").await;
    let open = ["/*/configmaps", "/*/pods", "/*/pods/ephemeralcontainers"];
    let open = open.map(|resource| format!("validate-ignore Ignore {resource} CREATE,UPDATE"));
    let fleet = ["bundles", "gitrepos", "helmops"].map(|resource| {
        format!("validate-ignore Ignore fleet.cattle.io/*/{resource} CREATE,UPDATE Namespaced")
    });
    let mut expected: Vec<_> = open.iter().chain(&fleet).map(String::as_str).collect();
    expected.push("mutate-ignore Ignore /*/configmaps CREATE,UPDATE");
    until_rules(&installation, &expected).await;
    let admitted = kubectl.dry_run(&map).await;
    assert!(admitted.stderr.contains("would patch the object"), "{admitted:?}");
    assert_eq!(admitted.json()["metadata"].get("labels"), None);

    // Neither a sync of the chart nor a restart undoes it, and an outage now blocks nothing.
    kubectl.apply(&list(installation.manifests.clone())).await.succeeds();
    usher.process.terminate();
    usher.process.wait_for_exit().await;
    kubectl.dry_run(&pod).await.succeeds();
    kubectl.dry_run(&requiring_team("new", &["Secret"])).await.succeeds();
    let usher = installation.replica().await;
    assert!(kubectl.dry_run(&pod).await.stderr.starts_with("Warning:"));

    // The dead leader holds the Lease, so the rules are still in the webhook that fails open.
    leader(std::slice::from_ref(&usher)).await;
    let address = usher.webhook.address;
    drop(usher);
    installation.endpoints.until_listed(address, false).await;
    kubectl.run("delete configmap usher-break-glass -n usher").await.succeeds();
    let usher = installation.replica().await;
    kubectl.dry_run(&map).await.fails_with("a team is required");
    installation.until_ready(&maps, "True").await;
    kubectl.dry_run(&map).await.fails_with("a team is required");
    usher.wait_for_metric("usher_break_glass", 0).await;
}
