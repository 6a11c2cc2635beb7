//! The kinds of the dialect, and what their CustomResourceDefinitions hold.

use std::sync::Arc;

use serde_json::{Value, json};
use usher_core::json::Json;
use usher_core::kinds::Scope;
use usher_core::policy_kind::{
    ANY_KIND, Enforcer, KindRole, PolicyKind, Presentation, Readiness, TemplateDefinition,
};

use crate::parameters::Schema;
use crate::template::Template;

/// The group of ConstraintTemplates.
pub const TEMPLATES: &str = "templates.gatekeeper.sh";
/// The group of all kinds that templates define.
pub const CONSTRAINTS: &str = "constraints.gatekeeper.sh";
pub const MUTATIONS: &str = "mutations.gatekeeper.sh";
pub const EXPANSION: &str = "expansion.gatekeeper.sh";
pub const CONFIG: &str = "config.gatekeeper.sh";
pub const SYNC_SET: &str = "syncset.gatekeeper.sh";
pub const EXTERNAL_DATA: &str = "externaldata.gatekeeper.sh";

const FROM_V1: &[&str] = &["v1", "v1beta1", "v1alpha1"];
const FROM_BETA: &[&str] = &["v1beta1", "v1alpha1"];
const ONLY_ALPHA: &[&str] = &["v1alpha1"];

const PRESENTATION: Presentation =
    Presentation { category: "gatekeeper", short_name: "", readiness: Some(Readiness::ByPod) };

pub fn is_own_group(group: &str) -> bool {
    group.ends_with(".gatekeeper.sh")
}

/// Its resource is the kind in lower case.
fn singular(kind: PolicyKind) -> PolicyKind {
    PolicyKind { irregular_resource: Some(kind.kind.to_lowercase()), ..kind }
}

/// Those that do not depend on templates. Unless they are watched, Gatekeeper answers for them.
pub fn fixed(is_watched: bool) -> Vec<PolicyKind> {
    let declare = |group, versions, kind, role| PolicyKind {
        enforcer: if is_watched { Enforcer::Usher } else { Enforcer::Other },
        is_watched,
        role,
        presentation: Some(PRESENTATION),
        definition_group: "gatekeeper.sh",
        ..PolicyKind::new(group, versions, kind, Scope::Cluster)
    };
    let mutator = |versions, kind| singular(declare(MUTATIONS, versions, kind, KindRole::Policy));
    vec![
        PolicyKind {
            has_schema: true,
            ..declare(TEMPLATES, FROM_V1, "ConstraintTemplate", KindRole::Template)
        },
        declare(CONSTRAINTS, FROM_BETA, ANY_KIND, KindRole::Policy),
        mutator(FROM_V1, "Assign"),
        mutator(ONLY_ALPHA, "AssignImage"),
        mutator(FROM_V1, "AssignMetadata"),
        mutator(FROM_V1, "ModifySet"),
        singular(declare(EXPANSION, FROM_BETA, "ExpansionTemplate", KindRole::Configuration)),
        declare(EXTERNAL_DATA, FROM_BETA, "Provider", KindRole::Configuration),
        PolicyKind {
            scope: Scope::Namespaced,
            ..declare(CONFIG, ONLY_ALPHA, "Config", KindRole::Configuration)
        },
        PolicyKind {
            // Upstream's definition has no status.
            presentation: Some(Presentation { readiness: None, ..PRESENTATION }),
            ..declare(SYNC_SET, ONLY_ALPHA, "SyncSet", KindRole::Configuration)
        },
    ]
}

/// Nothing for a template that names no possible kind.
pub fn of_constraints(template: &Template) -> Option<PolicyKind> {
    Some(singular(PolicyKind {
        presentation: Some(PRESENTATION),
        from_template: Some(Arc::clone(template.definition.as_ref()?)),
        ..PolicyKind::new(CONSTRAINTS, FROM_BETA, template.kind.to_string(), Scope::Cluster)
    }))
}

/// A map that keeps all its fields.
fn open(description: &str, properties: Value) -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "description": description, "properties": properties})
}

/// usher reads every template as v1, so the default of the version in which it was written must be stored.
pub fn template_schema(version: &str) -> Value {
    let is_legacy = version != "v1";
    let fields = json!({"legacySchema": {"type": "boolean", "default": is_legacy}});
    let mut validation = open("The schema of the parameters, as openAPIV3Schema.", fields);
    validation
        .as_object_mut()
        .map(|it| it.insert("default".to_owned(), json!({"legacySchema": is_legacy})));
    let definition =
        open("The names of the kind, and its validation.", json!({"validation": validation}));
    let definition = open("The kind of the constraints.", json!({"spec": definition}));
    json!({"properties": {"spec": open("The kind that it defines, and its code in targets.", json!({"crd": definition}))}})
}

/// For the kind that the template in `document` defines.
pub fn definition(document: Json<'_>, parameters: &Schema) -> TemplateDefinition {
    let metadata = document.at("metadata");
    let labels = metadata.at("labels").members().iter().map(|(key, value)| (*key, value.text()));
    let owner = metadata.get("uid").map(|uid| {
        json!({"apiVersion": format!("{TEMPLATES}/v1beta1"), "kind": "ConstraintTemplate", "name": metadata.at("name"), "uid": uid, "controller": true})
    });
    let fields = [
        ("match", open("The objects that it is for. By default, all.", json!({}))),
        (
            "enforcementAction",
            json!({"type": "string", "default": "deny", "description": "deny, warn, dryrun or scoped."}),
        ),
    ];
    let fields =
        fields.into_iter().chain(parameters.structural().map(|schema| ("parameters", schema)));
    TemplateDefinition {
        metadata: json!({
            "labels": Value::from_iter(labels.chain([("gatekeeper.sh/constraint", "yes")])),
            "ownerReferences": Vec::from_iter(owner),
        }),
        names: json!({
            "categories": ["constraint", "constraints"],
            "shortNames": document.at_path(&["spec", "crd", "spec", "names", "shortNames"]).items(),
        }),
        schema: json!({"properties": {"spec": open("Where and how the template applies.", Value::from_iter(fields))}}),
        columns: &[
            ["enforcement-action", "string", ".spec.enforcementAction"],
            ["total-violations", "integer", ".status.totalViolations"],
        ],
    }
}
