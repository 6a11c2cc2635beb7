//! Background scans, and the reports, violations, Events and statistics that findings lead to.

use serde_json::{Value, json};

use super::{installed, requiring_team, stamping};
use crate::cluster::{ACCOUNT_REQUIRED, bare_repo, requiring_account};
use crate::support::cluster::{FLEET_CRDS, list};
use crate::support::installation::{Installation, leader};
use crate::support::kyverno::{cluster_policy, config_map, pod, yaml};
use crate::support::review::Review;
use crate::support::usher::Usher;
use crate::support::wait;

const REPORTS: &str = "/apis/wgpolicyk8s.io/v1alpha2/namespaces/shop/policyreports";
const VIOLATIONS: &str = "/apis/kyverno.io/v1/namespaces/shop/policyviolations";
const WRITES: &str = "usher_report_writes_total";

const NATIVE: &str = "
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata: {name: native}
  spec:
    matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}]}
    validations: [{expression: 'has(object.metadata.labels)'}]
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata: {name: everywhere}
  spec: {policyName: native, validationActions: [Audit]}";

fn auditing(mut policy: Value, background: bool) -> Value {
    policy["spec"]["validationFailureAction"] = "Audit".into();
    policy["spec"]["background"] = background.into();
    policy
}

async fn items(installation: &Installation, path: &str) -> Vec<Value> {
    installation.get(path).await["items"].as_array().cloned().unwrap_or_default()
}

/// Waits until the reports in `shop` are these, each as `object: policy=result ...`.
pub(super) async fn until_reports(installation: &Installation, expected: &[&str]) {
    wait::until_ok("the reports", async || {
        let line = |report: &Value| {
            let results = report["results"].as_array().into_iter().flatten();
            let results = results.map(|it| format!(" {}={}", it["policy"], it["result"]));
            format!("{}:{}", report["scope"]["name"], results.collect::<String>()).replace('"', "")
        };
        let mut found = Vec::from_iter(items(installation, REPORTS).await.iter().map(line));
        found.sort();
        if found == expected { Ok(()) } else { Err(format!("{found:#?}")) }
    })
    .await;
}

async fn until_event(installation: &Installation, kind: &str, text: &str) -> Value {
    wait::until_ok(text, async || {
        let events = items(installation, "/api/v1/events").await;
        let is_it = |it: &&Value| {
            it["involvedObject"]["kind"] == kind && it["message"].as_str().unwrap().contains(text)
        };
        events.iter().find(is_it).cloned().ok_or_else(|| format!("{events:#?}"))
    })
    .await
}

