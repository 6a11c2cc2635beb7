//! The listed differences of Kyverno's selection, validation and variables.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::{Map, Value, json};

use super::policy::{as_pod_request, descendants, items, replace, unanchored, visit, visit_key};
use super::{Listed, explains, rewrites};
use crate::comparison::Difference;
use crate::outcome::Outcome;
use crate::suite::{NAMESPACE, Suite};

const AUTOGEN: &str = "/metadata/annotations/pod-policies.kyverno.io~1autogen-controllers";

pub const ROWS: &[Listed] = &[
    explains("A rule on which Kyverno panics, such as `In` with a list of numbers", |it| {
        let has_verdict = !matches!(it.usher, Outcome::Failed(_));
        it.is_of("kyverno") && it.upstream_says("the call failed") && has_verdict
    }),
    explains("A variable right after a non-ASCII character", |it| {
        // In a denial, YAML encodes a message that is no UTF-8.
        it.upstream_says("!!binary") || it.upstream_says("Unknown char: '\\ufffd'")
    }),
    explains("The `metadata` of a `configMap` entry", |it| {
        let is_stored = |path: &String| {
            let value = it.upstream.object().unwrap().pointer(path);
            value.is_some_and(|value| value.to_string().contains("managedFields"))
        };
        let paths = it.paths();
        it.has("configMap") && !paths.is_empty() && paths.iter().all(is_stored)
    }),
    explains("`semver_compare` of an invalid version", |it| it.usher_says("is no version")),
    explains("`podSecurity` on an object with a field of the wrong type", |it| {
        it.has("podSecurity") && it.upstream_says("new resource: json: cannot unmarshal")
    }),
    rewrites("An integer from the object, in any rule but the first that runs", |it, suite| {
        // Text that is parsed has the numbers that the first rule gets.
        if let [_, _, ..] = it.rules() {
            let later = &mut suite.documents[0]["spec"]["rules"].as_array_mut().unwrap()[1..];
            if !Value::from(&*later).to_string().contains("to_string(request.object.spec)") {
                replace(later, "request.object.spec", "parse_json(to_string(request.object.spec))");
                // An escaped variable is only text.
                replace(
                    later,
                    "\\{{ parse_json(to_string(request.object.spec))",
                    "\\{{ request.object.spec",
                );
            }
        }
    }),
    rewrites("A custom kind beside a built-in one in `autogen-controllers`", |it, suite| {
        let kind = it.sent()["kind"].clone();
        if let Some(listed) = suite.documents[0].pointer_mut(AUTOGEN)
            && it.sent()["apiVersion"] == "example.com/v1"
            && it.has("mutate")
            && listed.as_str().unwrap().split(',').any(|name| kind == name)
        {
            *listed = kind;
        }
    }),
    rewrites("`elementIndex`, or the result of `compare` or `items`, as an operand", |_, suite| {
        visit(&mut suite.documents[0], &|value| {
            let Value::String(text) = value else { return };
            *text =
                text.replace("{{ elementIndex }}", "{{ index }}").replace("elementIndex", "`0`");
            *text = text.replace("{{ index }}", "{{ elementIndex }}");
        });
        for (function, other) in [("compare(", "equal_fold("), ("items(", "not_null(")] {
            for before in ["(", " ", "["] {
                let [from, to] = [function, other].map(|name| format!("{before}{name}"));
                replace(&mut suite.documents, &from, &to);
            }
        }
    }),
    rewrites("A number in a list or a map under `Equals`", |_, suite| {
        suite.documents.iter_mut().for_each(|document| visit_maps(document, &quote_nested_numbers));
    }),
    rewrites("`base64_decode` of invalid UTF-8, as an operand", |_, suite| {
        for before in ["(", ", ", "["] {
            let [from, to] = ["base64_decode(", "to_lower("].map(|name| format!("{before}{name}"));
            replace(&mut suite.documents, &from, &to);
        }
    }),
    rewrites("Arithmetic on `2m` and `30s`", |it, suite| {
        if it.upstream_says("Types mismatch") || it.mentions("'30s'") || it.mentions("'1h'") {
            for (ambiguous, duration) in [("2m", "120s"), ("100m", "6000s"), ("0", "0s")] {
                replace(&mut suite.documents, &format!("'{ambiguous}'"), &format!("'{duration}'"));
                if it.upstream_says("Types mismatch") {
                    replace_value(&mut suite.requests[0], ambiguous, duration);
                }
            }
        }
    }),
    rewrites("Adjacent variables, of which only the last is not empty", |_, suite| {
        replace(&mut suite.documents, "}}{{", "}}-{{")
    }),
    rewrites("`{{ @ }}` in a pattern", |_, suite| {
        visit_patterns(suite, &|pattern| replace_value(pattern, "{{ @ }}", "*"));
    }),
    rewrites("`}}` inside a JMESPath literal or string", |_, suite| {
        suite.documents.iter_mut().for_each(|it| visit(it, &without_inner_braces));
    }),
    rewrites("`operations` in an exception", |_, suite| {
        for exception in &mut suite.documents[1..] {
            visit_key(exception, "operations", &|operations| {
                if !items(operations).is_empty() {
                    *operations = json!(["CREATE", "UPDATE", "DELETE"]);
                }
            });
        }
    }),
    rewrites("`exclude` with only an empty `subjects`, `roles` or `clusterRoles`", |_, suite| {
        let is_empty_user = |key: &str, value: &Value| {
            ["subjects", "roles", "clusterRoles"].contains(&key) && *value == json!([])
        };
        visit_key(&mut suite.documents[0], "exclude", &|exclude| {
            visit_maps(exclude, &|map| map.retain(|key, value| !is_empty_user(key, value)));
        });
    }),
    rewrites("A space in `autogen-controllers`", |_, suite| {
        if let Some(Value::String(listed)) = suite.documents[0].pointer_mut(AUTOGEN) {
            listed.retain(|c| c != ' ');
        }
    }),
    rewrites("A filter without `Pod` in the autogen rule for CronJobs", |it, suite| {
        let blocks = [it.all("match"), it.all("exclude")].concat();
        let mut filters = blocks.iter().flat_map(|it| [&it["any"], &it["all"]]).flat_map(items);
        let lacks_pod = |filter: &Value| !filter["resources"]["kinds"].to_string().contains("Pod");
        if it.is_generated() && it.sent()["kind"] == "CronJob" && filters.any(lacks_pod) {
            as_pod_request(&mut suite.requests[0]);
        }
    }),
    rewrites("`request.\"object\"` in a variable on a DELETE", |it, suite| {
        if it.operation() == "DELETE" {
            replace(&mut suite.documents, "request.\"object\"", "request.\"oldObject\"");
        }
    }),
    rewrites("An escaped variable in an autogen rule", |it, suite| {
        if it.is_generated() {
            replace(&mut suite.documents[..1], "\\{{ request.", "\\{{ ");
        }
    }),
    rewrites("`metadata.namespace` in an autogen rule", |it, suite| {
        if it.is_generated() && (it.is_of("kyverno") || it.mentions("request.object")) {
            visit_key(&mut suite.requests[0], "template", &|template| {
                template["metadata"]["namespace"] = NAMESPACE.into();
            });
        }
    }),
    rewrites("A wildcard key under `labels` or `annotations`", |_, suite| {
        remove_wildcard_keys(suite);
    }),
    rewrites(
        "A non-string pattern value under `labels` or `annotations`, such as `X(key): null`",
        |_, suite| {
            visit_labels(suite, &|labels| labels.values_mut().for_each(as_text));
        },
    ),
    rewrites("An integer of a million or more in a set operator", |it, suite| {
        if it.all("operator").iter().any(|name| name.as_str().is_some_and(|it| it.ends_with("In")))
        {
            for value in suite.documents.iter_mut().chain(&mut suite.requests) {
                visit(value, &|it| {
                    if *it == 1_000_000 {
                        *it = 999_999.into()
                    }
                });
            }
            replace(&mut suite.documents, "`1000000`", "`999999`");
        }
    }),
    rewrites("`{{ }}` in text from a request or a call", |it, suite| {
        if it.is_of("kyverno") && it.mentions("{{") {
            replace(&mut suite.requests, "{{", "((");
        }
    }),
    rewrites("`allowExistingViolations`", judge_only_the_new_object),
];

