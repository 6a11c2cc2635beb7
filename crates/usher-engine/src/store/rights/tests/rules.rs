//! What a Policy can reach.

use super::{assert_reach, compiled, in_shop, reach, with_entry, with_rule};

const SECRET: &str = "{name: it, apiCall: {urlPath: /api/v1/namespaces/shop/secrets/db}}";
const LABEL: &str = "patchStrategicMerge: {metadata: {labels: {a: b}}}";
const EVERYTHING: &str = "create, update *.* @; escalate, bind roles @; bind clusterroles @; \
    anything: can write policies";

#[test]
fn a_path_needs_what_it_addresses_and_what_its_variables_can() {
    let cases = [
        ("/api/v1/namespaces/shop/pods", "list pods @"),
        ("api/v1/namespaces/shop/%73ecrets/db/", "get secrets named db @"),
        ("/api/v1/namespaces/shop/pods/a/log", "get pods/log named a @"),
        ("/api/v1/namespaces/{{request.namespace}}/pods?limit={{a}}", "list pods @"),
        ("/api/v1/namespaces/{{ request.namespace }}", "get namespaces @"),
        ("/apis/new.test/v1/namespaces/shop/mice", "list mice.new.test @"),
        ("/api/v1/nodes", ""),
        ("/api/v1/namespaces/shop/configmaps/{{a}}", "get configmaps @; list configmaps @"),
        ("/api/v1/namespaces/shop/pods/{{a}}", "get pods @; list pods @; get pods/log @"),
        ("/api/v1/namespaces/shop/pods/a/{{a}}", "get pods named a @; get pods/log named a @"),
        (
            "/apis/new.test/v1/namespaces/shop/mice/{{a}}",
            "get mice.new.test @; list mice.new.test @; get mice.new.test/* @",
        ),
        ("/api/v1/namespaces/shop/pods{{a}}", "list, get * @"),
        ("/api/v1/namespaces/{{a}}/pods", "list pods @; list, get * @"),
        ("/api/v1/namespaces/{{request.namespace || a}}/pods", "list pods @; list, get * @"),
        ("/apis/apps/{{a}}", "list, get *.apps @"),
        ("/apis/{{a}}", "list, get *.* @"),
        ("{{a}}", "list, get *.* @"),
    ];
    assert_reach(&cases, |path| with_entry(&format!("apiCall: {{urlPath: '{path}'}}")));
}

#[test]
fn each_kind_of_context_entry_counts() {
    let cases = [
        ("variable: {value: a}", ""),
        ("configMap: {name: a}", "get configmaps named a @"),
        ("configMap: {name: '{{a}}'}", "get configmaps @"),
        (
            "apiCall: {method: POST, urlPath: /api/v1/namespaces/shop/serviceaccounts/a/token}",
            "create serviceaccounts/token named a @; get configmaps @",
        ),
        (
            "apiCall: {method: POST, urlPath: /apis/rbac.authorization.k8s.io/v1/namespaces/shop/rolebindings}",
            "create rolebindings @; bind roles @; bind clusterroles @; get configmaps @",
        ),
        ("globalReference: {name: secrets.names}", "list secrets @"),
        ("globalReference: {name: teams}", "call https://teams.test/all; get configmaps @"),
        (
            "globalReference: {name: later}",
            "anything: reads a GlobalContextEntry that does not exist; get configmaps @",
        ),
        (
            "globalReference: {name: '{{a}}'}",
            "anything: takes the name of a GlobalContextEntry from a variable; get configmaps @",
        ),
    ];
    assert_reach(&cases, with_entry);
}

#[test]
fn a_service_is_known_by_the_whole_segments_before_a_variable() {
    for (url, expected) in [
        ("https://a.test/v1?key=hidden", "https://a.test/v1"),
        ("https://a.test/v1?name={{a}}", "https://a.test/v1"),
        ("https://a.test/v1/{{a}}/b", "https://a.test/v1/"),
        ("https://a.test/v1{{a}}", "https://a.test/"),
        ("https://a.test{{a}}", "any service"),
        ("{{a}}", "any service"),
    ] {
        let policy = with_entry(&format!("apiCall: {{service: {{url: '{url}'}}}}"));
        assert_eq!(reach(&policy), format!("call {expected}; get configmaps @"));
    }
}

