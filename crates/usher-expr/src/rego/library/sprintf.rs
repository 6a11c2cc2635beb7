//! Go's `fmt.Sprintf`, with its words for mistakes. OPA hands it numbers and strings as such, and any
//! other value as its Rego text.

use std::borrow::Cow;

use usher_core::json::Json;
use usher_core::redact::Concatenation;
use usher_core::text::split_digits;

use super::Site;
use crate::encoding::hex;
use crate::golang::{self, Quoted};
use crate::rego::value::{Evaluated, List, Number, Value};

/// Go refuses a wider one too.
const MAX_WIDTH: usize = 1_000_000;
/// Rust formats no more digits than this.
const MAX_PRECISION: usize = 60_000;

enum Argument<'a> {
    Int(i128),
    Float(f64),
    Text(Cow<'a, str>),
}

/// What stands between `%` and the verb.
#[derive(Default)]
struct Options<'f> {
    flags: &'f str,
    width: usize,
    precision: Option<usize>,
}

pub fn sprintf<'a>(site: &Site<'a>, format: &'a str, values: List<'a>) -> Evaluated<Value<'a>> {
    let work = site.work;
    work.weigh(Value::Array(values), 16)?;
    let arguments = Vec::from_iter(values.iter().map(|value| match value {
        Value::Number(Number::Int(value)) => Argument::Int(value),
        Value::Number(Number::Float(value)) => Argument::Float(value),
        Value::String(text) => Argument::Text(text.into()),
        other => Argument::Text(other.to_string().into()),
    }));
    let mut pieces = Vec::new();
    // A piece is secret if the format or the argument that it shows is.
    let mut add = |piece: &str, shown: Option<Value<'a>>| {
        let piece = work.text(piece)?;
        site.redactor.derive(&[Value::String(format), shown.unwrap_or(Value::Null)], piece);
        piece.string().map(|text| pieces.push(text))
    };
    let mut next = 0;
    let mut has_indexes = false;
    let mut rest = format;
    while let Some((before, after)) = rest.split_once('%') {
        add(before, None)?;
        let (options, after) = Options::read(after);
        work.budget.charge(8 + options.width + options.precision.unwrap_or(0))?;
        let indexed = after.strip_prefix('[').and_then(|it| it.split_once(']'));
        let index = indexed.map(|(index, _)| {
            index.parse::<usize>().ok().filter(|it| (1..=arguments.len()).contains(it))
        });
        has_indexes |= indexed.is_some();
        next = index.flatten().map_or(next, |index| index - 1);
        let mut characters = indexed.map_or(after, |(_, after)| after).chars();
        let position = next;
        let piece = match (characters.next(), arguments.get(next)) {
            (None, _) => "%!(NOVERB)".to_owned(),
            (Some('%'), _) => "%".to_owned(),
            (Some(verb), _) if index == Some(None) => format!("%!{verb}(BADINDEX)"),
            (Some(verb), None) => format!("%!{verb}(MISSING)"),
            (Some(verb), Some(argument)) => {
                next += 1;
                options.apply(verb, argument).unwrap_or_else(|| {
                    format!("%!{verb}({})", options.typed(argument).trim_start_matches('*'))
                })
            }
        };
        add(&piece, values.get(position).filter(|_| next > position))?;
        rest = characters.as_str();
    }
    add(rest, None)?;
    if let Some(extra) = arguments.get(next..).filter(|extra| !extra.is_empty() && !has_indexes) {
        let extra = Vec::from_iter(extra.iter().map(|argument| Options::default().typed(argument)));
        add(&format!("%!(EXTRA {})", extra.join(", ")), Some(Value::Array(values)))?;
    }
    let whole = work.text(&pieces.concat())?;
    if site.redactor.is_active() {
        let mut concatenation = Concatenation::new(site.redactor, "");
        pieces.iter().for_each(|piece| concatenation.push(piece));
        concatenation.finish(whole.string()?);
    }
    Ok(whole)
}

impl Argument<'_> {
    fn go_type(&self) -> &'static str {
        match self {
            Self::Int(value) if i64::try_from(*value).is_err() => "*big.Int",
            Self::Int(_) => "int",
            Self::Float(_) => "float64",
            Self::Text(_) => "string",
        }
    }
}

