//! What is learned, and how it is found again. `tests/it/secrets` runs whole policies.

use super::search::LONGEST;
use super::*;
use crate::json::Json;
use crate::lookup::{Call, Destination, LookupQuery, Shared};
use crate::testing::yaml;
use crate::text::{REDACTED, shorten};

fn knowing(values: &[&str]) -> Redactor {
    let redactor = Redactor::default();
    values.iter().for_each(|value| redactor.add_secret(value));
    redactor
}

#[test]
fn secrets_are_found_in_each_form_of_an_answer() {
    let arena = Arena::new();
    for (resource, answer, expected) in [
        (None, "{kind: Secret, data: {}}", 1),
        (None, "{kind: TokenRequest, status: {token: a}}", 1),
        (None, "{kind: ConfigMap, data: {}}", 0),
        (None, "[{kind: Secret, data: {}}, {kind: ConfigMap, data: {}}]", 1),
        (None, "{kind: List, items: [{kind: Secret}, {kind: Secret}]}", 2),
        (None, "{kind: SecretList, items: [{data: {}}, {data: {}}]}", 2),
        (Some("secrets"), "[{data: {}}, {data: {}}]", 2),
        (Some("configmaps"), "[{data: {}}, {data: {}}]", 0),
    ] {
        let query = resource.map(|resource| LookupQuery::Shared {
            source: Shared::Objects { group: "", version: "v1", resource, namespace: "" },
            name: "entry",
        });
        assert_eq!(secrets_in(query.as_ref(), yaml(&arena, answer)).len(), expected, "{answer}");
    }
}

#[test]
fn a_name_does_not_make_a_secret() {
    let arena = Arena::new();
    let call = |destination| LookupQuery::Call(Call { destination, body: None });
    let api = |path| call(Destination::ApiServer(path));
    let service = |url| call(Destination::Service { url, headers: &[], ca_bundle: "" });
    for (query, expected) in [
        (
            LookupQuery::ConfigMap { namespace: "shop", name: "secrets-policy", templated: false },
            false,
        ),
        (api("/api/v1/namespaces/secrets/configmaps/limits"), false),
        (api("/apis/acme.test/v1/secretstores"), false),
        (api("/api/v1/namespaces/shop/secrets/token"), true),
        (api("/api/v1/secrets?limit=1"), true),
        (service("https://a.test/v1/secrets/token"), true),
        (service("https://a.test/v1/limits"), false),
    ] {
        let redactor = Redactor::default();
        redactor.learn_answer(&query, yaml(&arena, "{data: {a: b}}"));
        assert_eq!(redactor.is_active(), expected, "{query}");
    }
}

#[test]
fn a_value_is_found_quoted_escaped_and_cut_and_never_in_a_mark() {
    let redactor =
        knowing(&["hunter2", "hunt", "2fast", "red", "a\"b\n<c>", "v1.2.3-rc", "a/b", "z"]);
    redactor.add_public("bored");
    for (text, expected) in [
        ("nothing, zero", "nothing, zero"),
        ("required, [redacted], bored", "requi[redacted], [redacted], bored"),
        ("é hunter2fast hunter redred", "é [redacted] [redacted]er [redacted]"),
        ("aHVudGVyMg==", "[redacted]"),
        ("/labels/a~1b?key%3Da%2Fb", "/labels/[redacted]?key%3D[redacted]"),
        (r#"a\"b\n<c> a\"b\n\u003cc\u003e a"b\n<c>"#, "[redacted] [redacted] [redacted]"),
        ("is hunte... and v1.2...", "is [redacted]... and [redacted]..."),
        ("value 'z' at /a/z/", "value [redacted] at /a[redacted]"),
    ] {
        assert_eq!(redactor.text(text), expected);
    }
}

#[test]
fn a_long_value_is_hidden_wherever_it_is_cut() {
    let value = Vec::from_iter((0..LONGEST).map(|number| format!("é{number}"))).join("-");
    let redactor = knowing(&[&value]);
    for limit in (10..value.len() + 20).step_by(37) {
        let quoted = format!("got {value}");
        let redacted = redactor.text(&shorten(&quoted, limit)).into_owned();
        assert_eq!(redacted.trim_end_matches('.'), "got [redacted]", "{limit}");
    }
}

#[test]
fn former_values_in_annotations_are_secret_and_names_are_not() {
    let arena = Arena::new();
    let secret = yaml(
        &arena,
        r#"{kind: Secret, data: {user: YXBw}, metadata: {name: app-db, annotations: {
            former: old, helm.sh/hook: test, original: '{"data":{"a":"aHVudGVyMg=="}}'}}}"#,
    );
    let redactor = Redactor::default();
    redactor.learn_object(secret);
    assert_eq!(redactor.text("app-db has app, hunter2"), "app-db has [redacted], [redacted]");
    assert_eq!(
        redactor.computed(&arena, secret.at_path(&["metadata", "annotations"])),
        Some(yaml(&arena, "{former: '[redacted]', helm.sh/hook: test, original: '[redacted]'}"))
    );
}

#[test]
fn only_what_a_function_makes_of_a_secret_is_derived() {
    let arena = Arena::new();
    let redactor = knowing(&["hunter2"]);
    let inputs = [yaml(&arena, "hunter2"), yaml(&arena, "public")];
    let outputs = [yaml(&arena, "h"), Json::Int(7), inputs[1], Json::Bool(true)];
    redactor.derive(&inputs, Json::array(&arena, &outputs));
    assert_eq!(outputs.map(|it| redactor.is_secret(it)), [true, true, false, false]);
    assert!(!redactor.is_secret(yaml(&arena, "h")), "the same letter from elsewhere");

    let mut concatenation = Concatenation::new(&redactor, "is ");
    [outputs[0].text(), outputs[0].text(), "!"].iter().for_each(|it| concatenation.push(it));
    let whole = &*arena.alloc_str("is hh!");
    concatenation.finish(whole);
    assert_eq!(redactor.message(&arena, whole), "is [redacted]!");
    assert_eq!(redactor.text("'is hh!' is wrong"), "'[redacted]' is wrong");
}

#[test]
fn past_its_steps_every_text_is_secret() {
    let redactor = Redactor::default();
    redactor.start(&Budget::new(Lane::Inline, None));
    redactor.add_secret("hunter2");
    assert_eq!(redactor.text("nothing"), "nothing");
    assert_eq!(redactor.text(&"z".repeat(INLINE_STEPS)), REDACTED);
    let redactor = redactor.take();
    assert!(redactor.is_exhausted() && redactor.is_secret(Json::Int(1)));
    assert_eq!(redactor.text("nothing"), REDACTED);
}

#[test]
fn a_value_that_repeats_its_parts_takes_bounded_work() {
    let arena = Arena::new();
    let redactor = Redactor::default();
    redactor.start(&Budget::new(Lane::Inline, None));
    redactor.add_secret("hunter2");
    let huge = (0..100).fold(Json::Null, |part, _| Json::array(&arena, &[part, part]));
    assert!(redactor.is_secret(huge) && redactor.is_exhausted());
}
