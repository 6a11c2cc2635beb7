//! Policies from files and folders, as they change under a running server.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::{POLICY, assert_enforcing, compliant, serve, violating};
use crate::support::fleet::{git_repo, policy};
use crate::support::review::Review;
use crate::support::usher::Usher;

/// A Policy that denies [`bare_repo`] in `namespace`.
fn requiring_account(namespace: &str) -> String {
    policy(namespace, "require", json!({"requireServiceAccount": true})).to_string()
}

fn bare_repo(namespace: &str) -> Review {
    Review::create(git_repo(namespace, json!({"repo": "r"})))
}

#[tokio::test]
async fn loads_every_file_and_folder_that_is_named() {
    let no_namespace = "
kind: ConfigMap
apiVersion: v1
metadata: {name: no-policy}
---
kind: Policy
apiVersion: fleet.cattle.io/v1alpha1
metadata: {name: require}
requireServiceAccount: true
";
    let usher = Usher::launch()
        .file("one.yml", no_namespace)
        .file("folder/deep/er/a.json", &requiring_account("a"))
        .file("folder/README.md", "# Not: [a policy")
        .file("unnamed.yaml", &requiring_account("b"))
        .args(["--policies", "one.yml", "--policies", "folder"])
        .start()
        .await;
    for (namespace, allowed) in [("default", false), ("a", false), ("b", true)] {
        assert_eq!(usher.validate(&bare_repo(namespace)).await.allowed(), allowed, "{namespace}");
    }
}

#[tokio::test]
async fn an_edit_a_new_file_and_a_removal_take_force() {
    let usher = serve().await;
    assert_enforcing(&usher).await;

    // In place and of the same length, as an editor might leave it.
    fs::write(usher.dir().join("policies/policy.yaml"), POLICY.replace("ops", "dev")).unwrap();
    usher.wait_until_denied(&compliant()).await;

    usher.write("policies/new/a.yaml", &requiring_account("a"));
    usher.wait_until_denied(&bare_repo("a")).await;

    fs::remove_file(usher.dir().join("policies/policy.yaml")).unwrap();
    usher.wait_until_allowed(&violating()).await;
    assert!(!usher.validate(&bare_repo("a")).await.allowed());
}

#[tokio::test]
async fn a_file_that_no_longer_parses_keeps_its_last_good_version() {
    let usher = serve().await;
    usher.write("policies/policy.yaml", "kind: [unclosed");
    usher.process.wait_for_line(&["last good version", "policy.yaml"]).await;
    assert_enforcing(&usher).await;
    assert_eq!(usher.probe("/readyz").await.status, 200);
    usher.wait_for_metric("usher_stale_sources", 1).await;

    // Other files still reload, and their reload does not drop it.
    usher.write("policies/a.yaml", &requiring_account("a"));
    usher.wait_until_denied(&bare_repo("a")).await;
    assert_enforcing(&usher).await;

    usher.write("policies/policy.yaml", &POLICY.replace("ops", "root"));
    usher.wait_until_allowed(&violating()).await;
    usher.wait_for_metric("usher_stale_sources", 0).await;
}

#[tokio::test]
async fn a_mounted_config_map_is_read_once_and_reloaded() {
    let launch = Usher::launch().file("mount/..1/policy.yaml", POLICY);
    let mount = launch.dir().join("mount");
    symlink("..1", mount.join("..data")).unwrap();
    symlink("..data/policy.yaml", mount.join("policy.yaml")).unwrap();
    let usher = launch.args(["--policies", "mount"]).start().await;
    assert_enforcing(&usher).await;
    assert_eq!(usher.metrics().await.count("usher_policies", &[]), 1);

    usher.write("mount/..2/policy.yaml", &POLICY.replace("ops", "root"));
    symlink("..2", mount.join("..data_tmp")).unwrap();
    fs::rename(mount.join("..data_tmp"), mount.join("..data")).unwrap();
    usher.wait_until_allowed(&violating()).await;
}

#[tokio::test]
async fn a_missing_or_unreadable_source_at_start_is_named_and_fatal() {
    let missing = Usher::launch().args(["--policies", "nowhere"]);
    let broken = Usher::launch().policies("kind: [unclosed");
    for (launch, name) in [(missing, "nowhere"), (broken, "policy.yaml")] {
        let (code, output) = launch.fail().await;
        assert_eq!(code, Some(2), "{output}");
        assert!(output.contains(name), "{output}");
    }
}
