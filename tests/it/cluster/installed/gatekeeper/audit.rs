//! The audit, and the inventory that it and the webhook read.

use serde_json::{Value, json};

use super::{CONSTRAINTS, ENABLED, FOR_MAPS, map, requiring_label};
use crate::cli::Scratch;
use crate::cluster::installed::installed;
use crate::cluster::{until_admitted, until_refused};
use crate::gatekeeper::{constraint, in_rego};
use crate::support::cluster::list;
use crate::support::kyverno::{config_map, yaml};
use crate::support::wait;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_status_of_a_constraint_follows_objects_and_namespaces() {
    let Some(it) = installed(ENABLED).await else { return };
    let (_usher, kubectl) = (it.replica().await, &it.plane.kubectl);
    it.plane.create_namespace("shop").await;
    it.store(&list((0..22).map(|number| map(&format!("m{number:02}"))).collect())).await;
    it.store(&requiring_label()).await;
    it.store(&constraint("all", &format!("{{{FOR_MAPS}, enforcementAction: dryrun}}"))).await;
    let selecting = "{match: {kinds: [{kinds: [ConfigMap, Secret]}], namespaceSelector: {matchLabels: {audited: 'yes'}}},
        enforcementAction: scoped, scopedEnforcementActions: [{action: warn, enforcementPoints: [{name: audit.gatekeeper.sh}]}]}";
    it.store(&constraint("selecting", selecting)).await;
    let until_total = async |name: &str, total: usize| {
        let path = format!("{CONSTRAINTS}/{name}");
        it.until_field(&path, "/status/totalViolations", total).await;
        it.get(&path).await["status"].clone()
    };
    let status = until_total("all", 22).await;
    assert!(
        status["auditTimestamp"].is_string()
            && status["violations"].as_array().unwrap().len() == 20
    );
    let last = "{group: '', version: v1, kind: ConfigMap, namespace: shop, name: m19, message: a team is required, enforcementAction: dryrun}";
    assert_eq!(status["violations"][0], yaml(last));
    let status = until_total("selecting", 0).await;
    assert_eq!(
        (status.get("violations"), &status["unauditedResources"]),
        (None, &json!(["secrets"]))
    );

    kubectl.run("-n shop delete configmap m00").await.succeeds();
    kubectl.run("-n shop label configmap m01 m02 team=a").await.succeeds();
    assert_eq!(until_total("all", 19).await["violations"][18]["name"], "m03");
    kubectl.run("label namespace shop audited=yes").await.succeeds();
    let violation = &until_total("selecting", 19).await["violations"][0];
    assert_eq!(
        (&violation["enforcementAction"], &violation["enforcementActions"]),
        (&json!("scoped"), &json!(["warn"]))
    );
    wait::until("a report", async || {
        let reports = it.items("/apis/wgpolicyk8s.io/v1alpha2/namespaces/shop/policyreports").await;
        reports
            .iter()
            .any(|it| it["results"][0]["source"] == "gatekeeper" && it["summary"]["fail"] == 2)
    })
    .await;

    let scan = |more: &str| {
        let draft = constraint("draft", &format!("{{{FOR_MAPS}, parameters: {{label: owner}}}}"));
        Scratch::new()
            .file("c.json", draft.to_string())
            .run(&format!("scan --kubeconfig {} {more}", kubectl.kubeconfig.display()))
    };
    assert_eq!(
        scan("--compare-audit").stdout,
        "0 disagreements on 2 constraints, of which usher finds 38 violations\n"
    );
    assert_eq!(scan("c.json").stdout.matches("a owner is required").count(), 21);
    let preferring = scan("--compare-audit --dialect kyverno");
    assert!(
        preferring.code == 2 && preferring.stderr.contains("no constraint to compare with"),
        "{preferring:?}"
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_uniqueness_check_reads_only_the_objects_with_the_same_value() {
    let Some(it) = installed(ENABLED).await else { return };
    let usher = it.run(it.pod().args(["--decision-log", "decisions"])).await;
    let (plane, kubectl) = (&it.plane, &it.plane.kubectl);
    plane.create_namespace("shop").await;
    let hosting = |name: &str, host: &str| config_map("shop", name, json!({"host": host}));
    it.store(&list(["a", "b", "c"].map(|name| hosting(name, name)).to_vec())).await;
    let template = in_rego(
        r#"violation[{"msg": sprintf("%v has that host", [name])}] {
            other := data.inventory.namespace[_][_][_][name]
            name != input.review.name
            other.data.host == input.review.object.data.host
        }"#,
    );
    let unique = constraint("unique", &format!("{{{FOR_MAPS}}}"));
    it.store(&template).await;
    it.store(&unique).await;
    let syncing = |kinds: &str| {
        yaml(&format!(
            "{{apiVersion: syncset.gatekeeper.sh/v1alpha1, kind: SyncSet, metadata: {{name: s}}, spec: {{gvks: {kinds}}}}}"
        ))
    };
    let sync_set = syncing(
        "[{version: v1, kind: ConfigMap}, {group: extensions, version: v1beta1, kind: Ingress}]",
    );
    wait::until("a warning", async || {
        kubectl
            .dry_run(&constraint("other", "{}"))
            .await
            .stderr
            .contains("no Config or SyncSet syncs any kind")
    })
    .await;
    it.store(&sync_set).await;
    until_refused(plane, &hosting("new", "a"), "[unique] a has that host").await;

    let last_decision = || {
        let log = std::fs::read_to_string(usher.dir().join("decisions")).unwrap();
        log.lines().rfind(|line| line.contains("a has that host")).unwrap_or_default().to_owned()
    };
    wait::until_ok("the index", async || {
        kubectl.dry_run(&hosting("new", "a")).await.fails_with("a has that host");
        let decision: Value = serde_json::from_str(&last_decision()).unwrap_or_default();
        let read = decision["lookups"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it["value"].as_array());
        if read.map(Vec::len).sum::<usize>() == 1 { Ok(()) } else { Err(decision.to_string()) }
    })
    .await;
    let mut warning = unique.clone();
    warning["spec"]["enforcementAction"] = "warn".into();
    let scratch = Scratch::new()
        .file("p.json", json!([template, warning, sync_set]).to_string())
        .file("log", last_decision());
    let replayed = scratch.run("replay --policies p.json log");
    assert!(replayed.stdout.contains("1 newly allowed"), "{replayed:?}");

    // The index and the audit follow a change.
    it.store(&hosting("a", "moved")).await;
    until_admitted(plane, &hosting("new", "a")).await;
    until_refused(plane, &hosting("new", "moved"), "a has that host").await;
    it.store(&warning).await;
    let path = format!("{CONSTRAINTS}/unique");
    it.until_field(&path, "/status/totalViolations", 0).await;
    it.store(&hosting("twin", "b")).await;
    it.until_field(&path, "/status/totalViolations", 2).await;

    // A kind that usher may not read is never taken for empty.
    it.store(&syncing("[{version: v1, kind: Secret}]")).await;
    wait::until_ok("the failure", async || {
        let said = kubectl.dry_run(&hosting("new", "x")).await.stderr;
        if said.contains("data.inventory lacks v1 Secret") && said.contains("forbidden") {
            Ok(())
        } else {
            Err(said)
        }
    })
    .await;
}
