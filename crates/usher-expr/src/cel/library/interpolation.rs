//! `'%s'.format([..])` as version 2 of cel-go's string extension has it, which writes numbers for
//! the locale en-US.

use super::Function;
use super::conversions::to_text;
use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Type, Value};
use crate::encoding::hex;
use crate::golang::Quoted;

pub const FUNCTIONS: &[Function] =
    &[Function::new("format", &["string . list<dyn> -> string"], format)];

const DEFAULT_PRECISION: usize = 6;
/// No double has more digits after its point.
const MAX_PRECISION: usize = 1100;

#[derive(Clone, Copy)]
struct Clause {
    verb: char,
    precision: usize,
}

enum Piece<'t> {
    Text(&'t str),
    /// With the position of its argument.
    Clause(Clause, usize),
}

/// The pieces of a template that has `count` arguments. Nothing follows a mistake.
fn pieces(template: &str, count: usize) -> impl Iterator<Item = Result<Piece<'_>, String>> {
    let mut rest = template;
    let mut used = 0;
    std::iter::from_fn(move || {
        let whole = Some(std::mem::take(&mut rest)).filter(|whole| !whole.is_empty())?;
        let next = match whole.split_once('%') {
            None => Ok((Piece::Text(whole), "")),
            Some(("", after)) if after.starts_with('%') => {
                Ok((Piece::Text("%"), after.split_at(1).1))
            }
            Some(("", _)) if used == count => Err(format!("index {used} out of range")),
            Some(("", "")) => Err("unexpected end of string".to_owned()),
            Some(("", after)) => {
                used += 1;
                let clause = Clause::read(after)
                    .map_err(|cause| format!("could not parse formatting clause: {cause}"));
                clause.map(|(clause, after)| (Piece::Clause(clause, used - 1), after))
            }
            Some((text, _)) => Ok((Piece::Text(text), whole.split_at(text.len()).1)),
        };
        Some(next.map(|(piece, after)| {
            rest = after;
            piece
        }))
    })
}

impl Clause {
    fn read(text: &str) -> Result<(Self, &str), String> {
        let mut precision = DEFAULT_PRECISION;
        let mut rest = text;
        if let Some(after) = text.strip_prefix('.') {
            let mistake = |cause: &str| format!("error while parsing precision: {cause}");
            let end = after
                .find(|c: char| !c.is_ascii_digit())
                .ok_or_else(|| mistake("could not find end of precision specifier"))?;
            let digits;
            (digits, rest) = after.split_at(end);
            precision = digits.parse().unwrap_or(usize::MAX);
            if digits.is_empty() {
                let cause = "strconv.Atoi: parsing \"\": invalid syntax";
                return Err(mistake(&format!(
                    "error while converting precision to integer: {cause}"
                )));
            } else if precision > MAX_PRECISION {
                let rule = format!("exceeds maximum allowed precision {MAX_PRECISION}");
                return Err(mistake(&format!("precision {digits} {rule}")));
            }
        }
        let mut characters = rest.chars();
        match characters.next().unwrap_or_default() {
            verb @ ('s' | 'd' | 'f' | 'e' | 'b' | 'x' | 'X' | 'o') => {
                Ok((Self { verb, precision }, characters.as_str()))
            }
            other => Err(format!("unrecognized formatting clause \"{other}\"")),
        }
    }

    fn takes(self, type_name: &str) -> bool {
        let whole = matches!(type_name, "int" | "uint");
        match self.verb {
            's' => {
                matches!(
                    type_name,
                    "null_type" | "google.protobuf.Duration" | "google.protobuf.Timestamp"
                ) || !type_name.contains(['.', '_'])
            }
            'f' | 'e' => matches!(type_name, "double" | "string"),
            'b' => whole || type_name == "bool",
            'x' | 'X' => whole || matches!(type_name, "string" | "bytes"),
            _ => whole,
        }
    }

    fn refusal(self, type_name: &str) -> String {
        let rule = match self.verb {
            's' => {
                "string clause can only be used on strings, bools, bytes, ints, doubles, maps, \
                 lists, types, durations, and timestamps"
            }
            'd' => "decimal clause can only be used on integers",
            'f' => "fixed-point clause can only be used on doubles",
            'e' => "scientific clause can only be used on doubles",
            'b' => "only integers and bools can be formatted as binary",
            'o' => "octal clause can only be used on integers",
            _ => "only integers, byte buffers, and strings can be formatted as hex",
        };
        format!("error during formatting: {rule}, was given {type_name}")
    }

    /// Nothing for a value that this clause does not take.
    fn number(self, value: Value<'_>) -> Option<String> {
        let whole = |number: i128| {
            let sign = if number < 0 { "-" } else { "" };
            let size = number.unsigned_abs();
            match self.verb {
                'd' => Some(number.to_string()),
                'b' => Some(format!("{sign}{size:b}")),
                'o' => Some(format!("{sign}{size:o}")),
                'x' => Some(format!("{sign}{size:x}")),
                'X' => Some(format!("{sign}{size:X}")),
                _ => None,
            }
        };
        match (self.verb, value) {
            (_, Value::Int(number)) => whole(number.into()),
            (_, Value::Uint(number)) => whole(number.into()),
            ('b', Value::Bool(value)) => whole(value.into()),
            ('x' | 'X', Value::String(text)) => self.number(Value::Bytes(text.as_bytes())),
            ('x', Value::Bytes(bytes)) => Some(hex(bytes)),
            ('X', Value::Bytes(bytes)) => Some(hex(bytes).to_ascii_uppercase()),
            ('f' | 'e', Value::Double(number)) => self.double(number),
            ('f' | 'e', Value::String(name @ ("NaN" | "Infinity" | "-Infinity"))) => {
                self.double(name.parse().ok()?)
            }
            _ => None,
        }
    }

