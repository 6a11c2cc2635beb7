//! Objects for a rule to copy or to change, without which a comparison would see it do nothing.

use serde_json::{Value, json};

use crate::cluster::text_at;

/// The name that `written` can stand for. The search gives its objects the name and the namespace `usual`.
fn named(written: &str, usual: &str) -> String {
    if written.is_empty() || written.contains("{{") {
        usual.to_owned()
    } else {
        written.replace(['*', '?'], "a")
    }
}

/// `place` has a `namespace`, and a `name` or a `selector`.
fn object(api_version: &str, kind: &str, place: &Value) -> Value {
    let labels = place.pointer("/selector/matchLabels").cloned().unwrap_or(json!({"a": "a"}));
    let metadata = json!({"name": named(text_at(place, "/name"), "a"), "namespace": named(text_at(place, "/namespace"), "default"), "labels": labels, "uid": "a", "resourceVersion": "1"});
    let (key, content) = match kind {
        "ConfigMap" | "Secret" => ("data", json!({"a": "YQ=="})),
        "DaemonSet" | "Deployment" | "StatefulSet" => {
            ("spec", json!({"template": {"spec": {"containers": [{"name": "a", "image": "web"}]}}}))
        }
        "Pod" => ("spec", json!({"containers": [{"name": "a", "image": "web"}]})),
        _ => ("spec", json!({})),
    };
    json!({"apiVersion": if api_version.is_empty() { "v1" } else { api_version }, "kind": kind, "metadata": metadata, key: content})
}

fn items<'v>(parent: &'v Value, pointer: &str) -> impl Iterator<Item = &'v Value> + use<'v> {
    parent.pointer(pointer).and_then(Value::as_array).into_iter().flatten()
}

/// One for each source and each target of the rules of `policy`.
pub fn stand_ins(policy: &Value) -> Vec<Value> {
    let mut objects = Vec::new();
    let typed = |of_type: &Value, place: &Value| {
        object(text_at(of_type, "/apiVersion"), text_at(of_type, "/kind"), place)
    };
    for rule in items(policy, "/spec/rules") {
        objects.extend(items(rule, "/mutate/targets").map(|it| typed(it, it)));
        for generate in rule.get("generate").into_iter().chain(items(rule, "/generate/foreach")) {
            objects.extend(
                generate
                    .get("clone")
                    .filter(|it| it.get("name").is_some())
                    .map(|it| typed(generate, it)),
            );
            let kinds = items(generate, "/cloneList/kinds")
                .filter_map(Value::as_str)
                .map(|it| it.rsplit_once('/').unwrap_or(("", it)));
            objects.extend(kinds.filter_map(|(api_version, kind)| {
                Some(object(api_version, kind, generate.get("cloneList")?))
            }));
        }
    }
    objects
}
