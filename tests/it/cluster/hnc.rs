//! HNC's validators on their own paths, with real discovery, watches and lists.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{until_admitted, until_refused};
use crate::support::cluster::{FLEET_CRDS, list, manifests};
use crate::support::control_plane::ControlPlane;
use crate::support::hnc::{
    CONFIG_PATH, HIERARCHY_PATH, config, conflict, hierarchy, mode, object, tree,
};
use crate::support::review::Review;
use crate::support::usher::Usher;
use crate::support::wait;

#[tokio::test]
async fn hnc_is_validated_against_the_cluster() {
    let Some((plane, usher)) = installed("tests/fixtures/hnc-crds.yaml").await else { return };
    a_conflict_is_denied_until_the_object_is_gone(&plane).await;
    the_forest_follows_the_cluster(&plane).await;
    a_new_type_is_discovered_and_a_refused_list_denies(&plane).await;
    large_objects_come_in_smaller_pages(&plane, &usher).await;
}

/// A control plane with these definitions and the usual tree, and usher on HNC's two paths.
pub async fn installed(crds: &str) -> Option<(ControlPlane, Usher)> {
    let plane = ControlPlane::start().await?;
    plane.install_crds(crds).await;
    let launch = plane.usher().await;
    let rights = manifests("tests/fixtures/hnc-rbac.yaml");
    plane.kubectl.apply(&list([rights, tree()].concat())).await.succeeds();
    let usher = launch.args(["--hnc-namespace", "hnc-system"]).start().await;
    let webhook = |resource: &str, path: &str, operations: &[&str]| {
        json!({
            "name": format!("{resource}.usher.test"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "clientConfig": {
                "url": format!("https://{}{path}", usher.webhook.address),
                "caBundle": BASE64_STANDARD.encode(&usher.webhook.ca),
            },
            "rules": [{"apiGroups": ["hnc.x-k8s.io"], "apiVersions": ["*"], "resources": [resource], "operations": operations}],
        })
    };
    let registration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "hnc"},
        "webhooks": [
            webhook("hncconfigurations", CONFIG_PATH, &["CREATE", "UPDATE", "DELETE"]),
            webhook("hierarchyconfigurations", HIERARCHY_PATH, &["CREATE", "UPDATE"]),
        ],
    });
    plane.kubectl.apply(&registration).await.succeeds();
    until_refused(&plane, &mode("nodes", "Ignore"), "resource \"nodes\" is not namespaced").await;
    Some((plane, usher))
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
async fn large_objects_come_in_smaller_pages(plane: &ControlPlane, usher: &Usher) {
    let large = |index: usize| {
        let mut map = object("ConfigMap", "dev", &format!("large-{index}"));
        map["metadata"]["annotations"] = json!({"note": "x".repeat(250_000)});
        map
    };
    let pair = ["org", "team"].map(|at| object("ConfigMap", at, "shared"));
    let maps: Vec<Value> = (0..70).map(large).chain(pair).collect();
    plane.kubectl.submit("create", &list(maps)).await.succeeds();
    let review = Review::create(mode("configmaps", "Propagate"));
    wait::until_ok("the conflict", async || {
        let reply = usher.post("/validate?timeout=30s", &review).await.json();
        let found = reply["response"]["status"]["message"]
            == conflict("ConfigMap", &[["shared", "org", "team"]]);
        if found { Ok(()) } else { Err(reply.to_string()) }
    })
    .await;
}
