//! The variables and fields that an expression reads, from its compiled tree.

use super::Program;
use super::node::Node;
use super::reach::children;
use super::syntax::Literal;
use crate::reads::Reads;

impl Program {
    /// What it can read of the variables that have these `names`, by their position.
    pub fn reads(&self, names: &[&str]) -> Reads {
        let mut reads = Reads::default();
        let mut pending = vec![&self.root];
        while let Some(node) = pending.pop() {
            if let Some(path) = as_path(node, names) {
                reads.paths.push(path.into_iter().map(str::to_owned).collect());
                continue;
            }
            if let Node::Call(call) = node {
                reads.uses_clock_or_random |=
                    matches!(&*call.name, "random" | "random.random" | "time.now");
            }
            pending.extend(children(node));
        }
        reads
    }
}

/// The variable and the keys, if `node` only selects by keys that are spelt out.
fn as_path<'n>(node: &'n Node, names: &[&'n str]) -> Option<Vec<&'n str>> {
    let (operand, keys) = match node {
        Node::Variable(position) => return Some(vec![names.get(*position)?]),
        Node::Select(operand, fields) => (operand, fields.iter().map(|(key, _)| &**key).collect()),
        Node::Has(operand, key) => (operand, vec![&**key]),
        Node::Index { operand, index, .. } => match &**index {
            Node::Literal(Literal::String(key)) => (operand, vec![&**key]),
            _ => return None,
        },
        _ => return None,
    };
    Some([as_path(operand, names)?, keys].concat())
}
