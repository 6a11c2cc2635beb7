//! Splits an expression into tokens, and decodes its literals.

use super::{Issue, Literal};

/// One word of an expression.
#[derive(Clone, Debug, PartialEq)]
pub enum Token<'s> {
    Literal(Literal),
    /// Without its sign, which decides whether it fits.
    Int(u64),
    Name(&'s str),
    /// A field name in backticks.
    Quoted(&'s str),
    Symbol(&'static str),
    End,
}

const SYMBOLS: [&str; 24] = [
    "==", "!=", "<=", ">=", "&&", "||", "<", ">", "[", "]", "{", "}", "(", ")", ".", ",", "-", "!",
    "?", ":", "+", "*", "/", "%",
];

/// Each token with where it starts and ends. The last is [`Token::End`].
pub fn tokens(source: &str) -> Result<Vec<(Token<'_>, usize, usize)>, Issue> {
    let mut tokens = Vec::new();
    let mut rest = source;
    loop {
        rest = rest.trim_start_matches([' ', '\t', '\r', '\n', '\u{c}']);
        if rest.starts_with("//") {
            rest = rest.trim_start_matches(|c| c != '\n');
            continue;
        }
        let at = source.len() - rest.len();
        if rest.is_empty() {
            tokens.push((Token::End, at, at));
            return Ok(tokens);
        }
        let (token, length) = token(rest).map_err(|message| Issue { at, message })?;
        tokens.push((token, at, at + length));
        rest = rest.split_at(length).1;
    }
}

fn run(text: &str, accepts: impl Fn(char) -> bool) -> &str {
    text.split(|c| !accepts(c)).next().unwrap_or_default()
}

fn token(text: &str) -> Result<(Token<'_>, usize), String> {
    let word = run(text, |c| c.is_ascii_alphanumeric() || c == '_');
    let after_word = text.split_at(word.len()).1;
    let starts_with_digit = |text: &str| text.starts_with(|c: char| c.is_ascii_digit());
    if starts_with_digit(text) || text.strip_prefix('.').is_some_and(starts_with_digit) {
        return number(text);
    }
    if after_word.starts_with(['"', '\''])
        && ["", "r", "b", "br"].iter().any(|prefix| prefix.eq_ignore_ascii_case(word))
    {
        let (literal, length) =
            quoted(after_word, word.contains(['r', 'R']), word.contains(['b', 'B']))?;
        return Ok((Token::Literal(literal), word.len() + length));
    }
    let unrecognized = || {
        format!(
            "Syntax error: token recognition error at: '{}'",
            text.chars().next().unwrap_or_default()
        )
    };
    if let Some(inner) = text.strip_prefix('`') {
        let name = run(inner, |c| c.is_ascii_alphanumeric() || "_.-/ ".contains(c));
        let closed = !name.is_empty() && inner.split_at(name.len()).1.starts_with('`');
        return closed.then_some((Token::Quoted(name), name.len() + 2)).ok_or_else(unrecognized);
    }
    let token = match word {
        "" => {
            let symbol = SYMBOLS
                .into_iter()
                .find(|symbol| text.starts_with(symbol))
                .ok_or_else(unrecognized)?;
            return Ok((Token::Symbol(symbol), symbol.len()));
        }
        "in" => Token::Symbol("in"),
        "null" => Token::Literal(Literal::Null),
        "true" | "false" => Token::Literal(Literal::Bool(word == "true")),
        name => Token::Name(name),
    };
    Ok((token, word.len()))
}

fn number(text: &str) -> Result<(Token<'_>, usize), String> {
    let digits_at =
        |at: usize| text.get(at..).map_or(0, |rest| run(rest, |c| c.is_ascii_digit()).len());
    let has =
        |at: usize, marks: &[char]| text.get(at..).is_some_and(|rest| rest.starts_with(marks));
    let hex = text
        .strip_prefix("0x")
        .map(|rest| run(rest, |c| c.is_ascii_hexdigit()))
        .filter(|digits| !digits.is_empty());
    let whole = hex.map_or_else(|| digits_at(0), |digits| digits.len() + 2);
    let mut end = whole;
    if hex.is_none() {
        if has(end, &['.']) && digits_at(end + 1) > 0 {
            end += 1 + digits_at(end + 1);
        }
        let exponent = end + 1 + usize::from(has(end + 1, &['+', '-']));
        if has(end, &['e', 'E']) && digits_at(exponent) > 0 {
            end = exponent + digits_at(exponent);
        }
    }
    let written = text.split_at(end).0;
    if end > whole {
        let value = written
            .parse()
            .ok()
            .filter(|value: &f64| value.is_finite())
            .ok_or("invalid double literal")?;
        return Ok((Token::Literal(Literal::Double(value)), end));
    }
    let value = hex.map_or_else(|| written.parse(), |digits| u64::from_str_radix(digits, 16));
    if has(end, &['u', 'U']) {
        Ok((Token::Literal(Literal::Uint(value.map_err(|_| "invalid uint literal")?)), end + 1))
    } else {
        Ok((Token::Int(value.map_err(|_| "invalid int literal")?), end))
    }
}

/// `text` starts with the opening quote.
fn quoted(text: &str, raw: bool, bytes: bool) -> Result<(Literal, usize), String> {
    let quote = ["\"\"\"", "'''", "\"", "'"]
        .into_iter()
        .find(|quote| text.starts_with(quote))
        .unwrap_or_default();
    let mut rest = text.split_at(quote.len()).1;
    let mut decoded = Vec::new();
    let unclosed = || {
        format!(
            "Syntax error: token recognition error at: '{}'",
            text.lines().next().unwrap_or_default()
        )
    };
    while !rest.starts_with(quote) {
        let mut characters = rest.chars();
        let mut character = characters.next().ok_or_else(unclosed)?;
        rest = characters.as_str();
        match character {
            '\n' | '\r' if quote.len() == 1 => return Err(unclosed()),
            '\r' => {
                character = '\n';
                rest = rest.strip_prefix('\n').unwrap_or(rest);
            }
            '\\' if !raw => {
                let (code, is_byte, length) = escape(rest)
                    .filter(|(_, _, length)| !(bytes && *length > 3))
                    .ok_or_else(unclosed)?;
                rest = rest.split_at(length).1;
                if bytes && is_byte {
                    decoded.push(code as u8);
                    continue;
                }
                character = char::from_u32(code).ok_or("invalid unicode code point")?;
            }
            _ => {}
        }
        decoded.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
    }
    let literal = if bytes {
        Literal::Bytes(decoded.into())
    } else {
        Literal::String(String::from_utf8_lossy(&decoded).into())
    };
    Ok((literal, text.len() - rest.len() + quote.len()))
}

/// The code of the escape after a backslash, whether it names a byte, and its length.
fn escape(text: &str) -> Option<(u32, bool, usize)> {
    let digits = |from: usize, count: usize, radix: u32| {
        let code = text
            .get(from..from + count)?
            .chars()
            .try_fold(0u32, |code, digit| Some(code * radix + digit.to_digit(radix)?))?;
        Some((code, count <= 3, from + count))
    };
    let plain = match text.chars().next()? {
        'x' | 'X' => return digits(1, 2, 16),
        'u' => return digits(1, 4, 16),
        'U' => return digits(1, 8, 16),
        '0'..='3' => return digits(0, 3, 8),
        'a' => '\u{7}',
        'b' => '\u{8}',
        'f' => '\u{c}',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\u{b}',
        same @ ('\\' | '\'' | '"' | '`' | '?') => same,
        _ => return None,
    };
    Some((plain.into(), false, 1))
}
