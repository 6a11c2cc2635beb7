//! What is found out, and what is left alone, while Kyverno still does the work.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{Release, asserting};
use crate::cluster::installed::requiring_team;
use crate::support::api::path;
use crate::support::cluster::list;
use crate::support::control_plane::ControlPlane;
use crate::support::kyverno::{config_map, pod, yaml};
use crate::support::wait;

const STORED: &str = r#"
- {apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: looking}, spec: {background: false, rules: [
    {name: count, match: {resources: {kinds: [Service]}}, validate: {deny: {}}, context: [
      {name: a, apiCall: {urlPath: '/api/v1/namespaces/{{request.namespace}}/secrets'}},
      {name: b, apiCall: {urlPath: /api/v1/namespaces/shop}},
      {name: c, apiCall: {service: {url: 'http://127.0.0.1:1/'}}}]},
    {name: make, match: {resources: {kinds: [Namespace]}},
     generate: {apiVersion: v1, kind: LimitRange, namespace: shop, name: a, data: {spec: {}}}},
    {name: granted, match: {resources: {kinds: [Namespace], names: [none]}},
     generate: {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, namespace: shop, name: a, data: {spec: {}}}}]}}
- {apiVersion: policies.kyverno.io/v1, kind: ValidatingPolicy, metadata: {name: cel}, spec: {
    matchConstraints: {resourceRules: [{apiGroups: [scheduling.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [priorityclasses]}]},
    validations: [{expression: 'resource.Get("v1", "secrets", "shop", "a") != null'}]}}
- {apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {namespace: shop, name: e}, spec: {
    exceptions: [{policyName: looking, ruleNames: [count]}], match: {any: [{resources: {kinds: [Service]}}]}}}
- {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: vpol-old,
    labels: {app.kubernetes.io/managed-by: kyverno},
    ownerReferences: [{apiVersion: policies.kyverno.io/v1, kind: ValidatingPolicy, name: old, uid: '1'}]}, spec: {
    matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]}]},
    validations: [{expression: 'false'}]}}"#;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_check_names_all_that_stands_in_the_way_and_chosen_policies_are_left_alone() {
    let Some(plane) = ControlPlane::start().await else { return };
    let release = Release::install(&plane).await;
    plane.create_namespace("shop").await;
    let mut stored = yaml(STORED).as_array().unwrap().clone();
    stored.push(asserting());
    plane.kubectl.apply(&list(stored)).await.succeeds();
    let it = plane.install("--set takeover.leavePolicies=engine=kyverno").await;
    let kubectl = &it.plane.kubectl;
    let can_i = "auth can-i create networkpolicies --as system:serviceaccount:usher:usher";
    wait::until_ok("Kyverno's role", async || kubectl.run(can_i).await.into_result()).await;

    let checked = release.usher(&it.plane, "check");
    let expected = [
        "error: ClusterPolicy looking: spec.rules[1].generate: usher may not create limitranges in the namespace shop",
        "error: ClusterPolicy looking: spec.rules[0].context[0].apiCall: usher may not list secrets",
        "warning: ClusterPolicy looking: spec.rules[0].context[2].apiCall: the call fails, unless --allow-service names it",
        "error: ClusterPolicy old: spec.rules[0].validate.assert: usher does not support validate.assert",
        "error: PolicyException shop/e: metadata.namespace: it excuses nothing, unless --exception-namespace names its namespace",
        "error: ValidatingPolicy cel: spec.validations[0].expression: usher may not get secrets in the namespace shop",
        "warning: ValidatingPolicy cel: usher may not get, list priorityclasses.scheduling.k8s.io",
        "error: ValidatingAdmissionPolicy vpol-old: Kyverno has generated it from ValidatingPolicy old, and it would still deny when Kyverno is gone",
        "0 of 4 policies will run",
    ];
    assert_eq!(
        (checked.code, Vec::from_iter(checked.stdout.lines())),
        (1, expected.into()),
        "{}",
        checked.stderr
    );
    it.grant("secrets,limitranges,priorityclasses").await;
    kubectl.run("delete validatingadmissionpolicy vpol-old").await.succeeds();
    let checked = release
        .usher(&it.plane, "check --leave-policies engine=kyverno --exception-namespace shop");
    assert_eq!(
        (checked.code, checked.stdout.lines().last()),
        (0, Some("3 of 3 policies will run"))
    );

    // A policy that is left is not enforced, not refused, and gets no status.
    let _usher = it.replica().await;
    let (mut team, map) =
        (requiring_team("team", &["ConfigMap"]), config_map("shop", "a", json!({})));
    it.enforce(&team).await;
    kubectl.dry_run(&pod("shop", "a")).await.succeeds();
    let mut old = asserting();
    old["spec"]["background"] = false.into();
    kubectl.apply(&old).await.succeeds();
    assert_eq!(it.get(&path(&old)).await["status"], Value::Null);
    kubectl
        .run("label clusterpolicy old engine-")
        .await
        .fails_with("usher does not support validate.assert");

    // Kyverno's exclusions are in the registration, so that they hold during an outage.
    let selectors = &it.configuration("validating").await["webhooks"][0]["namespaceSelector"];
    assert_eq!(selectors["matchExpressions"][1]["values"], json!(["kyverno"]));
    kubectl.dry_run(&config_map("kyverno", "a", json!({}))).await.succeeds();
    kubectl.dry_run(&map).await.fails_with("a team is required");
    team["metadata"]["labels"] = json!({"engine": "kyverno"});
    kubectl.apply(&team).await.succeeds();
    crate::cluster::until_admitted(&it.plane, &map).await;

    // One that the API server refuses holds up no rule.
    let refused = json!({"objectSelector": {"matchLabels": {"no key": "x"}}}).to_string();
    it.patch(
        "/api/v1/namespaces/kyverno/configmaps/kyverno",
        json!({"data": {"webhooks": refused}}),
    )
    .await;
    it.enforce(&requiring_team("later", &["Secret"])).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_scan_lists_each_disagreement_with_the_reports_of_the_cluster() {
    let Some(plane) = ControlPlane::start().await else { return };
    let (release, kubectl) = (Release::install(&plane).await, &plane.kubectl);
    plane.create_namespace("shop").await;
    let mut team = requiring_team("team", &["ConfigMap"]);
    team["spec"]["background"] = true.into();
    kubectl.apply(&team).await.succeeds();
    let compare =
        |more: &str| release.usher(&plane, &format!("scan --compare-reports -n shop{more}"));
    assert!(compare("").stderr.contains("the cluster has no PolicyReport to compare with"));

    for (name, is_good, reported) in [
        ("agreed", false, "fail"),
        ("fine", true, "pass"),
        ("laxer", true, "fail"),
        ("new", true, ""),
        ("stricter", false, "pass"),
        ("unseen", false, ""),
    ] {
        let mut map = config_map("shop", name, json!({}));
        map["metadata"]["labels"] = json!({"team": is_good.then_some("a")});
        map["metadata"]["labels"].as_object_mut().unwrap().retain(|_, it| !it.is_null());
        let uid = kubectl.submit("create -o json", &map).await.json()["metadata"]["uid"].take();
        let results = [("team", "rule", reported), ("gone", "rule", "fail")];
        let report = json!({
            "apiVersion": "wgpolicyk8s.io/v1alpha2", "kind": "PolicyReport",
            "metadata": {"namespace": "shop", "name": uid},
            "scope": {"apiVersion": "v1", "kind": "ConfigMap", "namespace": "shop", "name": name, "uid": uid},
            "results": results.map(|(policy, rule, result)| json!({"policy": policy, "rule": rule, "result": result, "message": "theirs"})),
        });
        if !reported.is_empty() {
            kubectl.submit("create", &report).await.succeeds();
        }
    }
    let compared = compare(" -o json");
    let found = compared.json()["comparison"].take();
    let rows = found["disagreements"].as_array().unwrap().iter();
    let rows: Vec<_> =
        rows.map(|it| json!([it["resource"]["name"], it["usher"], it["report"]])).collect();
    assert_eq!(
        json!(rows),
        json!([
            ["laxer", "pass", "fail"],
            ["stricter", "fail", "pass"],
            ["unseen", "fail", "none"]
        ])
    );
    assert_eq!((compared.code, &found["disagreements"][0]["message"]), (1, &json!("theirs")));
    kubectl.run("delete configmaps laxer stricter unseen -n shop").await.succeeds();
    let compared = compare("");
    let summary = "0 disagreements and 2 agreements on 2 objects; 1 more pass and have no report\n";
    assert_eq!((compared.code, &*compared.stdout), (0, summary));

    // The name of a rule is not taken for that of a generated one, and no kind is passed over.
    team["spec"]["rules"][0]["name"] = "cronjob-rule".into();
    kubectl.apply(&team).await.succeeds();
    let report = json!({
        "apiVersion": "wgpolicyk8s.io/v1alpha2", "kind": "PolicyReport",
        "metadata": {"namespace": "shop", "name": "other"},
        "scope": {"apiVersion": "v1", "kind": "Service", "namespace": "shop", "name": "web", "uid": "1"},
        "results": [{"policy": "team", "rule": "cronjob-rule", "result": "fail"}],
    });
    kubectl.submit("create", &report).await.succeeds();
    let last = compare(" -o json").json()["comparison"]["disagreements"][2].take();
    assert_eq!(
        json!([last["resource"]["kind"], last["usher"], last["report"]]),
        json!(["Service", "none", "fail"])
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_handover_finds_the_release_wherever_it_is_kept_or_fails() {
    let Some(plane) = ControlPlane::start().await else { return };
    let (release, kubectl) = (Release::install(&plane).await, &plane.kubectl);
    let listed = kubectl.run("get secrets -n kyverno -l owner=helm -o json").await.json();
    let secret = &listed["items"][0];
    kubectl.run("delete secrets -n kyverno -l owner=helm").await.succeeds();
    let failed = release.usher(&plane, "handover --apply");
    assert_eq!(failed.code, 2);
    assert!(
        failed.stderr.contains("no Secret or ConfigMap holds the Helm release kyverno/kyverno")
    );
    assert!(!failed.stdout.contains("will outlive"), "{failed:?}");

    let packed = STANDARD.decode(secret["data"]["release"].as_str().unwrap()).unwrap();
    let mut moved =
        config_map("default", "moved", json!({"release": String::from_utf8(packed).unwrap()}));
    moved["metadata"]["labels"] = secret["metadata"]["labels"].clone();
    kubectl.submit("create", &moved).await.succeeds();
    assert!(
        release.usher(&plane, "handover --apply").stdout.contains("remove from the Helm release")
    );
    assert!(release.usher(&plane, "handover").stdout.starts_with("0 changes to make"));
}
