//! Kyverno policies and the objects that they govern, as JSON.

use serde_json::{Value, json};

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{error}"))
}

/// An enforcing ClusterPolicy with one rule.
pub fn cluster_policy(name: &str, mut rule: Value) -> Value {
    rule["name"] = "rule".into();
    json!({
        "apiVersion": "kyverno.io/v1",
        "kind": "ClusterPolicy",
        "metadata": {"name": name},
        "spec": {"validationFailureAction": "Enforce", "background": false, "rules": [rule]},
    })
}

/// The same as a Policy of `namespace`.
pub fn policy(namespace: &str, name: &str, rule: Value) -> Value {
    let mut policy = cluster_policy(name, rule);
    policy["kind"] = "Policy".into();
    policy["metadata"]["namespace"] = namespace.into();
    policy
}

/// A rule that denies the Pods named `name` with `message`, which so shows what `context` found.
pub fn showing(name: &str, context: &str, message: &str) -> Value {
    json!({
        "match": {"any": [{"resources": {"kinds": ["Pod"], "names": [name]}}]},
        "context": yaml(context),
        "validate": {
            "message": message,
            "deny": {"conditions": [{"key": message, "operator": "NotEquals", "value": "-"}]},
        },
    })
}

pub fn pod(namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"containers": [{"name": "app", "image": "app:1"}]},
    })
}

/// A Deployment named `app`.
pub fn deployment(namespace: &str) -> Value {
    let labels = json!({"app": "app"});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": namespace, "name": "app"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod("", "")["spec"]},
        },
    })
}

pub fn config_map(namespace: &str, name: &str, data: Value) -> Value {
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
}
