//! A pattern as a nondeterministic automaton over characters, at eight bytes a step.
//!
//! It says only whether there is a match, so captures and greediness leave no trace. The automata
//! of `regex_automata` work on bytes and carry fixed tables, which costs too much for each of tens
//! of thousands of patterns, and megabytes for one such as `\pL{1000}`.

use regex_syntax::hir::{Class, ClassUnicodeRange, Hir, HirKind, Look, Repetition};

/// Running off the end of the steps is a match. Offsets are relative, so that a run of steps can
/// be copied or moved as it is.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Char(char),
    /// Consumes one of these code points. Saves a table for each letter under `(?i)`.
    OneOf([u16; 3]),
    /// Consumes a member of the class with this index.
    Class(u32),
    Assert(Look),
    /// Continues both at the next step and at the offset.
    Fork(i32),
    Jump(i32),
}

/// Sorted ranges that do not overlap.
pub(super) type Ranges = Box<[ClassUnicodeRange]>;

/// The parser's limits keep the recursion shallow, and every index and offset within 31 bits.
#[derive(Default)]
pub(super) struct Program {
    pub(super) steps: Vec<Step>,
    pub(super) classes: Vec<Ranges>,
}

impl Program {
    pub(super) fn compile(hir: &Hir) -> Self {
        let mut program = Self::default();
        program.emit(hir);
        program
    }

    fn emit(&mut self, hir: &Hir) {
        match hir.kind() {
            HirKind::Empty => {}
            HirKind::Literal(literal) => self.literal(&literal.0),
            HirKind::Class(Class::Unicode(class)) => self.class(class.ranges()),
            // The only class of bytes is the empty one, which stands for "never matches".
            HirKind::Class(Class::Bytes(_)) => self.class(&[]),
            HirKind::Look(look) => self.steps.push(Step::Assert(*look)),
            HirKind::Capture(capture) => self.emit(&capture.sub),
            HirKind::Concat(items) => {
                for item in items {
                    self.emit(item);
                }
            }
            HirKind::Alternation(branches) => self.alternation(branches),
            HirKind::Repetition(repetition) => self.repetition(repetition),
        }
    }

    fn literal(&mut self, utf8: &[u8]) {
        self.steps.extend(String::from_utf8_lossy(utf8).chars().map(Step::Char));
    }

    fn class(&mut self, ranges: &[ClassUnicodeRange]) {
        if let Some(members) = few_members(ranges) {
            return self.steps.push(Step::OneOf(members));
        }
        // A host name written with bare dots repeats one class.
        if self.classes.last().is_none_or(|last| **last != *ranges) {
            self.classes.push(ranges.into());
        }
        self.steps.push(Step::Class(self.classes.len() as u32 - 1));
    }

    fn alternation(&mut self, branches: &[Hir]) {
        let Some((last, others)) = branches.split_last() else { return };
        let mut exits = Vec::new();
        for branch in others {
            let fork = self.forward(Step::Fork);
            self.emit(branch);
            exits.push(self.forward(Step::Jump));
            self.land(fork);
        }
        self.emit(last);
        exits.into_iter().for_each(|exit| self.land(exit));
    }

    /// Lays out one copy of the operand per count. Copies past the minimum can be skipped, and
    /// without a maximum the last one loops.
    fn repetition(&mut self, repetition: &Repetition) {
        let Repetition { min, max, sub, .. } = repetition;
        let mut skips = Vec::new();
        let mut operand = 0..0;
        for copy in 0..max.unwrap_or((*min).max(1)) {
            if copy >= *min {
                skips.push(self.forward(Step::Fork));
            }
            if copy == 0 {
                let start = self.steps.len();
                self.emit(sub);
                operand = start..self.steps.len();
            } else {
                self.steps.extend_from_within(operand.clone());
            }
        }
        if max.is_none() {
            self.steps.push(Step::Fork(-(operand.len() as i32)));
        }
        skips.into_iter().for_each(|skip| self.land(skip));
    }

    /// Adds a fork or jump whose offset [`Self::land`] fills in.
    fn forward(&mut self, step: fn(i32) -> Step) -> usize {
        self.steps.push(step(0));
        self.steps.len() - 1
    }

    /// Points the fork or jump at `from` to the next step to be added.
    fn land(&mut self, from: usize) {
        let distance = (self.steps.len() - from) as i32;
        if let Some(Step::Fork(offset) | Step::Jump(offset)) = self.steps.get_mut(from) {
            *offset = distance;
        }
    }

    /// The characters that the steps from `first` on consume before anything else happens.
    pub(super) fn literal_at(&self, first: usize) -> impl Iterator<Item = char> {
        self.steps.iter().skip(first).map_while(|step| match step {
            Step::Char(c) => Some(*c),
            _ => None,
        })
    }

    /// Removes a leading `^` and the literal after it, and returns the literal. Steps that a loop
    /// comes back to stay.
    pub(super) fn take_anchored_literal(&mut self) -> String {
        let targets = self.steps.iter().enumerate().filter_map(|(at, step)| match step {
            Step::Fork(offset) | Step::Jump(offset) => Some(target(at, *offset)),
            _ => None,
        });
        let removable = targets.min().unwrap_or(self.steps.len());
        if removable == 0 || !matches!(self.steps.first(), Some(Step::Assert(Look::Start))) {
            return String::new();
        }
        let literal: String = self.literal_at(1).take(removable - 1).collect();
        self.steps.drain(..=literal.chars().count());
        literal
    }
}

/// The members of a class small enough for [`Step::OneOf`], padded with the first.
fn few_members(ranges: &[ClassUnicodeRange]) -> Option<[u16; 3]> {
    let mut members = ranges.iter().flat_map(|range| range.start()..=range.end());
    let first = members.next()?;
    let mut next = || u16::try_from(members.next().unwrap_or(first)).ok();
    let few = [u16::try_from(first).ok()?, next()?, next()?];
    members.next().is_none().then_some(few)
}

/// Where the fork or jump at `from` leads.
pub(super) fn target(from: usize, offset: i32) -> usize {
    from.wrapping_add_signed(offset as isize)
}
