//! A cleanup policy, as a DeletingPolicy.

use serde_json::{Value as Json, json};
use usher_core::json::Json as Document;
use usher_core::request::{Operation, Operations};
use usher_core::spec::{Diagnostics, Field, Severity, breakage};

use super::document::{API_VERSION, joined, metadata};
use super::request::Requests;
use super::scope::{Scope, Shared};
use super::selection::Resolved;
use super::{Conversion, Converted, Destination, Options, refuse};
use crate::spec::{Conditions, Entry, Role, Selection};

/// Converts a CleanupPolicy or a ClusterCleanupPolicy.
pub fn convert_cleanup(document: Document<'_>, options: &Options<'_>) -> Converted<Conversion> {
    if options.destination == Destination::Kubernetes {
        return refuse(
            "the API server deletes nothing on a schedule",
            "Convert this policy without --to kubernetes.",
        );
    }
    let diagnostics = Diagnostics::default();
    let spec = Field::root(document, &diagnostics).get("spec");
    let mut notes = Vec::new();
    let [mut matching, excluding] =
        [("match", Role::Match), ("exclude", Role::Exclude)].map(|(key, role)| {
            let mut selection = Selection::parse(&spec.get(key), role);
            selection.filters.iter_mut().for_each(|it| it.operations = None);
            Resolved::new(&selection, &[], options.definitions, &mut notes)
        });
    let context = Entry::parse_all(&spec.get("context"), Severity::Refused);
    let conditions = Conditions::parse(&spec.get("conditions")).without_empty_any();
    if let Some(cause) = breakage(&diagnostics.take()) {
        return refuse(cause, "Mend it first.");
    }
    let kind = if document.at("kind").text() == "CleanupPolicy" {
        "NamespacedDeletingPolicy"
    } else {
        "DeletingPolicy"
    };
    let namespace =
        kind.starts_with("Namespaced").then(|| document.at_path(&["metadata", "namespace"]).text());
    let shared = Shared {
        corner_cases: options.corner_cases,
        ignores_errors: true,
        namespace: namespace.map(str::to_owned),
        ..Shared::default()
    };
    let selector = matching.take_namespace_selector();
    let operations = Operations::ALL.filter(|it| it == Operation::Create);
    let requests = &Requests {
        resources: &matching.resources(),
        operations,
        names: ["object", "oldObject"],
        has_name: true,
    };
    let object = &requests.subject(&shared);
    let scope = Scope::new(&shared).with("target", Ok(object.clone())).with_entries(&context);
    let all = [
        ("matched", matching.beyond_rules(requests, object)?),
        ("not-excluded", !excluding.holds(requests, object)?),
        ("conditions", scope.conditions(&conditions)?.get),
    ];
    // No request names the kind or the namespace of a stored object.
    let of_object = |it: super::cel::Cel| {
        let renamed = [
            ("request.kind.kind", "object.kind"),
            ("request.namespace", "object.metadata.namespace"),
            ("request", "object.metadata"),
        ];
        renamed
            .iter()
            .fold(it, |it, (old, new)| it.replace(&super::cel::name(old), &super::cel::name(new)))
    };
    let all = Json::from_iter(
        all.into_iter()
            .filter(|(_, it)| !it.is(true))
            .map(|(name, it)| json!({"name": name, "expression": of_object(it).wrapped()})),
    );
    let mut constraints = joined([
        matching.constraints(operations, operations),
        json!({"namespaceSelector": selector}),
    ]);
    let rules =
        constraints.get_mut("resourceRules").and_then(Json::as_array_mut).into_iter().flatten();
    rules.filter_map(Json::as_object_mut).for_each(|it| _ = it.shift_remove("operations"));
    let spec = joined([json!({
        "schedule": spec.json.at("schedule"), "deletionPropagationPolicy": spec.json.at("deletionPropagationPolicy"),
        "matchConstraints": constraints, "variables": shared.used_variables(&all), "conditions": all,
    })]);
    let metadata = metadata(document, document.at_path(&["metadata", "name"]).text(), namespace);
    let documents =
        vec![json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec})];
    Ok(Conversion {
        documents,
        original: json!(document),
        notes: [notes, shared.notes.take()].concat(),
    })
}
