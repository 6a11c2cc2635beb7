//! From Kyverno's own four controllers to usher alone, with each kind of policy. `make test-takeover` runs it.

use std::process::Command;

use hyper::Method;
use serde_json::{Value, json};

use crate::cluster::installed::CONFIG_MAPS;
use crate::support::api::{collection, path};
use crate::support::cluster::manifests;
use crate::support::control_plane::ControlPlane;
use crate::support::installation::{Installation, leader};
use crate::support::kyverno::{config_map, yaml};
use crate::support::process::{Process, free_address};
use crate::support::tool::variable;
use crate::support::traffic::Traffic;
use crate::support::wait;

const GENERATING: [&str; 3] = ["cpol", "gpol", "ngpol"];
const BASE: &str = "--set dialects.kyverno.exceptionNamespaces={exceptions},preview.enabled=false";
const DELETING: &str =
    r#"--set-json cleanup.delete=[{"apiGroups":[""],"resources":["configmaps"]}]"#;

/// Starts one of Kyverno's programs as the administrator. One with a `secret` serves a webhook.
fn controller(plane: &ControlPlane, name: &str, secret: Option<&str>) -> Process {
    let folder = variable("KYVERNO_CONTROLLERS").expect("KYVERNO_CONTROLLERS is not set");
    let mut command = Command::new(format!("{folder}/{name}"));
    for key in ["NAMESPACE", "SERVICEACCOUNT_NAME", "DEPLOYMENT", "POD_NAME", "SVC", "ROLE_NAME"] {
        command.env(format!("KYVERNO_{key}"), "kyverno");
    }
    command.envs([("INIT_CONFIG", "kyverno"), ("METRICS_CONFIG", "metrics"), ("NO_PROXY", "*")]);
    command.arg("--kubeconfig").arg(&plane.kubectl.kubeconfig).args(["--disableMetrics", "-v=1"]);
    command.args(["--metricsHost=127.0.0.1", &format!("--metricsPort={}", free_address().port())]);
    if name != "cleanup-controller" {
        command.args(["--enablePolicyException", "--exceptionNamespace=exceptions"]);
        command.arg("--enableReporting=validate");
    }
    if name == "kyverno" || name == "background-controller" {
        command.arg("--controllerRuntimeMetricsAddress=0");
    }
    if let Some(secret) = secret {
        let address = free_address();
        let server = if name == "kyverno" { "webhook" } else { "cleanup" };
        command.args([
            format!("--serverIP={address}"),
            format!("--{server}ServerPort={}", address.port()),
            format!("--{server}ServerHost=127.0.0.1"),
            format!("--caSecretName={secret}-ca"),
            format!("--tlsSecretName={secret}-pair"),
        ]);
    }
    Process::spawn(name, &mut command)
}

async fn until_admission(
    it: &Installation,
    object: &Value,
    is_right: impl Fn(&Result<Value, String>) -> bool,
) {
    let dry_run = format!("{}?dryRun=All", collection(object));
    wait::until_ok(&path(object), async || {
        let answer = it.call(Method::POST, &dry_run, object).await;
        if is_right(&answer) { Ok(()) } else { Err(format!("{answer:?}")) }
    })
    .await;
}

fn map(name: &str) -> Value {
    config_map("shop", name, json!({}))
}

