//! Lists that the parser passes over, and what stands in their place until somebody needs them.

use super::blocks::{Block, bits, blocks, equal};
use super::{Arena, Json};

/// For each level of objects from the top, the keys that lead on. The last level names the lists.
pub type Place = &'static [&'static [&'static str]];

/// The only key of a stand-in. It is known by its address, so no document can imitate it.
static MARK: &str = "unread";

pub fn stand_in<'a>(arena: &'a Arena, text: &'a str) -> Json<'a> {
    Json::object(arena, &[(MARK, Json::String(text))])
}

/// The text that `value` stands in for, if it does.
pub fn skipped_text<'a>(value: Json<'a>) -> Option<&'a str> {
    match value.members() {
        [(key, Json::String(text))] if std::ptr::eq(*key, MARK) => Some(text),
        _ => None,
    }
}

/// The length of the list that `text` starts with. It is exact for valid JSON, and checks nothing.
pub fn length_of_list(text: &[u8]) -> Option<usize> {
    let (mut depth, mut strings) = (0_usize, Strings::default());
    let (whole, last) = blocks(text);
    for (number, block) in whole.iter().chain([&last]).enumerate() {
        let any_bracket = |chunk| equal(chunk, b'[') | equal(chunk, b']');
        let mut brackets = bits(block, any_bracket) & !strings.within(block);
        while brackets != 0 {
            let at = brackets.trailing_zeros() as usize;
            depth = if *block.get(at)? == b'[' { depth + 1 } else { depth.checked_sub(1)? };
            if depth == 0 {
                return Some(number * block.len() + at + 1);
            }
            brackets &= brackets - 1;
        }
    }
    None
}

/// What one block of a text leaves open for the next.
#[derive(Default)]
struct Strings {
    is_open: bool,
    is_escaped: bool,
}

impl Strings {
    /// The bytes of the next block that are in a string.
    #[inline(always)]
    fn within(&mut self, block: &Block) -> u64 {
        let mut escaped = u64::from(std::mem::take(&mut self.is_escaped));
        let mut backslashes = bits(block, |chunk| equal(chunk, b'\\')) & !escaped;
        while backslashes != 0 {
            let first = backslashes & backslashes.wrapping_neg();
            escaped |= first << 1;
            self.is_escaped = first >> 63 == 1;
            backslashes &= !(first | escaped);
        }
        let quotes = bits(block, |chunk| equal(chunk, b'"')) & !escaped;
        // Each bit becomes the parity of the quotes up to it.
        let flips = quotes ^ u64::from(self.is_open);
        let within = [1, 2, 4, 8, 16, 32].iter().fold(flips, |word, shift| word ^ (word << shift));
        self.is_open = within >> 63 == 1;
        within
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::random;
    use super::super::{MAX_DEPTH, parse, parse_skipped, parse_skipping};
    use super::*;

    const PLACE: Place = &[&["a", "b"], &["list"]];

    #[test]
    fn a_list_ends_where_the_parser_says_whatever_its_strings_hold() {
        let mut rng = fastrand::Rng::with_seed(9);
        for _ in 0..5000 {
            let arena = Arena::new();
            let mut text = || {
                let letters = (0..rng.usize(..90))
                    .map(|_| rng.choice(['[', ']', '"', '\\', 'a', '\n']).unwrap());
                Json::String(arena.alloc_str(&String::from_iter(letters)))
            };
            let texts = [text(), text(), text()];
            let items = [texts[0], Json::array(&arena, &texts), random(&arena, &mut rng, 3)];
            let list = Json::array(&arena, &items[..rng.usize(..=3)]).to_string();
            let followed = format!("{list},{}]", texts[1]);
            assert_eq!(length_of_list(followed.as_bytes()), Some(list.len()), "{followed}");
            assert_eq!(length_of_list(&list.as_bytes()[..rng.usize(..list.len())]), None, "{list}");
        }
    }

    #[test]
    fn only_lists_at_the_place_are_skipped_and_all_of_them_come_back() {
        for (text, skips) in [
            (r#"{"a":{"list":[1,"]"],"x":[2]},"b":{"list":[{}]}}"#, true),
            (r#"{"a":{"list":[1],"list":[2]},"a":{"list":3}}"#, true),
            (r#"{"a":{"l\u0069st":[1]}}"#, true),
            (r#"{"a":{"list":[1]},"b":{"list":{"unread":"[2]"}}}"#, true),
            (r#"{"c":{"list":[1]},"list":[2],"a":{"a":{"list":[3]}},"b":{}}"#, false),
            (r#"{"a":[{"list":[1]}],"b":{"list":{"list":[2]}}}"#, false),
            (r#"[{"list":[1]}]"#, false),
        ] {
            let arena = Arena::new();
            let (value, has_skipped) = parse_skipping(&arena, text, 100, PLACE).unwrap();
            let whole = parse(&arena, text).unwrap().to_string();
            assert_eq!((has_skipped, value.to_string() != whole), (skips, skips), "{text}");
            assert_eq!(parse_skipped(&arena, value, PLACE, 0).unwrap().to_string(), whole);
        }
    }

    #[test]
    fn a_skipped_list_has_the_rules_of_the_whole_text() {
        let nested = |depth: usize| "[".repeat(depth) + &"]".repeat(depth);
        for list in [nested(MAX_DEPTH - 2), nested(MAX_DEPTH - 1), "[1 2]".to_owned()] {
            let (arena, text) = (Arena::new(), format!(r#"{{"a":{{"list":{list}}}}}"#));
            let (value, _) = parse_skipping(&arena, &text, 100, PLACE).unwrap();
            assert_eq!(parse_skipped(&arena, value, PLACE, 0), parse(&arena, &text).ok());
        }
    }
}
