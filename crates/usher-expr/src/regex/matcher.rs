//! Whether a text contains a match.
//!
//! A matcher is immutable and shares nothing, so threads never wait on one. It follows every path
//! through the program at once and visits a step at most once per character, which makes the time
//! linear in the text.

use std::mem;

use regex_syntax::hir::Look;
use regex_syntax::is_word_byte;

use super::program::{Program, Ranges, Step, target};
use super::{Error, parse};

/// A compiled pattern, small enough to keep tens of thousands of.
#[derive(Clone, Debug)]
pub struct Matcher {
    start: Start,
    steps: Box<[Step]>,
    classes: Box<[Ranges]>,
}

/// Where a match can begin, and the literal (perhaps empty) that it begins with. Most texts are
/// turned away on the literal alone, before anything is allocated.
#[derive(Clone, Debug)]
enum Start {
    /// At the start of the text. The steps take over after the literal.
    Anchored(Box<str>),
    /// Wherever the literal occurs. The steps include it.
    Anywhere(Box<str>),
}

impl Matcher {
    /// Compiles a pattern, as Go's `regexp.Compile` does.
    pub fn new(pattern: &str) -> Result<Self, Error> {
        let hir = parse(pattern)?;
        let mut program = Program::compile(&hir);
        let start = if hir.properties().look_set_prefix().contains(Look::Start) {
            Start::Anchored(program.take_anchored_literal().as_str().into())
        } else {
            Start::Anywhere(program.literal_at(0).collect::<String>().as_str().into())
        };
        // Copied, because an allocator may keep the whole block of a buffer shrunk in place.
        let steps = program.steps.as_slice().into();
        Ok(Self { start, steps, classes: program.classes.drain(..).collect() })
    }

    /// Whether any part of `text` matches, as Go's `MatchString` reports.
    pub fn is_match(&self, text: &str) -> bool {
        match &self.start {
            Start::Anchored(literal) => {
                text.starts_with(&**literal) && Search::new(self, text).anchored(literal.len())
            }
            Start::Anywhere(literal) => {
                text.contains(&**literal) && Search::new(self, text).anywhere(literal)
            }
        }
    }

    /// An upper bound on the steps that [`Self::is_match`] takes on `text`.
    pub fn cost(&self, text: &str) -> usize {
        match &self.start {
            Start::Anchored(literal) if !text.starts_with(&**literal) => 1,
            _ => (text.len() + 1).saturating_mul(1 + self.steps.len() / 4),
        }
    }

    /// The bytes held, less the allocator's overhead.
    pub fn footprint(&self) -> usize {
        let (Start::Anchored(literal) | Start::Anywhere(literal)) = &self.start;
        let ranges: usize = self.classes.iter().map(|ranges| size_of_val(&**ranges)).sum();
        let tables = size_of_val(&*self.steps) + size_of_val(&*self.classes);
        size_of::<Self>() + literal.len() + tables + ranges
    }

    fn class_contains(&self, class: u32, c: char) -> bool {
        self.classes.get(class as usize).is_some_and(|ranges| {
            let candidate = ranges.get(ranges.partition_point(|range| range.end() < c));
            candidate.is_some_and(|range| range.start() <= c)
        })
    }
}

struct Search<'a> {
    matcher: &'a Matcher,
    text: &'a str,
    /// The steps to take at the current position.
    pending: Vec<usize>,
    /// The steps to take after the current character.
    advanced: Vec<usize>,
    /// For each step, the position at which it was last taken.
    taken_at: Vec<usize>,
}

impl<'a> Search<'a> {
    fn new(matcher: &'a Matcher, text: &'a str) -> Self {
        let taken_at = vec![usize::MAX; matcher.steps.len()];
        Self { matcher, text, pending: Vec::new(), advanced: Vec::new(), taken_at }
    }

    fn anchored(mut self, mut at: usize) -> bool {
        self.pending.push(0);
        while !self.pending.is_empty() {
            let next = self.char_at(at);
            if self.advance(at, next) {
                return true;
            }
            at += next.map_or(0, char::len_utf8);
        }
        false
    }

    fn anywhere(mut self, literal: &str) -> bool {
        let mut at = 0;
        loop {
            if self.pending.is_empty() && !literal.is_empty() {
                match self.text.get(at..).and_then(|rest| rest.find(literal)) {
                    Some(skipped) => at += skipped,
                    None => return false,
                }
            }
            self.pending.push(0);
            let next = self.char_at(at);
            if self.advance(at, next) {
                return true;
            }
            let Some(c) = next else { return false };
            at += c.len_utf8();
        }
    }

    fn char_at(&self, at: usize) -> Option<char> {
        self.text.get(at..)?.chars().next()
    }

    /// Moves every path past `next`, the character at `at`. True if one has matched instead.
    #[inline]
    fn advance(&mut self, at: usize, next: Option<char>) -> bool {
        while let Some(mut index) = self.pending.pop() {
            loop {
                let (Some(step), Some(taken_at)) =
                    (self.matcher.steps.get(index), self.taken_at.get_mut(index))
                else {
                    return true;
                };
                if mem::replace(taken_at, at) == at {
                    break;
                }
                match *step {
                    Step::Char(c) => {
                        if next == Some(c) {
                            self.advanced.push(index + 1);
                        }
                        break;
                    }
                    Step::OneOf(members) => {
                        if next.is_some_and(|c| members.map(u32::from).contains(&c.into())) {
                            self.advanced.push(index + 1);
                        }
                        break;
                    }
                    Step::Class(class) => {
                        if next.is_some_and(|c| self.matcher.class_contains(class, c)) {
                            self.advanced.push(index + 1);
                        }
                        break;
                    }
                    Step::Assert(look) if holds(look, self.text.as_bytes(), at) => index += 1,
                    Step::Assert(_) => break,
                    Step::Fork(offset) => {
                        self.pending.push(index + 1);
                        index = target(index, offset);
                    }
                    Step::Jump(offset) => index = target(index, offset),
                }
            }
        }
        mem::swap(&mut self.pending, &mut self.advanced);
        false
    }
}

fn holds(look: Look, text: &[u8], at: usize) -> bool {
    let before = || text.get(at.checked_sub(1)?).copied();
    let after = || text.get(at).copied();
    let at_boundary = || before().is_some_and(is_word_byte) != after().is_some_and(is_word_byte);
    match look {
        Look::Start => at == 0,
        Look::End => at == text.len(),
        Look::StartLF => before().is_none_or(|byte| byte == b'\n'),
        Look::EndLF => after().is_none_or(|byte| byte == b'\n'),
        Look::WordAscii => at_boundary(),
        Look::WordAsciiNegate => !at_boundary(),
        // Go has no syntax for the others.
        _ => false,
    }
}
