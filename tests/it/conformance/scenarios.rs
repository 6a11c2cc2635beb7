//! The scenarios of Kyverno 1.1, through `usher apply`: a policy, a resource, whether each rule
//! succeeds, and the mutated object.

use std::path::Path;

use serde_json::Value;
use walkdir::WalkDir;

use super::{Tally, corpus, known_failures, read};
use crate::cli::{run_in, yaml};

/// Without the nulls and empty maps that Go's types added to the expected objects.
fn bare(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(bare).collect(),
        Value::Object(members) => {
            let members = members.iter().map(|(key, value)| (key.clone(), bare(value)));
            let holds = |value: &Value| {
                !value.is_null() && value.as_object().is_none_or(|map| !map.is_empty())
            };
            Value::Object(members.filter(|(_, value)| holds(value)).collect())
        }
        scalar => scalar.clone(),
    }
}

/// As it is offline, where a namespaced object without a namespace is in `default`.
fn object(root: &Path, file: &Value, namespace: &Value) -> Value {
    let mut object = yaml(&read(&root.join(file.as_str().unwrap())));
    if object["metadata"]["namespace"].is_null() && namespace != "" {
        object["metadata"]["namespace"] = namespace.clone();
    }
    // Some expected objects have a plain `true` here, where only a string can be stored.
    let annotations = object["metadata"]["annotations"].as_object_mut().into_iter().flatten();
    for (_, value) in annotations.filter(|(_, value)| value.is_boolean()) {
        *value = value.to_string().into();
    }
    bare(&object)
}

fn differences(root: &Path, scenario: &Value, found: &Value) -> Vec<String> {
    let mut wrong = Vec::new();
    for (key, phase) in
        [("mutation", "mutate"), ("validation", "validate"), ("generation", "background")]
    {
        let Some(expected) = scenario["expected"].get(key) else { continue };
        let rules = expected["policyresponse"]["rules"].as_array().into_iter().flatten();
        let word = |rule: &Value| if rule["success"] == true { "pass" } else { "fail" };
        let wanted: Vec<_> = rules.map(|rule| (&rule["name"], word(rule))).collect();
        // Kyverno 1.1 has no entry for a rule that it skips.
        let ran: Vec<_> = (found["results"].as_array().unwrap().iter())
            .filter(|result| result["phase"] == phase && result["result"] != "skip")
            .map(|result| (&result["rule"], result["result"].as_str().unwrap()))
            .collect();
        wrong.extend(
            (wanted != ran).then(|| format!("expected {wanted:?}, found {}", found["results"])),
        );
        for wanted in expected["generatedResources"].as_array().into_iter().flatten() {
            let is_it = |write: &Value| {
                let object = &write["object"];
                object["kind"] == wanted["kind"]
                    && ["namespace", "name"]
                        .iter()
                        .all(|key| object["metadata"][key] == wanted[key])
            };
            let is_there =
                found["writes"].as_array().is_some_and(|writes| writes.iter().any(is_it));
            wrong.extend((!is_there).then(|| format!("{wanted} was not generated")));
        }
        if let Some(file) = expected.get("patchedresource") {
            let sent = || object(root, &scenario["input"]["resource"], &found["namespace"]);
            let (wanted, patched) = (
                object(root, file, &found["namespace"]),
                found.get("patched").map_or_else(sent, bare),
            );
            wrong
                .extend((wanted != patched).then(|| format!("expected {wanted}, found {patched}")));
        }
    }
    wrong
}

#[test]
fn kyverno_1_1() {
    let Some(root) = corpus::find("kyverno-1.1") else { return };
    let (mut tally, known) = (Tally::default(), known_failures("kyverno-1.1"));
    let entries = WalkDir::new(root.join("test/scenarios")).sort_by_file_name().into_iter();
    for file in entries.map(|entry| entry.unwrap().into_path()).filter(|path| path.is_file()) {
        let scenario = yaml(&read(&file));
        let [policy, resource] =
            ["policy", "resource"].map(|key| scenario["input"][key].as_str().unwrap());
        let report = run_in(&root, ["apply", policy, "-r", resource, "-o", "json"], "").json();
        let wrong = differences(&root, &scenario, &report["resources"][0]);
        match known.iter().find(|entry| file.ends_with(entry["suite"].as_str().unwrap())) {
            Some(entry) if wrong.is_empty() => tally.failures.push(format!("it passes: {entry}")),
            Some(entry) => tally.skip(&format!("differs: {}", entry["reason"].as_str().unwrap())),
            None => tally
                .check(wrong.is_empty(), || format!("{}: {}", file.display(), wrong.join("; "))),
        }
    }
    tally.finish("kyverno-1.1", 33);
}
