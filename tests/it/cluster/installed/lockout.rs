//! With usher down the webhooks fail closed, yet nobody is locked out of repairing the cluster.

use serde_json::json;

use super::{installed, requiring_team};
use crate::cluster::{bare_repo, requiring_account, until_admitted};
use crate::support::cluster::{FLEET_CRDS, list};
use crate::support::kubectl::Kubectl;
use crate::support::kyverno::{cluster_policy, pod, yaml};

/// Sends usher every write, and every deletion but those of Fleet's objects. It denies none.
const EVERYTHING: &str = "
match:
  any:
    - resources: {kinds: ['*/*'], names: [none], operations: [CREATE, UPDATE]}
    - resources:
        kinds: [Namespace, Service, apps/*/*, rbac.authorization.k8s.io/*/*, kyverno.io/*/*, fleet.cattle.io/*/Policy]
        names: [none]
validate: {deny: {}}";

const CALL_FAILED: &str = "failed calling webhook";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_outage_blocks_writes_and_never_the_way_out() {
    let Some(mut installation) = installed("").await else { return };
    installation.plane.install_crds(FLEET_CRDS).await;
    let usher = installation.replica().await;
    installation.enforce(&cluster_policy("everything", yaml(EVERYTHING))).await;
    let kubectl = &installation.plane.kubectl;
    for mut object in [bare_repo("default"), requiring_account("default")] {
        object["metadata"]["finalizers"] = json!(["example.test/a", "example.test/b"]);
        object["metadata"]["labels"] = json!({"team": "shop"});
        kubectl.submit("create", &object).await.succeeds();
    }
    let mut held = pod("default", "held");
    held["metadata"]["finalizers"] = json!(["example.test/a"]);
    kubectl.submit("create", &held).await.succeeds();
    kubectl.apply(&requiring_team("strict", &["Secret"])).await.succeeds();
    let pattern = "{match: {any: [{resources: {kinds: [Pod]}}]}, validate: {pattern: {spec: {=(hostPID): false}}}}";
    installation.enforce(&cluster_policy("pattern", yaml(pattern))).await;
    kubectl.submit("create", &pod("default", "deleted")).await.succeeds();
    drop(usher);

    kubectl.run("delete pod deleted").await.succeeds();
    kubectl.dry_run(&bare_repo("kube-public")).await.fails_with(CALL_FAILED);
    kubectl.dry_run(&requiring_account("kube-public")).await.fails_with(CALL_FAILED);

    kubectl.apply(&bare_repo("usher")).await.succeeds();
    kubectl.apply(&requiring_account("usher")).await.succeeds();

    kubectl.dry_run(&pod("default", "app")).await.fails_with(CALL_FAILED);
    kubectl.dry_run(&pod("kube-system", "app")).await.succeeds();
    let lease = "{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: a}}";
    kubectl.apply(&yaml(lease)).await.succeeds();
    kubectl.run(r#"patch lease a -p {"spec":{"holderIdentity":"renewed"}}"#).await.succeeds();
    kubectl.run("auth can-i get pods").await.succeeds();
    kubectl
        .run(r#"patch pod held --type=merge -p {"metadata":{"finalizers":null}}"#)
        .await
        .succeeds();
    kubectl.run("delete clusterpolicy strict").await.succeeds();
    let node = yaml("{apiVersion: v1, kind: Node, metadata: {name: n1}}");
    kubectl.dry_run(&node).await.fails_with(CALL_FAILED);
    let kubelet = "create --as system:node:n1 --as-group system:nodes --as-group system:masters";
    kubectl.submit(kubelet, &node).await.succeeds();

    only_finalizers_can_be_removed(kubectl, "gitrepo/app", r#""spec":{"repo":null}"#).await;
    only_finalizers_can_be_removed(
        kubectl,
        "policy.fleet.cattle.io/require",
        r#""requireServiceAccount":null"#,
    )
    .await;

    // The API server writes objects of its own before it is ready.
    installation.plane.start_api_server().await;

    let kubectl = &installation.plane.kubectl;
    kubectl.run("rollout restart deployment usher -n usher").await.succeeds();
    kubectl.run("annotate clusterrole usher upgraded=true").await.succeeds();
    let usher = installation.replica().await;
    kubectl.dry_run(&pod("default", "app")).await.succeeds();
    drop(usher);

    kubectl.dry_run(&pod("default", "app")).await.fails_with(CALL_FAILED);
    kubectl.run("delete clusterrole view").await.fails_with(CALL_FAILED);
    kubectl.submit("delete --wait=false", &list(installation.manifests.clone())).await.succeeds();
    let left = kubectl
        .run("get validatingwebhookconfigurations,mutatingwebhookconfigurations -o name")
        .await;
    assert_eq!(left.succeeds(), "");
    until_admitted(&installation.plane, &pod("default", "app")).await;
    kubectl.run("get clusterpolicy everything").await.succeeds();
}

/// `edit` removes a field that is no metadata. The object ends up deleted.
async fn only_finalizers_can_be_removed(kubectl: &Kubectl, object: &str, edit: &str) {
    let patch = async |patch: &str| {
        kubectl.run(&format!("patch {object} -n default --type=merge -p {patch}")).await
    };
    for more_than_a_removal in [
        &format!(r#"{{"metadata":{{"finalizers":null}},{edit}}}"#),
        r#"{"metadata":{"finalizers":null},"added":true}"#,
        r#"{"metadata":{"finalizers":null,"labels":null}}"#,
        r#"{"metadata":{"finalizers":null,"annotations":{"a":"b"}}}"#,
        r#"{"metadata":{"finalizers":["example.test/c"]}}"#,
        r#"{"metadata":{"labels":{"team":"other"}}}"#,
    ] {
        patch(more_than_a_removal).await.fails_with(CALL_FAILED);
    }

    patch(r#"{"metadata":{"finalizers":["example.test/b"]}}"#).await.succeeds();
    kubectl.run(&format!("delete {object} -n default --wait=false")).await.succeeds();

    // A controller removes its finalizer by writing the whole object back.
    let get = format!("get {object} -n default -o json");
    let mut whole = kubectl.run(&get).await.json();
    whole["metadata"]["finalizers"] = json!([]);
    kubectl.submit("replace", &whole).await.succeeds();
    kubectl.run(&get).await.fails_with("NotFound");
}
