//! Takes a value through its built-in type: unknown fields and zeros go, and quantities become canonical.

use usher_core::json::Json;
use usher_core::text::split_digits;
use usher_expr::quantity::Quantity;

use super::{Decoding, defaults};
use usher_core::built_in_types::{self as types, Field, Presence};

impl<'a> Decoding<'a> {
    /// `object` as a value of the type `name`, with its defaults.
    pub(super) fn structure(&mut self, name: &str, object: Json<'a>) -> Json<'a> {
        let Some(fields) = types::fields(name) else { return object };
        if !matches!(object, Json::Null | Json::Object(_)) {
            return self.mistyped(object, "a map");
        }
        let mut members = Vec::new();
        for (key, value) in object.members() {
            let field = fields.iter().find(|field| field.name == *key);
            let decoded = self.below(format_args!(".{key}"), |this| match field {
                Some(field) => this.field(field, *value),
                None => {
                    this.report(None);
                    None
                }
            });
            members.extend(decoded.map(|value| (*key, value)));
        }
        for field in fields.iter().filter(|field| object.get(field.name).is_none()) {
            members.extend(self.field(field, Json::Null).map(|value| (field.name, value)));
        }
        defaults::add(self.arena, name, Json::object(self.arena, &members))
    }

    /// Nothing if the field is left out.
    fn field(&mut self, field: &Field, value: Json<'a>) -> Option<Json<'a>> {
        match (field.presence, value) {
            (Presence::OmitsZero | Presence::Optional, Json::Null) => None,
            (Presence::Nullable, Json::Null) => Some(Json::Null),
            (Presence::OmitsZero, _) => {
                Some(self.value(field.shape, value)).filter(|value| !is_zero(*value))
            }
            _ => Some(self.value(field.shape, value)),
        }
    }

    fn value(&mut self, shape: &str, value: Json<'a>) -> Json<'a> {
        if let Some(shape) = shape.strip_prefix('[') {
            return self.list(shape, value);
        }
        if let Some(shape) = shape.strip_prefix('{') {
            return self.map(shape, value);
        }
        match (shape, value) {
            ("any", _) => value,
            ("text" | "bytes", Json::Null) => Json::String(""),
            ("bool", Json::Null) => Json::Bool(false),
            ("int" | "int-or-text", Json::Null) => Json::Int(0),
            ("int" | "int-or-text", Json::Float(number)) if number.fract() == 0.0 => {
                Json::Int(number as i64)
            }
            ("bytes", Json::String(text)) if text.contains(['\n', '\r']) => {
                Json::String(self.arena.alloc_str(&text.replace(['\n', '\r'], "")))
            }
            ("text" | "bytes" | "int-or-text", Json::String(_))
            | ("int" | "int-or-text", Json::Int(_))
            | ("bool", Json::Bool(_)) => value,
            ("text" | "bytes", _) => self.mistyped(value, "a string"),
            ("bool", _) => self.mistyped(value, "a boolean"),
            ("int", _) => self.mistyped(value, "an integer"),
            ("int-or-text", _) => self.mistyped(value, "an integer or a string"),
            ("quantity" | "milli-quantity", _) => match canonical(value, shape != "quantity") {
                Some(text) => Json::String(self.arena.alloc_str(&text)),
                None => self.mistyped(value, "a quantity"),
            },
            _ => self.structure(shape, value),
        }
    }

    fn list(&mut self, shape: &str, list: Json<'a>) -> Json<'a> {
        match list {
            Json::Null => list,
            Json::Array(items) => self.items(items, |this, item| this.value(shape, item)),
            _ => self.mistyped(list, "a list"),
        }
    }

    fn map(&mut self, shape: &str, map: Json<'a>) -> Json<'a> {
        match map {
            Json::Null => map,
            Json::Object(members) => {
                let arena = self.arena;
                Json::Object(arena.alloc_slice_fill_iter(members.iter().map(|(key, value)| {
                    (*key, self.below(format_args!(".{key}"), |this| this.value(shape, *value)))
                })))
            }
            _ => self.mistyped(map, "a map"),
        }
    }

    fn mistyped(&mut self, value: Json<'a>, expected: &'static str) -> Json<'a> {
        self.report(Some(expected));
        value
    }
}

fn is_zero(value: Json<'_>) -> bool {
    matches!(
        value,
        Json::Bool(false) | Json::Int(0) | Json::String("") | Json::Array([]) | Json::Object([])
    )
}

/// The text of a quantity. The amounts of resources are rounded up to thousandths.
fn canonical(value: Json<'_>, in_thousandths: bool) -> Option<String> {
    let text = match value {
        Json::Null => "0".to_owned(),
        Json::String(text) => text.trim().to_owned(),
        Json::Int(number) => number.to_string(),
        Json::Float(number) => number.to_string(),
        _ => return None,
    };
    let quantity = Quantity::parse(&text)?;
    let canonical = quantity.to_string();
    if in_thousandths && canonical.ends_with(['u', 'n']) {
        let per_thousandth = if canonical.ends_with('u') { 1_000 } else { 1_000_000 };
        let digits = canonical.trim_matches(['-', 'u', 'n']).parse::<u128>().ok()?;
        let sign = if canonical.starts_with('-') { "-" } else { "" };
        let rounded = Quantity::parse(&format!("{sign}{}m", digits.div_ceil(per_thousandth)))?;
        return Some(rounded.to_string());
    }
    Some(if keeps_its_text(&text) { text } else { canonical })
}

/// An API server takes a decimal with three places, such as `1.250G`, for canonical already.
fn keeps_its_text(text: &str) -> bool {
    let (whole, rest) = split_digits(text);
    let (places, unit) = split_digits(rest.strip_prefix('.').unwrap_or_default());
    let is_decimal = matches!(unit, "" | "k" | "M" | "G" | "T" | "P" | "E");
    let has_whole_part = !whole.trim_start_matches('0').is_empty();
    is_decimal && has_whole_part && places.len() == 3 && places != "000"
}
