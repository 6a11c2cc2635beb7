//! `managedFields` is parsed only for a policy that could reach it, and then gives the same answer.

use serde_json::{Value, json};

use crate::support::client::Protocol;
use crate::support::kyverno::{cluster_policy, yaml};
use crate::support::review::Review;
use crate::support::usher::Usher;

/// Each is false of a Pod that `intruder` manages, and true of one that `kubectl` does.
const CEL_THAT_READS: [&str; 9] = [
    "object.metadata.managedFields.all(it, it.manager != 'intruder')",
    "oldObject.?metadata.?managedFields.orValue([]).all(it, it.manager != 'intruder')",
    "dyn(request).object.metadata.managedFields[0].manager != 'intruder'",
    "dyn(request).oldObject.metadata.managedFields[0].manager != 'intruder'",
    "dyn(object.metadata)['managed' + 'Fields'][0].manager != 'intruder'",
    "dyn(object)['metadata'].managedFields[0].manager != 'intruder'",
    "[object].all(it, it.metadata.managedFields[0].manager != 'intruder')",
    "!has(dyn(object.metadata.managedFields[0].fieldsV1).odd)",
    "object.metadata.name == '' || object.metadata.managedFields[0].manager != 'intruder'",
];
const CEL_THAT_DOES_NOT: [&str; 3] = [
    "object.spec.containers.all(it, it.name != 'intruder')",
    "has(object.metadata) && has(object.metadata.labels) && object.metadata.labels['by'] != 'intruder'",
    "request.operation == 'UPDATE' && oldObject.metadata.?labels.by.orValue('') != 'intruder'",
];

/// Each gives a text that holds the manager's name.
const QUERIES_THAT_READ: [&str; 8] = [
    "request.object.metadata.managedFields[0].manager",
    r#"request."oldObject"."metadata"."managedFields"[0].manager"#,
    "request.object.metadata | managedFields[0].manager",
    "to_string(request.object.*.managedFields[].manager)",
    "to_string(request.*.metadata | [].managedFields[].manager)",
    "to_string(request.object.metadata.[managedFields[0].manager])",
    "request.object.metadata.absent || request.object.metadata.managedFields[0].manager",
    "[request][0].object.metadata.managedFields[0].manager",
];
const QUERIES_THAT_DO_NOT: [&str; 2] =
    ["request.object.metadata.labels.by", "request.oldObject.spec.containers[0].name"];

/// Rules, each with whether it reads.
const RULES: [(&str, bool); 8] = [
    ("validate: {pattern: {metadata: {managedFields: [{manager: '!intruder'}]}}}", true),
    ("validate: {pattern: {=(metadata): {^(managedFields): [{manager: kubectl}]}}}", true),
    ("validate: {anyPattern: [{kind: no}, {metadata: {managedFields: [{manager: k*}]}}]}", true),
    ("validate: {pattern: {metadata: {managedFields: [{manager: '{{ `\"kubectl\"` }}'}]}}}", true),
    (
        "validate: {foreach: [{list: request.object.metadata.managedFields, pattern: {manager: k*}}]}",
        true,
    ),
    (
        "context: [{name: meta, variable: {jmesPath: request.object.metadata}}],
         validate: {deny: {conditions: {all: [
           {key: '{{ meta.managedFields[0].manager }}', operator: Equals, value: intruder}]}}}",
        true,
    ),
    ("validate: {pattern: {metadata: {labels: {'b*': kubectl}}}}", false),
    ("validate: {pattern: {spec: {containers: [{name: kubectl}]}}}", false),
];

fn pod(manager: &str) -> Value {
    let fields = json!({if manager == "intruder" { "odd" } else { "k:{\"name\":\"]\"}" }: {}});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": "a",
            "namespace": "shop",
            "labels": {"by": manager},
            "managedFields": [{"manager": manager, "fieldsV1": fields}],
        },
        "spec": {"containers": [{"name": manager, "image": "a"}]},
    })
}

fn kyverno_rule(rule: &str) -> Value {
    let mut rule = yaml(&format!("{{match: {{resources: {{kinds: [Pod]}}}}, {rule}}}"));
    rule["validate"]["allowExistingViolations"] = false.into();
    cluster_policy("tested", rule)
}

fn on_query(query: &str) -> Vec<Value> {
    let key = json!(format!("{{{{ {query} }}}}"));
    let condition = format!("{{key: {key}, operator: AnyIn, value: ['*intruder*']}}");
    vec![kyverno_rule(&format!("validate: {{deny: {{conditions: {{all: [{condition}]}}}}}}"))]
}

/// The expression in each of the three kinds of policy that take one.
fn on_expression(expression: &str) -> [Vec<Value>; 3] {
    let validations = json!([{"expression": expression}]);
    let pods = yaml("{apiGroups: [''], apiVersions: [v1], operations: ['*'], resources: [pods]}");
    let spec = json!({"matchConstraints": {"resourceRules": [pods]}, "validations": validations});
    let document = |version: &str, kind: &str, spec: &Value| {
        let metadata = json!({"name": "tested"});
        json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})
    };
    let native = "admissionregistration.k8s.io/v1";
    let binding = json!({"policyName": "tested", "validationActions": ["Deny"]});
    [
        vec![kyverno_rule(&format!("validate: {{cel: {{expressions: {validations}}}}}"))],
        vec![document("policies.kyverno.io/v1", "ValidatingPolicy", &spec)],
        vec![
            document(native, "ValidatingAdmissionPolicy", &spec),
            document(native, "ValidatingAdmissionPolicyBinding", &binding),
        ],
    ]
}

