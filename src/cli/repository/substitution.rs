//! The variables that Flux replaces after a build: `${NAME}`, `${NAME:=DEFAULT}` and `${NAME:-DEFAULT}`.

use std::collections::BTreeMap;

use usher_core::json::{Arena, Json};

const SWITCH: &str = "kustomize.toolkit.fluxcd.io/substitute";

type Variables = BTreeMap<String, String>;

/// An object with its variables replaced, unless it opts out.
pub fn substituted<'a>(arena: &'a Arena, object: Json<'a>, variables: &Variables) -> Json<'a> {
    let opts_out = ["labels", "annotations"]
        .iter()
        .any(|it| object.at_path(&["metadata", it, SWITCH]).text() == "disabled");
    if opts_out { object } else { in_value(arena, object, variables) }
}

fn in_value<'a>(arena: &'a Arena, value: Json<'a>, variables: &Variables) -> Json<'a> {
    let below = |value| in_value(arena, value, variables);
    match value {
        Json::Array(items) => {
            Json::Array(arena.alloc_slice_fill_iter(items.iter().copied().map(below)))
        }
        Json::Object(members) => Json::Object(
            arena.alloc_slice_fill_iter(members.iter().map(|(key, it)| (*key, below(*it)))),
        ),
        // Flux replaces them in the YAML, so the result may spell another type.
        Json::String(text) if text.contains("${") => {
            match &*arena.alloc_str(&in_text(text, variables)) {
                "true" => Json::Bool(true),
                "false" => Json::Bool(false),
                text => text.parse().map_or(Json::String(text), Json::Int),
            }
        }
        other => other,
    }
}

/// A variable that has no value and no default stays, since its value may be in the cluster.
fn in_text(mut rest: &str, variables: &Variables) -> String {
    let mut text = String::new();
    while let Some((before, (inner, after))) =
        rest.split_once("${").and_then(|(before, it)| Some((before, it.split_once('}')?)))
    {
        let (name, default) = [":=", ":-"].iter().find_map(|sign| inner.split_once(sign)).unzip();
        let value = variables
            .get(name.unwrap_or(inner))
            .map(String::as_str)
            .filter(|it| !it.is_empty() || default.is_none());
        text += &match (before.strip_suffix('$'), value.or(default)) {
            (None, Some(value)) => format!("{before}{value}"),
            (escaped, _) => format!("{}${{{inner}}}", escaped.unwrap_or(before)),
        };
        rest = after;
    }
    text + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_takes_its_value_or_its_default() {
        let variables =
            Variables::from([("A".to_owned(), "1".to_owned()), ("E".to_owned(), String::new())]);
        assert_eq!(
            in_text("${A}-${B:=b}-${E:-e}-${E}-${C}-$${A}-${A", &variables),
            "1-b-e--${C}-${A}-${A"
        );
    }
}
