//! From a running Gatekeeper to usher alone and back, as the guide has it. `make test-takeover-gatekeeper` runs it.

use std::net::SocketAddr;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    CONSTRAINTS, ENABLED, FOR_MAPS, TEMPLATE, labelling, map, requiring_label, until_observed,
};
use crate::cli::Scratch;
use crate::cluster::installed::{CONFIG_MAPS, installed, rules};
use crate::cluster::until_refused;
use crate::gatekeeper::{constraint, template};
use crate::support::control_plane::ControlPlane;
use crate::support::installation::Installation;
use crate::support::kyverno::{config_map, yaml};
use crate::support::pki::Pki;
use crate::support::process::{Process, free_address};
use crate::support::tool::variable;
use crate::support::traffic::Traffic;
use crate::support::wait;

/// What Gatekeeper calls itself outside a Pod.
const POD: &str = "no-pod";

fn configuration(kind: &str, name: &str, path: &str, address: SocketAddr, pki: &Pki) -> Value {
    let mut webhook = yaml(
        "{admissionReviewVersions: [v1], sideEffects: None, failurePolicy: Ignore, matchPolicy: Exact,
          rules: [{apiGroups: ['*'], apiVersions: ['*'], operations: [CREATE, UPDATE], resources: ['*']}],
          namespaceSelector: {matchExpressions: [{key: admission.gatekeeper.sh/ignore, operator: DoesNotExist}]}}",
    );
    webhook["name"] = format!("{name}.gatekeeper.sh").into();
    webhook["clientConfig"] = json!({"url": format!("https://{address}{path}"), "caBundle": BASE64_STANDARD.encode(&pki.ca)});
    let metadata =
        json!({"name": format!("gatekeeper-{}-webhook-configuration", kind.to_lowercase())});
    json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": format!("{kind}WebhookConfiguration"), "metadata": metadata, "webhooks": [webhook]})
}

/// One process with all of Gatekeeper's operations, as the administrator.
struct Gatekeeper {
    _process: Process,
    _folder: TempDir,
}

impl Gatekeeper {
    async fn install(it: &Installation) -> Self {
        let (folder, pki, address) = (TempDir::new().unwrap(), Pki::generate(), free_address());
        pki.write(folder.path());
        std::fs::write(folder.path().join("ca.crt"), &pki.ca).unwrap();
        std::fs::create_dir(folder.path().join("audit")).unwrap();
        let mut command =
            Command::new(variable("GATEKEEPER_BINARY").expect("GATEKEEPER_BINARY is not set"));
        command.envs([
            ("POD_NAMESPACE", "gatekeeper-system"),
            ("POD_NAME", POD),
            ("NO_PROXY", "*"),
        ]);
        command.current_dir(&folder).arg("--kubeconfig").arg(&it.plane.kubectl.kubeconfig);
        command.args([
            "--debug-use-fake-pod",
            "--disable-cert-rotation",
            "--cert-dir=.",
            "--api-cache-dir=audit",
            "--host=127.0.0.1",
        ]);
        command.args([
            "--audit-interval=2",
            "--audit-match-kind-only",
            "--default-wait-for-vapb-generation=1",
            "--log-level=ERROR",
        ]);
        command.args([
            format!("--port={}", address.port()),
            format!("--health-addr={}", free_address()),
            format!("--prometheus-port={}", free_address().port()),
        ]);
        let process = Process::spawn("gatekeeper", &mut command);
        it.store(&configuration("Validating", "validation", "/v1/admit", address, &pki)).await;
        it.store(&configuration("Mutating", "mutation", "/v1/mutate", address, &pki)).await;
        Self { _process: process, _folder: folder }
    }

    /// What `helm uninstall` does.
    async fn uninstall(self, plane: &ControlPlane) {
        for kind in ["validating", "mutating"] {
            plane
                .kubectl
                .run(&format!(
                    "delete {kind}webhookconfiguration gatekeeper-{kind}-webhook-configuration"
                ))
                .await
                .succeeds();
        }
    }
}

