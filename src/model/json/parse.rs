//! The JSON reader on the path of every request.
//!
//! It accepts exactly RFC 8259, borrows every string that has no escape, and bounds both the
//! nesting and the number of values, so that no text can exhaust the stack or the heap.

use super::{Arena, Json, Member};

/// The deepest nesting of any document. Code that recurses over a value relies on it.
pub const MAX_DEPTH: usize = 256;
const MAX_VALUES: usize = 2_000_000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause} at line {line}, column {column}")]
pub struct ParseError {
    pub cause: Cause,
    pub line: usize,
    pub column: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("unexpected end of text")]
    End,
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("control character in a string")]
    Control,
    #[error("number out of range")]
    Range,
    #[error("nesting is past the limit of {MAX_DEPTH} levels")]
    Depth,
    #[error("more than the limit of {MAX_VALUES} values")]
    Values,
}

/// Parses text that holds one value.
pub fn parse<'a>(arena: &'a Arena, text: &'a str) -> Result<Json<'a>, ParseError> {
    parse_at_most(arena, text, MAX_VALUES)
}

/// As [`parse`], but gives up with [`Cause::Values`] after fewer `values`.
pub fn parse_at_most<'a>(
    arena: &'a Arena,
    text: &'a str,
    values: usize,
) -> Result<Json<'a>, ParseError> {
    let mut parser = Parser::new(arena, text);
    parser.values = MAX_VALUES.saturating_sub(values);
    let value = parser.value(0).and_then(|value| match parser.token() {
        None => Some(value),
        Some(_) => parser.fail(Cause::Expected("the end of the text")),
    });
    value.ok_or_else(|| parser.error())
}

/// Parses the first of several values, and returns the length that it takes.
pub fn parse_first<'a>(arena: &'a Arena, text: &'a str) -> Result<(Json<'a>, usize), ParseError> {
    let mut parser = Parser::new(arena, text);
    parser.value(0).map(|value| (value, parser.at)).ok_or_else(|| parser.error())
}

/// Methods return `None` on failure and leave the cause here, which keeps results in registers.
struct Parser<'a> {
    arena: &'a Arena,
    text: &'a str,
    at: usize,
    values: usize,
    cause: Cause,
    /// The children of every open container, innermost last.
    items: Vec<Json<'a>>,
    members: Vec<Member<'a>>,
}

impl<'a> Parser<'a> {
    fn new(arena: &'a Arena, text: &'a str) -> Self {
        let (items, members) = (Vec::with_capacity(32), Vec::with_capacity(64));
        Self { arena, text, at: 0, values: 0, cause: Cause::End, items, members }
    }

    #[cold]
    fn fail<T>(&mut self, cause: Cause) -> Option<T> {
        let ended = self.at >= self.text.len() && matches!(cause, Cause::Expected(_));
        self.cause = if ended { Cause::End } else { cause };
        None
    }

    fn error(&self) -> ParseError {
        let read = self.text.as_bytes().get(..self.at).unwrap_or(self.text.as_bytes());
        let line = read.iter().filter(|byte| **byte == b'\n').count() + 1;
        let column = read.iter().rev().take_while(|byte| **byte != b'\n').count() + 1;
        ParseError { cause: self.cause, line, column }
    }