/// A server that skims, and one that parses everything because it logs it. Another policy has
/// given its result by the time that these run.
async fn servers(policies: &[Value]) -> [Usher; 2] {
    let mut first = kyverno_rule("validate: {failureAction: Audit, pattern: {kind: other}}");
    first["metadata"]["name"] = "first".into();
    let documents = Vec::from_iter([&first].into_iter().chain(policies).map(Value::to_string));
    let launch = || Usher::launch().policies(&documents.join("\n---\n"));
    let logging = launch();
    let log = logging.dir().join("decisions");
    let logging = logging.args(["--decision-log".as_ref(), log.as_os_str()]);
    tokio::join!(launch().start(), logging.start()).into()
}

/// The status and the text of the reply to a review whose `managedFields` is no JSON.
async fn reply_to_broken(usher: &Usher) -> (u16, String) {
    let text = Review::update(pod("kubectl"), pod("kubectl")).0.to_string();
    let broken = text.replace(r#""manager":"#, r#""manager"="#);
    let mut connection = usher.connect(Protocol::Http1).await;
    let reply = connection.post("/validate", broken).await.unwrap();
    (reply.status, reply.text().to_string())
}

async fn assert_judged(policies: &[Value], reads: bool) {
    let [skimming, logging] = servers(policies).await;
    for manager in ["kubectl", "intruder"] {
        let review = Review::update(pod(manager), pod(manager));
        let answer = skimming.validate(&review).await;
        assert_eq!(answer.0, logging.validate(&review).await.0, "{}", policies[0]);
        assert_eq!(answer.allowed(), manager == "kubectl", "{} {answer:?}", policies[0]);
    }
    let reply = reply_to_broken(&skimming).await;
    if reads {
        assert_eq!(reply, reply_to_broken(&logging).await, "{}", policies[0]);
    }
    assert_eq!(reply.0, if reads { 400 } else { 200 }, "{} {reply:?}", policies[0]);
}

#[tokio::test]
async fn an_expression_gets_it_by_any_way() {
    for (expressions, reads) in [(&CEL_THAT_READS[..], true), (&CEL_THAT_DOES_NOT, false)] {
        for policies in expressions.iter().flat_map(|expression| on_expression(expression)) {
            assert_judged(&policies, reads).await;
        }
    }
}

#[tokio::test]
async fn a_kyverno_rule_gets_it_by_any_way() {
    for (queries, reads) in [(&QUERIES_THAT_READ[..], true), (&QUERIES_THAT_DO_NOT, false)] {
        for query in queries {
            assert_judged(&on_query(query), reads).await;
        }
    }
    for (rule, reads) in RULES {
        assert_judged(&[kyverno_rule(rule)], reads).await;
    }
}

#[tokio::test]
async fn a_denial_shows_it_as_it_was_sent() {
    for pattern in ["{X(metadata): {name: a}}", "{metadata: other}", "{metadata: [a]}"] {
        let policy = kyverno_rule(&format!("validate: {{pattern: {pattern}}}"));
        let [usher, _] = servers(&[policy]).await;
        let answer = usher.validate(&Review::create(pod("kubectl"))).await;
        assert!(answer.message().contains(r#""managedFields":[{"manager""#), "{answer:?}");
    }
}

#[tokio::test]
async fn a_rule_that_has_run_counts_once_when_a_later_one_needs_it() {
    let mut policy = kyverno_rule("validate: {pattern: {kind: other}}");
    let mut later = kyverno_rule(RULES[0].0)["spec"]["rules"][0].take();
    later["name"] = "later".into();
    policy["spec"]["rules"].as_array_mut().unwrap().push(later);
    let [usher, _] = servers(&[policy]).await;
    usher.validate(&Review::create(pod("intruder"))).await;
    let failures = [("policy", "tested"), ("result", "fail")];
    assert_eq!(usher.metrics().await.count("usher_policy_results_total", &failures), 2);
}

#[tokio::test]
async fn the_conditions_of_kyvernos_config_map_and_a_namespace_get_it() {
    let is_by_kubectl =
        |object| format!("dyn({object}).metadata.managedFields[0].manager == 'kubectl'");
    let conditions =
        json!([{"name": "a", "expression": format!("!({})", is_by_kubectl("object"))}]);
    let mut settings = yaml("{apiVersion: v1, kind: ConfigMap}");
    settings["metadata"] = json!({"name": "kyverno", "namespace": "kyverno"});
    settings["data"] = json!({"matchConditions": conditions.to_string()});
    let always = kyverno_rule("validate: {pattern: {kind: other}}");
    assert_judged(&[always, settings], true).await;

    let [_, mut policies, _] = on_expression(&is_by_kubectl("namespaceObject"));
    policies[0]["spec"]["matchConstraints"]["resourceRules"][0]["resources"] =
        json!(["namespaces"]);
    let [usher, _] = servers(&policies).await;
    for manager in ["kubectl", "intruder"] {
        let metadata = json!({"name": "shop", "managedFields": [{"manager": manager}]});
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        let answer = usher.validate(&Review::update(namespace.clone(), namespace)).await;
        assert_eq!(answer.allowed(), manager == "kubectl", "{answer:?}");
    }
}
