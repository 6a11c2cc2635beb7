//! Bindings, parameters and mutations, run by the API server and by usher on the same stored policies.

use serde_json::{Value, json};

use crate::support::cluster::list;
use crate::support::control_plane::ControlPlane;
use crate::support::kyverno::{config_map, yaml};
use crate::support::review::Review;
use crate::support::usher::Usher;
use crate::support::wait;

const PARAMS: &str = "paramKind: {apiVersion: v1, kind: ConfigMap}, validations: [{expression: \"object.data.n < params.data.most\", messageExpression: \"'over ' + params.data.most\"}]";
const NEVER: &str = "validations: [{expression: 'false', message: never}]";

/// More of the policy's `spec`, more of the binding's, and part of what both say about an object
/// whose `n` is 5. Each case has a namespace with the ConfigMaps `low` and `high`.
const VALIDATIONS: &[(&str, &str, &str)] = &[
    (NEVER, "", "denied request: never"),
    (NEVER, "validationActions: [Warn]", "Validation failed for ValidatingAdmissionPolicy"),
    (NEVER, "validationActions: [Audit]", ""),
    (NEVER, "matchResources: {objectSelector: {matchLabels: {app: other}}}", ""),
    (NEVER, "matchResources: {objectSelector: {matchLabels: {app: web}}}", "never"),
    (
        NEVER,
        "matchResources: {excludeResourceRules: [{apiGroups: ['*'], apiVersions: ['*'], resources: ['*'], operations: ['*'], resourceNames: [subject]}]}",
        "",
    ),
    (
        NEVER,
        "matchResources: {resourceRules: [{apiGroups: ['*'], apiVersions: ['*'], resources: ['*'], operations: ['*'], scope: Cluster}]}",
        "",
    ),
    (NEVER, "paramRef: {name: absent, parameterNotFoundAction: Deny}", "never"),
    (
        "validations: [{expression: \"object.data.n == '1'\"}]",
        "",
        "failed expression: object.data.n == '1'",
    ),
    (
        "validations: [{expression: 'false', message: plain, messageExpression: 'string(object.absent)'}]",
        "",
        "plain",
    ),
    (
        "validations: [{expression: 'object.absent == 1'}]",
        "",
        "resulted in error: no such key: absent",
    ),
    (
        "validations: [{expression: 'object.absent == 1'}]",
        "validationActions: [Warn]",
        "no such key: absent",
    ),
    ("validations: [{expression: 'object.absent == 1'}], failurePolicy: Ignore", "", ""),
    (
        "validations: [{expression: 'false', reason: Forbidden, message: a}, {expression: 'false', message: b}]",
        "",
        "denied request: a",
    ),
    (
        "variables: [{name: a, expression: object.absent}], validations: [{expression: 'true'}]",
        "",
        "",
    ),
    (
        "variables: [{name: a, expression: object.absent}], validations: [{expression: 'variables.a == 1'}]",
        "",
        "composited variable \"a\" fails to evaluate",
    ),
    (
        "matchConditions: [{name: a, expression: 'object.absent == 1'}, {name: b, expression: 'false'}], validations: [{expression: 'false'}]",
        "",
        "",
    ),
    (
        "matchConditions: [{name: a, expression: 'object.absent == 1'}], validations: [{expression: 'true'}]",
        "",
        "no such key: absent",
    ),
    (
        "validations: [{expression: 'false', messageExpression: \"'phase ' + namespaceObject.status.phase\"}]",
        "",
        "phase Active",
    ),
    (
        "auditAnnotations: [{key: a, valueExpression: 'string(object.absent)'}]",
        "validationActions: [Audit]",
        "no such key: absent",
    ),
    ("validations: [{expression: \"object.data.n.orValue('1') == '1'\"}]", "", "failed expression"),
    (PARAMS, "paramRef: {name: low, parameterNotFoundAction: Deny}", "over 3"),
    (PARAMS, "paramRef: {name: high, parameterNotFoundAction: Deny}", ""),
    (PARAMS, "paramRef: {name: low, namespace: case-0, parameterNotFoundAction: Deny}", "over 3"),
    (
        PARAMS,
        "paramRef: {selector: {matchLabels: {limit: 'yes'}}, parameterNotFoundAction: Deny}",
        "over 3",
    ),
    (
        PARAMS,
        "paramRef: {selector: {matchLabels: {limit: 'no'}}, parameterNotFoundAction: Allow}",
        "",
    ),
    (PARAMS, "paramRef: {name: absent, parameterNotFoundAction: Allow}", ""),
    (
        PARAMS,
        "validationActions: [Warn], paramRef: {name: absent, parameterNotFoundAction: Deny}",
        "denied request: failed to configure binding: no params found",
    ),
    (
        "paramKind: {apiVersion: v1, kind: ConfigMap}, validations: [{expression: 'params != null'}]",
        "",
        "failed expression",
    ),
    (
        "paramKind: {apiVersion: v1, kind: Namespace}, validations: [{expression: 'true'}]",
        "paramRef: {name: default, namespace: default, parameterNotFoundAction: Deny}",
        "must not be provided",
    ),
    (
        "paramKind: {apiVersion: v1, kind: Namespace}, validations: [{expression: \"params.metadata.name != 'default'\"}]",
        "paramRef: {name: default, parameterNotFoundAction: Deny}",
        "failed expression",
    ),
    (
        "paramKind: {apiVersion: absent.test/v1, kind: Limit}, validations: [{expression: 'true'}]",
        "paramRef: {name: a, parameterNotFoundAction: Allow}",
        "failed to configure policy: failed to find resource referenced by paramKind",
    ),
];

