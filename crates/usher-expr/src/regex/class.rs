//! Character classes: `[...]`, the ASCII-only Perl and POSIX classes, and `\p`.
//!
//! Under `(?i)` a class is folded first and negated second, so `(?i)\W` excludes the Kelvin sign
//! along with `k`.

use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use super::cursor::Cursor;
use super::error::{Error, Problem};
use super::unicode;

/// Whether `(?i)` is in effect.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Case {
    #[default]
    Exact,
    Folded,
}

/// Reads the bracketed class whose `[`, at `start`, has been read.
pub(super) fn bracketed(
    cursor: &mut Cursor,
    start: &str,
    case: Case,
) -> Result<ClassUnicode, Error> {
    let negated = cursor.eat("^");
    let mut spelled_out = Vec::new();
    let mut named = Vec::new();
    // The first item is read before looking for the end, which makes a leading `]` a literal.
    loop {
        if let Some(class) = posix(cursor, case)? {
            named.extend(class.iter());
        } else if let Some(class) = escaped(cursor, case)? {
            named.extend(class.iter());
        } else {
            spelled_out.extend(range(cursor, start)?);
        }
        if cursor.eat("]") {
            break;
        }
    }
    named.extend(finish(cursor, ClassUnicode::new(spelled_out), case, false)?.iter());
    let class = ClassUnicode::new(named);
    Ok(if negated { unicode::complement(&class) } else { class })
}

/// Reads `\d`, `\s`, `\w`, `\p` or one of their negations, if that is what comes next.
pub(super) fn escaped(cursor: &mut Cursor, case: Case) -> Result<Option<ClassUnicode>, Error> {
    let start = cursor.rest();
    let &[b'\\', letter, ..] = start.as_bytes() else { return Ok(None) };
    if !b"dDsSwWpP".contains(&letter) {
        return Ok(None);
    }
    cursor.next();
    cursor.next();
    let mut negated = letter.is_ascii_uppercase();
    let class = match letter.to_ascii_lowercase() {
        b'd' => ascii("digit"),
        b'w' => ascii("word"),
        // Unlike `[:space:]`, this has no vertical tab.
        b's' => Some(from_bounds(b"\t\n\x0C\r  ")),
        _ if cursor.eat("{") => {
            negated ^= cursor.eat("^");
            unicode::class(cursor.until("}").ok_or_else(|| Problem::ClassRange.at(start))?)
        }
        _ => cursor.next().and_then(|name| unicode::class(name.encode_utf8(&mut [0; 4]))),
    };
    let class = class.ok_or_else(|| cursor.blame_since(start, Problem::ClassRange))?;
    finish(cursor, class, case, negated).map(Some)
}

/// The characters that the literal `code` matches.
pub(super) fn literal(code: u32, case: Case) -> ClassUnicode {
    let mut class = ClassUnicode::new(scalars(code, code));
    if case == Case::Folded {
        class.case_fold_simple();
    }
    class
}

fn posix(cursor: &mut Cursor, case: Case) -> Result<Option<ClassUnicode>, Error> {
    let start = cursor.rest();
    let Some(name) = cursor.posix_name() else { return Ok(None) };
    let negated = name.strip_prefix('^');
    let class = ascii(negated.unwrap_or(name))
        .ok_or_else(|| cursor.blame_since(start, Problem::ClassRange))?;
    finish(cursor, class, case, negated.is_some()).map(Some)
}

/// Reads `a` or `a-z`. A `-` that cannot make a range is left to be read as a literal.
fn range(cursor: &mut Cursor, class_start: &str) -> Result<Option<ClassUnicodeRange>, Error> {
    let start = cursor.rest();
    let low = bound(cursor, class_start)?;
    let is_range = !cursor.rest().starts_with("-]") && cursor.eat("-");
    let high = if is_range { bound(cursor, class_start)? } else { low };
    if high < low {
        return Err(cursor.blame_since(start, Problem::ClassRange));
    }
    Ok(scalars(low, high))
}

fn bound(cursor: &mut Cursor, class_start: &str) -> Result<u32, Error> {
    let start = cursor.rest();
    match cursor.next() {
        None => Err(Problem::UnclosedClass.at(class_start)),
        Some('\\') => cursor.escape(start),
        Some(c) => Ok(c.into()),
    }
}

/// A range of code points less the surrogates, which no text contains.
fn scalars(low: u32, high: u32) -> Option<ClassUnicodeRange> {
    let low = char::from_u32(low).unwrap_or('\u{E000}');
    let high = char::from_u32(high).unwrap_or('\u{D7FF}');
    (low <= high).then(|| ClassUnicodeRange::new(low, high))
}

fn finish(
    cursor: &mut Cursor,
    mut class: ClassUnicode,
    case: Case,
    negated: bool,
) -> Result<ClassUnicode, Error> {
    if case == Case::Folded {
        cursor.charge(unicode::fold(&mut class))?;
    }
    cursor.charge(2 * class.ranges().len())?;
    Ok(if negated { unicode::complement(&class) } else { class })
}

fn ascii(name: &str) -> Option<ClassUnicode> {
    Some(from_bounds(match name {
        "alnum" => b"09AZaz",
        "alpha" => b"AZaz",
        "ascii" => b"\0\x7F",
        "blank" => b"\t\t  ",
        "cntrl" => b"\0\x1F\x7F\x7F",
        "digit" => b"09",
        "graph" => b"!~",
        "lower" => b"az",
        "print" => b" ~",
        "punct" => b"!/:@[`{~",
        "space" => b"\t\r  ",
        "upper" => b"AZ",
        "word" => b"09AZ__az",
        "xdigit" => b"09AFaf",
        _ => return None,
    }))
}

/// Each two bytes are the first and last character of a range.
fn from_bounds(bounds: &[u8]) -> ClassUnicode {
    let (pairs, _) = bounds.as_chunks();
    ClassUnicode::new(
        pairs.iter().map(|&[low, high]| ClassUnicodeRange::new(low.into(), high.into())),
    )
}
