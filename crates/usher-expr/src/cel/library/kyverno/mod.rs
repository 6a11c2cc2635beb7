//! Kyverno's own libraries. Upstream's `resource`, `http` and the like are variables with methods;
//! here those are functions with dotted names.

pub mod encoding;
pub mod generator;
pub mod http;
pub mod image;
pub mod resource;
pub mod values;

use usher_core::json::{Arena, Json};

use crate::cel::site::CallSite;
use crate::cel::{Error, Value};

/// JSON as Go decodes it without a schema: every number is a double.
fn with_doubles<'a>(arena: &'a Arena, json: Json<'a>) -> Json<'a> {
    match json {
        Json::Int(number) => Json::Float(number as f64),
        Json::Array(items) => Json::Array(
            arena.alloc_slice_fill_iter(items.iter().map(|item| with_doubles(arena, *item))),
        ),
        Json::Object(members) => Json::Object(arena.alloc_slice_fill_iter(
            members.iter().map(|(key, value)| (*key, with_doubles(arena, *value))),
        )),
        other => other,
    }
}

/// The same, at the cost of the expression.
fn decoded<'a>(site: &CallSite<'_, 'a>, json: Json<'a>) -> Result<Json<'a>, Error<'a>> {
    site.weigh(json.into()).map(|()| with_doubles(site.arena(), json))
}

/// The entries of a map of strings, in the order of their keys.
fn pairs<'a>(
    site: &CallSite<'_, 'a>,
    map: Value<'a>,
) -> Result<Vec<(&'a str, &'a str)>, Error<'a>> {
    let pair = |entry| match entry {
        (Value::String(key), Value::String(value)) => {
            site.work(16 + key.len() + value.len()).map(|()| (key, value))
        }
        _ => Err(Error::NoOverload),
    };
    let map = Some(map).filter(|map| map.is_map()).ok_or(Error::NoOverload)?;
    let mut pairs = map.entries().map(pair).collect::<Result<Vec<_>, _>>()?;
    pairs.sort_unstable();
    Ok(pairs)
}
