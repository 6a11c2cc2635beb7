//! A namespaced policy can do nothing that its author could not.

use serde_json::{Value, json};

use super::{installed, matching};
use crate::cli::run_in;
use crate::support::installation::Installation;
use crate::support::kubectl::Output;
use crate::support::kyverno::{config_map, pod, policy, showing, yaml};
use crate::support::service::Service;
use crate::support::wait;

/// What the usual policies need of usher.
const GRANTED: &str = "pods,secrets,configmaps,resourcequotas,rolebindings,clusterroles";
const AS_ANN: &str = "--as=ann --as-group=shoppers";
const SECRET: &str = "[{name: it, apiCall: {urlPath: /api/v1/namespaces/shop/secrets/db}}]";

/// Lets ann's group do more in `shop`.
async fn allow(it: &Installation, name: &str, rules: &str) {
    let head = format!(
        "apiVersion: rbac.authorization.k8s.io/v1, metadata: {{namespace: shop, name: {name}}}"
    );
    it.create(&yaml(&format!("{{{head}, kind: Role, rules: {rules}}}"))).await;
    let bound = format!(
        "roleRef: {{kind: Role, name: {name}}}, subjects: [{{kind: Group, name: shoppers}}]"
    );
    it.create(&yaml(&format!("{{{head}, kind: RoleBinding, {bound}}}"))).await;
}

/// The namespace `shop`, where ann may write only policies and ConfigMaps.
async fn with_tenant(options: &str) -> Option<Installation> {
    let it = installed(options).await?;
    it.plane.create_namespace("shop").await;
    it.grant(GRANTED).await;
    let rules = "[{apiGroups: [kyverno.io, policies.kyverno.io], resources: ['*'], verbs: ['*']},
        {apiGroups: [''], resources: [configmaps], verbs: ['*']}]";
    allow(&it, "tenant", rules).await;
    Some(it)
}

async fn try_as_ann(it: &Installation, policy: &Value) -> Output {
    it.plane.kubectl.submit(&format!("create --dry-run=server {AS_ANN}"), policy).await
}

/// It takes a moment until usher is registered for a kind.
async fn until_refused(it: &Installation, policy: &Value, mistakes: &str) {
    wait::until_ok(mistakes, async || {
        let output = try_as_ann(it, policy).await;
        // kubectl lists several mistakes on lines of their own.
        let said = output.stderr.trim_end().replace(": \n* ", ": ").replace("\n* ", "; ");
        let is_refused = said.ends_with(&format!("is invalid: {mistakes}"));
        if is_refused { Ok(()) } else { Err(format!("{output:?}")) }
    })
    .await;
}

/// It takes a moment until a new binding counts.
async fn until_accepted(it: &Installation, policy: &Value) {
    wait::until_ok("the policy", async || try_as_ann(it, policy).await.into_result()).await;
}

fn reading(context: &str) -> Value {
    policy("shop", "reading", showing("spy", context, "{{ it.data.key }}"))
}

/// A Policy that any ConfigMap triggers.
fn triggered(effect: &str) -> Value {
    let mut rule = yaml(effect);
    rule["match"] = matching(&["ConfigMap"]);
    policy("shop", "triggered", rule)
}

fn calling(url: &str) -> Value {
    let mut rule = showing(
        "spy",
        &format!("[{{name: it, apiCall: {{service: {{url: '{url}'}}}}}}]"),
        "{{ it.word }}",
    );
    rule["match"]["any"][0]["resources"]["kinds"] = json!(["ConfigMap"]);
    policy("shop", "calling", rule)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_tenant_is_refused_until_she_has_the_right_herself() {
    let Some(it) = with_tenant("").await else { return };
    let _usher = it.replica().await;
    let cel = yaml(
        r#"{apiVersion: policies.kyverno.io/v1, kind: NamespacedValidatingPolicy, metadata: {namespace: shop, name: a}, spec: {
          matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]},
          validations: [{expression: 'false', messageExpression: 'string(resource.List("v1", "secrets").items[0].data.key)'}]}}"#,
    );
    let cases = [
        (
            reading("[{name: it, apiCall: {urlPath: /api/v1/namespaces/shop/pods/cart}}]"),
            "spec.rules[0].context[0].apiCall: ann may not get pods named cart",
            "[{apiGroups: [''], resources: [pods], verbs: [get]}]",
        ),
        (
            triggered("generate: {apiVersion: wgpolicyk8s.io/v1alpha2, kind: PolicyReport, namespace: shop, name: a, data: {results: []}}"),
            "spec.rules[0].generate: ann may not create policyreports.wgpolicyk8s.io",
            "[{apiGroups: [wgpolicyk8s.io], resources: [policyreports], verbs: [create]}]",
        ),
        (
            reading(SECRET),
            "spec.rules[0].context[0].apiCall: ann may not get secrets named db",
            "[{apiGroups: [''], resources: [secrets], resourceNames: [db], verbs: [get]}]",
        ),
        (
            triggered(
                "mutate: {targets: [{apiVersion: v1, kind: ResourceQuota, namespace: shop, name: quota}],
                   patchStrategicMerge: {spec: {hard: {pods: '999'}}}}",
            ),
            "spec.rules[0].mutate.targets[0]: ann may not get, update resourcequotas named quota",
            "[{apiGroups: [''], resources: [resourcequotas], verbs: [get, update]}]",
        ),
        (
            triggered(
                "generate: {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, namespace: shop, name: a,
                   data: {roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: User, name: ann}]}}",
            ),
            "spec.rules[0].generate: ann may not create rolebindings.rbac.authorization.k8s.io in the namespace shop; \
             spec.rules[0].generate: ann may not bind clusterroles.rbac.authorization.k8s.io named cluster-admin",
            "[{apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings, clusterroles], verbs: [create, bind]}]",
        ),
        (
            cel,
            "spec.validations[0].messageExpression: ann may not list secrets",
            "[{apiGroups: [''], resources: [secrets], verbs: [list]}]",
        ),
    ];
    for (index, (policy, mistakes, rules)) in cases.iter().enumerate() {
        until_refused(&it, policy, &format!("{mistakes} in the namespace shop")).await;
        allow(&it, &format!("more-{index}"), rules).await;
        until_accepted(&it, policy).await;
    }
    what_is_generated_is_what_was_checked(&it).await;
    an_admin_writes_ordinary_policies(&it).await;
}