/// A patch type, its expression, and `data` afterwards or else part of the denial.
const MUTATIONS: &[(&str, &str, &str)] = &[
    ("ApplyConfiguration", "Object{data: {'m': object.data.n + '0'}}", "{'n': '5', m: '50'}"),
    ("ApplyConfiguration", "Object{data: {'n': params.data.most}}", "{'n': '3'}"),
    ("ApplyConfiguration", "Object{}", "{'n': '5'}"),
    ("ApplyConfiguration", "Object{data: {'n': string(object.absent)}}", "no such key"),
    ("JSONPatch", "[JSONPatch{op: 'move', from: '/data/n', path: '/data/m'}]", "{m: '5'}"),
    (
        "JSONPatch",
        "[JSONPatch{op: 'test', path: '/data/n', value: '6'}, JSONPatch{op: 'remove', path: '/data/n'}]",
        "{'n': '5'}",
    ),
    (
        "JSONPatch",
        "[JSONPatch{op: 'add', path: '/data/' + jsonpatch.escapeKey('a'), value: 'b'}]",
        "{'n': '5', a: b}",
    ),
    ("JSONPatch", "[JSONPatch{op: 'remove', path: '/data/absent'}]", "JSON Patch"),
    (
        "JSONPatch",
        "[JSONPatch{op: 'add', path: '/metadata/annotations/a', value: 'b'}]",
        "JSON Patch",
    ),
];

/// The policy and the binding of a case.
fn documents(kind: &str, name: &str, mut policy: Value, mut binding: Value) -> [Value; 2] {
    policy["matchConstraints"] = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
        "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
    });
    binding["policyName"] = name.into();
    let version = if kind == "Validating" { "v1" } else { "v1beta1" };
    [("", policy), ("Binding", binding)].map(|(suffix, spec)| {
        json!({
            "apiVersion": format!("admissionregistration.k8s.io/{version}"),
            "kind": format!("{kind}AdmissionPolicy{suffix}"),
            "metadata": {"name": name},
            "spec": spec,
        })
    })
}

fn limit(namespace: &str, name: &str, most: &str) -> Value {
    let mut map = config_map(namespace, name, json!({"most": most}));
    map["metadata"]["labels"] = json!({"limit": "yes"});
    map
}

fn subject(namespace: &str) -> Value {
    let mut map = config_map(namespace, "subject", json!({"n": "5"}));
    map["metadata"]["labels"] = json!({"app": "web"});
    map
}

