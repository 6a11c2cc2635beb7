//! Writes a value as Rego source, which is how `sprintf` shows a collection.

use std::fmt::{self, Display, Formatter};

use usher_core::json::Json;

use super::{Number, Value};
use crate::golang::{Marshal, Quoted};

impl Display for Number {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => Marshal(Json::Float(value)).fmt(f),
        }
    }
}

impl Display for Value<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (open, close, entries): (_, _, Vec<_>) = match *self {
            Self::Null => return f.write_str("null"),
            Self::Bool(value) => return write!(f, "{value}"),
            Self::Number(number) => return number.fmt(f),
            Self::String(text) => return Quoted(text).fmt(f),
            Self::Set([]) => return f.write_str("set()"),
            Self::Array(list) => ("[", "]", list.iter().map(|item| (None, item)).collect()),
            Self::Set(members) => {
                ("{", "}", members.iter().map(|member| (None, *member)).collect())
            }
            Self::Object(map) => (
                "{",
                "}",
                map.sorted().into_iter().map(|(key, value)| (Some(key), value)).collect(),
            ),
        };
        f.write_str(open)?;
        for (index, (key, value)) in entries.into_iter().enumerate() {
            f.write_str(if index == 0 { "" } else { ", " })?;
            key.iter().try_for_each(|key| write!(f, "{key}: "))?;
            value.fmt(f)?;
        }
        f.write_str(close)
    }
}
