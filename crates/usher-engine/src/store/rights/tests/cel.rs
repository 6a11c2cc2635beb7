//! What CEL expressions, and the policies that are made of them, can reach.

use usher_core::policy::Policy;

use super::{assert_reach, in_shop, reach, with_rule};

const VERSION: &str = "policies.kyverno.io/v1";
const SECRET: &str = "resource.Get('v1', 'secrets', 'db')";
const MUTATION: &str = "mutations: [{patchType: JSONPatch, jsonPatch: {expression: '[JSONPatch{op: \"remove\", path: \"/a\"}]'}}]";

fn rules(resource: &str) -> String {
    format!(
        "resourceRules: [{{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [{resource}]}}]"
    )
}

fn of_kind(kind: &str, fields: &str) -> Policy {
    in_shop(VERSION, kind, &format!("matchConstraints: {{{}}}, {fields}", rules("configmaps")))
}

fn validating(fields: &str) -> Policy {
    of_kind("NamespacedValidatingPolicy", fields)
}

#[test]
fn a_call_needs_what_its_arguments_can_name() {
    let cases = [
        ("'resource.Get(v1, secrets)'", ""),
        (SECRET, "get secrets named db @"),
        ("resource // a\n . get('v1', '\\x73ecrets', 'shop', object.a)", "get secrets @"),
        ("[1].map(x, {'a': [resource.List('apps/v1', 'deployments')]})", "list deployments.apps @"),
        ("resource.Get('v1', 'pods/log', 'a')", "get pods/log named a @"),
        ("resource.List(resource.ToGVR('v1', 'Secret'))", "list secrets @"),
        ("resource.Post('v1', 'secrets', {'a': dyn(1)})", "create secrets @; get configmaps @"),
        ("resource.List('v1', 'pods/a/log')", "list, get * @"),
        ("resource.Get('v1', 'namespaces/secrets', '', 'shop')", "list, get * @"),
        ("resource.Get('apps/v1', object.a, 'a')", "list, get *.apps @"),
        ("resource.List(object.a, 'pods')", "list, get *.* @"),
        ("resource.List(resource.ToGVR('v1', object.a))", "list, get *.* @"),
        ("globalContext.Get('secrets', 'names')", "list secrets @"),
        ("namespaceObject.metadata.name", "get namespaces @"),
        ("http.Get('https://a.test')", ""),
    ];
    assert_reach(&cases, |expression| {
        let policy = validating(&format!("variables: [{{name: a, expression: {expression:?}}}]"));
        assert_eq!(policy.diagnostics, [], "{expression}");
        policy
    });
}

#[test]
fn a_call_is_found_in_every_expression() {
    for fields in [
        format!("matchConditions: [{{name: a, expression: \"{SECRET} == null\"}}]"),
        format!("validations: [{{expression: \"has({SECRET}.data)\"}}]"),
        format!(
            "validations: [{{expression: 'false', messageExpression: \"string({SECRET}.a)\"}}]"
        ),
        format!("auditAnnotations: [{{key: a, valueExpression: \"string({SECRET}.a)\"}}]"),
    ] {
        assert_eq!(reach(&validating(&fields)), "get secrets named db @", "{fields}");
    }
}

#[test]
fn a_mutating_policy_needs_what_it_changes() {
    let existing = "evaluation: {mutateExisting: {enabled: true}}";
    let cases = [
        ("failurePolicy: Fail", "create configmaps @"),
        (existing, "list, update configmaps @; create, get configmaps @"),
        (
            &format!("{existing}, targetMatchConstraints: {{{}}}", rules("secrets")),
            "list, update secrets @; get configmaps @",
        ),
        (
            &format!("{existing}, targetMatchConstraints: {{expression: object.a}}"),
            "list, update *.* @; escalate, bind roles @; bind clusterroles @; \
             anything: can write policies; get, list configmaps @",
        ),
    ];
    assert_reach(&cases, |fields| {
        of_kind("NamespacedMutatingPolicy", &format!("{MUTATION}, {fields}"))
    });
}

#[test]
fn a_rule_needs_its_parameters_and_its_reviews() {
    let params = "paramKind: {apiVersion: v1, kind: Secret}";
    let asking = "[{name: a, expression: \"authorizer.path('/a').check('get').allowed()\"}]";
    let reviews = "create subjectaccessreviews.authorization.k8s.io";
    let cases = [
        (&*format!("{params}, paramRef: {{name: db}}"), "get secrets named db @"),
        (&format!("{params}, paramRef: {{selector: {{matchLabels: {{a: b}}}}}}"), "list secrets @"),
        (&format!("variables: {asking}"), reviews),
    ];
    assert_reach(&cases, |cel| with_rule("Pod", &format!("validate: {{cel: {{{cel}}}}}")));
    let spec = format!("webhookConfiguration: {{matchConditions: {asking}}}");
    assert_eq!(reach(&in_shop("kyverno.io/v1", "Policy", &spec)), reviews);
}

#[test]
fn an_exception_is_not_confined_to_its_namespace() {
    let cases = [
        (SECRET, "get secrets named db"),
        ("resource.List('v1', 'secrets', 'bank')", "list secrets in the namespace bank"),
        ("resource.List('v1', 'nodes')", "list nodes"),
        ("http.Get('https://a.test/v1')", "call https://a.test/v1"),
        ("http.Client('').Post('https://a.test/v1', 1)", "call https://a.test/v1"),
        ("http.Get('https://a.test/' + object.a)", "call any service"),
    ];
    assert_reach(&cases, |call| {
        let conditions = format!("matchConditions: [{{name: a, expression: \"{call} == null\"}}]");
        let spec = format!("policyRefs: [{{kind: ValidatingPolicy, name: a}}], {conditions}");
        in_shop(VERSION, "PolicyException", &spec)
    });
}
