//! What an update may do to a `generate` rule.
//!
//! Generated objects carry the name of their rule, so a rule that goes on making the same objects
//! must stay the same rule. One that makes other objects is a new rule, and may say anything.

use std::collections::{BTreeMap, BTreeSet};

use usher_core::json::Json;
use usher_core::spec::{Field, Severity};

/// The fields of `generate` that say which objects it makes.
const TARGET: [&str; 7] = ["apiVersion", "kind", "namespace", "name", "uid", "clone", "cloneList"];
const FIXED: [&str; 5] = ["name", "exclude", "context", "preconditions", "match"];

pub fn check_change(old: Json<'_>, new: &Field<'_>) {
    let rules = new.get("spec").get("rules");
    let before = generating(old.at_path(&["spec", "rules"]));
    let after = generating(rules.json);
    let target = |rule: &Json<'_>| digest(rule.at("generate"), &TARGET);
    if first_missing(&before, &after, target).is_some() {
        return rules.report(
            Severity::Warning,
            "no synchronization will be performed to the old target resource upon policy updates",
        );
    }
    let is_synchronized =
        before.iter().any(|rule| rule.at_path(&["generate", "synchronize"]) == Json::Bool(true));
    let fixed: Vec<_> =
        FIXED.into_iter().filter(|key| is_synchronized || *key != "match").collect();
    if let Some(rule) = first_missing(&before, &after, |rule| digest(*rule, &fixed)) {
        rules.refuse(format!(
            "changes of immutable fields of a rule spec in a generate rule is disallowed: rule {} must keep its {}",
            rule.at("name").text(),
            fixed.join(", ")
        ));
    }
}

fn generating(rules: Json<'_>) -> Vec<Json<'_>> {
    rules.items().iter().copied().filter(|rule| !rule.at("generate").members().is_empty()).collect()
}

/// The first rule `before` whose `key` no rule `after` has.
fn first_missing<'a>(
    before: &[Json<'a>],
    after: &[Json<'_>],
    key: impl Fn(&Json<'_>) -> String,
) -> Option<Json<'a>> {
    let kept: BTreeSet<_> = after.iter().map(&key).collect();
    before.iter().copied().find(|rule| !kept.contains(&key(rule)))
}

fn digest(object: Json<'_>, keys: &[&str]) -> String {
    keys.iter().map(|key| canonical(object.at(key)) + ";").collect()
}

/// The same text for values that differ only in the order of their keys, or in empty fields.
fn canonical(value: Json<'_>) -> String {
    let (open, parts): (_, Vec<_>) = match value {
        Json::Null | Json::String("") => return String::new(),
        Json::Array(items) => ('[', items.iter().map(|item| canonical(*item)).collect()),
        Json::Object(members) => {
            let sorted: BTreeMap<_, _> =
                members.iter().map(|(key, value)| (key, canonical(*value))).collect();
            let given = sorted.into_iter().filter(|(_, value)| !value.is_empty());
            ('{', given.map(|(key, value)| format!("{key:?}:{value}")).collect())
        }
        scalar => return scalar.to_string(),
    };
    if parts.is_empty() { String::new() } else { format!("{open}{})", parts.join(",")) }
}
