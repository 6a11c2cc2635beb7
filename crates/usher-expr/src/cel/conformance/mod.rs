//! Runs CEL's conformance cases, with a rule for each way in which cel-go, as Kubernetes and
//! Kyverno configure it, departs from them.

mod textproto;

use std::collections::BTreeMap;

use textproto::Message;
use usher_core::json::Arena;
use usher_core::program::Context;
use usher_core::testing::corpus;

use super::tests::{Variables, with_context};
use super::{Environment, Flavor, Program, Type, Value};

fn value<'a>(arena: &'a Arena, message: &'a Message) -> Value<'a> {
    let (kind, inner) = &message.fields[0];
    match kind.as_str() {
        "null_value" => Value::Null,
        "bool_value" => Value::Bool(inner.text() == "true"),
        "int64_value" => Value::Int(inner.text().parse().unwrap()),
        "uint64_value" => Value::Uint(inner.text().parse().unwrap()),
        "double_value" => Value::Double(inner.text().parse().unwrap()),
        "string_value" => Value::String(inner.text()),
        "bytes_value" => Value::Bytes(&inner.scalar),
        "type_value" => Value::Type(inner.text()),
        "list_value" => Value::list(
            arena,
            &inner.all("values").map(|item| value(arena, item)).collect::<Vec<_>>(),
        ),
        "map_value" => {
            let entries = inner.all("entries").map(|entry| {
                ["key", "value"].map(|part| value(arena, entry.get(part).unwrap())).into()
            });
            Value::Map(arena.alloc_slice_copy(&entries.collect::<Vec<_>>()))
        }
        // A well-known type.
        _ => {
            let (name, fields) = &inner.fields[0];
            let [seconds, nanos] = ["seconds", "nanos"]
                .map(|part| fields.get(part).map_or(0, |it| it.text().parse().unwrap()));
            if name.contains("Duration") {
                Value::Duration(seconds * 1_000_000_000 + nanos)
            } else {
                Value::Timestamp(seconds, nanos as u32)
            }
        }
    }
}

fn declared(message: &Message) -> Type {
    let (kind, inner) = &message.fields[0];
    let part = |name| declared(inner.get(name).unwrap());
    match (kind.as_str(), inner.text()) {
        ("primitive", "BOOL") => Type::Bool,
        ("primitive", "INT64") => Type::Int,
        ("primitive", "UINT64") => Type::Uint,
        ("primitive", "DOUBLE") => Type::Double,
        ("primitive", "STRING") => Type::String,
        ("primitive", "BYTES") => Type::Bytes,
        ("well_known", "DURATION") | ("message_type", "google.protobuf.Duration") => Type::Duration,
        ("well_known", "TIMESTAMP") | ("message_type", "google.protobuf.Timestamp") => {
            Type::Timestamp
        }
        ("null", _) => Type::Null,
        ("list_type", _) => Type::list(part("elem_type")),
        ("map_type", _) => Type::map(part("key_type"), part("value_type")),
        ("abstract_type", _) => Type::optional(part("parameter_types")),
        _ => Type::Dyn,
    }
}

/// Equal, and of the same types throughout.
fn identical(a: Value<'_>, b: Value<'_>) -> bool {
    match (a, b) {
        (Value::Double(a), Value::Double(b)) => a == b || a.is_nan() && b.is_nan(),
        _ if a.type_name() != b.type_name() || a.count() != b.count() => false,
        _ if a.is_list() => a.items().zip(b.items()).all(|(a, b)| identical(a, b)),
        _ if a.is_map() => a.entries().all(|(key, a)| b.get(key).is_some_and(|b| identical(a, b))),
        _ => a == b,
    }
}

/// What a case needs that no policy can have.
fn out_of_scope(case: &Message, source: &str) -> Option<&'static str> {
    let names_a_message = source.contains("TestAllTypes")
        || source.contains("google.protobuf.") && source.contains('{');
    let declares_one = case
        .all("type_env")
        .filter_map(|it| it.get("ident.type.message_type"))
        .any(|name| name.text().starts_with("cel."));
    if names_a_message || declares_one {
        Some("it needs a protobuf message")
    } else if case.mentions("function") {
        Some("it declares functions of its own")
    } else if case
        .get("container")
        .is_some_and(|name| !name.text().starts_with("cel.") && !name.text().starts_with("google."))
    {
        Some("it resolves names in a container")
    } else {
        None
    }
}

