//! A parsed subexpression with the measures that Go's limits apply to.
//!
//! Each measure is computed from the children's as a node is built, so checking one never walks
//! the tree, and the parser can stop before a tree is too deep to walk.

use regex_syntax::hir::{Capture, Class, Hir, HirKind, Repetition};

use super::error::Problem;

/// The most copies that counted repetitions may ask for, alone or multiplied by nesting.
pub(super) const MAX_COPIES: u32 = 1000;
const MAX_HEIGHT: u32 = 1000;
/// Go allows 128 MiB of 40-byte instructions.
const MAX_STEPS: u64 = (128 << 20) / 40;

/// A part of a pattern, with its height and its compiled size.
pub(super) struct Node {
    hir: Hir,
    height: u32,
    /// The length of the compiled program, near enough.
    steps: u64,
    /// The greatest product of the repeat counts on a path down from here.
    copies: u32,
}

impl Node {
    /// A literal, a class or an assertion.
    pub(super) fn leaf(hir: Hir) -> Self {
        Self { hir, height: 1, steps: 1, copies: 1 }
    }

    pub(super) fn text(text: String) -> Self {
        Self { steps: text.chars().count() as u64, ..Self::leaf(Hir::literal(text.into_bytes())) }
    }

    pub(super) fn capture(self, index: u32, name: Option<Box<str>>) -> Self {
        Self {
            hir: Hir::capture(Capture { index, name, sub: Box::new(self.hir) }),
            height: self.height + 1,
            steps: self.steps + 2,
            copies: self.copies,
        }
    }

    /// `None` if nesting multiplies the counts past [`MAX_COPIES`].
    pub(super) fn repeat(self, min: u32, max: Option<u32>, greedy: bool) -> Option<Self> {
        let copies = match max {
            Some(0) => 1,
            _ => self.copies.saturating_mul(max.unwrap_or(min).max(1)),
        };
        let steps = match max {
            Some(max) => self.steps * u64::from(max) + u64::from(max - min),
            None if min == 0 => self.steps + 2,
            None => self.steps * u64::from(min) + 1,
        };
        (copies <= MAX_COPIES).then(|| Self {
            hir: Hir::repetition(Repetition { min, max, greedy, sub: Box::new(self.hir) }),
            height: self.height + 1,
            steps: steps.max(1),
            copies,
        })
    }

    pub(super) fn concat(nodes: Vec<Self>) -> Self {
        Self::join(nodes, Hir::concat, |kind| matches!(kind, HirKind::Concat(_)))
    }

    pub(super) fn alternation(nodes: Vec<Self>) -> Self {
        let forks = nodes.len().saturating_sub(1) as u64;
        let node =
            Self::join(nodes, Hir::alternation, |kind| matches!(kind, HirKind::Alternation(_)));
        Self { steps: node.steps + forks, ..node }
    }

    /// `build` splices in the children of a node of its own kind, which so adds no level.
    fn join(
        nodes: Vec<Self>,
        build: fn(Vec<Hir>) -> Hir,
        is_own_kind: fn(&HirKind) -> bool,
    ) -> Self {
        let nodes = match <[Self; 1]>::try_from(nodes) {
            Ok([only]) => return only,
            Err(nodes) => nodes,
        };
        let heights = nodes.iter().map(|n| n.height + u32::from(!is_own_kind(n.hir.kind())));
        let height = heights.max().unwrap_or(1);
        let steps = nodes.iter().map(|node| node.steps).sum::<u64>().max(1);
        let copies = nodes.iter().map(|node| node.copies).max().unwrap_or(1);
        let hir = build(nodes.into_iter().map(|node| node.hir).collect());
        let height = if hir.kind().subs().is_empty() { 1 } else { height };
        Self { hir, height, steps, copies }
    }

    /// How much is copied when this node is spliced into its parent.
    pub(super) fn width(&self) -> usize {
        let own = |hir: &Hir| match hir.kind() {
            HirKind::Literal(literal) => literal.0.len(),
            HirKind::Class(Class::Unicode(class)) => class.ranges().len(),
            _ => 1,
        };
        own(&self.hir) + self.hir.kind().subs().iter().map(own).sum::<usize>()
    }

    pub(super) fn within_limits(self) -> Result<Self, Problem> {
        if self.steps > MAX_STEPS {
            Err(Problem::TooLarge)
        } else if self.height > MAX_HEIGHT {
            Err(Problem::TooDeep)
        } else {
            Ok(self)
        }
    }

    pub(super) fn into_hir(self) -> Hir {
        self.hir
    }
}
