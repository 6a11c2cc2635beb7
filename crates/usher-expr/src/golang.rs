//! Writes values as Go programs write them, for messages and results that must equal upstream's.

use std::fmt::{self, Display, Formatter, Write};

use usher_core::json::{Json, Member};

/// `%v` of a decoded JSON value, with integers as `int64`.
pub struct Value<'a>(pub Json<'a>);

/// What `encoding/json.Marshal` gives.
pub struct Marshal<'a>(pub Json<'a>);

/// `%q` of a string.
pub struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // Rust escapes a combining mark only at the start of a text.
        let is_printable = |c| String::from_iter(['a', c]).escape_debug().count() == 2;
        f.write_char('"')?;
        for c in self.0.chars() {
            match (c, short_escape(c)) {
                (_, Some(letter)) => write!(f, "\\{letter}"),
                (' '..='~', _) => f.write_char(c),
                (..'\u{80}', _) => write!(f, "\\x{:02x}", u32::from(c)),
                _ if is_printable(c) => f.write_char(c),
                (..='\u{ffff}', _) => write!(f, "\\u{:04x}", u32::from(c)),
                _ => write!(f, "\\U{:08x}", u32::from(c)),
            }?;
        }
        f.write_char('"')
    }
}

/// What follows the backslash, for a character that a quoted string has a short escape for.
pub(crate) fn short_escape(c: char) -> Option<char> {
    match c {
        '"' | '\\' => Some(c),
        '\u{7}'..='\r' => "abtnvfr".chars().nth(c as usize - 7),
        _ => None,
    }
}

/// The members as a Go map holds and prints them: by key, and the last of repeated keys.
fn sorted<'a>(members: &'a [Member<'a>]) -> Vec<&'a Member<'a>> {
    let mut sorted: Vec<_> = members.iter().rev().collect();
    sorted.sort_by_key(|(key, _)| *key);
    sorted.dedup_by_key(|(key, _)| *key);
    sorted
}

fn list<T>(
    f: &mut Formatter<'_>,
    [open, separator, close]: [&str; 3],
    items: impl IntoIterator<Item = T>,
    write: impl Fn(&mut Formatter<'_>, T) -> fmt::Result,
) -> fmt::Result {
    f.write_str(open)?;
    for (index, item) in items.into_iter().enumerate() {
        f.write_str(if index == 0 { "" } else { separator })?;
        write(f, item)?;
    }
    f.write_str(close)
}

/// The shortest digits that read back, with an exponent of `width` digits outside `plain`.
fn float(f: &mut Formatter<'_>, value: f64, plain: [f64; 2], width: usize) -> fmt::Result {
    if value.is_infinite() {
        return f.write_str(if value > 0.0 { "+Inf" } else { "-Inf" });
    }
    let [low, high] = plain;
    if value == 0.0 || value.is_nan() || (low..high).contains(&value.abs()) {
        return write!(f, "{value}");
    }
    let text = format!("{value:e}");
    let (digits, exponent) = text.split_once('e').ok_or(fmt::Error)?;
    let sign = if exponent.starts_with('-') { '-' } else { '+' };
    write!(f, "{digits}e{sign}{:0>width$}", exponent.trim_start_matches('-'))
}

impl Display for Value<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0 {
            Json::Null => f.write_str("<nil>"),
            Json::Bool(value) => write!(f, "{value}"),
            Json::Int(value) => write!(f, "{value}"),
            Json::Float(value) => float(f, value, [1e-4, 1e6], 2),
            Json::String(text) => f.write_str(text),
            Json::Array(items) => list(f, ["[", " ", "]"], items, |f, item| Value(*item).fmt(f)),
            Json::Object(members) => {
                list(f, ["map[", " ", "]"], sorted(members), |f, (key, value)| {
                    write!(f, "{key}:{}", Value(*value))
                })
            }
        }
    }
}

impl Display for Marshal<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0 {
            Json::Null => f.write_str("null"),
            Json::Bool(_) | Json::Int(_) => Value(self.0).fmt(f),
            Json::Float(value) => float(f, value, [1e-6, 1e21], 1),
            Json::String(text) => string(f, text),
            Json::Array(items) => list(f, ["[", ",", "]"], items, |f, item| Marshal(*item).fmt(f)),
            Json::Object(members) => {
                list(f, ["{", ",", "}"], sorted(members), |f, (key, value)| {
                    string(f, key)?;
                    write!(f, ":{}", Marshal(*value))
                })
            }
        }
    }
}

fn string(f: &mut Formatter<'_>, text: &str) -> fmt::Result {
    let special = |c| matches!(c, ..' ' | '"' | '\\' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}');
    f.write_char('"')?;
    for piece in text.split_inclusive(special) {
        f.write_str(piece.strip_suffix(special).unwrap_or(piece))?;
        match piece.chars().next_back().filter(|c| special(*c)) {
            None => {}
            Some(c @ ('"' | '\\' | '\n' | '\r' | '\t')) => write!(f, "{}", c.escape_default())?,
            Some('\u{8}') => f.write_str("\\b")?,
            Some('\u{c}') => f.write_str("\\f")?,
            Some(c) => write!(f, "\\u{:04x}", u32::from(c))?,
        }
    }
    f.write_char('"')
}

#[cfg(test)]
mod tests {
    use usher_core::json::Arena;
    use usher_core::testing::yaml;

    use super::*;

    #[test]
    fn collections_are_sorted_and_markup_is_escaped() {
        let arena = Arena::new();
        let value = yaml(&arena, r#"{b: [1, null, "<é\n\"\x01"], a: {}}"#);
        assert_eq!(Value(value).to_string(), "map[a:map[] b:[1 <nil> <é\n\"\u{1}]]");
        assert_eq!(Marshal(value).to_string(), r#"{"a":{},"b":[1,null,"\u003cé\n\"\u0001"]}"#);
    }

    #[test]
    fn floats_switch_to_exponents_where_go_does() {
        for (value, printed, marshalled) in [
            (0.5, "0.5", "0.5"),
            (999999.0, "999999", "999999"),
            (1234567.0, "1.234567e+06", "1234567"),
            (1e21, "1e+21", "1e+21"),
            (0.00001, "1e-05", "0.00001"),
            (-1.5e-7, "-1.5e-07", "-1.5e-7"),
        ] {
            assert_eq!(Value(Json::Float(value)).to_string(), printed);
            assert_eq!(Marshal(Json::Float(value)).to_string(), marshalled);
        }
    }
}
