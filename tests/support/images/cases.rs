//! Reads `cases.yaml`: policies, and what each must make of some images.

use serde_json::{Value, json};

use super::{World, pod_of};
use crate::support::kyverno::{cluster_policy, deployment, yaml};

/// One image under one policy.
pub struct Case {
    pub policy: Value,
    /// That of the image.
    pub name: String,
    /// A Pod, unless the case has another `kind`.
    pub pod: Value,
    /// A part of the denial. Absent if the Pod is allowed.
    pub denial: Option<String>,
    /// The start of the row of docs/reference/compatibility.md by which Kyverno's verdict differs.
    pub difference: Option<String>,
}

/// A ClusterPolicy for Pods with these entries of `verifyImages`. Each is for all images unless it
/// says otherwise.
pub fn verifying(name: &str, entries: &Value) -> Value {
    let mut entries = entries.as_array().cloned().unwrap_or_else(|| vec![entries.clone()]);
    for entry in entries.iter_mut().filter(|it| it.get("image").is_none()) {
        entry.as_object_mut().unwrap().entry("imageReferences").or_insert(json!(["*"]));
    }
    let rule =
        json!({"match": {"any": [{"resources": {"kinds": ["Pod"]}}]}, "verifyImages": entries});
    let mut policy = cluster_policy(name, rule);
    policy["spec"]["validationFailureAction"] = "Enforce".into();
    policy
}

/// An ImageValidatingPolicy for Pods with these fields.
pub fn image_policy(name: &str, fields: &Value) -> Value {
    let rule = yaml(
        "{apiGroups: [''], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}",
    );
    let mut spec =
        json!({"validationActions": ["Deny"], "matchConstraints": {"resourceRules": [rule]}});
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    json!({"apiVersion": "policies.kyverno.io/v1", "kind": "ImageValidatingPolicy", "metadata": {"name": name}, "spec": spec})
}

/// The attestors that ask for a signature by one key, and for no log.
pub fn by_key(key: &str) -> Value {
    json!([{"entries": [{"keys": {"publicKeys": key, "rekor": {"ignoreTlog": true}, "ctlog": {"ignoreSCT": true}}}]}])
}

/// A ClusterPolicy `signed` that demands a signature by the key `a`.
pub fn signed_by_a() -> Value {
    verifying("signed", &json!({"attestors": by_key("$KEY_A")}))
}

/// The same as an ImageValidatingPolicy.
pub fn signed_by_a_in_cel() -> Value {
    let fields = "
        attestors: [{name: a, cosign: {key: {data: $KEY_A}, ctlog: {insecureIgnoreTlog: true}}}]
        validations:
          - {expression: 'images.containers.all(i, verifyImageSignatures(i, [attestors.a]) > 0)', message: not signed}";
    image_policy("signed", &yaml(fields))
}

/// It selects only the Pods whose label `case` has its name.
fn policy_of(name: &str, written: &Value) -> Value {
    let mut policy = match (written.get("verifyImages"), written.get("rule")) {
        (Some(entries), _) => verifying(name, entries),
        (_, Some(rule)) => {
            let mut policy = verifying(name, &json!([]));
            let own = policy["spec"]["rules"][0].as_object_mut().unwrap();
            own.remove("verifyImages");
            own.extend(rule.as_object().unwrap().clone());
            policy
        }
        _ => image_policy(name, &written["policy"]),
    };
    let selector = json!({"matchLabels": {"case": name}});
    match policy.pointer_mut("/spec/rules/0/match/any/0/resources") {
        Some(resources) => resources["selector"] = selector,
        None => policy["spec"]["matchConstraints"]["objectSelector"] = selector,
    }
    policy
}

/// The policies and the cases of one group, or of all.
pub async fn read(world: &World, group: Option<&str>) -> (Vec<Value>, Vec<Case>) {
    let file = yaml(include_str!("cases.yaml"));
    let is_wanted = |name: &str| name != "anchors" && group.is_none_or(|group| group == name);
    let groups = file.as_object().unwrap().iter().filter(|(name, _)| is_wanted(name));
    let mut policies = Vec::new();
    let mut cases = Vec::new();
    for (name, written) in groups.flat_map(|(_, policies)| policies.as_object().unwrap()) {
        let policy = world.fill(&policy_of(name, written));
        for (image, expected) in written["images"].as_object().unwrap() {
            let mut pod = pod_of(&[&world.image(image).await]);
            if written["kind"] == "Deployment" {
                let spec = pod["spec"].take();
                pod = deployment("shop");
                pod["spec"]["template"]["spec"] = spec;
            }
            pod["metadata"]["labels"] = json!({"case": name});
            let text = |value: &Value| value.as_str().map(str::to_owned);
            cases.push(Case {
                policy: policy.clone(),
                name: image.clone(),
                pod,
                denial: text(&world.fill(expected)).filter(|it| it != "pass"),
                difference: text(&written["differences"][image]),
            });
        }
        policies.push(policy);
    }
    (policies, cases)
}

impl Case {
    pub fn title(&self) -> String {
        format!("{} on {}", self.policy["metadata"]["name"].as_str().unwrap(), self.name)
    }
}