    fn double(self, number: f64) -> Option<String> {
        let size = number.abs();
        let mut text = String::from(if number < 0.0 { "-" } else { "" });
        if !number.is_finite() {
            text += if number.is_nan() { "NaN" } else { "∞" };
        } else if self.verb == 'f' {
            let plain = format!("{size:.*}", self.precision);
            let (whole, fraction) = plain.split_at(plain.find('.').unwrap_or(plain.len()));
            for (index, digit) in whole.char_indices() {
                text.extend(
                    (index > 0 && (whole.len() - index) % 3 == 0)
                        .then_some(',')
                        .into_iter()
                        .chain([digit]),
                );
            }
            text += fraction;
        } else {
            let plain = format!("{size:.DEFAULT_PRECISION$e}");
            let (digits, exponent) = plain.split_once('e')?;
            text += &format!("{digits}×10{}", if exponent.starts_with('-') { "⁻" } else { "" });
            let exponent = format!("{:0>2}", exponent.trim_start_matches('-'));
            text.extend(
                exponent
                    .bytes()
                    .filter_map(|digit| "⁰¹²³⁴⁵⁶⁷⁸⁹".chars().nth((digit - b'0').into())),
            );
        }
        // Upstream takes the precision of `%e` for a width.
        Some(format!("{text:>0$}", if self.verb == 'e' { self.precision } else { 0 }))
    }
}

/// Holds a literal template against the types of a literal list. A mistake comes with the position
/// of the argument that it is about, if there is one.
pub fn check_template(template: &str, types: &[Type]) -> Result<(), (Option<usize>, String)> {
    let mut used = 0;
    for piece in pieces(template, types.len()) {
        let Piece::Clause(clause, position) = piece.map_err(|cause| (None, cause))? else {
            continue;
        };
        used += 1;
        if let Some(name) =
            types.get(position).and_then(Type::value_name).filter(|name| !clause.takes(name))
        {
            return Err((Some(position), clause.refusal(name)));
        }
    }
    match types.len() {
        given if given > used => Err((
            None,
            format!("too many arguments supplied to string.format (expected {used}, got {given})"),
        )),
        _ => Ok(()),
    }
}

fn format<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let [Value::String(template), list @ (Value::List(_) | Value::JsonList(_))] = *arguments else {
        return Err(Error::NoOverload);
    };
    site.spend_on_text(template.len())?;
    let mut text = String::new();
    for piece in pieces(template, list.count()) {
        match piece.map_err(|cause| site.error(cause))? {
            Piece::Text(piece) => site.append(&mut text, piece)?,
            Piece::Clause(clause, position) => {
                let value = list.entry(position).map_or(Value::Null, |(_, value)| value);
                let written = match clause.verb {
                    's' if clause.takes(value.type_name()) => {
                        Some(site.weigh(value).and_then(|()| plain(site, value))?)
                    }
                    _ => clause.number(value),
                };
                site.append(
                    &mut text,
                    &written.ok_or_else(|| site.error(clause.refusal(value.type_name())))?,
                )?;
            }
        }
    }
    Ok(Value::String(site.arena().alloc_str(&text)))
}

/// What `%s` gives.
fn plain<'a>(site: &CallSite<'_, 'a>, value: Value<'a>) -> Result<String, Error<'a>> {
    let text = match value {
        Value::Null => "null".to_owned(),
        Value::Type(name) => name.to_owned(),
        _ if value.is_list() => {
            let items =
                value.items().map(|item| nested(site, item)).collect::<Result<Vec<_>, _>>()?;
            format!("[{}]", items.join(", "))
        }
        _ if value.is_map() => {
            let entries =
                value.entries().map(|(key, value)| Ok((nested(site, key)?, nested(site, value)?)));
            let mut entries = entries.collect::<Result<Vec<_>, Error<'a>>>()?;
            entries.sort();
            let entries: Vec<_> =
                entries.iter().map(|(key, value)| format!("{key}:{value}")).collect();
            format!("{{{}}}", entries.join(", "))
        }
        Value::Optional(_) | Value::Tagged(_) => {
            return Err(site.fail(format_args!(
                "error during formatting: no formatting function for {}",
                value.type_name()
            )));
        }
        _ => to_text(site, value)?.to_owned(),
    };
    site.work(8 + text.len()).map(|()| text)
}

/// A value inside a list or a map, which is written as a literal.
fn nested<'a>(site: &CallSite<'_, 'a>, value: Value<'a>) -> Result<String, Error<'a>> {
    let text = plain(site, value)?;
    Ok(match value {
        Value::Double(number) if number.is_finite() => format!("{number:.DEFAULT_PRECISION$}"),
        Value::Double(_) | Value::String(_) => Quoted(&text).to_string(),
        Value::Bytes(_) => format!("b{}", Quoted(&text)),
        Value::Duration(_) => format!("duration(\"{text}\")"),
        Value::Timestamp(..) => format!("timestamp(\"{text}\")"),
        _ => text,
    })
}
