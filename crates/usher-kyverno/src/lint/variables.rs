//! Variables that have no value where they stand.

use usher_core::json::Json;
use usher_core::spec::{Field, Severity, nearest};

use super::not_in_background;
use crate::spec::PLACE;
use crate::variables::{Query, Template};

const BUILT_IN: [&str; 5] =
    ["request", "images", "image", "serviceAccountName", "serviceAccountNamespace"];
const RESERVED: [&str; 6] = [
    "request",
    "images",
    "serviceAccountName",
    "serviceAccountNamespace",
    "element",
    "elementIndex",
];
const OF_USERS: [&str; 5] = [
    "serviceAccountName",
    "serviceAccountNamespace",
    "request.userInfo",
    "request.roles",
    "request.clusterRoles",
];

/// What a variable can read besides the names that are defined.
#[derive(Clone, Copy)]
struct Reach {
    element: bool,
    target: bool,
    /// How grave it is to read the user, if that is a mistake.
    of_users: Option<Severity>,
}

pub fn check(rule: &Field<'_>, of_users: Option<Severity>) {
    for name in rule.get("context").items().iter().map(|entry| entry.get("name")) {
        let text = name.json.text();
        let root = text.split('.').next().unwrap_or(text);
        if RESERVED.contains(&root) {
            name.refuse(format!("{text} conflicts with a pre-defined variable {root}"));
        }
    }
    walk(rule, "", &mut BUILT_IN.to_vec(), Reach { element: false, target: false, of_users });
}

/// `field` stands under `key`.
fn walk<'a>(field: &Field<'a>, key: &str, defined: &mut Vec<&'a str>, mut reach: Reach) {
    match field.json {
        Json::Array(_) => field.items().iter().for_each(|item| walk(item, key, defined, reach)),
        Json::Object(_) => {
            let outer = defined.len();
            let targets = field.json.at("targets").items();
            let is_target = key == "targets" && std::mem::take(&mut reach.target);
            reach.target |= key == "mutate" && !targets.is_empty();
            // A mutation also sees the entries of its targets.
            let holders = [&field.json].into_iter().chain(targets);
            let entries = holders.flat_map(|holder| holder.at("context").items());
            defined.extend(entries.map(|entry| entry.at("name").text()));
            for (inner, value) in
                field.members().iter().filter(|(key, _)| !matches!(*key, "verifyImages" | "cel"))
            {
                let element = reach.element || *inner == "foreach";
                let target = reach.target || is_target && !PLACE.contains(inner);
                // Within a patch, `targets` and `mutate` are fields like any other.
                let inner = if key.is_empty() || key == "mutate" { inner } else { "-" };
                walk(value, inner, defined, Reach { element, target, ..reach });
            }
            defined.truncate(outer);
        }
        Json::String(text) if text.contains("{{") => {
            for query in Template::parse(text, &|| None).iter().flat_map(Template::queries) {
                check_query(query, field, defined, reach);
            }
        }
        _ => {}
    }
}

fn check_query(query: &Query, field: &Field<'_>, defined: &[&str], reach: Reach) {
    let roots = query.root_names();
    let source = &*query.source;
    let is_of_path = |c: char| c.is_ascii_alphanumeric() || c == '.' || c == '_';
    let reads = |name: &&str| {
        let starts_at = |path: &str| {
            path.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        roots.contains(&name.split('.').next().unwrap_or(name))
            && source.split(|c| !is_of_path(c)).any(starts_at)
    };
    if let Some(severity) = reach.of_users.filter(|_| OF_USERS.iter().any(reads)) {
        let mistake = format!("variable {{{{{source}}}}} is not allowed");
        field.report(severity, not_in_background(&mistake, "user"));
    }
    let is_defined = |name: &&str| {
        defined.contains(name)
            || reach.element && name.starts_with("element")
            || reach.target && *name == "target"
    };
    for name in roots.iter().copied().filter(|name| !is_defined(name)) {
        let hint = match name {
            "target" => {
                Some("; only a target's context and preconditions and its patch have it".to_owned())
            }
            _ => nearest(name, defined.iter().copied())
                .map(|known| format!("; did you mean {known}?")),
        };
        // An expression may have a fallback for it, and a test may set it.
        let is_path = source.chars().all(|c| c.is_ascii_alphanumeric() || c == '.');
        field.report(
            if is_path && hint.is_some() { Severity::Refused } else { Severity::Warning },
            format!("the variable {name} is not defined here{}", hint.unwrap_or_default()),
        );
    }
}
