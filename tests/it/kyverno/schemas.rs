//! The schemas of Kyverno's kinds say what the parsers read.

use serde_json::{Value, json};

use crate::cli::Scratch;

/// A value with every field that `schema` has. Each field is described.
fn filled(schema: &Value) -> Value {
    if let Some(fields) = schema["properties"].as_object() {
        let filled = fields.iter().map(|(name, field)| {
            assert!(field["description"].is_string() || schema["nullable"].is_null(), "{name}");
            (name.clone(), filled(field))
        });
        return filled.collect();
    }
    match schema["type"].as_str() {
        Some("array") => json!([filled(&schema["items"])]),
        Some("object") if schema["additionalProperties"].is_object() => {
            json!({"a": filled(&schema["additionalProperties"])})
        }
        Some("string") => json!("a"),
        Some("boolean") => json!(true),
        Some("integer") => json!(1),
        _ => Value::Null,
    }
}

#[test]
fn each_field_of_a_schema_is_known_and_has_its_type() {
    let scratch = Scratch::new();
    let printed = scratch.run("crds kyverno.io policies.kyverno.io").stdout;
    let mut checked = 0;
    for definition in serde_saphyr::from_multiple::<Value>(&printed).unwrap() {
        let (spec, kind) = (&definition["spec"], &definition["spec"]["names"]["kind"]);
        let version = &spec["versions"][0];
        let mut document = filled(&version["schema"]["openAPIV3Schema"]);
        if !document["spec"].is_object() {
            continue;
        }
        let [group, name] = [&spec["group"], &version["name"]].map(|it| it.as_str().unwrap());
        (document["apiVersion"], document["kind"]) =
            (format!("{group}/{name}").into(), kind.clone());
        document["metadata"] = json!({"name": "a"});
        let said = scratch.pipe(&document.to_string(), "check -");
        let mistakes = said.stdout.lines().chain(said.stderr.lines());
        let mistakes = Vec::from_iter(
            mistakes.filter(|it| it.contains("unknown field") || it.contains(", found a")),
        );
        assert!(said.code == 1 && mistakes.is_empty(), "{kind}: {mistakes:#?}");
        checked += 1;
    }
    assert_eq!(checked, 17);
}
