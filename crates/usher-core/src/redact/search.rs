//! Finds any of many texts in one pass over another, within a limit of steps.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Included, Unbounded};

/// A search for anything shorter would garble a message, and show the value by what is missing.
pub const SHORTEST: usize = 3;
/// Of a longer text, only this much is stored and sought.
pub const LONGEST: usize = 1024;
/// The steps for one access to a set, besides those for its bytes.
pub const ACCESS: usize = 64;
/// What follows a text that was cut.
pub const CUT: &str = "...";

/// The work that is left. Once it is used up, it stays so.
#[derive(Clone)]
pub struct Steps(Cell<usize>);

impl Steps {
    pub fn new(steps: usize) -> Self {
        Self(steps.into())
    }

    /// Whether there were enough.
    pub fn spend(&self, steps: usize) -> bool {
        self.0.update(|left| left.saturating_sub(steps));
        !self.are_used_up()
    }

    pub fn are_used_up(&self) -> bool {
        self.0.get() == 0
    }

    pub fn renew(&self, steps: usize) {
        if !self.are_used_up() {
            self.0.set(steps);
        }
    }
}

/// A set of texts that can tell which of them another text starts with.
#[derive(Clone, Default)]
pub struct TextSet {
    texts: BTreeSet<Box<[u8]>>,
    starts: foldhash::HashSet<[u8; SHORTEST]>,
}

/// The part of `text` that a set stores.
pub fn head(text: &str) -> &str {
    text.split_at(text.floor_char_boundary(LONGEST)).0
}

fn common_length(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl TextSet {
    /// Text that is too short to be sought is left out.
    pub fn insert(&mut self, text: &str, steps: &Steps) {
        let text = head(text).as_bytes();
        if let Some(start) = text.first_chunk()
            && steps.spend(ACCESS + text.len())
            && !self.texts.contains(text)
        {
            self.starts.insert(*start);
            self.texts.insert(text.into());
        }
    }

    fn may_start(&self, text: &[u8]) -> bool {
        text.first_chunk().is_some_and(|start| self.starts.contains(start))
    }

    fn at_or_before(&self, text: &[u8]) -> Option<&[u8]> {
        self.texts.range::<[u8], _>((Unbounded, Included(text))).next_back().map(|it| &**it)
    }

    /// The length of the longest member that `text` starts with.
    pub fn longest_prefix(&self, mut text: &[u8], steps: &Steps) -> Option<usize> {
        while self.may_start(text) {
            let member = self.at_or_before(text)?;
            let common = common_length(member, text);
            if common == member.len() {
                steps.spend(ACCESS + common);
                return Some(common);
            }
            text = text.get(..common).filter(|_| steps.spend(ACCESS + common))?;
        }
        None
    }

    /// If `text` starts with a part of a member and then the mark of a cut, the length of that part.
    pub fn cut_prefix(&self, text: &[u8], steps: &Steps) -> Option<usize> {
        if !self.may_start(text) {
            return None;
        }
        let after = self.texts.range::<[u8], _>((Excluded(text), Unbounded)).next();
        let neighbors = self.at_or_before(text).into_iter().chain(after.map(|it| &**it));
        let common = neighbors.map(|member| common_length(member, text)).max()?;
        steps.spend(2 * (ACCESS + common));
        // The member may itself go on with dots.
        let mut lengths = common.saturating_sub(CUT.len()).max(SHORTEST)..=common;
        lengths.rfind(|length| text.split_at(*length).1.starts_with(CUT.as_bytes()))
    }
}
