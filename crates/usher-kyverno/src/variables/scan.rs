//! Splits text into literal pieces and variables.
//!
//! A variable ends at the `}}` that matches its `{{`. Braces inside a quoted string or a literal
//! do not end it, but a `{{ }}` in there is still a nested variable.

use usher_core::compile_budget;

const MAX_NESTING: usize = 8;

/// A run of plain text, or one variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece<'t> {
    Text(&'t str),
    Variable {
        /// What stands between the braces.
        source: &'t str,
        inner: Vec<Piece<'t>>,
    },
}

/// The variables of a text are past a limit.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("variables are nested past the limit of {MAX_NESTING} levels, or too many are unclosed")]
pub struct TooComplex;

pub fn scan(text: &str) -> Result<Vec<Piece<'_>>, TooComplex> {
    // Each pair of braces may start or end a piece.
    let braces = text.bytes().filter(|byte| matches!(byte, b'{' | b'}')).count();
    compile_budget::charge(if text.contains("{{") { 128 * braces } else { 0 })
        .map_err(|_| TooComplex)?;
    let mut scanner = Scanner { text, fuel: 64 * text.len() };
    Ok(scanner.pieces(0, 0, Quotes::Ignored)?.map(|(pieces, _)| pieces).unwrap_or_default())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Quotes {
    Heeded,
    /// For text outside a variable, and for a variable whose quotes do not pair up.
    Ignored,
}

struct Scanner<'t> {
    text: &'t str,
    /// Bounds the retries that unclosed braces cause.
    fuel: usize,
}

type Scanned<'t> = Result<Option<(Vec<Piece<'t>>, usize)>, TooComplex>;

impl<'t> Scanner<'t> {
    /// The pieces from `at` and where they end: at the closing braces, or for depth 0 at the end.
    fn pieces(&mut self, mut at: usize, depth: usize, quotes: Quotes) -> Scanned<'t> {
        let text = self.text;
        let mut pieces = Vec::new();
        let mut start = at;
        let mut quote = None;
        let mut braces = 0usize;
        let literal =
            |range| text.get(range).filter(|text: &&str| !text.is_empty()).map(Piece::Text);
        loop {
            self.fuel = self.fuel.checked_sub(usize::from(at < text.len())).ok_or(TooComplex)?;
            match text.as_bytes().get(at..).unwrap_or_default() {
                [] if depth > 0 => return Ok(None),
                [] => break,
                [b'}', b'}', ..] if depth > 0 && quote.is_none() && braces == 0 => break,
                [b'\\', b'{', b'{', ..] => {
                    pieces.extend(literal(start..at));
                    start = at + 1;
                    at += 2;
                }
                [b'{', b'{', ..] => {
                    if let Some((inner, end)) = self.variable(at + 2, depth + 1)? {
                        pieces.extend(literal(start..at));
                        pieces.push(Piece::Variable {
                            source: text.get(at + 2..end).unwrap_or_default(),
                            inner,
                        });
                        start = end + 2;
                        at = end + 1;
                    }
                }
                [b'\\', b'\'' | b'"' | b'`' | b'\\', ..] if quote.is_some() => at += 1,
                [mark @ (b'\'' | b'"' | b'`'), ..] if quotes == Quotes::Heeded => {
                    quote = match quote {
                        None => Some(*mark),
                        open => open.filter(|open| open != mark),
                    };
                }
                [b'{', ..] if quote.is_none() => braces += 1,
                [b'}', ..] if quote.is_none() => braces = braces.saturating_sub(1),
                _ => {}
            }
            at += 1;
        }
        pieces.extend(literal(start..at.min(text.len())));
        Ok(Some((pieces, at)))
    }

    fn variable(&mut self, at: usize, depth: usize) -> Scanned<'t> {
        if depth > MAX_NESTING {
            return Err(TooComplex);
        }
        match self.pieces(at, depth, Quotes::Heeded)? {
            None => self.pieces(at, depth, Quotes::Ignored),
            closed => Ok(closed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(pieces: &[Piece<'_>]) -> String {
        let piece = |piece: &Piece<'_>| match piece {
            Piece::Text(text) => (*text).to_owned(),
            Piece::Variable { inner, .. } => format!("<{}>", shape(inner)),
        };
        pieces.iter().map(piece).collect()
    }

    #[test]
    fn finds_where_each_variable_ends() {
        for (text, expected) in [
            ("a {{b}}{{ c }} é", "a <b>< c > é"),
            (r"\{{ a {{b}} }}", "{{ a <b> }}"),
            ("{{ a.{{b}}.'{{c}}' }}", "< a.<b>.'<c>' >"),
            ("{{ a.{b: {c: d}}}}", "< a.{b: {c: d}}>"),
            (r#"{{ `{"a": {"b": 1}}` || '}}' }}"#, r#"< `{"a": {"b": 1}}` || '}}' >"#),
            (r#"{"a":{"b":{{c}}}}"#, r#"{"a":{"b":<c>}}"#),
            ("{{ it's }}", "< it's >"),
            ("{{ a {{b}}", "{{ a <b>"),
        ] {
            assert_eq!(shape(&scan(text).unwrap()), expected);
        }
        assert_eq!(scan(&"{{ ".repeat(1000)), Err(TooComplex));
    }
}