/// Why cel-go's answer to a case is not the specification's. `outcome` is usher's.
fn departure(case: &Message, outcome: &str) -> Option<&'static str> {
    let is_refused = outcome.starts_with("ERROR");
    let expects_error = case.get("eval_error").is_some();
    let is_ill_typed = is_refused && !outcome.contains("Syntax error");
    Some(match case.get("expr")?.text() {
        _ if is_ill_typed && case.get("disable_check").is_some() => {
            "it is ill-typed, and a policy is always checked"
        }
        source if source.contains(".format(") && is_newer_format(source, outcome) => {
            "it needs `format` of strings version 4, and Kubernetes has 2"
        }
        _ if outcome.contains("'reverse' applied to 'string.()'") => {
            "it needs `reverse` of strings version 3, and Kubernetes has 2"
        }
        _ if outcome.starts_with("IPv4-mapped") => "Kubernetes refuses IPv4-mapped addresses",
        source if expects_error && source.contains("ndexOf(") => {
            "cel-go searches from past the end of a string without an error"
        }
        source if expects_error && source.ends_with(".hasValue()") => {
            "cel-go finds no optional field in a scalar, without an error"
        }
        source if expects_error && source.starts_with('{') && source.contains("}[") => {
            "cel-go takes repeated keys and doubles as keys"
        }
        source if source.ends_with(".getMilliseconds()") && outcome.starts_with("Int") => {
            "cel-go gives all the milliseconds of a duration"
        }
        _ => return None,
    })
}

/// Version 4 takes any number for any clause, writes numbers without a locale, and leaves the items
/// of lists and maps unquoted.
fn is_newer_format(source: &str, outcome: &str) -> bool {
    outcome.contains("clause can only be used on")
        || outcome.contains(['×', '∞'])
        || outcome.contains("  NaN")
        || source.starts_with("\"%s\"")
            && (outcome.starts_with("String(\"[") || outcome.starts_with("String(\"{"))
}

/// The outcome as text, if it is not the one expected.
fn run(cx: &Context<'_>, case: &Message, source: &str, flavor: Flavor) -> Result<(), String> {
    let name = |message: &Message, field| Box::from(message.get(field).unwrap().text());
    let types = case
        .all("type_env")
        .map(|it| (name(it, "name"), Some(declared(it.get("ident.type").unwrap()))));
    let variables: Vec<(Box<str>, _)> = types.collect();
    let bound =
        |wanted: &str| case.all("bindings").find(|binding| &*name(binding, "key") == wanted);
    let values = variables.iter().map(|(name, _)| {
        bound(name).map_or(Value::Null, |it| value(cx.arena, it.get("value.value").unwrap()))
    });
    let activation = Variables { values: values.collect(), confined_to: None };
    let expects_error = case.get("eval_error").is_some();
    let environment = Environment { flavor, variables, mutation: false, homogeneous: false };
    let program = match Program::compile(source, &environment) {
        Ok(program) => program,
        Err(error) => return if expects_error { Ok(()) } else { Err(error.to_string()) },
    };
    if case
        .get("typed_result.deduced_type")
        .is_some_and(|wanted| declared(wanted).to_string() != program.result.to_string())
    {
        return Err(format!("the type {}", program.result));
    }
    let expected = case
        .get("value")
        .or(case.get("typed_result.result"))
        .map_or(Value::Bool(true), |it| value(cx.arena, it));
    match program.evaluate(cx, &activation).0 {
        _ if case.get("check_only").is_some() => Ok(()),
        Ok(found) if !expects_error && identical(found, expected) => Ok(()),
        Ok(found) => Err(format!("{found:?}")),
        Err(_) if expects_error => Ok(()),
        Err(error) => Err(error.to_string()),
    }
}

#[test]
fn cel_spec() {
    let Some(folder) = corpus::find("cel-spec") else { return };
    let files = folder.read_dir().unwrap();
    let (mut passed, mut failed, mut skips) = (0, 0, BTreeMap::<_, usize>::new());
    for path in files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some()) {
        let file = Message::parse(&std::fs::read_to_string(&path).unwrap());
        let name = file.get("name").unwrap().text();
        let is_kyvernos =
            ["bindings", "encoders", "math"].iter().any(|library| name.starts_with(library));
        let flavor = if is_kyvernos { Flavor::Kyverno } else { Flavor::Kubernetes };
        for case in file.all("section").flat_map(|section| section.all("test")) {
            let source = case.get("expr").unwrap().text();
            if let Some(reason) = out_of_scope(case, source) {
                *skips.entry(reason).or_default() += 1;
            } else if let Err(outcome) = with_context(|cx, _| run(cx, case, source, flavor)) {
                if let Some(reason) = departure(case, &outcome) {
                    *skips.entry(reason).or_default() += 1;
                } else {
                    println!("FAILED {name}: {source} gave {}", outcome.lines().next().unwrap());
                    failed += 1;
                }
            } else {
                passed += 1;
            }
        }
    }
    for (reason, count) in &skips {
        println!("conformance: skipped {count} of cel-spec: {reason}");
    }
    let skipped: usize = skips.values().sum();
    println!("conformance: cel-spec {passed} passed, {failed} failed, {skipped} skipped");
    assert_eq!(failed, 0);
    assert!(passed > 1600, "only {passed} cases passed");
}