/// Whether Kyverno may give another verdict each time. It picks one of the keys that a wildcard
/// matches, and one of the keys that name the same metadata with different anchors.
pub fn is_random(suite: &Suite) -> bool {
    let mut without = suite.clone();
    remove_wildcard_keys(&mut without);
    let has_twice = |map: &Map<String, Value>, name| {
        map.keys().filter(|key| unanchored(key) == name).count() > 1
    };
    let mut maps = descendants(suite.policy()).into_iter().filter_map(Value::as_object);
    without.documents != suite.documents
        || maps.any(|map| {
            ["metadata", "labels", "annotations"].iter().any(|name| has_twice(map, *name))
        })
}

fn remove_wildcard_keys(suite: &mut Suite) {
    visit_labels(suite, &|labels| labels.retain(|key, _| !key.contains(['*', '?'])));
}

fn judge_only_the_new_object(difference: &Difference, suite: &mut Suite) {
    let has_variables = difference.mentions("{{") || difference.mentions("$(");
    let has_own_context = difference.has("context") || difference.has("foreach") || has_variables;
    if difference.operation() == "UPDATE" && has_own_context {
        visit_key(&mut suite.documents[0], "validate", &|validation| {
            validation["allowExistingViolations"] = false.into();
        });
    }
}

/// Replaces each string that is `from` as a whole.
fn replace_value(value: &mut Value, from: &str, to: &str) {
    visit(value, &|it| {
        if it == from {
            *it = to.into()
        }
    });
}

