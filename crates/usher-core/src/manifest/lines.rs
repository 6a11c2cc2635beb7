//! Finds the line of a field. Positions are read only once something asks for one, so a file
//! without mistakes is parsed once.

use std::sync::OnceLock;

use libyaml_safer::EventData;

use super::events::Events;
use crate::json::MAX_DEPTH;

/// The text of one document of a file.
pub struct Chunk<'a> {
    text: &'a str,
    first_line: usize,
    outline: OnceLock<Outline>,
}

impl<'a> Chunk<'a> {
    pub fn new(text: &'a str, first_line: usize) -> Self {
        Self { text, first_line, outline: OnceLock::new() }
    }

    /// The line of the deepest part of `path` that exists, such as `spec.rules[0].name`.
    pub fn line_of(&self, path: &str) -> usize {
        let blank = |line: &&str| line.trim().is_empty() || line.trim_start().starts_with('#');
        let mut line = 1 + self.text.lines().take_while(blank).count();
        let mut rest = path.trim_start_matches('.');
        if !rest.is_empty() {
            let mut outline = self.outline.get_or_init(|| Outline::of(self.text));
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
    /// Empty if `text` cannot be read.
    fn of(text: &str) -> Self {
        // JSON escapes some characters as surrogates, which YAML does not know.
        let Ok(mut events) = Events::new(&text.replace("\\ud", "\\u0").replace("\\uD", "\\u0"))
        else {
            return Self::default();
        };
        let is_preamble = |event: &EventData| {
            matches!(event, EventData::StreamStart { .. } | EventData::DocumentStart { .. })
        };
        let first =
            std::iter::from_fn(|| events.next().ok()).find(|(event, _)| !is_preamble(event));
        first.and_then(|(event, _)| Self::read(&mut events, &event, 0)).unwrap_or_default()
    }

    /// The children of the node that starts with the event `first`.
    fn read(events: &mut Events, first: &EventData, depth: usize) -> Option<Self> {
        let mut children = Vec::new();
        let is_map = match first {
            _ if depth > MAX_DEPTH => return None,
            EventData::MappingStart { .. } => true,
            EventData::SequenceStart { .. } => false,
            _ => return Some(Self::default()),
        };
        loop {
            let (mut event, line) = events.next().ok()?;
            let key = match &mut event {
                EventData::MappingEnd | EventData::SequenceEnd => return Some(Self(children)),
                EventData::Scalar { value, .. } if is_map => std::mem::take(value),
                _ => String::new(),
            };
            if is_map {
                Self::read(events, &event, depth + 1)?;
                event = events.next().ok()?.0;
            }
            let outline = Self::read(events, &event, depth + 1)?;
            children.push(Child { key, line: line + 1, outline });
        }
    }

    /// The child that `path` starts with, and the rest of the path.
    fn step<'p>(&self, path: &'p str) -> Option<(&Child, &'p str)> {
        if let Some((index, rest)) = path.strip_prefix('[').and_then(|path| path.split_once(']')) {
            return Some((self.0.get(index.parse::<usize>().ok()?)?, rest));
        }
        // A key may hold dots, so the longest one that fits wins. Of equal keys the last counts.
        self.0
            .iter()
            .rev()
            .filter_map(|child| Some((child, path.strip_prefix(&child.key)?)))
            .filter(|(child, _)| !child.key.is_empty())
            .filter(|(_, rest)| rest.is_empty() || rest.starts_with(['.', '[']))
            .min_by_key(|(_, rest)| rest.len())
    }
}
