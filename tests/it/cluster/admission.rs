//! What a kubectl user sees: denials, defaults and warnings, from Policies stored in the cluster.

use serde_json::json;

use super::{ACCOUNT_REQUIRED, bare_repo, registered, require_account, requiring_account};
use crate::support::control_plane::ControlPlane;
use crate::support::fleet::{git_repo, object, policy};
use crate::support::review::Review;
use crate::support::usher::Usher;
use crate::support::wait;

#[tokio::test]
async fn stored_policies_govern_what_kubectl_applies() {
    let Some((plane, usher)) = registered().await else { return };
    every_kind_is_checked(&plane, &usher).await;
    defaults_are_stored(&plane, &usher).await;
    a_restriction_governs_git_repos(&plane, &usher).await;
    policies_are_checked_when_applied(&plane).await;
    a_change_takes_force(&plane, &usher).await;
    an_old_violation_can_be_deleted_but_not_edited(&plane, &usher).await;
    the_account_has_few_rights(&plane).await;
}

async fn every_kind_is_checked(plane: &ControlPlane, usher: &Usher) {
    let kubectl = &plane.kubectl;
    plane.create_namespace("kinds").await;
    require_account(plane, usher, "kinds").await;
    for kind in ["GitRepo", "HelmOp", "Bundle"] {
        let denied = kubectl.apply(&object(kind, "kinds", "app", json!({"spec": {}}))).await;
        denied.fails_with("Error from server (Forbidden)");
        denied.fails_with("admission webhook \"validate.usher.usher.svc\" denied the request");
        denied.fails_with(ACCOUNT_REQUIRED);
        let spec = json!({"spec": {"serviceAccount": "ci"}});
        kubectl.apply(&object(kind, "kinds", "app", spec)).await.succeeds();
    }
    kubectl.dry_run(&bare_repo("default")).await.succeeds();
}

async fn defaults_are_stored(plane: &ControlPlane, usher: &Usher) {
    let kubectl = &plane.kubectl;
    plane.create_namespace("defaults").await;
    let fields = json!({
        "requireServiceAccount": true,
        "gitRepo": {"defaultServiceAccount": "ci", "defaultClientSecretName": "key"},
    });
    kubectl.apply(&policy("defaults", "tenant", fields)).await.succeeds();
    usher.wait_until_denied(&Review::create(bare_repo("defaults"))).await;

    kubectl.apply(&git_repo("defaults", json!({"repo": "r"}))).await.succeeds();
    let stored = kubectl.run("get gitrepo app -n defaults -o json").await.json();
    assert_eq!(
        stored["spec"],
        json!({"repo": "r", "serviceAccount": "ci", "clientSecretName": "key"})
    );

    let mut unnamed = object("GitRepo", "defaults", "", json!({}));
    unnamed["metadata"] = json!({"namespace": "defaults", "generateName": "app-"});
    assert_eq!(kubectl.dry_run(&unnamed).await.json()["spec"]["serviceAccount"], "ci");
}

async fn a_restriction_governs_git_repos(plane: &ControlPlane, usher: &Usher) {
    plane.create_namespace("restricted").await;
    let fields = json!({"allowedTargetNamespaces": ["web"]});
    plane.kubectl.apply(&object("GitRepoRestriction", "restricted", "r", fields)).await.succeeds();
    let repo = git_repo("restricted", json!({"targetNamespace": "db"}));
    usher.wait_until_denied(&Review::create(repo.clone())).await;
    let denial = "disallowed targetNamespace db: db not in allowed set [web]";
    plane.kubectl.apply(&repo).await.fails_with(denial);
}

async fn policies_are_checked_when_applied(plane: &ControlPlane) {
    let kubectl = &plane.kubectl;
    plane.create_namespace("checked").await;
    let patterns = json!({"allowedRepoPatterns": ["fine", "repo(1"]});
    for broken in [
        policy("checked", "broken", json!({"gitRepo": patterns})),
        object("GitRepoRestriction", "checked", "broken", patterns),
    ] {
        let refused = kubectl.apply(&broken).await;
        refused.fails_with("allowedRepoPatterns[1]");
        refused.fails_with("missing closing )");
    }

    let fields =
        json!({"allowedServiceAccounts": ["ci"], "gitRepo": {"defaultServiceAccount": "ops"}});
    let warned = kubectl.apply(&policy("checked", "odd", fields)).await;
    warned.succeeds();
    let warning = &warned.stderr;
    assert!(
        warning.starts_with("Warning:") && warning.contains("defaultServiceAccount"),
        "{warning}"
    );
}

async fn a_change_takes_force(plane: &ControlPlane, usher: &Usher) {
    let kubectl = &plane.kubectl;
    plane.create_namespace("changing").await;
    let repo = bare_repo("changing");
    let allowed = async || kubectl.dry_run(&repo).await.into_result();

    require_account(plane, usher, "changing").await;
    kubectl.dry_run(&repo).await.fails_with(ACCOUNT_REQUIRED);

    let mut relaxed = requiring_account("changing");
    relaxed["requireServiceAccount"] = false.into();
    kubectl.apply(&relaxed).await.succeeds();
    wait::until_ok("the edit", allowed).await;

    require_account(plane, usher, "changing").await;
    kubectl.submit("delete", &relaxed).await.succeeds();
    wait::until_ok("the deletion", allowed).await;
}

async fn an_old_violation_can_be_deleted_but_not_edited(plane: &ControlPlane, usher: &Usher) {
    let kubectl = &plane.kubectl;
    plane.create_namespace("old").await;
    kubectl.apply(&bare_repo("old")).await.succeeds();
    require_account(plane, usher, "old").await;
    let patch = async |flags: &str| {
        kubectl.run(&format!("patch gitrepo app -n old --type=merge {flags}")).await
    };

    patch(r#"-p {"metadata":{"finalizers":["fleet.cattle.io/gitrepo-finalizer"]}}"#)
        .await
        .succeeds();
    patch(r#"--subresource=status -p {"status":{"commit":"abc"}}"#).await.succeeds();
    patch(r#"-p {"spec":{"repo":"other"}}"#).await.fails_with(ACCOUNT_REQUIRED);

    kubectl.run("delete gitrepo app -n old --wait=false").await.succeeds();
    let smuggled = r#"-p {"metadata":{"finalizers":null},"spec":{"repo":"other"}}"#;
    patch(smuggled).await.fails_with(ACCOUNT_REQUIRED);
    patch(r#"-p {"metadata":{"finalizers":null}}"#).await.succeeds();
    kubectl.run("get gitrepo app -n old").await.fails_with("NotFound");
}

async fn the_account_has_few_rights(plane: &ControlPlane) {
    for (request, answer) in [
        ("watch policies.fleet.cattle.io", "yes"),
        ("update policies.fleet.cattle.io", "no"),
        ("list gitrepos.fleet.cattle.io", "no"),
        ("get secrets", "no"),
        ("update configmaps", "no"),
    ] {
        let line = format!("auth can-i {request} -A --as system:serviceaccount:usher:usher");
        assert_eq!(plane.kubectl.run(&line).await.stdout.trim(), answer, "{request}");
    }
}
