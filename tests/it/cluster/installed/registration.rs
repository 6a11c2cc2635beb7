//! The webhook configurations are what the policies need and no more, and a policy says when it is
//! in force.

use serde_json::{Value, json};

use super::{installed, matching, requiring_team, rules, stamping, until_rules};
use crate::support::cluster::list;
use crate::support::installation::{Installation, leader};
use crate::support::kyverno::{cluster_policy, config_map, pod, yaml};
use crate::support::usher::Usher;
use crate::support::wait;

const POLICIES: &str = "
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: mixed}
spec:
  background: false
  rules:
    - name: enforced
      match: {any: [{resources: {kinds: [v1/Secret, Pod/exec, Mouse/status], operations: [CREATE, CONNECT]}}]}
      validate: {failureAction: Enforce, deny: {}}
    - name: audited
      match: {any: [{resources: {kinds: [Service, Deployment/*], operations: [UPDATE]}}]}
      validate: {failureAction: Audit, deny: {}}
---
apiVersion: kyverno.io/v1
kind: Policy
metadata: {name: lenient, namespace: default}
spec:
  failurePolicy: Ignore
  rules:
    - name: enforced
      match: {any: [{resources: {kinds: [Mouse, 'not a kind'], operations: [DELETE]}}]}
      validate: {failureAction: Enforce, deny: {}}
---
apiVersion: policies.kyverno.io/v1
kind: MutatingPolicy
metadata: {name: append}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}]
  mutations:
    - patchType: JSONPatch
      jsonPatch: {expression: \"[JSONPatch{op: 'add', path: '/data/calls', value: object.data.calls + '+'}]\"}
---
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata: {name: one-version}
spec:
  validationActions: [Deny]
  matchConstraints:
    resourceRules:
      - {apiGroups: [autoscaling], apiVersions: [v2], resources: [horizontalpodautoscalers], operations: [CREATE]}
  validations: [{expression: \"object.apiVersion != 'autoscaling/v2'\", message: seen as v2}]";

const MICE: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: mice.acme.test}
spec:
  group: acme.test
  scope: Namespaced
  names: {kind: Mouse, plural: mice}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}";

const AUTOSCALER: &str = "
apiVersion: autoscaling/v1
kind: HorizontalPodAutoscaler
metadata: {name: app, namespace: default}
spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: app}}";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_registration_follows_the_policies() {
    let options = r"--set-string webhook.annotations.owner=ops";
    let Some(installation) = installed(options).await else { return };
    let mut replicas = vec![nothing_is_registered_until_usher_is_reachable(&installation).await];
    replicas.push(installation.run(installation.pod().env("USHER_POD", "second")).await);
    rules_are_exact(&installation).await;
    a_tenant_changes_nothing_for_others(&installation).await;
    what_is_exempt_cannot_be_borrowed(&installation).await;
    drift_is_repaired(&installation).await;
    ready_waits_for_every_replica(&installation, &replicas).await;
    many_kinds_become_a_wildcard(&installation).await;
}

async fn nothing_is_registered_until_usher_is_reachable(installation: &Installation) -> Usher {
    let usher = installation.pod().start().await;
    let (kubectl, policy) = (&installation.plane.kubectl, requiring_team("team", &["ConfigMap"]));
    let mut broken = requiring_team("broken", &["Node"]);
    broken["spec"]["rules"][0]["validate"]["patern"] = json!({});
    for policy in [&policy, &broken] {
        installation.store(policy).await;
    }
    let message = installation.until_ready(&policy, "False").await;
    assert!(
        message
            .starts_with("the policy is not registered: the API server does not reach usher yet"),
        "{message}"
    );
    assert!(installation.until_ready(&broken, "False").await.contains("patern"));
    usher.wait_for_metric("usher_registration_behind", 1).await;
    let map = config_map("default", "a", json!({}));
    kubectl.dry_run(&map).await.succeeds();

    installation.endpoints.select(&usher);
    assert_eq!(installation.until_ready(&policy, "True").await, "Ready");
    kubectl.dry_run(&map).await.fails_with("a team is required");
    usher.wait_for_metric("usher_registration_behind", 0).await;
    kubectl.run("delete cpol --all").await.succeeds();
    until_rules(installation, &[]).await;
    kubectl.dry_run(&broken).await.fails_with("did you mean pattern");
    usher
}

async fn rules_are_exact(installation: &Installation) {
    let kubectl = &installation.plane.kubectl;
    let mut policies: Vec<Value> = serde_saphyr::from_multiple(POLICIES).unwrap();
    let mut late = stamping("late", &["ConfigMap"]);
    late["spec"]["failurePolicy"] = json!("Ignore");
    policies.push(late);
    for policy in &policies {
        installation.store(policy).await;
    }
    kubectl.apply(&yaml(MICE)).await.succeeds();
    let expected = [
        "mutate-once Fail /v1/configmaps CREATE",
        "mutate-ignore Ignore /*/configmaps CREATE,UPDATE",
        "validate Fail /v1/secrets CREATE,CONNECT",
        "validate Fail /*/pods/exec CREATE,CONNECT",
        "validate Fail acme.test/*/mice/status CREATE,CONNECT",
        "validate Fail autoscaling/v2/horizontalpodautoscalers CREATE",
        "validate-ignore Ignore /*/services UPDATE",
        "validate-ignore Ignore apps/*/deployments/scale UPDATE",
        "validate-ignore Ignore apps/*/deployments/status UPDATE",
        "validate-ignore-namespaced Ignore acme.test/*/mice DELETE Namespaced",
    ];
    until_rules(installation, &expected).await;
    for policy in &policies {
        installation.until_ready(policy, "True").await;
    }
    let ready =
        kubectl.run("get vpol one-version -o jsonpath={.status.conditionStatus.ready}").await;
    assert_eq!(ready.succeeds(), "true");

    // The later webhook changes the object, and yet the earlier one is not called again.
    let map = kubectl.dry_run(&config_map("default", "a", json!({"calls": ""}))).await.json();
    assert_eq!(
        (&map["data"]["calls"], &map["metadata"]["labels"]["stamped"]),
        (&json!("+"), &json!("true"))
    );
    kubectl.dry_run(&yaml(AUTOSCALER)).await.fails_with("seen as v2");
    for (namespace, is_exempt) in [("kube-system", true), ("usher", true), ("default", false)] {
        let create = format!("create secret generic a --dry-run=server -n {namespace}");
        assert_eq!(kubectl.run(&create).await.success, is_exempt, "{namespace}");
    }
}

async fn drift_is_repaired(installation: &Installation) {
    let kubectl = &installation.plane.kubectl;
    let state = async || {
        let stored = installation.configuration("validating").await;
        let annotations = &stored["metadata"]["annotations"];
        json!([
            stored["webhooks"],
            annotations["admissions.enforcer/disabled"],
            annotations["owner"]
        ])
    };
    let before = state().await;
    assert_eq!((&before[1], &before[2]), (&json!("true"), &json!("ops")));
    let patch = |operation: Value| {
        format!("patch validatingwebhookconfiguration usher --type=json -p [{operation}]")
    };
    for drift in [
        patch(json!({"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Ignore"})),
        patch(
            json!({"op": "add", "path": "/webhooks/0/matchConditions/-", "value": {"name": "off", "expression": "false"}}),
        ),
        patch(json!({"op": "remove", "path": "/webhooks/1/clientConfig/caBundle"})),
        patch(json!({"op": "remove", "path": "/metadata/annotations"})),
        patch(json!({"op": "remove", "path": "/webhooks"})),
        "delete validatingwebhookconfiguration usher".to_owned(),
    ] {
        kubectl.run(&drift).await.succeeds();
        wait::until_ok(&drift, async || match state().await {
            now if now == before => Ok(()),
            now => Err(now.to_string()),
        })
        .await;
    }
    // Helm does not know of the new object, so it must go with the chart's role.
    let owners = &installation.configuration("validating").await["metadata"]["ownerReferences"];
    assert_eq!(owners[0]["kind"], "ClusterRole");
}

/// A replica that stands still has not loaded the policy. It counts for as long as its Pod is ready.
async fn ready_waits_for_every_replica(installation: &Installation, replicas: &[Usher]) {
    let (kubectl, policy) = (&installation.plane.kubectl, requiring_team("waiting", &["Secret"]));
    let path =
        "/apis/coordination.k8s.io/v1/namespaces/usher/leases?labelSelector=usher/replica-of";
    let leases = async || installation.get(path).await["items"].as_array().unwrap().len();
    assert_eq!((leader(replicas).await, leases().await), (0, 2));
    let deployment = installation.manifests.iter().find(|it| it["kind"] == "Deployment").unwrap();
    let mut second = pod("usher", "second");
    second["spec"] = deployment["spec"]["template"]["spec"].clone();
    kubectl.apply(&second).await.succeeds();
    let set_ready = async |status: &str| {
        let patch = json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
        kubectl
            .run(&format!("patch pod second -n usher --subresource=status -p {patch}"))
            .await
            .succeeds();
    };
    set_ready("True").await;

    replicas[1].process.signal("STOP");
    let mut stored = policy.clone();
    stored["metadata"]["uid"] = json!("5c1e4f0e-0000-4000-8000-000000000000");
    stored["metadata"]["generation"] = json!(1);
    installation.plane.store("kyverno.io/clusterpolicies/waiting", &stored).await;
    let message = installation.until_ready(&policy, "False").await;
    assert!(message.starts_with("the replica second has lost the API server"), "{message}");
    installation
        .until_ready(&serde_saphyr::from_multiple::<Value>(POLICIES).unwrap()[0], "True")
        .await;
    assert_eq!(leases().await, 2);

    set_ready("False").await;
    installation.until_ready(&policy, "True").await;
    assert_eq!(leases().await, 1);
    replicas[1].process.signal("CONT");
    wait::until("the replica to report again", async || leases().await == 2).await;
}

/// Its rules would otherwise stop the conversion, and make other namespaces depend on usher.
async fn a_tenant_changes_nothing_for_others(installation: &Installation) {
    let (kubectl, mut wide) = (&installation.plane.kubectl, requiring_team("wide", &["*/*"]));
    installation.plane.create_namespace("tenant").await;
    (wide["kind"], wide["metadata"]["namespace"]) = (json!("Policy"), json!("tenant"));
    installation.enforce(&wide).await;
    kubectl.dry_run(&pod("tenant", "app")).await.fails_with("a team is required");
    kubectl.dry_run(&yaml(AUTOSCALER)).await.fails_with("seen as v2");
    let webhook = &installation.configuration("validating").await["webhooks"][1];
    assert_eq!(webhook["name"], "validate-namespaced.usher.usher.svc");
    assert_eq!(webhook["namespaceSelector"]["matchExpressions"][0]["values"], json!(["tenant"]));

    wide["metadata"]["namespace"] = json!("kube-system");
    let unsent = requiring_team("unsent", &["Lease", "ValidatingWebhookConfiguration"]);
    for (policy, cause) in [
        (wide, "no policy governs the namespace kube-system"),
        (unsent, "the policy matches no write that is sent to usher"),
    ] {
        installation.store(&policy).await;
        assert_eq!(installation.until_ready(&policy, "False").await, cause);
    }
}

async fn what_is_exempt_cannot_be_borrowed(installation: &Installation) {
    let kubectl = &installation.plane.kubectl;
    installation.store(&stamping("namespaces", &["Namespace"])).await;
    let pattern = json!({"pattern": {"status": {"approved": false}}});
    installation
        .enforce(&cluster_policy(
            "approval",
            json!({"match": matching(&["Mouse"]), "validate": pattern}),
        ))
        .await;
    installation.until_ready(&stamping("namespaces", &["Namespace"]), "True").await;

    let posing = "{apiVersion: v1, kind: Namespace, metadata: {generateName: a-, labels: {kubernetes.io/metadata.name: usher}}}";
    assert_eq!(
        kubectl.dry_run(&yaml(posing)).await.json()["metadata"]["labels"]["stamped"],
        "true"
    );
    let own = kubectl.run("label namespace usher a=b --dry-run=server -o json").await.json();
    assert_eq!(own["metadata"]["labels"].get("stamped"), None);

    // This kind has no status subresource, so any update can change its status.
    let mouse = "{apiVersion: acme.test/v1, kind: Mouse, metadata: {name: a, finalizers: [a.test/a]}, status: {approved: false}}";
    kubectl.apply(&yaml(mouse)).await.succeeds();
    let patch = r#"patch mouse a --type=merge -p {"metadata":{"finalizers":null},"status":{"approved":true}}"#;
    kubectl.run(patch).await.fails_with("denied the request");

    let secret = async |flags| {
        kubectl.run(&format!("create secret generic --dry-run=server {flags}")).await.success
    };
    assert!(secret("sh.helm.release.v1.usher.v2 --type=helm.sh/release.v1").await);
    assert!(!secret("sh.helm.release.v1.usher.v2").await);
    assert!(!secret("sh.helm.release.v1.other.v2 --type=helm.sh/release.v1").await);
}

/// No policy can make the configuration too large to store.
async fn many_kinds_become_a_wildcard(installation: &Installation) {
    let kinds: Vec<_> = (0..1100).map(|number| format!("Kind{number}")).collect();
    let kinds: Vec<_> = kinds.iter().map(String::as_str).collect();
    let mut policy =
        cluster_policy("many", json!({"match": matching(&kinds), "validate": {"deny": {}}}));
    policy["spec"]["validationFailureAction"] = json!("Audit");
    installation.plane.kubectl.submit("create", &list(vec![policy.clone()])).await.succeeds();
    installation.until_ready(&policy, "True").await;
    assert!(rules(installation).await.contains("validate-ignore Ignore */*/*/* CREATE,UPDATE"));
}
