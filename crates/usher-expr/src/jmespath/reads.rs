//! What the tree of an expression tells of its result without any data.

use super::Expression;
use super::functions::Call;
use super::tree::{Node, Step};
use crate::reads::Reads;

impl Expression {
    /// What it can read of the value that it is evaluated on.
    pub fn reads(&self) -> Reads {
        let mut reads = Reads::default();
        collect_paths(&self.0, &[], &mut reads.paths);
        self.0.visit(true, &mut |node, _| {
            reads.uses_clock_or_random |= matches!(node, Node::Call(call) if is_volatile(call));
        });
        reads
    }

    /// The keys, if it is `a.b`, or that with a text to fall back on: `a.b || 'text'`.
    pub fn as_keys_or_text(&self) -> Option<Vec<&str>> {
        match &self.0 {
            Node::Or(choices) => match &choices[..] {
                [path, Node::Text(_)] => as_keys(path),
                _ => None,
            },
            node => as_keys(node),
        }
    }

    /// The keys that it starts with, if it only selects below those and so gives null for null.
    pub fn selects_below(&self) -> Option<Vec<&str>> {
        selects_below(&self.0)
    }
}

fn leading_keys(steps: &[Step]) -> Vec<&str> {
    super::PathSteps(steps).keys().collect()
}

fn as_keys(node: &Node) -> Option<Vec<&str>> {
    let Node::Path(steps) = node else { return None };
    Some(leading_keys(steps)).filter(|keys| keys.len() == steps.len())
}

fn selects_below(node: &Node) -> Option<Vec<&str>> {
    match node {
        Node::Path(steps) => Some(leading_keys(steps)),
        Node::Project(projection) => selects_below(&projection.source),
        Node::Select(selection) if selection.keys.is_none() => Some(Vec::new()),
        Node::Chain(pair) => {
            let [first, next] = &**pair;
            selects_below(next).and(selects_below(first))
        }
        _ => None,
    }
}

/// `node` is evaluated on the value at `base`.
fn collect_paths(node: &Node, base: &[&str], paths: &mut Vec<Vec<String>>) {
    let operands: &[Node] = match node {
        Node::Path(steps) => {
            let keys = [base, &leading_keys(steps)].concat();
            return paths.push(keys.into_iter().map(str::to_owned).collect());
        }
        Node::Chain(pair) | Node::Pipe(pair) => {
            let [first, next] = &**pair;
            let known = paths.len();
            if let Some(keys) = as_keys(first) {
                collect_paths(next, &[base, &keys].concat(), paths);
            }
            if paths.len() > known { &[] } else { std::slice::from_ref(first) }
        }
        Node::Project(projection) => std::slice::from_ref(&projection.source),
        // A reference is evaluated on the items of another argument.
        Node::Constant(_) | Node::Text(_) | Node::Literal(..) | Node::Reference(_) => &[],
        Node::Not(inner) => std::slice::from_ref(inner),
        Node::And(pair) | Node::Compare(_, pair) => &**pair,
        Node::Or(choices) => choices,
        Node::Select(selection) => &selection.values,
        Node::Call(call) => &call.arguments,
    };
    operands.iter().for_each(|operand| collect_paths(operand, base, paths));
}

/// Whether the same arguments can give another result.
fn is_volatile(call: &Call) -> bool {
    match (call.name(), &call.arguments[..]) {
        // An empty end is the present.
        ("time_since", [_, _, Node::Text(end)]) => end.is_empty(),
        (name, _) => matches!(name, "random" | "time_now" | "time_now_utc" | "time_since"),
    }
}