#[test]
fn a_lookup_is_found_wherever_it_stands() {
    let each = format!("list: a, context: [{SECRET}]");
    let made = "apiVersion: v1, kind: ConfigMap, namespace: shop, name: a";
    for rule in [
        format!("validate: {{foreach: [{{list: a, foreach: [{{{each}, deny: {{}}}}]}}]}}"),
        format!("mutate: {{foreach: [{{list: a, foreach: [{{{each}, {LABEL}}}]}}]}}"),
        format!("mutate: {{targets: [{{{made}, context: [{SECRET}]}}], {LABEL}}}"),
        format!("generate: {{foreach: [{{{each}, {made}}}]}}"),
    ] {
        assert!(
            reach(&with_rule("ConfigMap", &rule)).starts_with("get secrets named db @"),
            "{rule}"
        );
    }
    let rule =
        "validate: {deny: {}}, context: [{name: request, variable: {value: {namespace: a}}}]";
    assert!(reach(&with_rule("Pod", rule)).starts_with("anything: redefines the variable request"));

    let many = vec![format!("{{list: a, deny: {{}}, context: [{SECRET}]}}"); 1025].join(", ");
    let policy = with_rule("Pod", &format!("validate: {{foreach: [{many}]}}"));
    assert!(reach(&policy).contains("anything: is past the limit of 1024 reads and writes"));
}

#[test]
fn judging_takes_no_right_but_for_secrets() {
    let cases = [
        ("Pod, Deployment, Mouse, Pod/exec, 'apps/*/*'", ""),
        ("Secret", "get secrets @"),
        ("'Sec*'", "get secrets @"),
        ("'*'", "get secrets @"),
    ];
    assert_reach(&cases, |kinds| with_rule(kinds, "validate: {deny: {}}"));
}

#[test]
fn a_mutation_needs_the_writes_that_it_changes() {
    let cases = [
        ("ConfigMap", "create, update configmaps @"),
        ("Secret", "create, update, get secrets @"),
        ("Deployment/scale", "create, update deployments.apps/scale @"),
        ("Pod/ephemeralcontainers", "create, update pods/ephemeralcontainers @"),
        ("'ServiceAccount/*'", "create, update serviceaccounts/token @"),
        (
            "NetworkPolicy",
            "create, update networkpolicies.networking.k8s.io @; create, update networkpolicies.acme.test @",
        ),
        ("acme.test/v1/NetworkPolicy", "create, update networkpolicies.acme.test @"),
        ("Widget", "create, update widgets.* @"),
        ("Role", "create, update, escalate roles @"),
        ("RoleBinding", "create, update rolebindings @; bind roles @; bind clusterroles @"),
        ("Policy", "create, update policies.kyverno.io @; anything: can write policies"),
        ("'*'", &format!("{EVERYTHING}; get secrets @")),
    ];
    assert_reach(&cases, |kinds| with_rule(kinds, &format!("mutate: {{{LABEL}}}")));

    let of_pods = reach(&with_rule("Pod", &format!("mutate: {{{LABEL}}}")));
    for resource in ["pods", "deployments.apps", "cronjobs.batch"] {
        assert!(of_pods.contains(&format!("create, update {resource} @")), "{of_pods}");
    }
    for resource in ["ephemeralcontainers", "metrics"] {
        assert!(!of_pods.contains(resource), "{of_pods}");
    }

    let of_old =
        with_rule("ConfigMap", "mutate: {overlay: {data: {a: b}}}, validate: {pattern: {a: b}}");
    assert_eq!(reach(&of_old), "create, update configmaps @");
    let rule = format!(
        "{{name: r, match: {{resources: {{kinds: [Job], operations: [CREATE]}}}}, mutate: {{{LABEL}}}}}"
    );
    assert_eq!(
        reach(&in_shop("kyverno.io/v1", "Policy", &format!("rules: [{rule}]"))),
        "create jobs.batch @"
    );
}

