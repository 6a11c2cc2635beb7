//! The bridge between [`Json`] and serde: writing any format, and reading any into an arena.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde::{Serialize, Serializer};

use super::{Arena, Json};
use crate::compile_budget;

/// YAML that a policy holds as text may repeat a value very often, by an alias.
const VALUE_BYTES: usize = 256;

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Json::Null => serializer.serialize_unit(),
            Json::Bool(value) => serializer.serialize_bool(value),
            Json::Int(value) => serializer.serialize_i64(value),
            Json::Float(value) => serializer.serialize_f64(value),
            Json::String(text) => serializer.serialize_str(text),
            Json::Array(items) => serializer.collect_seq(items),
            Json::Object(members) => serializer.collect_map(members.iter().copied()),
        }
    }
}

impl<'a> Json<'a> {
    /// Copies a `serde_json` value into `arena`.
    pub fn of(arena: &'a Arena, value: &serde_json::Value) -> Self {
        InArena(arena).deserialize(value).unwrap_or_default()
    }
}

/// Compact JSON.
impl fmt::Display for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

/// Reads a value into an arena. A whole number such as `1.0` becomes an integer, which is how it
/// would come back from an API server.
#[derive(Clone, Copy)]
pub struct InArena<'a>(pub &'a Arena);

impl<'de, 'a> DeserializeSeed<'de> for InArena<'a> {
    type Value = Json<'a>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Json<'a>, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, 'a> Visitor<'de> for InArena<'a> {
    type Value = Json<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E: Error>(self) -> Result<Json<'a>, E> {
        Ok(Json::Null)
    }

    fn visit_none<E: Error>(self) -> Result<Json<'a>, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Json<'a>, E> {
        Ok(Json::Bool(value))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Json<'a>, E> {
        Ok(Json::Int(value))
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Json<'a>, E> {
        Ok(i64::try_from(value).map_or(Json::Float(value as f64), Json::Int))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Json<'a>, E> {
        let whole = value.fract() == 0.0 && value.abs() < i64::MAX as f64;
        Ok(if whole { Json::Int(value as i64) } else { Json::Float(value) })
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Json<'a>, E> {
        compile_budget::charge(2 * text.len()).map_err(E::custom)?;
        Ok(Json::String(self.0.alloc_str(text)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Json<'a>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = seq.next_element_seed(self)? {
            compile_budget::charge(VALUE_BYTES).map_err(A::Error::custom)?;
            items.push(item);
        }
        Ok(Json::Array(self.0.alloc_slice_copy(&items)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Json<'a>, A::Error> {
        let mut members = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            compile_budget::charge(VALUE_BYTES + 2 * key.len()).map_err(A::Error::custom)?;
            members.push((&*self.0.alloc_str(&key), map.next_value_seed(self)?));
        }
        Ok(Json::object(self.0, &members))
    }
}