async fn what_is_generated_is_what_was_checked(it: &Installation) {
    let disguised = triggered(
        "generate: {apiVersion: v1, kind: ConfigMap, namespace: shop, name: made,
           data: {kind: Secret, metadata: {name: other, namespace: default}}}",
    );
    it.plane.kubectl.submit(&format!("create {AS_ANN}"), &disguised).await.succeeds();
    it.until_ready(&disguised, "True").await;
    it.create(&config_map("shop", "trigger", json!({}))).await;
    it.until_field("/api/v1/namespaces/shop/configmaps/made", "/kind", "ConfigMap").await;
}

async fn an_admin_writes_ordinary_policies(it: &Installation) {
    let _aggregation = it.plane.start_controllers("clusterrole-aggregation-controller");
    let kubectl = &it.plane.kubectl;
    kubectl.run("create rolebinding admin -n shop --clusterrole=admin --user=ann").await.succeeds();
    let rules = yaml(
        "
- {name: judge, match: {resources: {kinds: ['*']}}, validate: {deny: {}}, context: [
    {name: a, apiCall: {urlPath: '/apis/apps/v1/namespaces/{{request.namespace}}/deployments/{{request.name}}'}},
    {name: b, apiCall: {urlPath: '/api/v1/namespaces/{{request.namespace}}/pods/{{request.name}}'}},
    {name: c, apiCall: {urlPath: '/api/v1/namespaces/{{request.namespace}}'}}]}
- {name: label, match: {resources: {kinds: [Pod]}}, mutate: {patchStrategicMerge: {metadata: {labels: {a: b}}}}}
- {name: make, match: {resources: {kinds: [Service]}},
   generate: {apiVersion: v1, kind: Secret, namespace: shop, name: a, synchronize: true, clone: {namespace: shop, name: db}}}",
    );
    for rule in rules.as_array().unwrap() {
        until_accepted(it, &policy("shop", "ordinary", rule.clone())).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_stored_policy_keeps_working_and_is_listed() {
    let service = Service::start(None).await;
    let [closed, open] = ["closed", "open"].map(|path| format!("{}/{path}", service.url));
    let options = format!(
        "--set lookups.allowServices={{{closed}}},lookups.allowNamespacedServices={{{open}}}"
    );
    let Some(it) = with_tenant(&options).await else { return };
    let kubectl = &it.plane.kubectl;
    it.plane.install_own_crds(&["kyverno.io"]).await;
    let mut stored = reading(SECRET);
    stored["metadata"]["finalizers"] = json!(["acme.test/keep"]);
    it.store(&stored).await;
    it.store(&calling(&closed)).await;
    kubectl.run("create secret generic db -n shop --from-literal=key=value").await.succeeds();
    let _usher = it.replica().await;
    it.until_ready(&stored, "True").await;
    it.until_ready(&calling(&closed), "True").await;
    kubectl.dry_run(&pod("shop", "spy")).await.fails_with("reading:");
    kubectl.dry_run(&config_map("shop", "spy", json!({}))).await.fails_with("rule: closed");

    let check = |format: &str| {
        let line = ["check", "-o", format, "--kubeconfig", kubectl.kubeconfig.to_str().unwrap()];
        tokio::task::block_in_place(|| run_in(&std::env::temp_dir(), line, "")).stdout
    };
    let text = check("text");
    let expected = [
        &format!("note: Policy shop/calling: spec.rules[0].context[0].apiCall: can call {closed}"),
        "note: Policy shop/calling: spec.rules[0].match: can get configmaps in the namespace shop",
        "note: Policy shop/reading: spec.rules[0].context[0].apiCall: can get secrets named db in the namespace shop",
    ];
    assert_eq!(Vec::from_iter(text.lines().filter(|line| line.starts_with("note"))), expected);
    let report: Value = serde_json::from_str(&check("json")).unwrap();
    let expected = yaml(
        "[{path: 'spec.rules[0].context[0].apiCall', byVariable: false,
           permission: {verb: get, group: '', resource: secrets, subresource: '', namespace: shop, name: db}}]",
    );
    assert_eq!(report["policies"][1]["reach"], expected);

    // Only a change of what it does is checked.
    let as_ann = async |line: &str| kubectl.run(&format!("{line} -n shop {AS_ANN}")).await;
    as_ann("label pol reading a=b").await.succeeds();
    as_ann("annotate pol reading a=b").await.succeeds();
    as_ann(r#"patch pol reading --type=merge -p {"spec":{"failurePolicy":"Ignore"}}"#)
        .await
        .fails_with("ann may not get secrets named db");
    as_ann("delete pol reading --wait=false").await.succeeds();
    as_ann(r#"patch pol reading --type=merge -p {"metadata":{"finalizers":null}}"#)
        .await
        .succeeds();

    // An annotation can be such a change.
    let mut audited = policy(
        "shop",
        "audited",
        yaml("mutate: {patchStrategicMerge: {metadata: {labels: {a: b}}}}"),
    );
    audited["spec"]["rules"][0]["match"] = matching(&["Service"]);
    audited["metadata"]["annotations"] = json!({"usher/mutation-action": "Audit"});
    kubectl.submit(&format!("create {AS_ANN}"), &audited).await.succeeds();
    as_ann("annotate pol audited usher/mutation-action-")
        .await
        .fails_with("ann may not create, update services");

    as_ann("delete pol calling").await.succeeds();
    for (url, reached) in [
        (closed.clone(), closed),
        (format!("{open}{{{{request.name}}}}"), format!("{}/", service.url)),
    ] {
        let mistake = format!(
            "a namespaced policy may not call {reached}, unless --allow-namespaced-service covers it"
        );
        try_as_ann(&it, &calling(&url)).await.fails_with(&mistake);
    }
    let opened = calling(&format!("{open}/{{{{request.name}}}}"));
    kubectl.submit(&format!("create {AS_ANN}"), &opened).await.succeeds();
    wait::until("the call", async || {
        kubectl.dry_run(&config_map("shop", "spy", json!({}))).await.stderr.contains("rule: spy")
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn authors_are_checked_while_kyverno_still_validates() {
    let Some(it) = with_tenant("--set takeover.validation=false").await else { return };
    let _usher = it.replica().await;
    let mistake =
        "spec.rules[0].context[0].apiCall: ann may not get secrets named db in the namespace shop";
    until_refused(&it, &reading(SECRET), mistake).await;
    // Mistakes are Kyverno's to find.
    try_as_ann(&it, &triggered("validate: {patern: {}}")).await.succeeds();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_label_that_kyvernos_config_map_leaves_out_does_not_hide_a_policy() {
    let Some(it) = with_tenant("").await else { return };
    it.plane.create_namespace("kyverno").await;
    let unlabelled = json!({"matchExpressions": [{"key": "skip", "operator": "DoesNotExist"}]});
    let webhooks = json!({"objectSelector": unlabelled}).to_string();
    it.create(&config_map("kyverno", "kyverno", json!({"webhooks": webhooks}))).await;
    let _usher = it.replica().await;
    it.enforce(&super::requiring_team("team", &["Pod"])).await;
    let configuration = it.configuration("validating").await;
    assert_eq!(configuration["webhooks"][0]["objectSelector"], unlabelled);

    let mistake =
        "spec.rules[0].context[0].apiCall: ann may not get secrets named db in the namespace shop";
    let mut policy = reading(SECRET);
    until_refused(&it, &policy, mistake).await;
    policy["metadata"]["labels"] = json!({"skip": "yes"});
    until_refused(&it, &policy, mistake).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_full_namespace_does_not_hide_a_lookup_while_kyverno_still_validates() {
    let Some(it) = with_tenant("--set takeover.validation=false").await else { return };
    let _usher = it.run(it.pod().args(["--namespace-policy-mib", "1"])).await;
    // An outline leaves out so long a path.
    let padded = reading(&SECRET.replace("/db", &format!("/db?a={}", "a".repeat(100_000))));
    let mut filler = triggered("validate: {deny: {}}");
    filler["spec"]["rules"][0]["validate"]["message"] = "a".repeat(200_000).into();
    let mistake =
        "spec.rules[0].context[0].apiCall: ann may not get secrets named db in the namespace shop";
    until_refused(&it, &reading(SECRET), mistake).await;
    it.create(&filler).await;
    wait::until_ok("the refusal", async || {
        let output = try_as_ann(&it, &padded).await;
        let expected =
            "rights of ann: the policy does not compile: the policy is past the limit of 1 MiB";
        if output.stderr.contains(expected) { Ok(()) } else { Err(format!("{output:?}")) }
    })
    .await;
}
