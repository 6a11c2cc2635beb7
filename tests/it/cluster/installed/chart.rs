//! The chart itself: what it renders, and its way through helm.

use serde_json::{Value, json};

use super::requiring_team;
use crate::cli::Scratch;
use crate::cluster::until_refused;
use crate::support::cluster::{KYVERNO_CRDS, list, manifests};
use crate::support::control_plane::ControlPlane;
use crate::support::endpoints::Endpoints;
use crate::support::installation::pod_of;
use crate::support::kyverno::config_map;
use crate::support::usher::Usher;
use crate::support::{repo_path, usher, wait};

const EVERYTHING: &str = "--namespace kube-public --set name=other,hostNetwork=true,\
    priorityClassName=high,webhook.clientCAConfigMap=callers,certificates.certManager.enabled=true,\
    monitoring.serviceMonitor.enabled=true,monitoring.alerts.enabled=true,monitoring.dashboard.enabled=true,\
    dialects.native.enabled=true,dialects.gatekeeper.enabled=true,dialects.gatekeeper.operations={DELETE},dialects.hnc.enabled=true,dialects.aperture.enabled=true,\
    lookups.read[0].apiGroups={apps},lookups.read[0].resources={deployments},image.pullSecrets={pull},\
    decisionLog.output=file,\
    dialects.kyverno.exceptionNamespaces={*},lookups.allowServices={https://127.0.0.1/},crds.fleet\\.cattle\\.io=true";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_chart_renders_installs_and_uninstalls() {
    let Some(plane) = ControlPlane::start().await else { return };
    let kubectl = &plane.kubectl;
    kubectl.helm("lint --strict deploy/chart").await.succeeds();
    kubectl.helm("template usher deploy/chart --set replica=3").await.fails_with("replica");
    let rendered = plane.render("").await;
    assert!(
        rendered == manifests("deploy/install.yaml"),
        "deploy/install.yaml is stale: run `make manifests`"
    );
    assert_eq!(manifests("deploy/chart/Chart.yaml")[0]["appVersion"], env!("CARGO_PKG_VERSION"));

    plane.install_crds("tests/fixtures/operator-crds.yaml").await;
    let everything = plane.render(EVERYTHING).await;
    kubectl
        .submit("create --dry-run=server --validate=strict", &list(everything.clone()))
        .await
        .succeeds();
    let deployment = everything.iter().find(|object| object["kind"] == "Deployment").unwrap();
    let args = deployment["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
    let refused =
        usher::command().args(args.iter().map(|arg| arg.as_str().unwrap())).output().unwrap();
    assert!(
        String::from_utf8_lossy(&refused.stderr).contains("--register needs a cluster"),
        "{refused:?}"
    );

    let monitor = everything.iter().find(|object| object["kind"] == "ServiceMonitor").unwrap();
    assert_eq!(monitor["spec"]["endpoints"][0]["honorLabels"], true);
    assert_eq!(deployment["spec"]["template"]["spec"]["securityContext"]["fsGroup"], 65532);
    let on_openshift = plane.render(&format!("{EVERYTHING} -a security.openshift.io/v1")).await;
    assert!(!json!(on_openshift).to_string().contains("fsGroup"));
    as_a_subchart(&plane).await;

    let fleet_only = plane.render("--set dialects.kyverno.enabled=false").await;
    let roles = fleet_only.iter().filter(|object| object["kind"] == "ClusterRole");
    let rights = roles.map(ToString::to_string).collect::<String>();
    assert!(
        rights.contains("fleet") && !rights.contains("kyverno") && !rights.contains("configmaps"),
        "{rights}"
    );

    through_helm(&plane).await;
}

async fn as_a_subchart(plane: &ControlPlane) {
    let parent = "{apiVersion: v2, name: parent, version: 1.0.0,
        dependencies: [{name: usher, version: '*', condition: usher.enabled}]}";
    let scratch = Scratch::new().file("Chart.yaml", parent).file("charts/.keep", "");
    std::os::unix::fs::symlink(repo_path("deploy/chart"), scratch.path("charts/usher")).unwrap();
    for enabled in [true, false] {
        let line =
            format!("template a {} --set usher.enabled={enabled}", scratch.path("").display());
        assert_eq!(
            plane.kubectl.helm(&line).await.succeeds().contains("kind: Deployment"),
            enabled
        );
    }
}

