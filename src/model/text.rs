//! Makes text from users safe to show: on one line, bounded, and free of terminal controls.

use std::borrow::Cow;

/// `text` with each control character written as an escape such as `\n`.
pub fn one_line(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        if character.is_control() {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

/// `text`, cut after `limit` bytes with a mark where it was cut.
pub fn shorten(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return Cow::Borrowed(text);
    }
    Cow::Owned(format!("{}...", text.split_at(text.floor_char_boundary(limit)).0))
}

/// `1 policy`, `2 policies`.
pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// A hash that is the same in every process and release, so that it can be stored.
pub fn digest(bytes: &[u8]) -> u64 {
    let hash = ring::digest::digest(&ring::digest::SHA256, bytes);
    hash.as_ref().first_chunk().map_or(0, |first| u64::from_be_bytes(*first))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_become_escapes_and_cuts_respect_characters() {
        assert_eq!(one_line("a\n\u{1b}[2Jé"), "a\\n\\u{1b}[2Jé");
        assert_eq!(shorten("aéb", 2), "a...");
        assert_eq!(shorten("aéb", 4), "aéb");
    }
}
