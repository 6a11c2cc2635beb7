//! The image that the chart names, in the sources and in a release.

use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use super::{fails_with, script, succeeds};
use crate::support::cluster::manifests;
use crate::support::repo_path;
use crate::support::tool::variable;

#[test]
fn nobody_can_claim_the_default_image() {
    let values = manifests("deploy/chart/values.yaml").remove(0);
    let (host, _) = values["image"]["repository"].as_str().unwrap().split_once('/').unwrap();
    assert!(host.ends_with(".invalid"), "{host}");
}

#[test]
fn a_release_differs_from_the_sources_only_in_its_repository() {
    let Some(assets) = variable("KUBEBUILDER_ASSETS") else { return };
    let dir = TempDir::new().unwrap();
    succeeds(script("package-chart.sh").arg("example.invalid/acme/usher").arg(dir.path()));

    let expected = fs::read_to_string(repo_path("deploy/install.yaml")).unwrap();
    let expected = expected.replace("registry.invalid/usher:", "example.invalid/acme/usher:");
    assert!(expected.contains("example.invalid"));
    assert!(fs::read_to_string(dir.path().join("install.yaml")).unwrap() == expected);

    let chart = dir.path().join(format!("usher-{}.tgz", env!("CARGO_PKG_VERSION")));
    let mut helm = Command::new("helm");
    helm.env("PATH", format!("{assets}:{}", env::var("PATH").unwrap()));
    assert!(
        succeeds(helm.args(["template", "usher", "--namespace=default"]).arg(chart)) == expected
    );
}

#[test]
fn a_name_that_is_no_repository_is_refused() {
    for repository in ["", "usher", "example.invalid/Acme/usher", "example.invalid/usher:1"] {
        let dir = TempDir::new().unwrap();
        fails_with(script("package-chart.sh").arg(repository).arg(dir.path()), "usage");
    }
}