async fn until_denied_by(it: &Installation, webhook: &str) {
    until_refused(&it.plane, &map("probe"), webhook).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Gatekeeper"]
async fn a_cluster_goes_from_gatekeeper_to_usher_and_back_with_no_gap() {
    let shadow = format!("{ENABLED},takeover.shadow=true");
    let mut it = installed(&shadow).await.unwrap();
    let crds = variable("GATEKEEPER_CRDS").expect("GATEKEEPER_CRDS is not set");
    it.plane.kubectl.run(&format!("create -f {crds}")).await.succeeds();
    it.plane.create_namespace("shop").await;
    it.store(&yaml("{apiVersion: v1, kind: Namespace, metadata: {name: gatekeeper-system, labels: {admission.gatekeeper.sh/ignore: no-self-managing}}}")).await;
    it.plane.create_namespace("shop-old").await;
    it.create(&config_map("shop-old", "old", json!({}))).await;
    let gatekeeper = Gatekeeper::install(&it).await;
    let mut in_cel = template(yaml(
        "code: [{engine: K8sNativeValidation, source: {validations: [{expression: object.metadata.name != 'banned'}]}}]",
    ));
    (in_cel["metadata"]["name"], in_cel["spec"]["crd"]["spec"]["names"]["kind"]) =
        ("ban".into(), "Ban".into());
    let mut ban = constraint("ban", &format!("{{{FOR_MAPS}}}"));
    ban["kind"] = "Ban".into();
    let config = "{apiVersion: config.gatekeeper.sh/v1alpha1, kind: Config, metadata: {namespace: gatekeeper-system, name: config},
        spec: {match: [{excludedNamespaces: [shop-a], processes: ['*']}]}}";
    let stamp = labelling("stamp", "stamped");
    for policy in [
        requiring_label(),
        in_cel,
        stamp,
        yaml(config),
        constraint("team", &format!("{{{FOR_MAPS}}}")),
        ban,
    ] {
        it.store(&policy).await;
    }
    let team = format!("{CONSTRAINTS}/team");
    until_denied_by(&it, "validation.gatekeeper.sh").await;
    until_refused(&it.plane, &map("banned"), "ValidatingAdmissionPolicy 'gatekeeper-ban'").await;
    let stored = async |it: &Installation| {
        let line = "get constrainttemplates,constraints,assignmetadata,configs -A -o jsonpath={.items[*].metadata.uid}";
        it.plane.kubectl.run(line).await.succeeds().to_owned()
    };
    let before = stored(&it).await;
    let traffic = Traffic::start(&it.plane, "shop", CONFIG_MAPS).await;
    let kubeconfig = it.plane.kubectl.kubeconfig.display().to_string();
    let run = |line: &str| Scratch::new().run(&format!("{line} --kubeconfig {kubeconfig}"));

    let checked = run("check").stdout;
    assert!(
        checked.contains("Gatekeeper has generated it from ConstraintTemplate ban")
            && checked.contains("6 of 6"),
        "{checked}"
    );
    let usher = it.replica().await;
    wait::until("the shadow", async || {
        usher.metrics().await.count("usher_shadow_requests_total", &[("action", "deny")]) > 0
    })
    .await;
    wait::until_ok("the comparison", async || match run("scan --compare-audit") {
        compared if compared.code == 0 && compared.stdout.contains("1 violation") => Ok(()),
        compared => Err(format!("{compared:?}")),
    })
    .await;
    until_observed(&it, &team, &[POD]).await;
    traffic.check("the shadow", |_| false).await;

    let usher = it.upgrade(usher, ENABLED).await;
    gatekeeper.uninstall(&it.plane).await;
    until_observed(&it, &team, &["usher"]).await;
    it.plane
        .kubectl
        .run("delete validatingadmissionpolicies,validatingadmissionpolicybindings --all")
        .await
        .succeeds();
    until_denied_by(&it, "validate-ignore.usher.usher.svc").await;
    let mut banned = map("banned");
    banned["metadata"]["labels"] = json!({"team": "a"});
    until_refused(&it.plane, &banned, "[ban] failed expression").await;
    assert_eq!(run("check").code, 0);
    let mut changed = requiring_label();
    changed["spec"]["crd"]["spec"]["validation"]["openAPIV3Schema"]["properties"]["more"] =
        yaml("type: integer");
    it.store(&changed).await;
    assert_eq!(until_observed(&it, TEMPLATE, &["usher"]).await["created"], true);
    it.store(&constraint("team", &format!("{{{FOR_MAPS}, parameters: {{more: 1}}}}"))).await;
    until_observed(&it, &team, &["usher"]).await;
    it.plane.kubectl.run("-n shop-old delete configmap old").await.succeeds();
    it.until_field(&team, "/status/totalViolations", 0).await;
    traffic.check("the take-over", |_| false).await;

    let _gatekeeper = Gatekeeper::install(&it).await;
    until_refused(&it.plane, &banned, "ValidatingAdmissionPolicy 'gatekeeper-ban'").await;
    until_denied_by(&it, "validation.gatekeeper.sh").await;
    let _usher = it.upgrade(usher, "").await;
    wait::until("usher to let go", async || {
        !rules(&it).await.iter().any(|line| line.contains("configmaps"))
    })
    .await;
    until_denied_by(&it, "validation.gatekeeper.sh").await;
    traffic.check("the way back", |_| false).await;
    assert_eq!(stored(&it).await, before);
}