#[test]
fn generating_needs_the_objects_the_sources_and_the_triggers() {
    let binding = |role: &str| format!("kind: RoleBinding, name: a, data: {{{role}}}");
    let any_role = "create rolebindings @; bind roles @; bind clusterroles @; get pods @";
    let cases = [
        (
            "apiVersion: v1, kind: ConfigMap, name: a, data: {kind: Secret}",
            "create configmaps @; get pods @",
        ),
        (
            "kind: ConfigMap, name: a, synchronize: true, generateExisting: true",
            "create configmaps @; update, delete configmaps named a @; get, list pods @",
        ),
        ("apiVersion: new.test/v1, kind: Widget, name: a", "create widgets.new.test @; get pods @"),
        ("apiVersion: apps/v1, kind: '{{a}}', name: a", "create *.apps @; get pods @"),
        (
            "kind: Secret, name: a, clone: {name: db}",
            "create secrets @; get secrets named db @; get pods @",
        ),
        ("kind: Secret, name: a, clone: {name: '{{a}}'}", "create, list secrets @; get pods @"),
        ("cloneList: {kinds: [v1/Secret]}", "create, list secrets @; get pods @"),
        (
            "cloneList: {kinds: ['$(/namespace)'], namespace: v1/Secret}",
            "create, list secrets @; get pods @",
        ),
        ("kind: Role, name: a", "create roles @; escalate roles named a @; get pods @"),
        (
            &binding("roleRef: {kind: ClusterRole, name: view}, subjects: '{{a}}'"),
            "create rolebindings @; bind clusterroles named view @; get pods @",
        ),
        (
            &binding("roleRef: {kind: Role, name: '$(/a)'}, a: '{{a}}'"),
            "create rolebindings @; bind roles @; get pods @",
        ),
        (&binding("roleRef: '{{a}}'"), any_role),
        (&binding("roleRef: {kind: Role, name: a}, '{{a}}': {kind: Role, name: b}"), any_role),
        (
            "apiVersion: kyverno.io/v1, kind: Policy, name: a",
            "create policies.kyverno.io @; anything: can write policies; get pods @",
        ),
    ];
    assert_reach(&cases, |body| {
        with_rule("Pod", &format!("generate: {{namespace: shop, {body}}}"))
    });
}

#[test]
fn a_target_needs_to_be_read_and_updated() {
    let cases = [
        ("apiVersion: v1, kind: Secret, name: db", "get, update secrets named db @; get pods @"),
        ("kind: Secret, name: 'd*'", "list, update secrets @; get pods @"),
        ("kind: '$(/name)', name: Secret", "get, update secrets named Secret @; get pods @"),
        (
            "kind: Deployment/scale",
            "list deployments.apps @; update deployments.apps/scale @; get pods @",
        ),
        ("apiVersion: v1, kind: '{{a}}'", "list, update * @; get pods @"),
        (
            "kind: RoleBinding",
            "list, update rolebindings @; bind roles @; bind clusterroles @; get pods @",
        ),
    ];
    assert_reach(&cases, |target| {
        with_rule("Pod", &format!("mutate: {{targets: [{{{target}}}], {LABEL}}}"))
    });
}

#[test]
fn a_default_of_fleet_changes_the_writes_of_others() {
    let cases = [
        ("requireServiceAccount: true", ""),
        ("gitRepo: {defaultServiceAccount: a}", "create, update gitrepos.fleet.cattle.io @"),
        ("helmOp: {defaultHelmSecretName: a}", "create, update helmops.fleet.cattle.io @"),
    ];
    let head =
        "apiVersion: fleet.cattle.io/v1alpha1, kind: Policy, metadata: {namespace: shop, name: a}";
    assert_reach(&cases, |fields| compiled(&format!("{{{head}, {fields}}}")));
}
