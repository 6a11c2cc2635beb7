//! Splits a module into tokens. Each remembers the space before it, which Rego's grammar reads.

use usher_core::json::Arena;

use super::{Checked, Language, mistake};

pub const KEYWORDS: [&str; 11] =
    ["as", "default", "else", "false", "import", "not", "null", "package", "some", "true", "with"];
const PAIRS: [&str; 5] = [":=", "==", "!=", "<=", ">="];

/// What sort of token it is.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub enum Class {
    Word,
    Number,
    /// Its text is the value, without quotes and escapes.
    String,
    Symbol,
    #[default]
    End,
}

/// The white space before a token.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub enum Gap {
    None,
    Space,
    #[default]
    Line,
}

/// One word, number, string or symbol, and where it stands.
#[derive(Clone, Copy, Default)]
pub struct Token<'a> {
    pub class: Class,
    pub text: &'a str,
    pub line: u32,
    pub gap: Gap,
}

pub fn starts_word(c: char) -> bool {
    c.is_ascii_alphabetic() || c == '_'
}

pub fn continues_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// The source starts at `line`. The last token is always the end.
///
/// A template string gives the symbol `$`, a string, any number of expressions in braces with a string after
/// each, and `$` again.
pub fn tokens<'a>(
    arena: &'a Arena,
    source: &'a str,
    mut line: u32,
    language: Language,
) -> Checked<Vec<Token<'a>>> {
    let mut rest = source.strip_prefix('\u{feff}').unwrap_or(source);
    let mut tokens = Vec::new();
    let mut gap = Gap::Line;
    // For each open brace, the quote of the template string that it interrupts, if it does.
    let mut braces = Vec::new();
    while let Some(first) = rest.chars().next() {
        let template = match (first, rest.as_bytes().get(1)) {
            ('$', Some(quote @ (b'"' | b'`'))) if language == Language::V1 => {
                Some(("$", 2, *quote))
            }
            ('}', _) => braces.pop().flatten().map(|quote| ("}", 1, quote)),
            ('{', _) => {
                braces.push(None);
                None
            }
            _ => None,
        };
        if let Some((start, length, quote)) = template {
            let Some((text, end, after)) = template_part(arena, rest.split_at(length).1, quote)
            else {
                return mistake(line, "parse", "illegal template string");
            };
            let token = |class, text| Token { class, text, line, gap };
            tokens.extend([
                token(Class::Symbol, start),
                token(Class::String, text),
                token(Class::Symbol, end),
            ]);
            braces.extend((end == "{").then_some(Some(quote)));
            line += rest.split_at(rest.len() - after.len()).0.matches('\n').count() as u32;
            (rest, gap) = (after, Gap::None);
            continue;
        }
        let (class, length) = match first {
            '\n' | ' ' | '\t' | '\r' => (None, Some(1)),
            '#' => (None, Some(rest.find('\n').unwrap_or(rest.len()))),
            '"' => (Some(Class::String), quoted(rest)),
            '`' => (Some(Class::String), rest.match_indices('`').nth(1).map(|(at, _)| at + 1)),
            '0'..='9' => (Some(Class::Number), number(rest)),
            _ if starts_word(first) => (Some(Class::Word), Some(run(rest, continues_word))),
            _ if PAIRS.iter().any(|pair| rest.starts_with(pair)) => (Some(Class::Symbol), Some(2)),
            _ => (Some(Class::Symbol), "[]{}(),;:.=<>+-*/%&|".contains(first).then_some(1)),
        };
        let Some(length) = length else {
            let message = match class {
                Some(Class::String) => "non-terminated string".to_owned(),
                Some(Class::Number) => "illegal number format".to_owned(),
                _ => format!("illegal token {first:?}"),
            };
            return mistake(line, "parse", message);
        };
        let written;
        (written, rest) = rest.split_at(length);
        if let Some(class) = class {
            let text = match first {
                '`' => written.trim_matches('`'),
                '"' => match unescape(arena, written) {
                    Some(text) => text,
                    None => return mistake(line, "parse", "illegal string literal"),
                },
                _ => written,
            };
            tokens.push(Token { class, text, line, gap });
        }
        gap = match class {
            Some(_) => Gap::None,
            None if first == '\n' || gap == Gap::Line => Gap::Line,
            None => Gap::Space,
        };
        line += written.matches('\n').count() as u32;
    }
    tokens.push(Token { line, ..Token::default() });
    Ok(tokens)
}

/// The text up to the next expression or to the end of a template string, the symbol for that, and the rest.
fn template_part<'a>(
    arena: &'a Arena,
    source: &'a str,
    quote: u8,
) -> Option<(&'a str, &'static str, &'a str)> {
    let mut written = String::new();
    let mut characters = source.chars();
    let end = loop {
        match characters.next()? {
            '{' => break "{",
            last if last == char::from(quote) => break "$",
            '\\' if characters.as_str().starts_with('{') => written.extend(characters.next()),
            '\\' if quote == b'"' => written.extend(['\\', characters.next()?]),
            plain => written.push(plain),
        }
    };
    let text = match quote {
        b'"' => unescape(arena, arena.alloc_str(&format!("\"{written}\"")))?,
        _ => arena.alloc_str(&written),
    };
    Some((text, end, characters.as_str()))
}

fn run(text: &str, admits: fn(char) -> bool) -> usize {
    text.len() - text.trim_start_matches(admits).len()
}

fn quoted(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate().skip(1);
    loop {
        match bytes.next()? {
            (at, b'"') => return Some(at + 1),
            (_, b'\n') => return None,
            (_, b'\\') => drop(bytes.next()),
            _ => {}
        }
    }
}

/// JSON's escapes. As in Go, half a surrogate pair is no mistake.
fn unescape<'a>(arena: &'a Arena, written: &'a str) -> Option<&'a str> {
    let mut characters = written.get(1..written.len() - 1)?.chars();
    let mut text = bumpalo::collections::String::new_in(arena);
    while let Some(character) = characters.next() {
        text.push(match character {
            '\0'..' ' => return None,
            '\\' => match characters.next()? {
                same @ ('"' | '\\' | '/') => same,
                'b' => '\u{8}',
                'f' => '\u{c}',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'u' => {
                    let digit = |code: u32, _| Some(code * 16 + characters.next()?.to_digit(16)?);
                    char::from_u32((0..4).try_fold(0, digit)?).unwrap_or('\u{fffd}')
                }
                _ => return None,
            },
            plain => plain,
        });
    }
    Some(text.into_bump_str())
}

fn number(text: &str) -> Option<usize> {
    let digits = |c: char| c.is_ascii_digit();
    let mut rest = text.trim_start_matches(digits);
    if let Some(fraction) = rest.strip_prefix('.') {
        rest = fraction.strip_prefix(digits)?.trim_start_matches(digits);
    }
    if let Some(exponent) = rest.strip_prefix(['e', 'E']) {
        let exponent = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
        rest = exponent.strip_prefix(digits)?.trim_start_matches(digits);
    }
    (!rest.starts_with(starts_word)).then_some(text.len() - rest.len())
}
