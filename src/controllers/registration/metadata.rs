//! The labels and annotations that usher keeps on its webhook configurations.
//!
//! usher alone writes them, so Helm and other appliers never own the same field. It lists their keys
//! in one more annotation, to remove those that are no longer asked for.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use usher_core::json::Json;

use crate::cluster::text_at;
use crate::controllers::install::{Options, overlay};

const MANAGED: &str = "usher/managed-metadata";
const MANAGED_POINTER: &str = "/metadata/annotations/usher~1managed-metadata";
/// Without it, AKS adds a selector to every webhook, and usher takes it out again.
const AKS_ENFORCER: &str = "admissions.enforcer/disabled";

/// One label or annotation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    /// `labels` or `annotations`.
    pub field: &'static str,
    pub key: String,
    value: String,
    /// Whether it replaces a value that someone else has set.
    overrides: bool,
}

/// Of two for one key, the later counts.
pub fn wanted(options: &Options, kyverno_config: Json<'_>) -> Vec<Entry> {
    let entry = |field, key: &str, value: &str, overrides| Entry {
        field,
        key: key.to_owned(),
        value: value.to_owned(),
        overrides,
    };
    let mut entries = vec![entry("annotations", AKS_ENFORCER, "true", false)];
    for (field, setting) in [("annotations", "webhookAnnotations"), ("labels", "webhookLabels")] {
        // As in Kyverno, a setting that does not parse gives nothing.
        let text = kyverno_config.at_path(&["data", setting]).text();
        let given: BTreeMap<String, String> = serde_json::from_str(text).unwrap_or_default();
        entries.extend(given.iter().map(|(key, value)| entry(field, key, value, false)));
    }
    let flags = options.annotations.iter();
    entries.extend(flags.map(|(key, value)| entry("annotations", key, value, true)));
    entries
}

/// Gives `object` these entries in the place of those that usher has given it before.
pub fn apply(entries: &[Entry], object: &mut Value) {
    let before: BTreeMap<String, Vec<String>> =
        serde_json::from_str(text_at(object, MANAGED_POINTER)).unwrap_or_default();
    let mut managed = BTreeMap::<_, BTreeSet<_>>::new();
    for field in ["annotations", "labels"] {
        let pointer = format!("/metadata/{field}");
        let stored = object.pointer_mut(&pointer).and_then(Value::as_object_mut);
        let mut map: Map<_, _> = stored.map(std::mem::take).unwrap_or_default();
        for key in before.get(field).into_iter().flatten() {
            map.remove(key);
        }
        let own = managed.entry(field).or_default();
        for entry in entries.iter().filter(|entry| entry.field == field) {
            if entry.overrides || own.contains(&entry.key) || !map.contains_key(&entry.key) {
                map.insert(entry.key.clone(), json!(entry.value));
                own.insert(&entry.key);
            }
        }
        overlay(object, json!({"metadata": {field: map}}));
    }
    overlay(object, json!({"metadata": {"annotations": {MANAGED: json!(managed).to_string()}}}));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_own_entries_are_replaced_and_removed() {
        let label = |key: &str, value: &str, overrides| Entry {
            field: "labels",
            key: key.into(),
            value: value.into(),
            overrides,
        };
        let mut object = json!({"metadata": {"labels": {"helm": "a", "forced": "a"}}});
        let first =
            [label("helm", "b", false), label("forced", "b", true), label("own", "b", false)];
        for (entries, labels) in [
            (&first[..], json!({"helm": "a", "forced": "b", "own": "b"})),
            (
                &[label("own", "c", false), label("own", "d", false)],
                json!({"helm": "a", "own": "d"}),
            ),
            (&[], json!({"helm": "a"})),
        ] {
            apply(entries, &mut object);
            assert_eq!(object["metadata"]["labels"], labels);
            let once = object.clone();
            apply(entries, &mut object);
            assert_eq!(object, once);
        }
    }
}
