//! Questions about the policy, the request and the outcomes of a difference.

use serde_json::{Value, json};

use crate::comparison::Difference;
use crate::outcome::Effect;
use crate::suite::replaced;

/// `value` and all that lies below it.
pub fn descendants(value: &Value) -> Vec<&Value> {
    let members = value.as_object().into_iter().flat_map(|members| members.values());
    let children = members.chain(items(value));
    [value].into_iter().chain(children.flat_map(descendants)).collect()
}

/// The values of every key `name` at or below `value`.
pub fn find_all<'v>(value: &'v Value, name: &str) -> Vec<&'v Value> {
    descendants(value).into_iter().filter_map(|it| it.get(name)).collect()
}

/// Every key at or below `value`, with its value.
pub fn members(value: &Value) -> Vec<(&String, &Value)> {
    descendants(value).into_iter().filter_map(Value::as_object).flatten().collect()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A key of a pattern without its anchor.
pub fn unanchored(key: &str) -> &str {
    key.strip_suffix(')').and_then(|it| it.split_once('(')).map_or(key, |(_, name)| name)
}

/// Calls `change` on `value` and all below it, children first.
pub fn visit(value: &mut Value, change: &impl Fn(&mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| visit(item, change)),
        Value::Object(members) => members.values_mut().for_each(|item| visit(item, change)),
        _ => {}
    }
    change(value);
}

/// Removes every key `name` at or below `object`.
pub fn erase(object: &mut Value, name: &str) {
    visit(object, &|value| drop(value.as_object_mut().map(|it| it.shift_remove(name))));
}

/// Calls `change` on the value of every key at or below `value` that is `name` with any anchor.
pub fn visit_key(value: &mut Value, name: &str, change: &impl Fn(&mut Value)) {
    visit(value, &|it| {
        let members = it.as_object_mut().into_iter().flatten();
        members.filter(|(key, _)| unanchored(key) == name).for_each(|(_, it)| change(it));
    });
}

/// Replaces text in each of `values`.
pub fn replace(values: &mut [Value], from: &str, to: &str) {
    values.iter_mut().for_each(|value| *value = replaced(value, from, to));
}

/// Turns a request for a controller into one for a Pod of its template.
pub fn as_pod_request(request: &mut Value) {
    for key in ["object", "oldObject"] {
        let Some(template) = find_all(&request[key], "template").first().copied() else { continue };
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "spec": template["spec"]});
        pod["metadata"] = template["metadata"].clone();
        for field in ["name", "namespace"] {
            pod["metadata"][field] = request[key]["metadata"][field].clone();
        }
        request[key] = pod;
    }
}

impl Difference {
    /// The values of every key `name` in the policy.
    pub fn all(&self, name: &str) -> Vec<&Value> {
        find_all(&self.suite.policy()["spec"], name)
    }

    pub fn has(&self, name: &str) -> bool {
        !self.all(name).is_empty()
    }

    /// Every string in the policy and its exceptions.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.suite.documents.iter().flat_map(descendants).filter_map(Value::as_str)
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.texts().any(|it| it.contains(text))
    }

    pub fn is_of(&self, dialect: &str) -> bool {
        self.suite.dialect.name == dialect
    }

    pub fn ignores_errors(&self) -> bool {
        self.suite.policy()["spec"]["failurePolicy"] == "Ignore"
    }

    pub fn rules(&self) -> &[Value] {
        items(&self.suite.policy()["spec"]["rules"])
    }

    pub fn operation(&self) -> &str {
        self.request()["operation"].as_str().unwrap_or("CREATE")
    }

    /// The object of the request, or the one that it deletes.
    pub fn sent(&self) -> &Value {
        let request = self.request();
        if request["object"].is_null() { &request["oldObject"] } else { &request["object"] }
    }

    /// Whether a policy for Pods meets one of their controllers.
    pub fn is_generated(&self) -> bool {
        let is_for_pods = self.texts().any(|text| text == "pods" || text.ends_with("Pod"));
        is_for_pods && !find_all(self.sent(), "template").is_empty()
    }

    pub fn usher_did_nothing(&self) -> bool {
        self.effects()[0] == Effect::Allowed
    }

    pub fn upstream_says(&self, text: &str) -> bool {
        says(self.upstream.message(), text)
    }

    pub fn usher_says(&self, text: &str) -> bool {
        says(self.usher.message(), text)
    }
}

/// Kyverno folds long lines.
fn says(message: &str, text: &str) -> bool {
    Vec::from_iter(message.split_whitespace()).join(" ").contains(text)
}
