//! Secret data is in no output, whatever a policy makes of it. Here: what the tests share.
//!
//! Most tests run the same policies with two different Secrets of the same shape, and require the
//! same output from both. That finds a leak in any form, without knowing the form.

mod chains;
mod messages;
mod objects;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::kyverno::{cluster_policy, pod, yaml};
use crate::support::review::Review;
use crate::support::usher::Usher;

/// They differ in each letter and digit, and none of their letters is in usher's own words.
const PASSWORDS: [&str; 2] = ["QZ7XJ:Ж9QW/ZXQ", "WY5KV:Ю4YK/VWY"];
const FORMER_PASSWORDS: [&str; 2] = ["JJXQZ", "KKVWY"];
const PINS: [&str; 2] = ["8675309", "4912846"];

const LOOKUP: &str = "[{name: s, apiCall: {urlPath: /api/v1/namespaces/shop/secrets/db}},
    {name: pw, variable: {jmesPath: base64_decode(s.data.pw)}}]";
const CEL_PASSWORD: &str =
    "string(base64.decode(resource.Get('v1', 'secrets', 'shop', 'db').data.pw))";

fn secret(variant: usize) -> Value {
    let document = json!({PASSWORDS[variant]: [PINS[variant]]}).to_string();
    let data =
        [("pw", PASSWORDS[variant]), ("pin", PINS[variant]), ("doc", &document), ("user", "admin")];
    let data = Value::from_iter(data.map(|(key, value)| (key, BASE64_STANDARD.encode(value))));
    let annotations = json!({"former": FORMER_PASSWORDS[variant]});
    let metadata = json!({"namespace": "shop", "name": "db", "annotations": annotations});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
}

/// A ClusterPolicy for the Pod `name`, whose rule has the Secret as `s` and its password as `pw`.
fn with_lookup(name: &str, mut rule: Value) -> Value {
    rule["match"] = json!({"resources": {"kinds": ["Pod"], "names": [name]}});
    let more = rule["context"].as_array().cloned().unwrap_or_default();
    rule["context"] = yaml(LOOKUP).as_array().unwrap().iter().cloned().chain(more).collect();
    cluster_policy(name, rule)
}

/// Denies with `message`, or with the error of a variable in it.
fn denying(name: &str, message: &str) -> Value {
    let conditions = json!([{"key": message, "operator": "NotEquals", "value": "-"}]);
    with_lookup(name, json!({"validate": {"message": message, "deny": {"conditions": conditions}}}))
}

/// The same as a ValidatingPolicy, which has the password as `variables.pw`.
fn denying_in_cel(name: &str, message: &str) -> Value {
    let mut policy = yaml(
        "{apiVersion: policies.kyverno.io/v1, kind: ValidatingPolicy, spec: {validationActions: [Deny],
          matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}]}}}",
    );
    policy["metadata"] = json!({"name": name});
    let spec = &mut policy["spec"];
    spec["matchConstraints"]["resourceRules"][0]["resourceNames"] = json!([name]);
    spec["variables"] = json!([{"name": "pw", "expression": CEL_PASSWORD}, {"name": "said", "expression": message}]);
    spec["validations"] =
        json!([{"expression": "variables.said == '-'", "messageExpression": "variables.said"}]);
    policy
}

/// What usher shows of one request.
#[derive(Debug, PartialEq)]
struct Shown {
    denial: String,
    /// The answer without its uid and its patch.
    answer: Value,
    /// The line of the decision log, without its time and the review's uid.
    line: Value,
}

/// Sends `path` a Pod with the name of each policy, once for each Secret, and requires the same output.
async fn shown_alike(policies: &[Value], path: &str) -> Vec<Shown> {
    let first = shown(policies, 0, path).await;
    let second = shown(policies, 1, path).await;
    for ((first, second), policy) in first.iter().zip(&second).zip(policies) {
        assert_eq!(first, second, "{}", policy["spec"]);
    }
    first
}

async fn shown(policies: &[Value], variant: usize, path: &str) -> Vec<Shown> {
    let entry = yaml(
        "{apiVersion: kyverno.io/v2, kind: GlobalContextEntry, metadata: {name: all}, spec: {
          kubernetesResource: {version: v1, resource: secrets, namespace: shop},
          projections: [{name: upper, jmesPath: 'to_upper([0].data.pw)'}]}}",
    );
    let documents = json!([policies, &[secret(variant), entry]].concat());
    let launch = Usher::launch().policies(&documents.to_string());
    let usher = launch.args(["--decision-log", "log"]).start().await;
    let mut answers = Vec::new();
    for policy in policies {
        let review = Review::create(pod("shop", policy["metadata"]["name"].as_str().unwrap()));
        answers.push(usher.post(path, &review).await.json()["response"].take());
    }
    usher.process.terminate();
    usher.process.wait_for_exit().await;
    let log = std::fs::read_to_string(usher.dir().join("log")).unwrap();
    assert_eq!(log.lines().count(), policies.len());
    let one = |(mut answer, line): (Value, &str)| {
        let mut line: Value = serde_json::from_str(line).unwrap();
        line["time"].take();
        line["review"]["request"]["uid"].take();
        answer["uid"].take();
        answer["patch"].take();
        let denial = answer["status"]["message"].as_str().unwrap_or_default().to_owned();
        Shown { denial, answer, line }
    };
    answers.into_iter().zip(log.lines()).map(one).collect()
}
