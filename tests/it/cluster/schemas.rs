//! The table of built-in kinds that expressions are checked against.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::support::assert_generated;
use crate::support::control_plane::ControlPlane;

const KINDS: &str = "x-kubernetes-group-version-kind";

/// The last three parts, such as `apps.v1.Deployment`.
fn short(name: &str) -> String {
    let parts: Vec<_> = name.split('.').collect();
    parts[parts.len() - 3..].join(".")
}

/// Names and types alone. `needed` gets the schemas that this one refers to.
fn stripped(schema: &Value, needed: &mut Vec<String>) -> Value {
    let inner = schema["allOf"].get(0).unwrap_or(schema);
    if let Some(reference) = inner["$ref"].as_str() {
        needed.extend(reference.rsplit('/').next().map(str::to_owned));
        return json!({"$ref": short(reference)});
    }
    let mut kept = Map::new();
    for (key, value) in schema.as_object().into_iter().flatten() {
        let value = match key.as_str() {
            "type" | KINDS => value.clone(),
            "items" | "additionalProperties" => stripped(value, needed),
            "properties" => value
                .as_object()
                .unwrap()
                .iter()
                .map(|(name, field)| (name.clone(), stripped(field, needed)))
                .collect(),
            _ => continue,
        };
        kept.insert(key.clone(), value);
    }
    kept.into()
}

/// `UPDATE_DOCS=1 cargo test` rewrites the table.
#[tokio::test]
async fn the_built_in_schemas_are_the_api_servers() {
    let Some(plane) = ControlPlane::start().await else { return };
    if !plane.is_at_least(34, "the comparison of schemas") {
        return;
    }
    let index = plane.kubectl.run("get --raw /openapi/v3").await.json();
    let mut all = Map::new();
    for path in index["paths"]
        .as_object()
        .unwrap()
        .keys()
        .filter(|path| path.ends_with("/v1") || path.ends_with("/v2"))
    {
        let served = plane.kubectl.run(&format!("get --raw /openapi/v3/{path}")).await.json();
        all.extend(served["components"]["schemas"].as_object().cloned().unwrap_or_default());
    }
    let is_root = |schema: &Value| {
        schema[KINDS].as_array().is_some_and(|kinds| {
            kinds.len() == 1 && !kinds[0]["kind"].as_str().unwrap().ends_with("List")
        })
    };
    let mut needed: Vec<_> = all.keys().filter(|name| is_root(&all[*name])).cloned().collect();
    let mut table = BTreeMap::new();
    while let Some(name) = needed.pop() {
        table.entry(short(&name)).or_insert_with(|| stripped(&all[&name], &mut needed));
    }
    let lines: Vec<_> = table.iter().map(|(name, schema)| format!("{name:?}:{schema}")).collect();
    let text = format!("{{\n{}\n}}\n", lines.join(",\n"));
    assert_generated("crates/usher-expr/src/schema/built_in.json", &text);
}