    #[inline(always)]
    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// The next byte that is no white space.
    #[inline(always)]
    fn token(&mut self) -> Option<u8> {
        loop {
            let byte = self.peek()?;
            if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return Some(byte);
            }
            self.at += 1;
        }
    }

    #[inline(always)]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.token() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline(always)]
    fn value(&mut self, depth: usize) -> Option<Json<'a>> {
        self.values += 1;
        if self.values > MAX_VALUES {
            return self.fail(Cause::Values);
        }
        match self.token() {
            Some(b'"') => {
                self.at += 1;
                self.string().map(Json::String)
            }
            Some(b'{' | b'[') if depth == MAX_DEPTH => self.fail(Cause::Depth),
            Some(b'{') => {
                self.at += 1;
                if self.eat(b'}') { Some(&[][..]) } else { self.object(depth + 1) }
                    .map(Json::Object)
            }
            Some(b'[') => {
                self.at += 1;
                if self.eat(b']') { Some(&[][..]) } else { self.array(depth + 1) }.map(Json::Array)
            }
            Some(b't') => self.word("true", Json::Bool(true)),
            Some(b'f') => self.word("false", Json::Bool(false)),
            Some(b'n') => self.word("null", Json::Null),
            Some(b'-' | b'0'..=b'9') => self.number(),
            _ => self.fail(Cause::Expected("a value")),
        }
    }

    fn object(&mut self, depth: usize) -> Option<&'a [Member<'a>]> {
        let first = self.members.len();
        loop {
            if !self.eat(b'"') {
                return self.fail(Cause::Expected("a quoted key"));
            }
            let key = self.string()?;
            if !self.eat(b':') {
                return self.fail(Cause::Expected("':'"));
            }
            let value = self.value(depth)?;
            self.members.push((key, value));
            if !self.eat(b',') {
                break;
            }
        }
        if !self.eat(b'}') {
            return self.fail(Cause::Expected("',' or '}'"));
        }
        let members = self.arena.alloc_slice_copy(self.members.get(first..)?);
        self.members.truncate(first);
        Some(members)
    }

    fn array(&mut self, depth: usize) -> Option<&'a [Json<'a>]> {
        let first = self.items.len();
        loop {
            let value = self.value(depth)?;
            self.items.push(value);
            if !self.eat(b',') {
                break;
            }
        }
        if !self.eat(b']') {
            return self.fail(Cause::Expected("',' or ']'"));
        }
        let items = self.arena.alloc_slice_copy(self.items.get(first..)?);
        self.items.truncate(first);
        Some(items)
    }

    fn word(&mut self, word: &str, value: Json<'a>) -> Option<Json<'a>> {
        if self.text.get(self.at..self.at + word.len()) != Some(word) {
            return self.fail(Cause::Expected("a value"));
        }
        self.at += word.len();
        Some(value)
    }

    fn digits(&mut self) -> Option<()> {
        let start = self.at;
        while self.peek().is_some_and(|byte| byte.is_ascii_digit()) {
            self.at += 1;
        }
        if self.at == start { self.fail(Cause::Expected("a digit")) } else { Some(()) }
    }

    fn number(&mut self) -> Option<Json<'a>> {
        let start = self.at;
        self.at += usize::from(self.peek() == Some(b'-'));
        if self.peek() == Some(b'0') {
            self.at += 1;
        } else {
            self.digits()?;
        }
        if self.peek() == Some(b'.') {
            self.at += 1;
            self.digits()?;
        }
        if matches!(self.peek(), Some(b'e' | b'E')) {
            self.at += 1;
            self.at += usize::from(matches!(self.peek(), Some(b'+' | b'-')));
            self.digits()?;
        }
        let text = self.text.get(start..self.at)?;
        if let Ok(integer) = text.parse() {
            return Some(Json::Int(integer));
        }
        match text.parse::<f64>() {
            Ok(float) if float.is_finite() => Some(Json::Float(float)),
            _ => self.fail(Cause::Range),
        }
    }

    /// Reads up to the next quote, backslash or control character, eight bytes at a time.
    #[inline(always)]
    fn plain_run(&mut self) -> Option<&'a str> {
        const ONES: u64 = u64::MAX / 255;
        // The high bit is set in the first byte of `word` that is below `limit`.
        let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
        let (start, bytes) = (self.at, self.text.as_bytes());
        let mut at = start;
        while let Some(chunk) = bytes.get(at..).and_then(<[u8]>::first_chunk::<8>) {
            let word = u64::from_le_bytes(*chunk);
            let quotes = below(word ^ (ONES * u64::from(b'"')), 1);
            let escapes = below(word ^ (ONES * u64::from(b'\\')), 1);
            let stops = (quotes | escapes | below(word, b' ')) & (ONES << 7);
            if stops != 0 {
                self.at = at + stops.trailing_zeros() as usize / 8;
                return self.text.get(start..self.at);
            }
            at += 8;
        }
        self.at = at;
        while self.peek().is_some_and(|byte| byte >= b' ' && byte != b'"' && byte != b'\\') {
            self.at += 1;
        }
        self.text.get(start..self.at)
    }

    /// Reads from after the opening quote to after the closing one.
    #[inline(always)]
    fn string(&mut self) -> Option<&'a str> {
        let run = self.plain_run()?;
        if self.peek() == Some(b'"') {
            self.at += 1;
            return Some(run);
        }
        self.escaped_string(run)
    }

    fn escaped_string(&mut self, head: &str) -> Option<&'a str> {
        let mut text = bumpalo::collections::String::with_capacity_in(head.len() + 32, self.arena);
        text.push_str(head);
        loop {
            match self.peek() {
                Some(b'"') => {
                    self.at += 1;
                    return Some(text.into_bump_str());
                }
                Some(b'\\') => text.push(self.escape()?),
                Some(_) => return self.fail(Cause::Control),
                None => return self.fail(Cause::End),
            }
            text.push_str(self.plain_run()?);
        }
    }

    fn escape(&mut self) -> Option<char> {
        if let Some(unit) = self.code_unit() {
            self.at += 6;
            let low = self.code_unit().unwrap_or_default();
            // Like Go, read half of a surrogate pair as the replacement character.
            let decoded = char::decode_utf16([unit, low]).next()?.unwrap_or('\u{fffd}');
            self.at += 6 * (decoded.len_utf16() - 1);
            return Some(decoded);
        }
        self.at += 1;
        let decoded = match self.peek() {
            Some(byte @ (b'"' | b'\\' | b'/')) => char::from(byte),
            Some(b'b') => '\u{8}',
            Some(b'f') => '\u{c}',
            Some(b'n') => '\n',
            Some(b'r') => '\r',
            Some(b't') => '\t',
            _ => return self.fail(Cause::Expected("a valid escape")),
        };
        self.at += 1;
        Some(decoded)
    }

    /// The value of the `\uXXXX` that stands here, if one does.
    fn code_unit(&self) -> Option<u16> {
        let digits = self.text.get(self.at..self.at + 6)?.strip_prefix("\\u")?;
        digits.chars().try_fold(0, |unit, digit| Some(unit << 4 | digit.to_digit(16)? as u16))
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::random;
    use super::*;

    #[test]
    fn errors_name_cause_and_place() {
        let deep = "[".repeat(MAX_DEPTH + 1);
        let wide = format!("[{}0]", "0,".repeat(MAX_VALUES));
        for (text, message) in [
            ("", "unexpected end of text at line 1, column 1"),
            ("{\"a\":1,\n}", "expected a quoted key at line 2, column 1"),
            ("[01]", "expected ',' or ']' at line 1, column 3"),
            ("\"a\tb\"", "control character in a string at line 1, column 3"),
            ("\"\\x\"", "expected a valid escape at line 1, column 3"),
            ("1e999", "number out of range at line 1, column 6"),
            ("{} x", "expected the end of the text at line 1, column 4"),
            (&deep, "nesting is past the limit of 256 levels at line 1, column 257"),
            (&wide, "more than the limit of 2000000 values at line 1, column 4000000"),
        ] {
            assert_eq!(parse(&Arena::new(), text).unwrap_err().to_string(), message);
        }
    }

    #[test]
    fn escapes_and_repeated_keys_read_as_in_go() {
        let arena = Arena::new();
        let value = parse(&arena, r#"{"k":1,"\u006b":"\ud83d\ude00\ud83d\u0041\/"}"#).unwrap();
        assert_eq!(value.at("k"), Json::String("😀\u{fffd}A/"));
    }

    #[test]
    fn agrees_with_serde_json_on_sound_and_damaged_text() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let arena = Arena::new();
            let value = random(&arena, &mut rng, 4);
            let text = serde_json::to_string_pretty(&value).unwrap();
            assert_eq!(parse(&arena, &text).unwrap(), value, "{text}");

            let mut damaged = value.to_string().into_bytes();
            let at = rng.usize(..damaged.len());
            damaged[at] = *rng.choice(b"{}[]\",:\\ 0-e.\x01").unwrap();
            let Ok(damaged) = String::from_utf8(damaged) else { continue };
            let theirs = serde_json::from_str::<serde_json::Value>(&damaged);
            assert_eq!(parse(&arena, &damaged).is_ok(), theirs.is_ok(), "{damaged}");
        }
    }
}
