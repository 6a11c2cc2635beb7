//! Splits PromQL into words, numbers, strings and symbols.

/// What sort of token it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Word,
    Number,
    Duration,
    String,
    Symbol,
    End,
}

/// A token's class and its text.
pub type Token<'a> = (Class, &'a str);

pub fn tokens(query: &str) -> Result<Vec<Token<'_>>, String> {
    let mut tokens = Vec::new();
    let mut rest = query.trim_start();
    let mut in_brackets = false;
    while let Some(first) = rest.chars().next() {
        let run =
            |admits: &dyn Fn(char) -> bool| rest.len() - rest.trim_start_matches(admits).len();
        // A colon is part of a name, except in a subquery's range.
        let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == ':' && !in_brackets;
        let (class, length) = match first {
            '#' => (None, run(&|c| c != '\n')),
            '"' | '\'' | '`' => (Some(Class::String), quoted(rest, first)?),
            '0'..='9' | '.' => {
                let (class, length) = numeric(rest)?;
                (Some(class), length)
            }
            _ if in_word(first) => (Some(Class::Word), run(&in_word)),
            _ if ["==", "!=", "<=", ">=", "=~", "!~"].iter().any(|it| rest.starts_with(it)) => {
                (Some(Class::Symbol), 2)
            }
            _ if "(){}[],:=<>+-*/%^@".contains(first) => (Some(Class::Symbol), 1),
            _ => return Err(format!("unexpected character {first:?}")),
        };
        in_brackets = first == '[' || in_brackets && first != ']';
        let (text, after) = rest.split_at(length);
        tokens.extend(class.map(|class| (class, text)));
        rest = after.trim_start();
    }
    Ok(tokens)
}

fn quoted(text: &str, quote: char) -> Result<usize, String> {
    let mut characters = text.char_indices().skip(1);
    while let Some((at, character)) = characters.next() {
        match character {
            _ if character == quote => return Ok(at + 1),
            _ if quote == '`' => {}
            '\n' => break,
            '\\' => match characters.next() {
                Some((_, next)) if next != quote && !"abfnrtv\\01234567xuU".contains(next) => {
                    return Err(format!("unknown escape sequence \\{next}"));
                }
                _ => {}
            },
            _ => {}
        }
    }
    Err("unterminated quoted string".to_owned())
}

fn numeric(text: &str) -> Result<(Class, usize), String> {
    let mut previous = ' ';
    let rest = text.trim_start_matches(|c: char| {
        let is_exponent = matches!(std::mem::replace(&mut previous, c), 'e' | 'E');
        c.is_ascii_alphanumeric() || c == '.' || is_exponent && matches!(c, '+' | '-')
    });
    let (word, _) = text.split_at(text.len() - rest.len());
    let hexadecimal = word.strip_prefix("0x").map(|digits| u64::from_str_radix(digits, 16));
    if word.parse::<f64>().is_ok() || matches!(hexadecimal, Some(Ok(_))) {
        return Ok((Class::Number, word.len()));
    }
    // Units come from the largest to the smallest, each at most once.
    let mut units = ["y", "w", "d", "h", "m", "s", "ms"].into_iter();
    let mut written = word.split(|c: char| c.is_ascii_digit()).filter(|unit| !unit.is_empty());
    if word.ends_with(char::is_alphabetic) && written.all(|unit| units.any(|it| it == unit)) {
        Ok((Class::Duration, word.len()))
    } else {
        Err(format!("bad number or duration syntax: {word:?}"))
    }
}
