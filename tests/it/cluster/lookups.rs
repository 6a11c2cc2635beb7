//! What policies look up in the cluster, from caches and by calls.

use serde_json::{Value, json};

use super::{until_admitted, until_refused, with_kyverno};
use crate::support::control_plane::ControlPlane;
use crate::support::kyverno::{cluster_policy, config_map, deployment, pod, policy, showing, yaml};
use crate::support::review::Review;
use crate::support::service::Service;
use crate::support::usher::Usher;
use crate::support::wait;

const CALLS: &str = "usher_lookup_calls_total";

#[tokio::test]
async fn policies_see_the_cluster() {
    let service = Service::start(None).await;
    let Some((mut plane, usher)) = with_kyverno(&["--allow-service", &service.url]).await else {
        return;
    };
    plane.create_namespace("kyverno").await;
    plane.kubectl.apply(&config_map("kyverno", "kyverno", json!({}))).await.succeeds();

    a_new_namespace_is_known_at_once(&plane, &usher).await;
    a_config_map_is_followed(&plane, &usher).await;
    the_api_server_is_called(&plane).await;
    a_global_entry_needs_rights_and_follows_its_objects(&plane, &usher).await;
    roles_come_from_bindings(&plane, &usher).await;
    a_policy_stays_in_its_namespace(&plane).await;
    a_service_gets_no_token(&plane, &service).await;
    cel_reads_the_same_sources(&plane, &service).await;
    a_failing_cache_does_not_answer(&mut plane, &usher).await;
}

/// Stores a policy that denies the Pods named `name`, and waits until its message has `expected`.
async fn show(plane: &ControlPlane, name: &str, context: &str, message: &str, expected: &str) {
    plane.kubectl.apply(&cluster_policy(name, showing(name, context, message))).await.succeeds();
    until_refused(plane, &pod("default", name), expected).await;
}

/// Waits until `object` is denied with `text` and without a call.
async fn until_cached(usher: &Usher, object: Value, text: &str) {
    let review = Review::create(object);
    wait::until("an answer from a cache", async || {
        let before = usher.metrics().await.count(CALLS, &[]);
        usher.validate(&review).await.message().contains(text)
            && usher.metrics().await.count(CALLS, &[]) == before
    })
    .await;
}

async fn a_new_namespace_is_known_at_once(plane: &ControlPlane, usher: &Usher) {
    let kubectl = &plane.kubectl;
    let mut rule = showing("selected", "[]", "in production");
    rule["match"]["any"][0]["resources"]["namespaceSelector"] = yaml("matchLabels: {env: prod}");
    kubectl.apply(&cluster_policy("selected", rule)).await.succeeds();
    usher.wait_for_metric("usher_policies", 1).await;
    for name in ["prod-1", "prod-2", "prod-3"] {
        let metadata = json!({"name": name, "labels": {"env": "prod"}});
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        let both = format!("{namespace}{}", pod(name, "selected"));
        kubectl.run_with_input("create -f -", &both).await.fails_with("in production");
    }
    until_cached(usher, pod("prod-3", "selected"), "in production").await;
    kubectl.run("label namespace prod-1 env-").await.succeeds();
    until_admitted(plane, &pod("prod-1", "selected")).await;

    let answer = usher.validate(&Review::create(pod("absent", "selected"))).await;
    assert!(answer.message().contains("not found"), "{answer:?}");
}

async fn a_config_map_is_followed(plane: &ControlPlane, usher: &Usher) {
    let context = "[{name: map, configMap: {name: words, namespace: default}}]";
    show(plane, "map", context, "got {{ map.data.word }}", "not found").await;
    for word in ["one", "two"] {
        plane
            .kubectl
            .apply(&config_map("default", "words", json!({"word": word})))
            .await
            .succeeds();
        until_cached(usher, pod("default", "map"), &format!("got {word}")).await;
    }
    let context = "[{name: map, configMap: {name: words, namespace: '{{ request.namespace }}'}}]";
    show(plane, "templated", context, "got {{ map.data.word }}", "got two").await;
    plane.kubectl.dry_run(&pod("prod-1", "templated")).await.fails_with("not found");
    // Namespaces, the ConfigMap, and the kinds that are served.
    assert_eq!(usher.metrics().await.count("usher_lookup_caches", &[]), 3);
}

