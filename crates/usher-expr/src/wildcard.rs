//! Kyverno's wildcards: `*` stands for any text and `?` for one character. Nothing escapes them.
//!
//! Matching allocates nothing. It is linear in the text, except that a part between two stars
//! that holds a `?` is tried at each position.

/// Whether `text` has a `*` or a `?`, and so can match more than itself.
pub fn has_wildcard(text: &str) -> bool {
    text.bytes().any(|byte| matches!(byte, b'*' | b'?'))
}

/// Whether `pattern` matches all of `text`.
pub fn matches(pattern: &str, text: &str) -> bool {
    // Most patterns have no wildcard, or end with their only one.
    let mut bytes = text.bytes();
    for (position, wanted) in pattern.bytes().enumerate() {
        match wanted {
            b'*' if position + 1 == pattern.len() => return true,
            b'*' | b'?' => return matches_in_parts(pattern, text),
            _ if bytes.next() != Some(wanted) => return false,
            _ => {}
        }
    }
    bytes.next().is_none()
}

fn matches_in_parts(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else {
        return after(pattern, text) == Some("");
    };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(text) = after(head, text).and_then(|text| before(tail, text)) else { return false };
    // The earliest place for a part leaves the most for the next, so no choice is ever undone.
    middle.is_empty() || middle.split('*').try_fold(text, |text, part| find(part, text)).is_some()
}

/// An upper bound on the steps that [`matches`] takes, for a caller with a budget.
pub fn cost(pattern: &str, text: &str) -> usize {
    let retries = pattern.as_bytes().contains(&b'?') && pattern.as_bytes().contains(&b'*');
    let bytes = if retries { pattern.len().saturating_mul(text.len()) } else { text.len() };
    1 + bytes.saturating_add(pattern.len()) / 8
}

/// What follows `part`, if `text` starts with it.
fn after<'t>(part: &str, text: &'t str) -> Option<&'t str> {
    let mut rest = text.chars();
    part.chars().all(|wanted| fits(wanted, rest.next())).then_some(rest.as_str())
}

/// What precedes `part`, if `text` ends with it.
fn before<'t>(part: &str, text: &'t str) -> Option<&'t str> {
    let mut rest = text.chars();
    part.chars().rev().all(|wanted| fits(wanted, rest.next_back())).then_some(rest.as_str())
}

fn fits(wanted: char, found: Option<char>) -> bool {
    found.is_some_and(|found| wanted == '?' || wanted == found)
}

/// What follows the first occurrence of `part`.
fn find<'t>(part: &str, text: &'t str) -> Option<&'t str> {
    if !part.contains('?') {
        return text.split_once(part).map(|(_, rest)| rest);
    }
    text.char_indices().find_map(|(start, _)| after(part, text.get(start..)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_definition(pattern: &[char], text: &[char]) -> bool {
        match pattern {
            [] => text.is_empty(),
            ['*', rest @ ..] => (0..=text.len()).any(|skip| by_definition(rest, &text[skip..])),
            [first, rest @ ..] => {
                fits(*first, text.first().copied()) && by_definition(rest, &text[1..])
            }
        }
    }

    #[test]
    fn agrees_with_the_definition() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut draw = |letters: &[char]| -> Vec<char> {
            (0..rng.usize(..7)).map(|_| letters[rng.usize(..letters.len())]).collect()
        };
        for _ in 0..20_000 {
            let pattern = draw(&['a', 'é', '*', '?']);
            let text = draw(&['a', 'é', '*']);
            let left = String::from_iter(&pattern);
            let right = String::from_iter(&text);
            assert_eq!(matches(&left, &right), by_definition(&pattern, &text), "{left} {right}");
        }
    }

    #[test]
    fn many_stars_do_not_backtrack() {
        assert!(!matches(&format!("{}b*", "*a".repeat(200)), &"a".repeat(100_000)));
    }
}
