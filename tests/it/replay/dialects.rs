//! Every dialect replays to no difference, and to the right one when it changes.

use super::*;
use crate::support::cluster::manifests;
use crate::support::kyverno::deployment;
use crate::support::{fleet, hnc};

#[tokio::test]
async fn fleet() {
    let policies = manifests("examples/policies/fleet.yaml");
    let repo = |url: &str| Review::create(fleet::git_repo("default", json!({"repo": url})));
    let writes = [repo("https://git.example.com/a"), repo("https://elsewhere.test/b")];
    let log = record(&policies, &[], &BARE, &writes).await;
    let report = assert_rows(&log, &policies, &[]);
    assert_eq!(report["neverMatched"], json!({"rules": [], "exceptions": []}));

    // One that sorts first gives the merged program another name.
    let wider = json!({"gitRepo": {"allowedRepoPatterns": ["https://elsewhere.*"]}});
    let wider = [policies[0].clone(), fleet::policy("default", "a", wider)];
    assert_rows(&log, &wider, &["newlyAllowed Policy default/tenant GitRepo default/app"]);
}

#[tokio::test]
async fn native_and_kyverno_cel() {
    let mut documents = manifests("examples/cel/policy.yaml");
    let rules = "matchConstraints: {resourceRules: [
        {apiGroups: [apps], apiVersions: [v1], resources: [deployments], operations: [CREATE]}]}";
    documents.push(yaml(&format!(
        r#"{{apiVersion: policies.kyverno.io/v1, kind: MutatingPolicy, metadata: {{name: team}},
        spec: {{{rules}, mutations: [{{patchType: ApplyConfiguration, applyConfiguration:
        {{expression: "Object{{metadata: Object.metadata{{labels: {{'team': 'a'}}}}}}"}}}}]}}}}"#
    )));
    documents.push(yaml(&format!(
        "{{apiVersion: policies.kyverno.io/v1, kind: ValidatingPolicy, metadata: {{name: few}},
        spec: {{{rules}, validationActions: [Audit], validations: [{{expression: object.spec.replicas < 3}}]}}}}"
    )));
    let scaled = |replicas: u8| {
        let mut object = deployment("shop");
        object["spec"]["replicas"] = replicas.into();
        object["metadata"]["name"] = format!("n{replicas}").into();
        Review::create(object)
    };
    let log = record(&documents, &[], &BARE, &[1, 4, 9].map(scaled)).await;
    let report = assert_rows(&log, &documents, &[]);
    assert_eq!(report["neverMatched"]["rules"], json!([]));

    let mut enforced = documents.clone();
    enforced[4]["spec"]["validationActions"] = json!(["Deny"]);
    assert_rows(&log, &enforced, &["newlyDenied ValidatingPolicy few Deployment shop/n4"]);
    documents[2]["data"]["most"] = "9".into();
    let allowed = ["newlyAllowed ValidatingAdmissionPolicy replicas Deployment shop/n9"];
    assert_rows(&log, &documents, &allowed);
}

#[tokio::test]
async fn built_in_validators_run_with_their_flags_and_else_keep_their_verdict() {
    let flags = ["--hnc-namespace", "hnc-system", "--aperture-namespace", "aperture"];
    let mut aperture = manifests("examples/aperture/policy.yaml").remove(0);
    aperture["metadata"]["namespace"] = "elsewhere".into();
    let mut invalid = requiring("team");
    invalid["spec"]["rules"][0]["validate"] = json!({"patern": {}});
    let writes = [hnc::hierarchy("org", "dev"), hnc::hierarchy("ops", "team"), aperture, invalid];
    let log = record(&hnc::tree(), &flags, &BARE[1..], &writes.map(Review::create)).await;
    let verdicts = Vec::from_iter(log.lines().map(|line| yaml(line)["allowed"] == true));
    assert_eq!(verdicts, [false, true, false, false]);

    assert_rows(&log, &[], &[]);
    let same = replay(&log, &[], &flags.join(" "));
    assert_eq!(same.code, 0, "{same:?}");
    let moved = rows(&replay(&log, &[], "--aperture-namespace elsewhere -o json"));
    assert!(matches!(&moved[..], [row] if row.starts_with("newlyAllowed")), "{moved:?}");
}
