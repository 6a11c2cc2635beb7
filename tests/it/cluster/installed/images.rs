//! Images and signed manifests through a real API server, and in reports and scans.

use serde_json::{Value, json};

use super::reports::until_reports;
use crate::cli::Scratch;
use crate::cluster::{until_admitted, until_refused};
use crate::images::credentials::{login, private_registry, pull_secret};
use crate::images::manifests::{demanding, signed};
use crate::support::cluster::list;
use crate::support::control_plane::ControlPlane;
use crate::support::images::cases::{by_key, signed_by_a, signed_by_a_in_cel, verifying};
use crate::support::images::{World, pod_of};
use crate::support::kyverno::yaml;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn images_are_verified_at_admission_and_in_scans() {
    let options =
        "--set images.allowRegistries={127.0.0.1},images.readSecrets={shop/own,usher/key}";
    let Some(plane) = ControlPlane::start().await else { return };
    plane.create_namespace("shop").await;
    let it = plane.install(options).await;
    let (plane, kubectl) = (&it.plane, &it.plane.kubectl);
    let world = World::start().await;
    let private = private_registry(&world).await;
    let host = &private.address.to_string();
    let named = |name: &str, image: &str| {
        let mut pod = pod_of(&[image]);
        pod["metadata"]["name"] = name.into();
        pod
    };
    let good = named("good", &world.tagged("by-a"));
    let bad = named("bad", &world.image("unsigned").await);
    let key = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "usher", "name": "key"},
        "stringData": {"cosign.pub": "$KEY_A"},
    });
    let secrets = ["own", "unreadable"].map(|name| pull_secret("shop", name, host, &login()));
    kubectl
        .apply(&list([&secrets[..], &[world.fill(&key), bad.clone()]].concat()))
        .await
        .succeeds();
    let _usher = it.replica().await;

    let keys =
        json!({"secret": {"namespace": "usher", "name": "key"}, "rekor": {"ignoreTlog": true}});
    let mut from_secret =
        verifying("signed", &json!({"attestors": [{"entries": [{"keys": keys}]}]}));
    from_secret["spec"]["background"] = true.into();
    let pinned = format!("{}@{}", world.tagged("by-a"), world.digest("by-a"));
    for policy in [from_secret.clone(), world.fill(&signed_by_a_in_cel())] {
        it.enforce(&policy).await;
        kubectl
            .dry_run(&named("new", &world.tagged("unsigned")))
            .await
            .fails_with("no signatures found");
        let stored = kubectl.submit("create -o json", &good).await.json();
        assert_eq!(stored["spec"]["containers"][0]["image"], pinned);
        kubectl.run("label pod good -n shop a=b").await.succeeds();
        until_reports(&it, &["bad: signed=fail", "good: signed=pass"]).await;

        let containers = json!({"spec": {"ephemeralContainers": [{"name": "debug", "image": world.tagged("unsigned")}]}});
        let path = "/api/v1/namespaces/shop/pods/good/ephemeralcontainers";
        let debugged = it.call(hyper::Method::PATCH, path, &containers).await;
        assert!(
            debugged.as_ref().is_err_and(|denial| denial.contains("/unsigned"))
                || policy != from_secret,
            "{debugged:?}"
        );
        kubectl.submit("delete", &list(vec![policy, good.clone()])).await.succeeds();
        until_admitted(plane, &named("new", &world.tagged("unsigned"))).await;
    }

    it.enforce(&world.fill(&signed_by_a())).await;
    let mut pulling = named("private", &format!("{host}/by-a:v1"));
    pulling["spec"]["imagePullSecrets"] = json!([{"name": "unreadable"}]);
    until_refused(plane, &pulling, "the Secret shop/unreadable may not be read by usher").await;
    pulling["spec"]["imagePullSecrets"] = json!([{"name": "own"}]);
    kubectl.apply(&pulling).await.succeeds();

    kubectl.submit("delete", &world.fill(&signed_by_a())).await.succeeds();
    let mut unreadable =
        verifying("unreadable", &json!({"attestors": by_key("k8s://shop/unreadable")}));
    unreadable["spec"]["rules"][0]["verifyImages"][0]["imageRegistryCredentials"] =
        json!({"secrets": ["shop/own", "pull"]});
    let scratch = Scratch::new()
        .file("policy.yaml", from_secret.to_string())
        .file("unreadable.yaml", unreadable.to_string());
    let run = |line: &str| {
        let line = format!("{line} --kubeconfig {}", kubectl.kubeconfig.display());
        tokio::task::block_in_place(|| scratch.run(&line))
    };
    let results = |flags: &str| {
        let report = run(&format!("scan policy.yaml --namespace shop -o json {flags}")).json();
        let of_one = |it: &Value| {
            Vec::from_iter(
                it["results"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|result| format!("{} {}", it["name"], result["result"])),
            )
        };
        Vec::from_iter(report["resources"].as_array().unwrap().iter().flat_map(of_one))
            .join(", ")
            .replace('"', "")
    };
    assert_eq!(results(""), "bad error, private error");
    assert_eq!(results("--registry --allow-registry 127.0.0.1"), "bad fail");
    let checked = run("check policy.yaml");
    assert_eq!(checked.code, 0, "{checked:?}");
    let said = run("check unreadable.yaml").stdout;
    let lacking = Vec::from_iter(
        said.lines()
            .filter_map(|line| Some(line.split_once("usher may not get secrets named ")?.1)),
    );
    assert_eq!(
        lacking,
        ["unreadable in the namespace shop", "pull in the namespace kyverno"],
        "{said}"
    );

    // The API server adds defaults to a signed manifest, which a dry run shows to be harmless.
    let manifest = yaml(
        "{apiVersion: v1, kind: LimitRange, metadata: {namespace: shop, name: a}, spec: {limits: [{type: Container, max: {cpu: '1'}}]}}",
    );
    let object = signed(&world, manifest.clone(), manifest.to_string().as_bytes(), &["a"]);
    let fields =
        json!({"attestors": by_key("$KEY_A"), "dryRun": {"enable": true, "namespace": "usher"}});
    it.enforce(&world.fill(&demanding("LimitRange", fields))).await;
    kubectl.submit("create", &object).await.fails_with("diff found");
    it.grant("limitranges").await;
    crate::support::wait::until_ok("the dry run", async || {
        kubectl.submit("create", &object).await.into_result()
    })
    .await;
}
