//! What a rule would write into an object, and should not.

use usher_core::json::Json;
use usher_core::spec::{Field, Severity};
use usher_expr::wildcard::has_wildcard;

use crate::anchor::Anchor;

pub fn check(rule: &Field<'_>) {
    let mutation = rule.get("mutate");
    let generation = rule.get("generate");
    let blocks = with_loops(mutation);
    let patches = blocks.iter().filter_map(|it| at(it, &["patchStrategicMerge"]));
    for (position, patch) in patches.enumerate() {
        // Upstream checks only the first patch, and only one of these two parts, at random.
        let has_both = ["metadata", "spec"].iter().all(|key| patch.json.get(key).is_some());
        let severity =
            if position == 0 && !has_both { Severity::Refused } else { Severity::Warning };
        for path in [&["metadata"][..], &["spec", "template", "metadata"]] {
            at(&patch, path).inspect(|metadata| report_other_than_strings(metadata, severity));
        }
    }
    for pattern in with_loops(generation) {
        at(&pattern, &["data"]).inspect(|data| data.visit("", &mut refuse_anchor));
        at(&pattern, &["cloneList", "selector"]).inspect(|it| it.visit("", &mut refuse_wildcard));
    }
}

fn with_loops(block: Field<'_>) -> Vec<Field<'_>> {
    let mut blocks = at(&block, &["foreach"]).map(|loops| loops.items()).unwrap_or_default();
    blocks.push(block);
    blocks
}

/// The field at `path` if there is one. A variable may stand where a map would, and is no mistake.
fn at<'a>(field: &Field<'a>, path: &[&str]) -> Option<Field<'a>> {
    let below = || path.iter().fold(field.clone(), |field, key| field.get(key));
    (!field.json.at_path(path).is_null()).then(below)
}

/// The API server would reject each object that is patched with one.
fn report_other_than_strings(metadata: &Field<'_>, severity: Severity) {
    let maps = ["labels", "annotations"].into_iter().filter_map(|key| at(metadata, &[key]));
    for (_, value) in
        maps.filter(|map| !map.json.members().is_empty()).flat_map(|map| map.members())
    {
        if matches!(value.json, Json::Bool(_) | Json::Int(_) | Json::Float(_)) {
            value.report(
                severity,
                "labels and annotations supports only string values; put it in quotes",
            );
        }
    }
}

fn refuse_anchor(key: &str, field: &Field<'_>) {
    if Anchor::split(key).0 != Anchor::None {
        field.refuse("anchors not supported on generate resources");
    }
}

fn refuse_wildcard(_: &str, field: &Field<'_>) {
    if has_wildcard(field.json.text()) && !field.json.text().contains("{{") {
        field.refuse("wildcard characters `*/?` not supported");
    }
}