/// Each change is made while a replica runs that still has the value before it.
async fn annotations_change_through_helm(
    plane: &ControlPlane,
    endpoints: &Endpoints,
    mut usher: Usher,
) -> Usher {
    let (kubectl, url) =
        (&plane.kubectl, format!("--set webhook.url=https://{}", endpoints.address));
    let kubeconfig = plane.account_kubeconfig(plane.endpoint.address).await;
    let owner = |name| format!("{url} --set webhook.annotations.owner={name}");
    let upgrade = |options| format!("upgrade usher deploy/chart {options}");
    for (line, options, expected) in [
        (upgrade(owner("a")), owner("a"), "a"),
        (upgrade(owner("b")), owner("b"), "b"),
        ("rollback usher".to_owned(), owner("a"), "a"),
        (upgrade(url.clone()), url.clone(), ""),
    ] {
        kubectl.helm(&line).await.succeeds();
        let new = pod_of(&plane.render(&options).await, &kubeconfig).start().await;
        endpoints.select(&new);
        usher.process.terminate();
        usher.process.wait_for_exit().await;
        usher = new;
        let get =
            "get validatingwebhookconfiguration usher -o jsonpath={.metadata.annotations.owner}";
        wait::until(&line, async || kubectl.run(get).await.succeeds() == expected).await;
    }
    usher
}

async fn through_helm(plane: &ControlPlane) {
    let (kubectl, endpoints) = (&plane.kubectl, Endpoints::start().await);
    let mut theirs = manifests(KYVERNO_CRDS).remove(0);
    theirs["spec"]["names"]["shortNames"] = json!(["theirs"]);
    let theirs = kubectl.submit("create -o json", &theirs).await.json();
    // The chart's Service has a cluster address, so an address on loopback is registered.
    let options = format!("--set webhook.url=https://{}", endpoints.address);
    kubectl.helm(&format!("install usher deploy/chart {options}")).await.succeeds();

    let template =
        &kubectl.run("get deployment usher -n usher -o json").await.json()["spec"]["template"];
    let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "namespace": "usher"}, "spec": template["spec"]});
    kubectl.dry_run(&pod).await.succeeds();
    pod["spec"]["securityContext"] = json!({});
    kubectl.dry_run(&pod).await.fails_with("restricted");
    let account = "--as system:serviceaccount:usher:usher";
    for right in [
        "get secrets -n usher",
        "list secrets -A",
        "update validatingwebhookconfigurations/other",
        "delete crd/policies.kyverno.io",
    ] {
        assert_eq!(
            kubectl.run(&format!("auth can-i {right} {account}")).await.stdout.trim(),
            "no",
            "{right}"
        );
    }

    let kubeconfig = plane.account_kubeconfig(plane.endpoint.address).await;
    let usher = pod_of(&plane.render(&options).await, &kubeconfig).start().await;
    endpoints.select(&usher);
    kubectl.apply(&requiring_team("team", &["ConfigMap"])).await.succeeds();
    let map = config_map("default", "a", json!({}));
    until_refused(plane, &map, "a team is required").await;

    // An upgrade finds nothing of its own in what usher has written.
    let generation = async || {
        kubectl.run("get validatingwebhookconfiguration usher -o json").await.json()["metadata"]["generation"].clone()
    };
    let before = generation().await;
    kubectl
        .helm(&format!("upgrade usher deploy/chart {options} --set replicas=3"))
        .await
        .succeeds();
    assert_eq!(generation().await, before);

    let _usher = annotations_change_through_helm(plane, &endpoints, usher).await;

    let _collector = plane.start_controllers("garbagecollector,clusterrole-aggregation");
    for role in ["view", "admin"] {
        kubectl
            .run(&format!("create rolebinding {role} --clusterrole={role} --user={role}"))
            .await
            .succeeds();
        let can =
            async |right| kubectl.run(&format!("auth can-i {right} --as {role}")).await.success;
        wait::until("the aggregation", async || can("list policyreports").await).await;
        assert!(!can("update policyreports").await && !can("list policyreports -n usher").await);
    }
    kubectl.run("delete clusterpolicy team").await.succeeds();
    kubectl.helm("uninstall usher").await.succeeds();
    wait::until_ok("nothing to be left", async || {
        let left = kubectl
            .run("get validatingwebhookconfigurations,mutatingwebhookconfigurations -o name")
            .await
            .stdout
            + &kubectl.run("get secrets -n usher -o name").await.stdout;
        if left.is_empty() { Ok(()) } else { Err(left) }
    })
    .await;
    let definitions = kubectl.run("get crds -o json").await.json();
    let of_kyverno = |it: &&Value| it["spec"]["group"].as_str().unwrap().ends_with("kyverno.io");
    let definitions: Vec<_> =
        definitions["items"].as_array().unwrap().iter().filter(of_kyverno).collect();
    assert_eq!(definitions.len(), 20);
    assert!(definitions.iter().any(|it| it["spec"] == theirs["spec"]));
}
