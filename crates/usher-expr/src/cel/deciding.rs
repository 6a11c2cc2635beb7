//! The item of a list that has made a validation false.

use super::node::{Fold, Loop, Node};
use super::{Program, Value};

/// The item at which an `all` has become false, or an `exists` true.
#[derive(Clone, Copy)]
pub struct DecidingItem<'a> {
    pub(super) comprehension: &'a Loop,
    /// The item, or the key of a map.
    pub value: Value<'a>,
}

impl Program {
    /// Whether `item` is certainly why this program has just been false. It is the last one that has decided.
    pub fn is_false_for(&self, item: DecidingItem<'_>) -> bool {
        follows_from(&self.root, false, item.comprehension, true)
    }
}

/// Whether `node` has the `value` because `comprehension` was decided. It `is_certain` that `node` has that value,
/// unless it is one of several operands of which one has.
fn follows_from(node: &Node, value: bool, comprehension: &Loop, is_certain: bool) -> bool {
    let follows = |node, value, is_certain| follows_from(node, value, comprehension, is_certain);
    match node {
        Node::Loop(own) => {
            std::ptr::eq(&**own, comprehension) && (own.fold == Fold::Exists) == value
        }
        Node::Not(operand) => follows(operand, !value, is_certain),
        Node::Logic(decisive, operands) if *decisive == value => {
            operands.iter().any(|it| follows(it, value, false))
        }
        Node::Logic(_, operands) if is_certain => {
            operands.iter().any(|it| follows(it, value, true))
        }
        // The last operand is reached only if no other has decided.
        Node::Logic(_, operands) => operands.last().is_some_and(|it| follows(it, value, false)),
        Node::Choose(parts) => parts.iter().skip(1).any(|it| follows(it, value, is_certain)),
        Node::Bind { operands, .. } => {
            operands.last().is_some_and(|it| follows(it, value, is_certain))
        }
        _ => false,
    }
}
