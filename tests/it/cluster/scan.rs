//! `usher scan` on a cluster that has no webhook.

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde_json::{Value, json};

use super::{ACCOUNT_REQUIRED, bare_repo, requiring_account};
use crate::cli::{Scratch, policy};
use crate::support::cluster::{FLEET_CRDS, KYVERNO_CRDS, list};
use crate::support::control_plane::ControlPlane;
use crate::support::kyverno::{config_map, pod, yaml};
use crate::support::wait;

/// More than a page.
const MAPS: usize = 300;

const POLICIES: &str = "
apiVersion: v1
kind: List
items:
  - apiVersion: kyverno.io/v1
    kind: ClusterPolicy
    metadata: {name: data, annotations: {policies.kyverno.io/description: Data has an owner.}}
    spec:
      rules:
        - name: owner
          match: {any: [{resources: {kinds: [ConfigMap], namespaceSelector: {matchLabels: {env: prod}}}}]}
          validate: {message: 'see [this](http://127.0.0.1/)', pattern: {data: {owner: '?*'}}}
        - name: env
          match: {any: [{resources: {kinds: [Namespace], names: [default]}}]}
          validate: {failureAction: Enforce, pattern: {metadata: {labels: {env: '?*'}}}}
  - apiVersion: kyverno.io/v1
    kind: ClusterPolicy
    metadata: {name: admission-only}
    spec: {background: false, rules: [{name: r, match: {any: [{resources: {kinds: [Pod]}}]}, validate: {deny: {}}}]}
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicy
    metadata: {name: native}
    spec:
      matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}]}
      validations: [{expression: 'has(object.metadata.labels)'}]
  - apiVersion: admissionregistration.k8s.io/v1
    kind: ValidatingAdmissionPolicyBinding
    metadata: {name: everywhere}
    spec: {policyName: native, validationActions: [Warn]}";

const WRITING: &str = "
context:
  - name: made
    apiCall: {method: POST, urlPath: /api/v1/namespaces/shop/secrets, data: [{key: metadata, value: {name: made}}]}
validate: {deny: {conditions: [{key: '{{made.kind}}', operator: Equals, value: Secret}]}}";