async fn the_api_server_is_called(plane: &ControlPlane) {
    let list =
        "[{name: maps, apiCall: {urlPath: /api/v1/configmaps, jmesPath: 'items[].data.word'}}]";
    show(plane, "get", list, "got {{ maps[0] }}", "got two").await;
    let absent = "[{name: map, apiCall: {urlPath: /api/v1/namespaces/none, default: fallback}}]";
    show(plane, "default", absent, "got {{ map }}", "got fallback").await;
    let secrets = "[{name: all, apiCall: {urlPath: /api/v1/secrets}}]";
    show(plane, "secrets", secrets, "got {{ all.kind }}", "secrets is forbidden").await;
    let review = "
- name: review
  apiCall:
    urlPath: /apis/authorization.k8s.io/v1/subjectaccessreviews
    method: POST
    data:
      - {key: kind, value: SubjectAccessReview}
      - {key: apiVersion, value: authorization.k8s.io/v1}
      - key: spec
        value: {groups: '{{ request.userInfo.groups }}', resourceAttributes: {verb: get, resource: pods}}";
    show(plane, "post", review, "allowed is {{ review.status.allowed }}", "allowed is true").await;
}

async fn a_global_entry_needs_rights_and_follows_its_objects(plane: &ControlPlane, usher: &Usher) {
    let kubectl = &plane.kubectl;
    let entry = "{apiVersion: kyverno.io/v2, kind: GlobalContextEntry, metadata: {name: apps},
        spec: {kubernetesResource: {group: apps, version: v1, resource: deployments}}}";
    kubectl.apply(&yaml(entry)).await.succeeds();
    let context = "[{name: apps, globalReference: {name: apps, jmesPath: '[].kind'}}]";
    show(plane, "global", context, "got <{{ join(' ', apps) }}>", "is forbidden").await;

    let _controllers = plane.start_controllers("clusterrole-aggregation");
    kubectl
        .run("create clusterrole apps --verb=list,watch --resource=deployments")
        .await
        .succeeds();
    kubectl.run("label clusterrole apps usher/aggregate-to-lookups=true").await.succeeds();
    kubectl.apply(&deployment("default")).await.succeeds();
    until_refused(plane, &pod("default", "global"), "got <Deployment>").await;
    kubectl.apply(&deployment("prod-1")).await.succeeds();
    until_cached(usher, pod("default", "global"), "got <Deployment Deployment>").await;
    kubectl.submit("delete", &deployment("prod-1")).await.succeeds();
    until_cached(usher, pod("default", "global"), "got <Deployment>").await;
}

async fn roles_come_from_bindings(plane: &ControlPlane, usher: &Usher) {
    let kubectl = &plane.kubectl;
    for (name, field, role) in
        [("role", "roles", "prod-1:tester"), ("wide", "clusterRoles", "wide")]
    {
        let mut rule = showing(name, "[]", "by role");
        rule["match"]["any"][0][field] = json!([role]);
        kubectl.apply(&cluster_policy(name, rule)).await.succeeds();
    }
    let by_dev = |namespace, name| Review::create(pod(namespace, name));
    assert!(usher.validate(&by_dev("default", "role")).await.allowed());

    kubectl.run("create rolebinding a -n prod-1 --role=tester --user=dev").await.succeeds();
    until_cached(usher, pod("default", "role"), "by role").await;
    kubectl.run("create rolebinding b -n prod-1 --clusterrole=wide --user=dev").await.succeeds();
    until_cached(usher, pod("prod-1", "wide"), "by role").await;
    assert!(usher.validate(&by_dev("default", "wide")).await.allowed());

    let bind = "create clusterrolebinding c --clusterrole=wide --group=system:authenticated";
    kubectl.run(bind).await.succeeds();
    until_refused(plane, &pod("default", "wide"), "by role").await;
    kubectl.run("delete clusterrolebinding c").await.succeeds();
    until_admitted(plane, &pod("default", "wide")).await;
}

