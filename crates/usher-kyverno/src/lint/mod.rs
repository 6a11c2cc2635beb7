//! Mistakes in a policy that compiles, but cannot do what its author meant.

mod change;
mod places;
mod schemas;
mod variables;
mod writes;

pub use change::check_change;
pub use places::check_places;
pub use schemas::check_against_schemas;
use usher_core::json::Json;
use usher_core::kinds::CLUSTER_SCOPED;
use usher_core::spec::{Field, Severity};

use super::kinds::KindSelector;

/// Kinds that exist only as the body of a subresource.
const BODIES: [&str; 6] = [
    "Scale",
    "Eviction",
    "TokenRequest",
    "PodExecOptions",
    "PodAttachOptions",
    "PodPortForwardOptions",
];

/// What the policy says about all of its rules.
struct Setting {
    namespaced: bool,
    background: bool,
    admission: bool,
    mutates_existing: bool,
    /// Whether any rule has `mutate.targets`.
    has_targets: bool,
}

fn has_targets(rule: Json<'_>) -> bool {
    !rule.at_path(&["mutate", "targets"]).is_null()
}

pub fn check(document: &Field<'_>) {
    let spec = document.get("spec");
    let rules = spec.get("rules").items();
    let setting = Setting {
        namespaced: document.json.at("kind").text() == "Policy",
        background: spec.json.at("background") != Json::Bool(false),
        admission: spec.json.at("admission") != Json::Bool(false),
        mutates_existing: spec.json.at("mutateExistingOnPolicyUpdate") == Json::Bool(true),
        has_targets: rules.iter().any(|rule| has_targets(rule.json)),
    };
    retired_fields(&spec);
    rules.iter().for_each(|rule| check_rule(rule, &setting));
}

fn retired_fields(spec: &Field<'_>) {
    let webhook = spec.json.at("webhookConfiguration");
    for (key, successor, is_retired) in [
        ("generateExistingOnPolicyUpdate", "generate.generateExisting", true),
        (
            "failurePolicy",
            "webhookConfiguration.failurePolicy",
            !webhook.at("failurePolicy").is_null(),
        ),
        (
            "webhookTimeoutSeconds",
            "webhookConfiguration.timeoutSeconds",
            !webhook.at("timeoutSeconds").is_null(),
        ),
    ] {
        if is_retired && spec.get(key).is_set() {
            spec.get(key)
                .refuse(format!("remove the deprecated field and use {successor} instead"));
        }
    }
}

fn check_rule(rule: &Field<'_>, setting: &Setting) {
    let mutation = rule.get("mutate");
    let validates = rule.get("validate").is_set();
    if !setting.admission && !validates {
        rule.refuse("disabling admission processing is only allowed with validation policies");
    }
    if mutation.is_set()
        && !has_targets(rule.json)
        && (setting.mutates_existing
            || mutation.json.at("mutateExistingOnPolicyUpdate") == Json::Bool(true))
    {
        mutation.refuse("mutateExistingOnPolicyUpdate needs targets");
    }
    let conditions = rule.get("celPreconditions");
    if !conditions.json.items().is_empty() && rule.json.at_path(&["validate", "cel"]).is_null() {
        conditions.refuse("celPrecondition can only be used with validate.cel");
    }
    if rule.get("verifyImages").is_set() {
        rule.get("match").visit("", &mut refuse_any_kind);
    }
    writes::check(rule);
    for key in ["match", "exclude"] {
        rule.get(key).visit("", &mut |name, field| selection(name, field, setting.namespaced));
        if setting.background && validates {
            rule.get(key).visit("", &mut scanned_kind);
            check_scanned_users(&rule.get(key));
        }
    }
    // Upstream overlooks these in all rules of a policy that has targets. usher scans only with
    // rules that validate, so in the others they do no harm.
    let of_users = match (setting.background && !has_targets(rule.json), validates) {
        (false, _) => None,
        (true, true) if !setting.has_targets => Some(Severity::Refused),
        (true, _) => Some(Severity::Warning),
    };
    variables::check(rule, of_users);
}

fn not_in_background(mistake: &str, what: &str) -> String {
    format!("{mistake}: a background scan has no {what}; set spec.background to false")
}

/// Refuses a selection for background scans that names users.
pub fn check_scanned_users(selection: &Field<'_>) {
    selection.visit("", &mut |key, field| {
        if let ("subjects" | "roles" | "clusterRoles", Json::Array([_, ..])) = (key, field.json) {
            field.refuse(not_in_background("invalid variable used", "user"));
        }
    });
}

/// usher finds images only in the kinds that it knows, so `*` would promise more than is verified.
fn refuse_any_kind(key: &str, field: &Field<'_>) {
    if let ("kinds", Json::String("*")) = (key, field.json) {
        field.refuse("wildcard policy does not support rule type verifyImages; name the kinds");
    }
}

fn scanned_kind(key: &str, field: &Field<'_>) {
    if let ("kinds", Json::String(text)) = (key, field.json) {
        let selector = KindSelector::new(text);
        if !selector.subresource.is_empty() || BODIES.contains(&text) {
            let mistake = format!("background scan enabled with subresource {text}");
            field.refuse(not_in_background(&mistake, "subresource"));
        }
    }
}

fn selection(key: &str, field: &Field<'_>, namespaced: bool) {
    match (key, field.json) {
        (_, Json::String(text)) if text.contains("{{") => {
            field.refuse("variables are not allowed in match and exclude")
        }
        ("namespaces", Json::Array([_, ..])) if namespaced => {
            field.refuse("Filtering namespaces not allowed in namespaced policies")
        }
        ("kinds", Json::String(text)) => {
            let selector = KindSelector::new(text);
            if selector.kind.starts_with(char::is_lowercase) && !text.contains('/') {
                field.report(
                    Severity::Warning,
                    format!("{text} matches only a kind of that name; kinds are written like Pod"),
                );
            } else if selector.kind.is_empty() {
                field.refuse(format!(
                    "{text} is no kind; write one such as Pod, apps/v1/Deployment or Pod/exec"
                ));
            } else if namespaced && CLUSTER_SCOPED.iter().any(|(_, kinds)| kinds.contains(&text)) {
                field.refuse(format!("Cluster type resource '{text}' is not allowed in a Policy"));
            } else if BODIES.contains(&text) {
                field.report(
                    Severity::Warning,
                    format!("{text} matches no subresource; those are written like Pod/exec"),
                );
            }
        }
        _ => {}
    }
}
