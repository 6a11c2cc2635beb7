//! HNC's validators on their own paths, with real discovery, watches and lists.

use serde_json::{Value, json};

use super::{until_admitted, until_refused};
use crate::support::cluster::{FLEET_CRDS, list};
use crate::support::control_plane::ControlPlane;
use crate::support::hnc::{config, conflict, hierarchy, mode, object, tree};
use crate::support::installation::Installation;
use crate::support::usher::Usher;

#[tokio::test]
async fn hnc_is_validated_against_the_cluster() {
    let Some((installation, _usher)) = installed("tests/fixtures/hnc-crds.yaml").await else {
        return;
    };
    let plane = &installation.plane;
    let webhooks = &installation.configuration("validating").await["webhooks"];
    let told = |hook: &Value| json!([hook["rules"][0]["operations"], hook["timeoutSeconds"]]);
    assert_eq!(told(&webhooks[2]), json!([["CREATE", "UPDATE", "DELETE"], 30]));
    assert_eq!(told(&webhooks[1]), json!([["CREATE", "UPDATE"], 10]));
    a_conflict_is_denied_until_the_object_is_gone(plane).await;
    the_forest_follows_the_cluster(plane).await;
    a_new_type_is_discovered_and_a_refused_list_denies(plane).await;
    large_objects_come_in_smaller_pages(plane).await;
}

/// A cluster with these definitions and the usual tree, and the chart installed with HNC on.
pub async fn installed(crds: &str) -> Option<(Installation, Usher)> {
    let plane = ControlPlane::start().await?;
    plane.install_crds(crds).await;
    plane.kubectl.apply(&list(tree())).await.succeeds();
    let options = "--set dialects.hnc.enabled=true,dialects.hnc.types[0].apiGroups[0]=,\
        dialects.hnc.types[0].resources={secrets,configmaps},dialects.kyverno.enabled=false,\
        reports.enabled=false,preview.enabled=false";
    let installation = plane.install(options).await;
    let usher = installation.replica().await;
    let nodes = mode("nodes", "Ignore");
    until_refused(&installation.plane, &nodes, "resource \"nodes\" is not namespaced").await;
    Some((installation, usher))
}

pub async fn a_conflict_is_denied_until_the_object_is_gone(plane: &ControlPlane) {
    let kubectl = &plane.kubectl;
    let release = |at| {
        let mut secret = object("Secret", at, "release");
        secret["type"] = "helm.sh/release.v1".into();
        secret
    };
    let mut copy = object("Secret", "ops", "token");
    copy["metadata"]["labels"] = json!({"hnc.x-k8s.io/inherited-from": "org"});
    let tokens = ["org", "team"].map(|at| object("Secret", at, "token"));
    kubectl
        .apply(&list([&tokens[..], &[copy, release("org"), release("dev")]].concat()))
        .await
        .succeeds();
    kubectl.apply(&mode("secrets", "Remove")).await.succeeds();

    let propagate = mode("secrets", "Propagate");
    kubectl
        .submit("apply", &propagate)
        .await
        .fails_with(&conflict("Secret", &[["token", "org", "team"]]));
    kubectl.run("delete secret token -n team").await.succeeds();
    kubectl.apply(&propagate).await.succeeds();

    for delete in ["hncconfiguration config", "--raw /apis/hnc.x-k8s.io/v1alpha2/hncconfigurations"]
    {
        kubectl
            .run(&format!("delete {delete}"))
            .await
            .fails_with("deleting the 'config' object is forbidden");
    }
    let manager =
        "--as manager --as-group system:masters --as-group system:serviceaccounts:hnc-system";
    kubectl.run(&format!("delete hncconfiguration config {manager}")).await.succeeds();
}

pub async fn the_forest_follows_the_cluster(plane: &ControlPlane) {
    let kubectl = &plane.kubectl;
    kubectl
        .apply(&hierarchy("org", "top"))
        .await
        .fails_with("requested parent \"top\" does not exist");
    plane.create_namespace("top").await;
    kubectl.apply(&hierarchy("org", "top")).await.succeeds();

    let cycle = hierarchy("top", "dev");
    until_refused(plane, &cycle, "current ancestry is dev -> team -> org -> top").await;
    kubectl.run("delete hierarchyconfiguration hierarchy -n org").await.succeeds();
    until_admitted(plane, &cycle).await;
}

async fn a_new_type_is_discovered_and_a_refused_list_denies(plane: &ControlPlane) {
    let entry = |mode| config(&format!("[{{group: fleet, resource: gitrepo, mode: {mode}}}]"));
    plane
        .kubectl
        .dry_run(&entry("Ignore"))
        .await
        .fails_with("no matches for fleet/, Resource=gitrepo");
    plane.install_crds(FLEET_CRDS).await;
    plane.kubectl.dry_run(&entry("Ignore")).await.succeeds();
    plane
        .kubectl
        .dry_run(&entry("Propagate"))
        .await
        .fails_with("cannot list gitrepos: gitrepos.fleet.cattle.io is forbidden");
}

/// The metadata of these is more than one answer may hold, and the conflict is on the last page.
async fn large_objects_come_in_smaller_pages(plane: &ControlPlane) {
    let large = |index: usize| {
        let mut map = object("ConfigMap", "dev", &format!("large-{index}"));
        map["metadata"]["annotations"] = json!({"note": "x".repeat(250_000)});
        map
    };
    let pair = ["org", "team"].map(|at| object("ConfigMap", at, "shared"));
    let maps: Vec<Value> = (0..70).map(large).chain(pair).collect();
    plane.kubectl.submit("create", &list(maps)).await.succeeds();
    let denial = conflict("ConfigMap", &[["shared", "org", "team"]]);
    until_refused(plane, &mode("configmaps", "Propagate"), &denial).await;
}
