//! The one hash of a JSON value. Decision logs, reports and GenerateRequests store it, so its
//! result must never change.

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::{Arena, Json};
use crate::text;

/// Writes the keys of every object in order. Of a repeated key, the last counts.
struct Sorted<'a>(Json<'a>);

impl Serialize for Sorted<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Json::Array(items) => serializer.collect_seq(items.iter().copied().map(Sorted)),
            Json::Object(members) => {
                let mut members = Vec::from_iter(members.iter().rev());
                members.sort_by_key(|(key, _)| *key);
                members.dedup_by_key(|(key, _)| *key);
                serializer.collect_map(members.iter().map(|(key, value)| (key, Sorted(*value))))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

impl<'a> Json<'a> {
    /// The first 64 bits of the SHA-256 of the compact text with sorted keys.
    pub fn digest(self) -> u64 {
        text::digest(&serde_json::to_vec(&Sorted(self)).unwrap_or_default())
    }

    /// The [digest](Self::digest) as 16 hexadecimal digits.
    pub fn hex_digest(self) -> String {
        format!("{:016x}", self.digest())
    }

    /// Borrows `value`. Unlike [`Self::of`], it keeps `1.0` a float, and so keeps its digest.
    pub fn view(arena: &'a Arena, value: &'a Value) -> Self {
        match value {
            Value::Null => Json::Null,
            Value::Bool(flag) => Json::Bool(*flag),
            Value::Number(number) => number
                .as_i64()
                .map(Json::Int)
                .or(number.as_f64().map(Json::Float))
                .unwrap_or_default(),
            Value::String(text) => Json::String(text),
            Value::Array(items) => Json::Array(
                arena.alloc_slice_fill_iter(items.iter().map(|it| Self::view(arena, it))),
            ),
            Value::Object(members) => {
                let members = members.iter().map(|(key, value)| (&**key, Self::view(arena, value)));
                Json::Object(arena.alloc_slice_fill_iter(members))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_digests_keep_their_values() {
        for (text, expected) in [
            ("null", 0x74234e98afe7498f),
            (
                r#"{"b": [1, 1.0, {"y": null, "x": true}], "a": "é\n", "B": -2.5}"#,
                0xcc37ac16f7aa7179,
            ),
        ] {
            let mut value: Value = serde_json::from_str(text).unwrap();
            assert_eq!(Json::view(&Arena::new(), &value).digest(), expected, "{text}");
            value.sort_all_objects();
            assert_eq!(text::digest(value.to_string().as_bytes()), expected, "{text}");
        }
    }
}