/// Each policy does its work, and the denials come from a webhook of `engine`.
async fn check_every_kind(it: &Installation, engine: &str) {
    for name in ["cpol", "pol", "vpol", "nvpol", "ivpol", "nivpol"] {
        let object = map(&format!("denied-{name}"));
        let webhook = format!(".{engine}.svc");
        let is_denial = |said: &String| {
            said.contains(&webhook) && said.contains("refused") && said.contains(name)
        };
        until_admission(it, &object, |answer| answer.as_ref().is_err_and(is_denial)).await;
    }
    for name in ["denied-cpol-excepted", "denied-vpol-excepted"] {
        until_admission(it, &map(name), Result::is_ok).await;
    }
    let labels = json!({"cpol": "set", "mpol": "set", "nmpol": "set"});
    until_admission(it, &map("mutated"), |answer| {
        answer.as_ref().is_ok_and(|it| it["metadata"]["labels"] == labels)
    })
    .await;

    it.create(&yaml(&format!(
        "{{apiVersion: v1, kind: ServiceAccount, metadata: {{namespace: shop, name: {engine}}}}}"
    )))
    .await;
    for name in GENERATING {
        it.until_field(&path(&map(&format!("{name}-{engine}"))), "/data/is", "generated").await;
    }

    let mut old =
        ["dpol", "ndpol", "ccleanpol", "cleanpol", "ttl"].map(|name| map(&format!("old-{name}")));
    old[4]["metadata"]["labels"] = json!({"cleanup.kyverno.io/ttl": "1s"});
    for object in &old {
        it.create(object).await;
    }
    for object in &old {
        it.until_gone(&path(object)).await;
    }
    let reported = it.create(&map(&format!("reported-{engine}"))).await;
    let uid = reported["metadata"]["uid"].as_str().unwrap();
    let report = format!("/apis/wgpolicyk8s.io/v1alpha2/namespaces/shop/policyreports/{uid}");
    wait::until("the report", async || it.get(&report).await["summary"]["pass"].as_u64() > Some(0))
        .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Kyverno's programs"]
async fn every_kind_of_policy_works_before_and_after() {
    let plane = ControlPlane::start().await.unwrap();
    let definitions = variable("KYVERNO_CRDS").expect("KYVERNO_CRDS is not set");
    plane.kubectl.run(&format!("create --recursive -f {definitions}")).await.succeeds();
    for name in ["kyverno", "exceptions", "shop", "traffic"] {
        plane.create_namespace(name).await;
    }
    plane
        .kubectl
        .run("create clusterrole kyverno:webhook --verb=get --resource=pods")
        .await
        .succeeds();
    let established = "wait --for=condition=Established crds --all";
    wait::until_ok("Kyverno's kinds", async || plane.kubectl.run(established).await.into_result())
        .await;
    let stage = |values: &str| format!("{BASE},{values}");
    // No replica runs yet.
    let mut it = plane.install(&stage(&format!("takeover.shadow=true {DELETING}"))).await;
    it.grant("configmaps,serviceaccounts").await;

    it.create(&config_map("kyverno", "kyverno", json!({"updateRequestThreshold": "1000"}))).await;
    let admission = controller(&it.plane, "kyverno", Some("admission"));
    let cleanup = controller(&it.plane, "cleanup-controller", Some("cleanup"));
    let [background, reports] = ["background-controller", "reports-controller"]
        .map(|name| controller(&it.plane, name, None));
    let documents = manifests("tests/fixtures/every-kind.yaml");
    for document in &documents {
        wait::until_ok("the policy", async || {
            it.call(Method::POST, &location(document), document).await
        })
        .await;
    }
    check_every_kind(&it, "kyverno").await;
    let traffic = Traffic::start(&it.plane, "traffic", CONFIG_MAPS).await;
    let mut generated = Vec::new();
    for name in GENERATING {
        generated.push(it.get(&path(&map(&format!("{name}-kyverno")))).await);
    }

    let usher = it.replica().await;
    leader(std::slice::from_ref(&usher)).await;
    usher.process.wait_for_line(&["would deny", "a team is required"]).await;
    traffic.check("shadow", |_| false).await;
    let usher = it
        .upgrade(
            usher,
            &stage("takeover.mutation=false,takeover.generation=false,reports.enabled=false"),
        )
        .await;
    traffic.check("validation", |_| false).await;

    drop((reports, background, cleanup));
    let kubectl = &it.plane.kubectl;
    let of_cleanup = "kyverno-cleanup-validating-webhook-cfg kyverno-ttl-validating-webhook-cfg";
    kubectl.run(&format!("delete validatingwebhookconfiguration {of_cleanup}")).await.succeeds();
    let usher = it.upgrade(usher, &stage(&format!("takeover.mutation=standby {DELETING}"))).await;
    traffic.check("all but mutation", |_| false).await;

    // As the administrator it would register again, so it stops at the same time.
    let kubectl = &it.plane.kubectl;
    admission.signal("STOP");
    let of_kyverno = "-l webhook.kyverno.io/managed-by=kyverno";
    kubectl
        .run(&format!(
            "delete mutatingwebhookconfiguration,validatingwebhookconfiguration {of_kyverno}"
        ))
        .await
        .succeeds();
    drop(admission);
    let _usher = it.upgrade(usher, &stage(&format!("takeover.mutation=true {DELETING}"))).await;
    traffic.check("usher alone", |failure| failure.message.contains("kyverno.svc")).await;
    check_every_kind(&it, "usher").await;
    for object in &generated {
        it.patch(&path(object), json!({"data": {"is": "edited"}})).await;
        let restored = it.until_field(&path(object), "/data/is", "generated").await;
        assert_eq!(restored["metadata"]["uid"], object["metadata"]["uid"]);
    }
    it.delete("/api/v1/namespaces/shop/serviceaccounts/kyverno").await;
    for object in &generated {
        it.until_gone(&path(object)).await;
    }
    traffic.check("settled", |_| false).await;
}

fn location(document: &Value) -> String {
    collection(document).replace("entrys", "entries")
}
