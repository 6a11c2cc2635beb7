//! HNC's validators behind an API server that has upstream's own definitions.

use super::{Tally, corpus};
use crate::cluster::hnc;

#[tokio::test]
async fn upstream_definitions() {
    let Some(folder) = corpus::find("hnc") else { return };
    let mut tally = Tally::default();
    let Some((installation, _usher)) =
        hnc::installed(folder.join("crds.yaml").to_str().unwrap()).await
    else {
        tally.skip("there is no control plane; set KUBEBUILDER_ASSETS");
        return tally.finish("hnc", 0);
    };
    hnc::a_conflict_is_denied_until_the_object_is_gone(&installation.plane).await;
    tally.passed += 1;
    hnc::the_forest_follows_the_cluster(&installation.plane).await;
    tally.passed += 1;
    tally.finish("hnc", 2);
}