async fn until_scans(usher: &Usher, more: u64) {
    let scans = async || usher.metrics().await.count("usher_scans_total", &[]);
    let before = scans().await;
    wait::until("scans", async || scans().await >= before + more).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_scan_reports_on_every_dialect_and_writes_only_what_changes() {
    let options = "--set reports.forms={reports,violations,events},reports.scanInterval=1s";
    let Some(installation) = installed(options).await else { return };
    let (plane, kubectl) = (&installation.plane, &installation.plane.kubectl);
    plane.install_crds(FLEET_CRDS).await;
    plane.create_namespace("shop").await;
    let mut uids = Vec::new();
    for name in ["a", "kyvernos", "theirs"] {
        let stored = kubectl.submit("create -o json", &config_map("shop", name, json!({}))).await;
        uids.push(stored.json()["metadata"]["uid"].clone());
    }
    let others =
        [bare_repo("shop"), requiring_account("shop"), config_map("usher", "own", json!({}))];
    kubectl.apply(&list(others.into())).await.succeeds();
    kubectl.apply(&list(yaml(NATIVE).as_array().unwrap().clone())).await.succeeds();
    let usher = installation.replica().await;
    until_reports(&installation, &["app: shop/require=fail"]).await;
    let event = until_event(&installation, "GitRepo", ACCOUNT_REQUIRED).await;
    assert_eq!([&event["type"], &event["reason"]], ["Warning", "PolicyViolation"]);

    for (uid, name, manager) in [(&uids[1], "kyvernos", "kyverno"), (&uids[2], "theirs", "other")] {
        let mut report = yaml("{apiVersion: wgpolicyk8s.io/v1alpha2, kind: PolicyReport}");
        let labels = json!({"app.kubernetes.io/managed-by": manager});
        report["metadata"] = json!({"namespace": "shop", "name": uid, "labels": labels});
        report["scope"] = json!({"name": name, "uid": uid});
        installation.store(&report).await;
    }
    let team = auditing(requiring_team("team", &["ConfigMap"]), true);
    installation.enforce(&team).await;
    kubectl.apply(&pod("shop", "pod")).await.succeeds();
    let mut expected = vec![
        "a: team=fail",
        "app: shop/require=fail",
        "kyvernos: team=fail",
        "pod: native=fail",
        "theirs:",
    ];
    until_reports(&installation, &expected).await;
    let report = installation.get(&format!("{REPORTS}/{}", uids[0].as_str().unwrap())).await;
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": uids[0]});
    assert_eq!(report["metadata"]["ownerReferences"], json!([owner]));
    assert_eq!(report["summary"], yaml("{pass: 0, fail: 1, warn: 0, error: 0, skip: 0}"));
    assert_eq!(kubectl.run("get polr,polv -n usher -o name").await.succeeds(), "");
    until_event(&installation, "ConfigMap", "policy team/rule fail: validation error: a team")
        .await;

    until_scans(&usher, 2).await;
    let violations = items(&installation, VIOLATIONS).await;
    let violation = violations.iter().find(|it| it["spec"]["resource"]["name"] == "a").unwrap();
    let rule =
        json!({"name": "rule", "type": "Validation", "message": report["results"][0]["message"]});
    let resource = yaml("{kind: ConfigMap, namespace: shop, name: a}");
    assert_eq!(violation["spec"], json!({"policy": "team", "resource": resource, "rules": [rule]}));
    assert!(violation["status"]["lastUpdateTime"].is_string() && violations.len() == 5);

    usher.process.terminate();
    usher.process.wait_for_exit().await;
    let usher = installation.replica().await;
    until_scans(&usher, 2).await;
    assert_eq!(usher.metrics().await.count(WRITES, &[]), 0);

    // No garbage collector runs here.
    let edit = r#"--type=merge -p {"results":[]}"#;
    kubectl
        .run(&format!("patch polr {} -n shop {edit}", uids[1].as_str().unwrap()))
        .await
        .succeeds();
    kubectl.run("label configmap a -n shop team=x").await.succeeds();
    kubectl.run("delete pod pod -n shop").await.succeeds();
    expected.remove(3);
    expected[0] = "a: team=pass";
    until_reports(&installation, &expected).await;
    wait::until("fewer violations", async || items(&installation, VIOLATIONS).await.len() == 3)
        .await;

    kubectl.run("delete cpol/team policies.fleet.cattle.io/require -n shop").await.succeeds();
    until_reports(&installation, &["theirs:"]).await;
    usher.wait_for_metric("usher_reports", 0).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_replica_reports_what_was_stored_and_adds_to_the_statistics() {
    let options =
        "--set reports.maxCount=5,lookups.read[0].apiGroups={},lookups.read[0].resources={secrets}";
    let Some(installation) = installed(options).await else { return };
    let (plane, kubectl) = (&installation.plane, &installation.plane.kubectl);
    let _aggregator = plane.start_controllers("clusterrole-aggregation");
    plane.create_namespace("shop").await;
    // A kind that comes later would have the policies linked again.
    installation.plane.install_own_crds(&["kyverno.io", "policies.kyverno.io"]).await;
    let mut replicas = installation.two_replicas().await;
    for replica in &mut replicas {
        replica.webhook.ca = super::certificates::shared_ca(&installation).await;
        replica.webhook.name = "usher.usher.svc".into();
    }
    let follower = &replicas[1 - leader(&replicas).await];
    let mut team = auditing(requiring_team("team", &["ConfigMap", "Secret"]), false);
    team["spec"]["rules"][0]["validate"]["message"] = "no team for {{request.object.data}}".into();
    team["spec"]["rules"][0]["reportProperties"] = json!({"data": "is {{request.object.data}}"});
    let forbidding = yaml(
        "{match: {any: [{resources: {kinds: [ConfigMap], selector: {matchLabels: {bad: '*'}}}}]},
          validate: {deny: {}}}",
    );
    let policies = [team, cluster_policy("bad", forbidding), stamping("stamp", &["ConfigMap"])];
    for policy in &policies {
        installation.store(policy).await;
    }
    for policy in &policies {
        installation.until_ready(policy, "True").await;
    }

    let links = || Vec::from_iter(replicas.iter().map(|it| it.logs("policies in force").len()));
    let linked = links();

    let map = |name| config_map("shop", name, json!({"a": "b"}));
    let a = kubectl.submit("create -o json", &map("a")).await.json();
    until_reports(&installation, &["a: stamp=pass team=fail"]).await;
    kubectl.dry_run(&map("dry")).await.succeeds();
    kubectl.run("label configmap a -n shop team=x bad=yes").await.fails_with("denied");
    let event =
        until_event(&installation, "ClusterPolicy", "ConfigMap shop/a: [rule] fail (blocked)")
            .await;
    assert_eq!(event["action"], "Resource Blocked");
    // Each replica allows a write that is never stored.
    let mut fixed = a.clone();
    fixed["metadata"]["labels"]["team"] = "x".into();
    for replica in &replicas {
        assert!(
            installation
                .validate(replica, &Review::update(a.clone(), fixed.clone()))
                .await
                .allowed()
        );
    }
    // The follower alone is told of one that is.
    let mut unsent = map("unsent");
    unsent["metadata"]["uid"] = "0a".into();
    plane.store("configmaps/shop/unsent", &unsent).await;
    assert!(installation.validate(follower, &Review::create(unsent)).await.allowed());
    wait::until_ok("the right to read Secrets", async || {
        let account = "--as system:serviceaccount:usher:usher";
        kubectl.run(&format!("auth can-i get secrets -n shop {account}")).await.into_result()
    })
    .await;
    kubectl.run("create secret generic secret -n shop --from-literal=key=hunter2").await.succeeds();
    let expected = ["a: stamp=pass team=fail", "secret: team=fail", "unsent: team=fail"];
    until_reports(&installation, &expected).await;
    until_event(&installation, "Secret", "[redacted]").await;
    let written =
        json!([installation.get(REPORTS).await, installation.get("/api/v1/events").await]);
    assert!(!written.to_string().contains("aHVudGVyMg"), "{written}");

    let counts = "{rulesAppliedCount: 6, violationCount: 3, resourcesBlockedCount: 0}";
    let status = until_status(&installation, "team", counts).await;
    assert_eq!(status["rulecount"], yaml("{validate: 1, generate: 0, mutate: 0, verifyimages: 0}"));
    assert_eq!(
        [&status["ruleStatus"][0]["appliedCount"], &status["ruleStatus"][0]["violationCount"]],
        [3, 3]
    );
    assert!(status["averageValidationRulesExecutionTime"].as_str().unwrap().ends_with('s'));
    until_status(&installation, "bad", "{resourcesBlockedCount: 1}").await;
    let status = until_status(&installation, "stamp", "{rulesAppliedCount: 1}").await;
    assert_eq!(status["ruleStatus"][0]["mutationsCount"], 1);
    assert_eq!(links(), linked);

    kubectl.run("label configmap a -n shop team=x").await.succeeds();
    kubectl.run("delete clusterpolicy stamp").await.succeeds();
    until_reports(&installation, &["a: team=pass", expected[1], expected[2]]).await;

    for (name, stored) in [("b", 4), ("c", 5), ("d", 5)] {
        kubectl.apply(&map(name)).await.succeeds();
        for replica in &replicas {
            replica.wait_for_metric("usher_reports", stored).await;
        }
    }
    wait::until("a refusal", async || {
        let [first, second] = [replicas[0].metrics().await, replicas[1].metrics().await];
        [first, second].iter().any(|it| it.count("usher_refused_reports_total", &[]) > 0)
    })
    .await;
    assert_eq!(items(&installation, REPORTS).await.len(), 5);
}

/// Waits until the status of a ClusterPolicy has these fields.
async fn until_status(installation: &Installation, name: &str, fields: &str) -> Value {
    wait::until_ok(fields, async || {
        let policy = installation.get(&format!("/apis/kyverno.io/v1/clusterpolicies/{name}")).await;
        let (status, wanted) = (policy["status"].clone(), yaml(fields));
        let has_them = wanted.as_object().unwrap().iter().all(|(key, value)| status[key] == *value);
        if has_them { Ok(status) } else { Err(status.to_string()) }
    })
    .await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn what_the_definitions_lack_is_said_once_and_done_without() {
    let Some(installation) =
        installed(r"--set crds.wgpolicyk8s\.io=false,reports.scanInterval=1s").await
    else {
        return;
    };
    let kubectl = &installation.plane.kubectl;
    let definitions =
        crate::support::usher::command().args(["crds", "kyverno.io"]).output().unwrap();
    let definitions: Vec<Value> = serde_saphyr::from_slice_multiple(&definitions.stdout).unwrap();
    let mut pruning =
        definitions.into_iter().find(|it| it["spec"]["names"]["kind"] == "ClusterPolicy").unwrap();
    let open = "{type: object, x-kubernetes-preserve-unknown-fields: true}";
    let status =
        format!("{{type: object, properties: {{conditions: {{type: array, items: {open}}}}}}}");
    for version in pruning["spec"]["versions"].as_array_mut().unwrap() {
        let schema = format!("{{type: object, properties: {{spec: {open}, status: {status}}}}}");
        version["schema"]["openAPIV3Schema"] = yaml(&schema);
    }
    kubectl.apply(&pruning).await.succeeds();
    let usher = installation.replica().await;
    for name in ["first", "second"] {
        installation.enforce(&auditing(requiring_team(name, &["ConfigMap"]), true)).await;
    }
    kubectl.apply(&config_map("default", "a", json!({}))).await.succeeds();
    let secrets = yaml(
        "{apiVersion: policies.kyverno.io/v1, kind: ValidatingPolicy, metadata: {name: secrets}, spec: {
          validationActions: [Audit], validations: [{expression: 'true'}], matchConstraints: {resourceRules:
            [{apiGroups: [''], apiVersions: [v1], resources: [secrets], operations: [CREATE]}]}}}",
    );
    installation.enforce(&secrets).await;
    wait::until_ok("the missing permission", async || {
        let policy =
            installation.get("/apis/policies.kyverno.io/v1/validatingpolicies/secrets").await;
        let condition = policy["status"]["conditionStatus"]["conditions"][1].to_string();
        if condition.contains("list /v1, Resource=secrets") { Ok(()) } else { Err(condition) }
    })
    .await;
    until_event(&installation, "ConfigMap", "policy second/rule fail").await;
    until_scans(&usher, 3).await;
    for message in [
        "the installed definition drops fields of the status, such as statistics",
        "the cluster does not serve this kind, so none is written",
        "cannot scan a resource",
    ] {
        assert_eq!(usher.logs(message).len(), 1, "{message}: {}", usher.process.output());
    }
    assert_eq!(usher.metrics().await.count("usher_unscanned_resources", &[]), 1);
}