async fn a_policy_stays_in_its_namespace(plane: &ControlPlane) {
    plane.create_namespace("tenant").await;
    plane.kubectl.apply(&config_map("tenant", "words", json!({"word": "own"}))).await.succeeds();
    let call = |path: &str| format!("apiCall: {{urlPath: '/api/v1/{path}'}}");
    for (name, source, expected) in [
        ("own", call("namespaces/tenant/configmaps/words"), "got own"),
        (
            "other",
            call("namespaces/default/configmaps/words"),
            "different from the policy namespace",
        ),
        ("all", call("configmaps"), "does not contain a namespace segment"),
        ("dots", call("namespaces/tenant/../default/configmaps/words"), "relative or encoded"),
        ("entry", "configMap: {name: words, namespace: default}".into(), "different from policy"),
        ("shared", "globalReference: {name: apps}".into(), "holds more than the policy namespace"),
    ] {
        // Names of their own, so that no ClusterPolicy above matches.
        let name = format!("tenant-{name}");
        let rule = showing(&name, &format!("[{{name: map, {source}}}]"), "got {{ map.data.word }}");
        plane.kubectl.apply(&policy("tenant", &name, rule)).await.succeeds();
        until_refused(plane, &pod("tenant", &name), expected).await;
        plane.kubectl.dry_run(&pod("default", &name)).await.succeeds();
    }
}

async fn a_service_gets_no_token(plane: &ControlPlane, service: &Service) {
    let context = format!("[{{name: reply, apiCall: {{service: {{url: '{}/hi'}}}}}}]", service.url);
    show(plane, "service", &context, "got {{ reply.word }}", "got hi").await;
    let headers = service.seen()[0]["headers"].clone();
    assert_eq!(
        Vec::from_iter(headers.as_object().unwrap().keys()),
        ["accept", "user-agent", "host"]
    );
}

async fn cel_reads_the_same_sources(plane: &ControlPlane, service: &Service) {
    for (expression, expected) in [
        ("resource.Get('v1', 'configmaps', 'default', 'words').metadata.name", "got words"),
        ("resource.Get('v1', 'configmaps', 'default', 'absent') == null", "got true"),
        ("resource.List('apps/v1', 'deployments', 'default').items.size()", "got 1"),
        ("resource.List('v1', 'secrets', 'default').items.size()", "is forbidden"),
        ("globalContext.Get('apps', '')[0].kind", "got Deployment"),
        (&format!("http.Get('{}/hello').word", service.url), "got hello"),
        (
            &format!("http.Get('{}/hello').word", service.url.replace("http:", "https:")),
            "--allow-service",
        ),
    ] {
        let mut policy = yaml("{apiVersion: policies.kyverno.io/v1, kind: ValidatingPolicy, metadata: {name: cel}, spec: {matchConstraints:
            {resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE], resourceNames: [cel]}]}}}");
        policy["spec"]["variables"] =
            json!([{"name": "got", "expression": format!("'got ' + string({expression})")}]);
        policy["spec"]["validations"] =
            json!([{"expression": "variables.got == ''", "messageExpression": "variables.got"}]);
        plane.kubectl.apply(&policy).await.succeeds();
        until_refused(plane, &pod("default", "cel"), expected).await;
    }
}

async fn a_failing_cache_does_not_answer(plane: &mut ControlPlane, usher: &Usher) {
    plane.stop_api_server();
    // The kinds that are served stay known.
    usher.wait_for_metric("usher_lookup_caches", 1).await;
    let answer = usher.validate(&Review::create(pod("default", "map"))).await;
    assert!(answer.message().contains("failed to get configmap default/words"), "{answer:?}");
    plane.start_api_server().await;
    until_cached(usher, pod("default", "map"), "got two").await;
}
