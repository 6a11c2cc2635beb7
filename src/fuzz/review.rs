//! The body of a request, from its bytes to the bytes of the answer.

use std::sync::LazyLock;

use serde_json::Value;
use usher_core::budget::Lane;
use usher_core::json::{self, Arena, Json};
use usher_engine::snapshot::Snapshot;

use super::world;
use crate::webhook::Review;

pub(super) static SNAPSHOT: LazyLock<Snapshot> = LazyLock::new(|| {
    let texts = [
        include_str!("../../fuzz/fixtures/objects.yaml"),
        include_str!("../../fuzz/seeds/policies/fleet.yaml"),
        include_str!("../../fuzz/seeds/policies/kyverno.yaml"),
        include_str!("../../fuzz/seeds/policies/kyverno-cel.yaml"),
        include_str!("../../fuzz/seeds/policies/native.yaml"),
    ];
    let arena = Arena::new();
    world::link(&texts.map(|text| world::fixtures(&arena, text)).concat())
});

/// The input is a body. It meets policies of every dialect.
pub fn review(body: &[u8]) -> String {
    if let Ok(text) = str::from_utf8(body) {
        compare_parsers(text);
    }
    let arena = Arena::new();
    let review = match Review::read(&arena, body, Lane::Blocking) {
        Ok(Some(review)) => review,
        Ok(None) => return "too many values".to_owned(),
        Err(refusal) => return refusal.to_string(),
    };
    world::admit(&SNAPSHOT, &SNAPSHOT.local_objects, &review.request, |answer| {
        let written = review.respond(answer).unwrap_or_default();
        let read: Value = serde_json::from_slice(&written).unwrap_or_default();
        assert_eq!(read.pointer("/response/uid"), Some(&review.request.uid.into()));
        assert_eq!(read.pointer("/response/allowed"), Some(&answer.denial.is_none().into()));
    })
}

fn compare_parsers(text: &str) {
    let arena = Arena::new();
    match (json::parse(&arena, text), serde_json::from_str::<Value>(text)) {
        (Ok(ours), Ok(theirs)) => assert!(same(ours, &theirs), "{ours} is not {theirs}"),
        (Err(error), Ok(_)) => assert_eq!(error.to_string(), "", "serde_json takes this"),
        // serde_json stops at 128 levels, and refuses a lone surrogate where Go puts U+FFFD.
        (Ok(_), Err(error)) => {
            let error = error.to_string();
            let known = ["recursion limit", "surrogate", "hex escape", "unicode code point"];
            assert!(known.iter().any(|cause| error.contains(cause)), "serde_json says {error}");
        }
        (Err(_), Err(_)) => {}
    }
}

fn same(ours: Json<'_>, theirs: &Value) -> bool {
    match (ours, theirs) {
        (Json::Null, Value::Null) => true,
        (Json::Bool(a), Value::Bool(b)) => a == *b,
        // `-0` is a float to serde_json.
        (Json::Int(a), Value::Number(b)) => b.as_i64().map_or(b.as_f64() == Some(0.0), |b| a == b),
        (Json::Float(a), Value::Number(b)) => b.as_f64() == Some(a),
        (Json::String(a), Value::String(b)) => a == b,
        (Json::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(*a, b))
        }
        (Json::Object(a), Value::Object(b)) => {
            a.iter().all(|(key, _)| b.contains_key(*key))
                && b.iter().all(|(key, b)| ours.get(key).is_some_and(|a| same(a, b)))
        }
        _ => false,
    }
}
