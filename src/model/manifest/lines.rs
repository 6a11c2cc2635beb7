//! Finds the line of a field. Positions are read only once something asks for one, so a file
//! without mistakes is parsed once.

use std::cell::OnceCell;
use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

/// The text of one document of a file.
pub struct Chunk<'a> {
    text: &'a str,
    first_line: usize,
    outline: OnceCell<Outline>,
}

impl<'a> Chunk<'a> {
    pub fn new(text: &'a str, first_line: usize) -> Self {
        Self { text, first_line, outline: OnceCell::new() }
    }

    /// The line of the deepest part of `path` that exists, such as `spec.rules[0].name`.
    pub fn line_of(&self, path: &str) -> usize {
        let blank = |line: &&str| line.trim().is_empty() || line.trim_start().starts_with('#');
        let mut line = 1 + self.text.lines().take_while(blank).count();
        let mut rest = path.trim_start_matches('.');
        if !rest.is_empty() {
            let mut outline = self.outline.get_or_init(|| {
                serde_saphyr::from_str_with_options(self.text, super::yaml_options())
                    .unwrap_or_default()
            });
            while let Some((child, tail)) = outline.step(rest) {
                (line, outline, rest) = (child.line, &child.outline, tail.trim_start_matches('.'));
            }
        }
        self.first_line + line.saturating_sub(1)
    }
}

/// The children of a map or a list.
#[derive(Default)]
struct Outline(Vec<Child>);

struct Child {
    /// Empty for an item of a list.
    key: String,
    line: usize,
    outline: Outline,
}

impl Outline {
    /// The child that `path` starts with, and the rest of the path.
    fn step<'p>(&self, path: &'p str) -> Option<(&Child, &'p str)> {
        if let Some((index, rest)) = path.strip_prefix('[').and_then(|path| path.split_once(']')) {
            return Some((self.0.get(index.parse::<usize>().ok()?)?, rest));
        }
        // A key may hold dots, so the longest one that fits wins.
        self.0
            .iter()
            .filter_map(|child| Some((child, path.strip_prefix(&child.key)?)))
            .filter(|(child, _)| !child.key.is_empty())
            .filter(|(_, rest)| rest.is_empty() || rest.starts_with(['.', '[']))
            .min_by_key(|(_, rest)| rest.len())
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Outline::default())
    }
}

macro_rules! scalars_have_no_children {
    ($($method:ident($($type:ty)?)),*) => {
        $(fn $method<E: Error>(self $(, _: $type)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars_have_no_children!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut seq: A) -> Result<Self, A::Error> {
        while let Some(item) = seq.next_element::<Spanned<Outline>>()? {
            let line = item.referenced.line() as usize;
            self.0.push(Child { key: String::new(), line, outline: item.value });
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            let line = key.referenced.line() as usize;
            self.0.push(Child { key: key.value, line, outline: map.next_value()? });
        }
        Ok(self)
    }
}
