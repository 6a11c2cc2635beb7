//! The compiled form of an expression.

#![allow(missing_docs, reason = "the grammar of JMESPath names each part")]

use usher_core::json::{Json, OwnedJson};

use super::functions::Call;

/// One operation of a compiled expression.
#[derive(Debug)]
pub enum Node {
    /// `a.b[0]`. With no steps it is `@`.
    Path(Vec<Step>),
    /// A literal that needs no memory.
    Constant(Json<'static>),
    Text(Box<str>),
    /// A literal list or map, with the steps that a copy takes.
    Literal(Box<OwnedJson>, usize),
    /// The second runs on the result of the first.
    Chain(Box<[Node; 2]>),
    /// As `Chain`, but a missing key on either side is null.
    Pipe(Box<[Node; 2]>),
    Or(Vec<Node>),
    And(Box<[Node; 2]>),
    Not(Box<Node>),
    Compare(Comparison, Box<[Node; 2]>),
    Project(Box<Projection>),
    Select(Box<Selection>),
    Call(Box<Call>),
    /// `&a`, which a function runs on items of its choice.
    Reference(Box<Node>),
}

/// One key or index in a path.
#[derive(Debug, PartialEq)]
pub enum Step {
    Key(Box<str>),
    Index(i64),
}

/// An operator that compares. Those that order take only numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

/// Runs `each` on the items that `source` yields, and keeps the results that are not null.
#[derive(Debug)]
pub struct Projection {
    pub source: Node,
    pub items: Items,
    pub each: Node,
}

/// The values that a projection goes over.
#[derive(Debug)]
pub enum Items {
    /// `[*]`
    All,
    /// `[]`
    Flattened,
    /// `*`
    Values,
    /// `[?condition]`
    Matching(Node),
    /// `[start:stop:step]`
    Slice([Option<i64>; 3]),
}

/// `[a, b]`, or with keys `{x: a, y: b}`.
#[derive(Debug)]
pub struct Selection {
    pub keys: Option<Vec<Box<str>>>,
    pub values: Vec<Node>,
    /// The values are separate parts of the input, so the result is no larger and no deeper.
    pub disjoint: bool,
}

impl Node {
    pub const CURRENT: Self = Self::Path(Vec::new());

    pub fn is_current(&self) -> bool {
        matches!(self, Self::Path(steps) if steps.is_empty())
    }

    pub fn then(self, next: Self) -> Self {
        match (self, next) {
            (Self::Path(mut steps), Self::Path(more)) => {
                steps.extend(more);
                Self::Path(steps)
            }
            (first, next) if first.is_current() => next,
            (first, next) => Self::Chain(Box::new([first, next])),
        }
    }

    pub fn select(keys: Option<Vec<Box<str>>>, values: Vec<Self>) -> Self {
        fn first_key(node: &Node) -> Option<&str> {
            let Node::Path(steps) = node else { return None };
            let Step::Key(key) = steps.first()? else { return None };
            Some(key)
        }
        let distinct: foldhash::HashSet<&str> = values.iter().filter_map(first_key).collect();
        let disjoint = distinct.len() == values.len();
        Self::Select(Box::new(Selection { keys, values, disjoint }))
    }

    /// Calls `see` with every node, and whether that node runs on the top-level variables.
    pub fn visit<'n>(&'n self, at_root: bool, see: &mut dyn FnMut(&'n Self, bool)) {
        see(self, at_root);
        let alike: &[Self] = match self {
            Self::Path(_) | Self::Constant(_) | Self::Text(_) | Self::Literal(..) => &[],
            Self::Chain(pair) | Self::Pipe(pair) => {
                let [first, next] = &**pair;
                first.visit(at_root, see);
                return next.visit(at_root && first.is_current(), see);
            }
            Self::Project(projection) => {
                projection.source.visit(at_root, see);
                if let Items::Matching(condition) = &projection.items {
                    condition.visit(false, see);
                }
                return projection.each.visit(false, see);
            }
            Self::Reference(inner) => return inner.visit(false, see),
            Self::Not(inner) => std::slice::from_ref(inner),
            Self::And(pair) | Self::Compare(_, pair) => &**pair,
            Self::Or(choices) => choices,
            Self::Select(selection) => &selection.values,
            Self::Call(call) => &call.arguments,
        };
        alike.iter().for_each(|node| node.visit(at_root, see));
    }
}