async fn until_both_say(plane: &ControlPlane, usher: &Usher, namespace: &str, expected: &str) {
    wait::until_ok(&format!("{namespace}: {expected}"), async || {
        let theirs = plane.kubectl.dry_run(&subject(namespace)).await;
        let ours = usher.validate(&Review::create(subject(namespace))).await;
        let said = if ours.allowed() {
            ours.warnings().concat()
        } else {
            ours.message().lines().next().unwrap().to_owned()
        };
        let agree = theirs.success == ours.allowed()
            && theirs.stderr.contains(&said)
            && theirs.stderr.is_empty() == said.is_empty();
        let is_expected = said.contains(expected) && said.is_empty() == expected.is_empty();
        if agree && is_expected { Ok(()) } else { Err(format!("{} against {said}", theirs.stderr)) }
    })
    .await;
}

#[tokio::test]
async fn stored_native_policies_give_what_the_api_server_gives() {
    let Some(plane) = ControlPlane::start().await else { return };
    if !plane.is_at_least(34, "the comparison with MutatingAdmissionPolicies") {
        return;
    }
    let usher = plane.usher().await.args(["--enforce-native-policies"]).start().await;
    let (mut objects, mut policies) = (Vec::new(), Vec::new());
    let names: Vec<_> =
        (0..VALIDATIONS.len() + MUTATIONS.len()).map(|index| format!("case-{index}")).collect();
    for name in &names {
        objects.push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        objects.extend([limit(name, "low", "3"), limit(name, "high", "7")]);
    }
    let (validating, mutating) = names.split_at(VALIDATIONS.len());
    for (name, (patch_type, expression, _)) in mutating.iter().zip(MUTATIONS) {
        let key = if *patch_type == "JSONPatch" { "jsonPatch" } else { "applyConfiguration" };
        let mut policy =
            yaml("{reinvocationPolicy: Never, paramKind: {apiVersion: v1, kind: ConfigMap}}");
        policy["mutations"] = json!([{"patchType": patch_type, key: {"expression": expression}}]);
        policies.extend(documents(
            "Mutating",
            name,
            policy,
            yaml("paramRef: {name: low, parameterNotFoundAction: Deny}"),
        ));
    }
    // The first case comes last, so that once it denies, all the others are in force.
    for (name, (policy, more, _)) in validating.iter().zip(VALIDATIONS).rev() {
        let mut binding = yaml("validationActions: [Deny]");
        json_patch::merge(&mut binding, &yaml(&format!("{{{more}}}")));
        policies.extend(documents("Validating", name, yaml(&format!("{{{policy}}}")), binding));
    }
    plane.kubectl.submit("create", &list([objects, policies.clone()].concat())).await.succeeds();
    for (name, (_, _, expected)) in validating.iter().zip(VALIDATIONS) {
        until_both_say(&plane, &usher, name, expected).await;
    }
    for (name, (_, expression, expected)) in mutating.iter().zip(MUTATIONS) {
        wait::until_ok(expression, async || {
            let theirs =
                plane.kubectl.submit("create --dry-run=server -o json", &subject(name)).await;
            let ours = usher.mutate(&Review::create(subject(name))).await;
            let agree = match (theirs.success, ours.allowed()) {
                (true, true) => [theirs.json(), ours.patched(&subject(name))]
                    .iter()
                    .all(|object| object["data"] == yaml(expected)),
                (false, false) => {
                    theirs.stderr.contains(expected) && ours.message().contains(expected)
                }
                _ => false,
            };
            if agree {
                Ok(())
            } else {
                Err(format!("{}{} against {}", theirs.stdout, theirs.stderr, ours.0))
            }
        })
        .await;
    }

    // A binding that is made again sees the parameter as it has become meanwhile.
    let binding = policies.iter().find(|one| one["spec"]["paramRef"]["name"] == "high").unwrap();
    let name = binding["metadata"]["name"].as_str().unwrap();
    plane.kubectl.submit("delete", binding).await.succeeds();
    plane.kubectl.submit("replace", &limit(name, "high", "4")).await.succeeds();
    plane.kubectl.submit("create", binding).await.succeeds();
    until_both_say(&plane, &usher, name, "over 4").await;

    let leaving_them = plane.usher().await.start().await;
    assert!(leaving_them.validate(&Review::create(subject(name))).await.allowed());
}
