//! Aperture's webhook, as usher registers it.

use serde_json::json;

use super::installed;
use crate::cli::{example, yaml};
use crate::support::wait;

const DEFINITION: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: policies.fluxninja.com}
spec:
  group: fluxninja.com
  scope: Namespaced
  names: {kind: Policy, plural: policies}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}";

#[tokio::test]
async fn the_api_server_sends_the_policies_that_have_the_label() {
    let options =
        "--set dialects.aperture.enabled=true,dialects.aperture.namespace=aperture-system";
    let Some(installation) = installed(options).await else { return };
    let kubectl = &installation.plane.kubectl;
    installation.plane.create_namespace("aperture-system").await;
    kubectl.apply(&yaml(DEFINITION)).await.succeeds();
    let _usher = installation.replica().await;

    let text = example("aperture/policy.yaml");
    let mut broken = yaml(&text.replace("interval: 1s", "interval: 1m"));
    wait::until_ok("a denial", async || match kubectl.dry_run(&broken).await.stderr {
        said if said.contains("denied the request: per-user: invalid value") => Ok(()),
        said => Err(said),
    })
    .await;

    let misspelt = kubectl.apply(&yaml(&text.replace("label_key", "lable_key"))).await;
    misspelt.succeeds();
    assert!(misspelt.stderr.contains("did you mean limit_by_label_key?"), "{}", misspelt.stderr);

    broken["metadata"]["labels"] = json!({});
    broken["metadata"]["name"] = json!("unlabelled");
    kubectl.apply(&broken).await.succeeds();
}