#[tokio::test]
async fn a_scan_finds_what_every_dialect_objects_to_and_writes_nothing() {
    let Some(plane) = ControlPlane::start().await else { return };
    let kubectl = &plane.kubectl;
    for crds in [FLEET_CRDS, KYVERNO_CRDS] {
        plane.install_crds(crds).await;
    }
    plane.create_namespace("shop").await;
    kubectl.run("label namespace shop env=prod").await.succeeds();
    let maps = Api::<ConfigMap>::namespaced(plane.client().await, "shop");
    let create = async |number| {
        let data = if number == MAPS - 1 { json!({}) } else { json!({"owner": "me"}) };
        let map =
            serde_json::from_value(config_map("shop", &format!("map-{number:03}"), data)).unwrap();
        maps.create(&Default::default(), &map).await.unwrap();
    };
    futures::stream::iter(0..MAPS).for_each_concurrent(4, create).await;
    kubectl
        .apply(&list(vec![pod("shop", "app"), bare_repo("shop"), requiring_account("shop")]))
        .await
        .succeeds();
    kubectl.apply(&yaml(POLICIES)).await.succeeds();

    let mut writing = yaml(&policy("Pod", "validate: {}"));
    json_patch::merge(&mut writing["spec"]["rules"][0], &yaml(WRITING));
    let scratch = Scratch::new().file("writing.yaml", writing.to_string());
    let scan = |flags: &str| {
        scratch.run(&format!("scan --kubeconfig {} {flags}", kubectl.kubeconfig.display()))
    };
    let found = |report: &Value| -> Vec<String> {
        let line = |it: &Value| {
            format!("{} {} {}", it["name"], it["results"][0]["dialect"], it["results"][0]["action"])
                .replace('"', "")
        };
        report["resources"].as_array().unwrap().iter().map(line).collect()
    };

    let output = scan("-o json");
    let (report, all) = (
        output.json(),
        ["map-299 kyverno audit", "default kyverno deny", "app kubernetes warn", "app fleet deny"],
    );
    assert_eq!((output.code, found(&report)), (1, all.map(String::from).into()));
    assert_eq!(report["summary"]["pass"], MAPS - 1);
    assert_eq!(found(&scan("-o json -n shop").json()), [all[0], all[2], all[3]]);
    let grouped = |flags: &str| {
        let groups = scan(&format!("-o json {flags}")).json()["groups"].as_array().unwrap().clone();
        Vec::from_iter(
            groups.iter().map(|it| format!("{} {}", it["name"].as_str().unwrap(), it["objects"])),
        )
    };
    assert_eq!(grouped("--by label=env"), ["prod 3", " 1"]);
    assert_eq!(grouped("--by policy --policy data -l env=prod"), ["data 1"]);
    assert_eq!((scan("--severity high").code, scan("--policy none").code), (0, 2));
    let set = "{apiVersion: apps/v1, kind: ReplicaSet, metadata: {namespace: shop, name: web-1,
        ownerReferences: [{apiVersion: apps/v1, kind: Deployment, name: web, uid: a, controller: true}]},
        spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a}]}}}}";
    let uid = kubectl.submit("create -o json", &yaml(set)).await.json()["metadata"]["uid"].clone();
    let mut owned = pod("shop", "app");
    owned["metadata"]["ownerReferences"] = json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-1", "uid": uid, "controller": true}]);
    kubectl.apply(&owned).await.succeeds();
    assert_eq!(grouped("--by workload --workload deployment/web"), ["Deployment/shop/web 1"]);
    let in_cluster = |line: &str| {
        scratch.run(&format!("{line} --kubeconfig {} -o json", kubectl.kubeconfig.display())).json()
    };
    let explained = in_cluster("explain configmap/map-299 -n shop --matched");
    assert_eq!(explained["resources"][0]["rules"][0]["result"], "fail", "{explained}");
    let explained = in_cluster("explain rs/web-1 -n shop --only admission-only");
    assert_eq!(
        (&explained["resources"][1]["name"], &explained["resources"][1]["rules"][0]["result"]),
        (&json!("web-1-pod"), &json!("fail"))
    );
    std::fs::write(scratch.path("old.yaml"), policy("Secret", "validate: {deny: {}}")).unwrap();
    std::fs::write(scratch.path("new.json"), yaml(POLICIES)["items"][0].to_string()).unwrap();
    let compared = in_cluster("diff old.yaml new.json --requests 1");
    let changed =
        Vec::from_iter(compared["workloads"].as_array().unwrap().iter().map(|it| &it["resource"]));
    assert_eq!(changed, ["ConfigMap shop/map-299", "Namespace default"]);
    let exception = "{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {namespace: shop, name: maps},
        spec: {exceptions: [{policyName: data, ruleNames: [owner]}], match: {any: [{resources: {kinds: [ConfigMap]}}]}}}";
    let excepting = Scratch::new()
        .file("all.json", json!([yaml(POLICIES)["items"][0], yaml(exception)]).to_string());
    let line = format!(
        "scan all.json --kubeconfig {} -o json --without-exception shop/maps",
        kubectl.kubeconfig.display()
    );
    assert_eq!(found(&excepting.run(&line).json()), [all[0]]);
    let clean = scan("-n kube-public");
    assert_eq!(
        (clean.code, &*clean.stdout),
        (0, "0 of 0 objects with findings, by 5 policies: 0 failed, 0 warned, 0 erred\n")
    );
    assert!(
        scan("")
            .stdout
            .lines()
            .any(|line| line.starts_with("GitRepo/shop/app") && line.contains(ACCOUNT_REQUIRED))
    );

    let run = &scan("-o sarif").json()["runs"][0];
    let (result, rule) = (&run["results"][0], &run["tool"]["driver"]["rules"][1]);
    assert_eq!(rule["shortDescription"]["text"], "ClusterPolicy data/owner");
    assert_eq!(rule["fullDescription"]["text"], "Data has an owner.");
    assert_eq!(result["locations"][0]["physicalLocation"]["region"]["startLine"], 1);
    let alone = &scan("-o sarif -n shop").json()["runs"][0]["results"];
    assert_eq!(result["partialFingerprints"], alone[0]["partialFingerprints"]);
    assert_ne!(result["partialFingerprints"], alone[1]["partialFingerprints"]);
    assert_eq!((&result["ruleId"], &result["level"]), (&json!("data/owner"), &json!("warning")));
    assert!(result["message"]["text"].as_str().unwrap().contains(r"see \[this\]"), "{result}");
    let reports: Vec<Value> = serde_saphyr::from_multiple(&scan("-o policyreport").stdout).unwrap();
    let told = |it: &Value| {
        json!([
            it["kind"],
            it["scope"]["name"],
            it["summary"]["fail"],
            it["metadata"]["name"] == it["scope"]["uid"]
        ])
    };
    assert_eq!(told(&reports[0]), json!(["PolicyReport", "map-299", 1, true]));
    assert_eq!(told(&reports[1]), json!(["ClusterPolicyReport", "default", 1, true]));

    let page = scan("-o html").stdout;
    // The API server stores no empty map.
    for part in ["<b>4</b> with findings", "\"ConfigMap/map-299\"", "field data: false"] {
        assert!(page.contains(part), "{part}");
    }

    let refused = scan("writing.yaml");
    assert!(
        refused.code == 1 && refused.stdout.contains("a scan or a shadow only reads"),
        "{refused:?}"
    );
    kubectl.run("get secret made -n shop").await.fails_with("NotFound");

    // The Service does not exist, so the API server dials nothing for this group.
    let unserved = "{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.acme.test}, spec: {
        group: acme.test, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: shop, name: none}}}";
    kubectl.apply(&yaml(unserved)).await.succeeds();
    wait::until_ok("a stale group", async || match scan("-n kube-public") {
        output if output.code == 2 && output.stderr.contains("cannot list *.acme.test: ") => Ok(()),
        output => Err(format!("{output:?}")),
    })
    .await;
    let other_group =
        Scratch::new().file("p.yaml", policy("apps/v1/Deployment", "validate: {deny: {}}"));
    assert_eq!(
        other_group.run(&format!("scan p.yaml --kubeconfig {}", kubectl.kubeconfig.display())).code,
        0
    );

    // Without the right to list, a scan must not look clean.
    kubectl.run("create serviceaccount nobody").await.succeeds();
    let token = kubectl.run("create token nobody").await;
    let kubeconfig =
        plane.write_kubeconfig("nobody", token.succeeds().trim(), plane.endpoint.address);
    for (policies, cause) in
        [("writing.yaml", "cannot list pods: "), ("", "cannot list policies.fleet.cattle.io: ")]
    {
        let output = scratch.run(&format!("scan --kubeconfig {} {policies}", kubeconfig.display()));
        assert!(output.code == 2 && output.stderr.contains(cause), "{output:?}");
    }
}