fn without_inner_braces(value: &mut Value) {
    let Value::String(text) = value else { return };
    if text.contains("{{") {
        // Every second part is a literal. Upstream sees no variable that has a map in a map.
        let part = |(index, part): (usize, &str)| match index % 2 {
            0 => part.to_owned(),
            _ if part.contains("}}") => {
                format!("parse_json(base64_decode('{}'))", BASE64.encode(part))
            }
            _ => format!("`{part}`"),
        };
        *text = text.split('`').enumerate().map(part).collect();
        *text = text.replace("`{}`", "object_from_lists(`[]`, `[]`)");
        *text = text.replace("`{\"app\": \"web\"}`", "object_from_lists(['app'], ['web'])");
    }
}

fn quote_nested_numbers(condition: &mut Map<String, Value>) {
    if !condition.get("operator").is_some_and(|name| name == "Equals" || name == "NotEquals") {
        return;
    }
    for operand in condition.values_mut().filter(|it| it.is_array() || it.is_object()) {
        visit(operand, &|it| {
            if it.is_number() {
                *it = format!("number {it}").into()
            }
        });
    }
}

fn as_text(value: &mut Value) {
    match value.as_str() {
        Some(text) if text.starts_with("{{") && text.ends_with("}}") => {
            *value = format!("{text} ").into()
        }
        Some(_) => {}
        None if value.is_object() || !items(value).is_empty() => *value = "nested".into(),
        None => *value = value.to_string().into(),
    }
}

fn visit_maps(value: &mut Value, change: &impl Fn(&mut Map<String, Value>)) {
    visit(value, &|it| it.as_object_mut().into_iter().for_each(change));
}

fn visit_patterns(suite: &mut Suite, change: &impl Fn(&mut Value)) {
    for name in ["pattern", "anyPattern"] {
        visit_key(&mut suite.documents[0], name, change);
    }
}

/// Calls `change` on each `labels` and `annotations` in a pattern, or in the condition of a patch.
fn visit_labels(suite: &mut Suite, change: &impl Fn(&mut Map<String, Value>)) {
    let in_pattern = |pattern: &mut Value| {
        for name in ["labels", "annotations"] {
            visit_key(pattern, name, &|labels| labels.as_object_mut().into_iter().for_each(change));
        }
    };
    visit_patterns(suite, &in_pattern);
    visit_maps(&mut suite.documents[0], &|map| {
        let conditions = map.iter_mut().filter(|(key, _)| key.starts_with('('));
        conditions.for_each(|(_, condition)| in_pattern(condition));
    });
}