impl<'f> Options<'f> {
    fn read(text: &'f str) -> (Self, &'f str) {
        let rest = text.trim_start_matches(['+', '-', '#', ' ', '0']);
        let flags = text.get(..text.len() - rest.len()).unwrap_or_default();
        let (width, rest) = split_digits(rest);
        let (precision, rest) = rest
            .strip_prefix('.')
            .map(split_digits)
            .map_or((None, rest), |(digits, rest)| (Some(digits), rest));
        let count = |digits: &str, most: usize| digits.parse().unwrap_or(0).min(most);
        (
            Self {
                flags,
                width: count(width, MAX_WIDTH),
                precision: precision.map(|it| count(it, MAX_PRECISION)),
            },
            rest,
        )
    }

    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    fn typed(&self, argument: &Argument<'_>) -> String {
        let verb = if let Argument::Float(_) = argument { 'g' } else { 'v' };
        format!("{}={}", argument.go_type(), self.apply(verb, argument).unwrap_or_default())
    }

    /// Nothing if the verb is not for this type.
    fn apply(&self, verb: char, argument: &Argument<'_>) -> Option<String> {
        match argument {
            _ if verb == 'T' => Some(self.padded("", argument.go_type())),
            Argument::Int(value) => self.integer(verb, *value),
            Argument::Float(value) => self.float(verb, *value),
            Argument::Text(text) => {
                let cut =
                    String::from_iter(text.chars().take(self.precision.unwrap_or(usize::MAX)));
                let text = match verb {
                    'v' if self.has('#') => Quoted(&cut).to_string(),
                    'v' | 's' => cut,
                    'q' => Quoted(&cut).to_string(),
                    'x' => hex(cut.as_bytes()),
                    'X' => hex(cut.as_bytes()).to_uppercase(),
                    _ => return None,
                };
                Some(self.padded("", &text))
            }
        }
    }

    fn sign(&self, is_negative: bool, verb: char) -> &'static str {
        match () {
            () if is_negative => "-",
            () if self.has('+') && verb != 'v' => "+",
            () if self.has(' ') => " ",
            () => "",
        }
    }

    fn integer(&self, verb: char, value: i128) -> Option<String> {
        let size = value.unsigned_abs();
        let character = || {
            u32::try_from(value)
                .ok()
                .and_then(char::from_u32)
                .unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        let (prefix, digits) = match verb {
            'v' | 'd' => ("", size.to_string()),
            's' if i64::try_from(value).is_err() => ("", size.to_string()),
            'b' => ("0b", format!("{size:b}")),
            'o' => ("0", format!("{size:o}")),
            'x' => ("0x", format!("{size:x}")),
            'X' => ("0X", format!("{size:X}")),
            'c' => return Some(self.padded("", &character().to_string())),
            'q' => {
                let quoted = Quoted(&character().to_string()).to_string();
                let inner =
                    quoted.get(1..quoted.len() - 1)?.replace("\\\"", "\"").replace('\'', "\\'");
                return Some(self.padded("", &format!("'{inner}'")));
            }
            _ => return None,
        };
        let lead = [self.sign(value < 0, verb), if self.has('#') { prefix } else { "" }].concat();
        let zeros = "0".repeat(self.precision.unwrap_or(0).saturating_sub(digits.len()));
        Some(self.padded(&lead, &(zeros + &digits)))
    }

    fn float(&self, verb: char, value: f64) -> Option<String> {
        let size = value.abs();
        let scientific = |precision: usize| {
            let text = format!("{size:.precision$e}");
            let (digits, exponent) = text.split_once('e')?;
            Some((digits.to_owned(), exponent.parse::<i32>().ok()?))
        };
        let digits = match (verb.to_ascii_lowercase(), self.precision) {
            ('f', precision) => format!("{size:.*}", precision.unwrap_or(6)),
            ('e', precision) => scientific(precision.unwrap_or(6))
                .map(|(digits, exponent)| format!("{digits}e{exponent:+03}"))?,
            ('v' | 'g', None) if verb != 'V' => golang::Value(Json::Float(size)).to_string(),
            ('v' | 'g', Some(precision)) if verb != 'V' => {
                match scientific(precision.saturating_sub(1))? {
                    (digits, exponent) if exponent < -4 || exponent >= precision.max(1) as i32 => {
                        format!("{}e{exponent:+03}", digits.parse::<f64>().ok()?)
                    }
                    (digits, exponent) => {
                        format!("{digits}e{exponent}").parse::<f64>().ok()?.to_string()
                    }
                }
            }
            _ => return None,
        };
        let digits = if verb.is_ascii_uppercase() { digits.to_uppercase() } else { digits };
        Some(self.padded(self.sign(value < 0.0, verb), &digits))
    }

    /// Zeros go between the two parts.
    fn padded(&self, lead: &str, text: &str) -> String {
        let missing = self.width.saturating_sub(lead.len() + text.chars().count());
        match () {
            () if self.has('-') => [lead, text, &" ".repeat(missing)].concat(),
            () if self.has('0') => [lead, &"0".repeat(missing), text].concat(),
            () => [&" ".repeat(missing), lead, text].concat(),
        }
    }
}
