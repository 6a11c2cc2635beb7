//! Splits an expression into tokens.

use std::borrow::Cow;
use std::fmt;

use usher_core::json::Arena;

use super::SyntaxError;
use crate::encoding::parse_json;

/// The variants have upstream's names, which its messages show.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Unknown,
    Star,
    Dot,
    Filter,
    Flatten,
    Lparen,
    Rparen,
    Lbracket,
    Rbracket,
    Lbrace,
    Rbrace,
    Or,
    Pipe,
    Number,
    UnquotedIdentifier,
    QuotedIdentifier,
    Comma,
    Colon,
    Lt,
    Lte,
    Gt,
    Gte,
    Eq,
    Ne,
    JsonLiteral,
    StringLiteral,
    Current,
    Expref,
    And,
    Not,
    Eof,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::JsonLiteral => f.write_str("tJSONLiteral"),
            Self::Lt | Self::Lte | Self::Gt | Self::Gte | Self::Eq | Self::Ne | Self::Eof => {
                write!(f, "t{}", format!("{self:?}").to_uppercase())
            }
            _ => write!(f, "t{self:?}"),
        }
    }
}

/// A kind, and the text with its quotes and escapes undone.
pub type Token<'t> = (Kind, Cow<'t, str>);

/// A symbol comes before any that it starts with.
const SYMBOLS: [(&str, Kind); 25] = [
    (".", Kind::Dot),
    ("[?", Kind::Filter),
    ("[]", Kind::Flatten),
    ("[", Kind::Lbracket),
    ("]", Kind::Rbracket),
    ("(", Kind::Lparen),
    (")", Kind::Rparen),
    ("{", Kind::Lbrace),
    ("}", Kind::Rbrace),
    ("*", Kind::Star),
    (",", Kind::Comma),
    (":", Kind::Colon),
    ("@", Kind::Current),
    ("||", Kind::Or),
    ("|", Kind::Pipe),
    ("&&", Kind::And),
    ("&", Kind::Expref),
    ("<=", Kind::Lte),
    ("<", Kind::Lt),
    (">=", Kind::Gte),
    (">", Kind::Gt),
    ("==", Kind::Eq),
    ("=", Kind::Unknown),
    ("!=", Kind::Ne),
    ("!", Kind::Not),
];

pub fn tokenize(mut rest: &str) -> Result<Vec<Token<'_>>, SyntaxError> {
    let mut tokens = Vec::with_capacity(16);
    loop {
        rest = rest.trim_start_matches([' ', '\t', '\n', '\r']);
        let Some(first) = rest.chars().next() else { return Ok(tokens) };
        let run = |more: fn(&u8) -> bool| 1 + rest.bytes().skip(1).take_while(more).count();
        let (kind, length) = match first {
            'a'..='z' | 'A'..='Z' | '_' => {
                (Kind::UnquotedIdentifier, run(|b| b.is_ascii_alphanumeric() || *b == b'_'))
            }
            '-' | '0'..='9' => (Kind::Number, run(u8::is_ascii_digit)),
            '"' => (Kind::QuotedIdentifier, quoted_length(rest, b'"')?),
            '\'' => (Kind::StringLiteral, quoted_length(rest, b'\'')?),
            '`' => (Kind::JsonLiteral, quoted_length(rest, b'`')?),
            _ => SYMBOLS
                .iter()
                .find(|(symbol, _)| rest.starts_with(symbol))
                .map(|(symbol, kind)| (*kind, symbol.len()))
                .ok_or_else(|| unknown(first))?,
        };
        let (text, after) = rest.split_at(length);
        tokens.push((kind, unquote(kind, text)?));
        rest = after;
    }
}

fn quoted_length(text: &str, quote: u8) -> Result<usize, SyntaxError> {
    let mut bytes = text.bytes().enumerate().skip(1).peekable();
    while let Some((index, byte)) = bytes.next() {
        if byte == quote {
            return Ok(index + 1);
        }
        // In a raw string a backslash escapes a quote only, and not another backslash.
        bytes.next_if(|(_, next)| byte == b'\\' && (quote != b'\'' || *next == quote));
    }
    Err(SyntaxError::new(format_args!("Unclosed delimiter: {}", char::from(quote))))
}

fn unquote(kind: Kind, text: &str) -> Result<Cow<'_, str>, SyntaxError> {
    let inner = text.get(1..text.len() - 1).unwrap_or_default();
    Ok(match kind {
        Kind::StringLiteral => inner.replace("\\'", "'").into(),
        Kind::JsonLiteral => inner.replace("\\`", "`").into(),
        Kind::QuotedIdentifier if inner.bytes().all(|byte| byte >= b' ' && byte != b'\\') => {
            inner.into()
        }
        Kind::QuotedIdentifier => {
            parse_json(&Arena::new(), text).map_err(SyntaxError)?.text().to_owned().into()
        }
        _ => text.into(),
    })
}

fn unknown(character: char) -> SyntaxError {
    let shown = match u32::from(character) {
        0x5c => "\\\\".to_owned(),
        0x20..0x7f => character.to_string(),
        code @ ..0x80 => format!("\\x{code:02x}"),
        code @ ..0x1_0000 => format!("\\u{code:04x}"),
        code => format!("\\U{code:08x}"),
    };
    SyntaxError::new(format_args!("Unknown char: '{shown}'"))
}
