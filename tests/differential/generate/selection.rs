//! `match`, `exclude` and label selectors.

use serde_json::{Value, json};

use super::{Random, api_version};

/// Mostly the kind alone, so that most requests reach the rule.
pub fn matching(random: &mut Random, kind: &str, is_cluster_wide: bool) -> Value {
    if random.percent(72) {
        return json!({"any": [{"resources": {"kinds": [kind]}}]});
    }
    block(random, |random| {
        let mut filter = filter(random, is_cluster_wide);
        filter["resources"]["kinds"] = kinds(random, kind);
        filter
    })
}

/// For `exclude`, and for the `match` of an exception, which has no flat form.
pub fn excluding(random: &mut Random, kind: &str, is_cluster_wide: bool) -> Value {
    block(random, |random| {
        let mut filter = filter(random, is_cluster_wide);
        if random.percent(35) {
            filter["resources"]["kinds"] = kinds(random, kind);
        }
        filter
    })
}

fn block(random: &mut Random, mut filter: impl FnMut(&mut Random) -> Value) -> Value {
    match random.below(5) {
        0 => filter(random),
        1 => json!({"all": random.several(filter)}),
        _ => json!({"any": random.several(filter)}),
    }
}

fn kinds(random: &mut Random, kind: &str) -> Value {
    let qualified = format!("{}/{kind}", api_version(kind));
    random.item(json!([
        [kind],
        [kind],
        [kind],
        [kind],
        [kind, kind],
        [qualified],
        [format!("v1/{kind}")],
        [format!("*/{kind}")],
        [kind, "ConfigMap"],
        ["Deployment", kind],
        ["Deployment"],
    ]))
}

fn filter(random: &mut Random, is_cluster_wide: bool) -> Value {
    let mut filter = json!({});
    for _ in 0..random.pick(&[0, 1, 1, 1, 1, 1, 2]) {
        let is_empty = random.percent(12);
        let (key, value) = match random.below(11) {
            0 => ("name", random.item(json!(["web", "web*", "?b", "*"]))),
            1 => ("names", random.items(json!(["web", "web-?", "db", "*", ""]))),
            2 if is_cluster_wide => {
                ("namespaces", random.items(json!(["shop", "s*", "other", "*", ""])))
            }
            2 | 3 => ("operations", random.items(json!(["CREATE", "CREATE", "UPDATE", "DELETE"]))),
            4 => (
                "annotations",
                random.item(json!([{"note": "web"}, {"note": ""}, {"w*": "?*"}, {"*": "*"}])),
            ),
            5 | 6 => ("selector", selector(random, true)),
            7 => ("namespaceSelector", selector(random, true)),
            8 => ("subjects", subjects(random)),
            9 => ("clusterRoles", random.items(json!(["view", "view", "admin", "v*"]))),
            _ => ("roles", random.items(json!(["shop:deployer"]))),
        };
        let value = match value {
            Value::Array(_) if is_empty => json!([]),
            Value::Object(_) if is_empty => json!({}),
            _ if is_empty => json!(""),
            value => value,
        };
        if ["subjects", "clusterRoles", "roles"].contains(&key) {
            filter[key] = value;
        } else {
            filter["resources"][key] = value;
        }
    }
    filter
}

fn subjects(random: &mut Random) -> Value {
    random.items(json!([
        {"kind": "User", "name": "dev"},
        {"kind": "User", "name": "al*"},
        {"kind": "Group", "name": "developers"},
        {"kind": "Group", "name": "system:*"},
        {"kind": "ServiceAccount", "name": "builder", "namespace": "ci"},
        {"kind": "ServiceAccount", "name": "*", "namespace": "c?"},
    ]))
}

pub fn selector(random: &mut Random, has_wildcards: bool) -> Value {
    if random.percent(50) {
        let labels = if has_wildcards && random.percent(40) {
            random.item(json!([{"tier": "*"}, {"app": "?*"}, {"t*": "web"}, {"*": "*"}]))
        } else {
            random.item(json!([{"tier": "web"}, {"app": "db"}, {"app": ""}]))
        };
        return json!({"matchLabels": labels});
    }
    let expressions = random.items(json!([
        {"key": "tier", "operator": "In", "values": ["web", "front"]},
        {"key": "tier", "operator": "NotIn", "values": ["web"]},
        {"key": "app", "operator": "Exists"},
        {"key": "app", "operator": "DoesNotExist", "values": []},
    ]));
    json!({"matchExpressions": expressions})
}
