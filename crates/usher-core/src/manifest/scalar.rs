//! What a YAML scalar means to Kubernetes: YAML 1.1 without dates and without base 60.

use base64::Engine;

use crate::json::{Arena, Json};

/// The value of a scalar. `tag` is a standard one without its prefix, such as `int`; any other
/// makes text. Without a tag, only a scalar that `is_plain` can be anything but text.
pub fn resolve<'a>(
    arena: &'a Arena,
    text: &str,
    tag: Option<&str>,
    is_plain: bool,
) -> Result<Json<'a>, String> {
    let as_text = |text: &str| Json::String(arena.alloc_str(text));
    match tag {
        None if is_plain => Ok(typed(text).unwrap_or_else(|| as_text(text))),
        Some("binary") => base64::engine::general_purpose::STANDARD
            .decode(text.replace(['\n', '\r'], ""))
            .map(|bytes| as_text(&String::from_utf8_lossy(&bytes)))
            .map_err(|_| "the value of !!binary is not base64".to_owned()),
        Some(tag @ ("null" | "bool" | "int" | "float")) => match (tag, typed(text)) {
            ("null", Some(value @ Json::Null))
            | ("bool", Some(value @ Json::Bool(_)))
            | ("int" | "float", Some(value @ Json::Int(_)))
            | ("float", Some(value @ Json::Float(_))) => Ok(value),
            _ => Err(format!("the value does not fit its tag !!{tag}")),
        },
        _ => Ok(as_text(text)),
    }
}

/// A resolved scalar as JSON holds it. A whole number such as `1.0` becomes an integer.
pub fn as_value(scalar: Json<'_>) -> Result<Json<'_>, &'static str> {
    match scalar {
        Json::Float(number) if !number.is_finite() => {
            Err("JSON has no infinity and no NaN; put the value in quotes")
        }
        Json::Float(number) if number.fract() == 0.0 && number.abs() < i64::MAX as f64 => {
            Ok(Json::Int(number as i64))
        }
        other => Ok(other),
    }
}

/// A resolved value as the key of a JSON object.
pub fn as_key<'a>(arena: &'a Arena, key: Json<'a>) -> Result<&'a str, String> {
    match key {
        Json::String(text) => Ok(text),
        Json::Bool(_) | Json::Int(_) => Ok(arena.alloc_str(&key.to_string())),
        Json::Float(number) => Ok(arena.alloc_str(&float_key(number as f32))),
        other => Err(format!("a key cannot be {}", other.type_name())),
    }
}

/// In Go's shortest form.
fn float_key(number: f32) -> String {
    let scientific = format!("{number:e}");
    let Some((digits, exponent)) = scientific.split_once('e') else {
        return scientific.to_lowercase().replace("inf", ".inf").replace("nan", ".nan");
    };
    match exponent.parse::<i32>().unwrap_or_default() {
        -4..6 => number.to_string(),
        exponent => format!("{digits}e{exponent:+03}"),
    }
}

/// The value of a plain scalar, unless it is text.
pub fn typed(text: &str) -> Option<Json<'static>> {
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Json::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Json::Bool(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Json::Bool(false),
        "true" | "True" | "TRUE" => Json::Bool(true),
        "false" | "False" | "FALSE" => Json::Bool(false),
        ".nan" | ".NaN" | ".NAN" => Json::Float(f64::NAN),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Json::Float(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => Json::Float(f64::NEG_INFINITY),
        _ if text.starts_with('.') && has_underscores_between_digits_only(text) => {
            float(&text.replace('_', ""))?
        }
        _ if text.starts_with(|c: char| c.is_ascii_digit() || c == '+' || c == '-') => {
            let number = text.replace('_', "");
            integer(&number).or_else(|| float(&number))?
        }
        _ => return None,
    })
}

fn has_underscores_between_digits_only(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let mut neighbours = text.split('_').zip(text.split('_').skip(1));
    neighbours.all(|(before, after)| before.ends_with(is_digit) && after.starts_with(is_digit))
}

fn integer(text: &str) -> Option<Json<'static>> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with('+') {
        return None;
    }
    let magnitude = u64::from_str_radix(digits, radix).ok()?;
    let sign = if text.starts_with('-') { -1 } else { 1 };
    match i64::try_from(sign * i128::from(magnitude)) {
        Ok(number) => Some(Json::Int(number)),
        Err(_) => (unsigned == text).then_some(Json::Float(magnitude as f64)),
    }
}

/// What is too large for a float, as the commit `7e41902` is, stays text.
fn float(text: &str) -> Option<Json<'static>> {
    text.parse().ok().filter(|number: &f64| number.is_finite()).map(Json::Float)
}
