//! Mistakes in a rule that compiles, but cannot do what its author meant.

use super::anchor::Anchor;
use super::kinds::KindSelector;
use super::variables::Template;
use crate::model::json::Json;
use crate::model::kinds::TTL_LABEL;
use crate::model::spec::{Field, Severity, nearest};

const BUILT_IN: [&str; 6] =
    ["request", "images", "image", "target", "serviceAccountName", "serviceAccountNamespace"];
const USER_VARIABLES: [&str; 5] = [
    "serviceAccountName",
    "serviceAccountNamespace",
    "request.userInfo",
    "request.roles",
    "request.clusterRoles",
];

/// What the policy says about all of its rules.
pub struct Setting {
    pub namespaced: bool,
    pub background: bool,
    pub admission: bool,
    pub mutates_existing: bool,
}

pub fn check(rule: &Field<'_>, setting: &Setting) {
    let mutation = rule.get("mutate");
    let has_targets = !mutation.json.at("targets").is_null();
    if !setting.admission && !rule.get("validate").is_set() {
        rule.refuse("disabling admission processing is only allowed with validation policies");
    }
    if mutation.is_set()
        && !has_targets
        && (setting.mutates_existing
            || mutation.json.at("mutateExistingOnPolicyUpdate") == Json::Bool(true))
    {
        mutation.refuse("mutateExistingOnPolicyUpdate needs targets");
    }
    let mut refuse_ttl = |key: &str, field: &Field<'_>| {
        if Anchor::split(key).1 == TTL_LABEL
            || field.json.text().contains(&TTL_LABEL.replace('/', "~1"))
        {
            field.refuse(format!("usher does not support the label {TTL_LABEL}"));
        }
    };
    for body in [&mutation, &rule.get("generate")] {
        visit(body, "", &mut refuse_ttl);
    }
    let scanned = setting.background && !has_targets;
    for key in ["match", "exclude"] {
        visit(&rule.get(key), "", &mut |name, field| {
            selection(name, field, setting.namespaced, scanned && rule.get("validate").is_set())
        });
    }
    variables(rule, &mut BUILT_IN.to_vec(), false, scanned);
}

/// Calls `found` with each value at or below `field`, and the key that it stands under.
fn visit<'a>(field: &Field<'a>, key: &str, found: &mut dyn FnMut(&str, &Field<'a>)) {
    found(key, field);
    match field.json {
        Json::Array(_) => field.items().iter().for_each(|item| visit(item, key, found)),
        Json::Object(_) => field.members().iter().for_each(|(key, value)| visit(value, key, found)),
        _ => {}
    }
}

fn not_in_background(field: &Field<'_>, what: &str) {
    field.report(
        Severity::Warning,
        format!(
            "a background scan has no {what}; Kyverno refuses this unless spec.background is false"
        ),
    );
}

fn selection(key: &str, field: &Field<'_>, namespaced: bool, scanned: bool) {
    match (key, field.json) {
        (_, Json::String(text)) if text.contains("{{") => {
            field.refuse("variables are not allowed in match and exclude")
        }
        ("namespaces", Json::Array([_, ..])) if namespaced => {
            field.refuse("Filtering namespaces not allowed in namespaced policies")
        }
        ("subjects" | "roles" | "clusterRoles", Json::Array([_, ..])) if scanned => {
            not_in_background(field, "user")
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
            } else if scanned && !selector.subresource.is_empty() {
                not_in_background(field, "subresource");
            }
        }
        _ => {}
    }
}

/// Checks that each variable reads a name that is `defined` where it stands.
fn variables<'a>(field: &Field<'a>, defined: &mut Vec<&'a str>, in_loop: bool, scanned: bool) {
    match field.json {
        Json::Array(_) => {
            field.items().iter().for_each(|item| variables(item, defined, in_loop, scanned))
        }
        Json::Object(_) => {
            let outer = defined.len();
            // A mutation also sees the entries of its targets.
            let holders = [&field.json].into_iter().chain(field.json.at("targets").items());
            let entries = holders.flat_map(|holder| holder.at("context").items());
            defined.extend(entries.map(|entry| entry.at("name").text()));
            for (key, value) in
                field.members().iter().filter(|(key, _)| !matches!(*key, "verifyImages" | "cel"))
            {
                variables(value, defined, in_loop || *key == "foreach", scanned);
            }
            defined.truncate(outer);
        }
        Json::String(text) if text.contains("{{") => {
            for query in Template::parse(text, &|| None).iter().flat_map(Template::queries) {
                let reads = |name: &&str| {
                    query.root_names().contains(name)
                        || name.contains('.') && query.source.contains(name)
                };
                if scanned && USER_VARIABLES.iter().any(reads) {
                    not_in_background(field, "user");
                }
                let is_defined =
                    |name: &&str| defined.contains(name) || in_loop && name.starts_with("element");
                for name in query.root_names().into_iter().filter(|name| !is_defined(name)) {
                    let hint = nearest(name, defined.iter().copied())
                        .map(|known| format!("; did you mean {known}?"));
                    // An expression may have a fallback for it, and a test may set it.
                    let is_path =
                        query.source.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
                    let severity = if is_path && hint.is_some() {
                        Severity::Refused
                    } else {
                        Severity::Warning
                    };
                    field.report(
                        severity,
                        format!(
                            "the variable {name} is not defined here{}",
                            hint.unwrap_or_default()
                        ),
                    );
                }
            }
        }
        _ => {}
    }
}
