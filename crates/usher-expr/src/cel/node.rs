//! A compiled expression: what the compiler makes and the evaluator runs.

use usher_core::json::OwnedJson;

use super::Value;
use super::library::Run;
use super::syntax::Literal;
use crate::regex::Regex;

/// One operation of a compiled expression.
pub enum Node {
    Literal(Literal),
    /// A conversion of a literal, folded.
    Scalar(Value<'static>),
    /// A list or a map of constants, folded.
    Constant(OwnedJson),
    TypeName(Box<str>),
    /// A position in the environment.
    Variable(usize),
    Local(usize),
    /// Fields, one after the other. With `true`, a field is optional: `.?name`.
    Select(Box<Node>, Vec<(Box<str>, bool)>),
    Has(Box<Node>, Box<str>),
    Index {
        operand: Box<Node>,
        index: Box<Node>,
        optional: bool,
    },
    Not(Box<Node>),
    /// `||` with `true` as the value that decides, and `&&` with `false`.
    Logic(bool, Vec<Node>),
    Choose(Box<[Node; 3]>),
    Binary(Operator, Box<[Node; 2]>),
    /// `or` and `orValue`, which evaluate their argument only if they need it.
    Or {
        operands: Box<[Node; 2]>,
        unwraps: bool,
    },
    Call(Box<Call>),
    List(Vec<Item>),
    /// With a name, a struct.
    Map(Option<Box<str>>, Vec<(Node, Item)>),
    Loop(Box<Loop>),
    /// Gives a local a value for the length of an expression.
    Bind {
        local: usize,
        operands: Box<[Node; 2]>,
        binding: Binding,
    },
    /// A part that is no constant, with its text. Only an explanation has these.
    Marked(Box<str>, Box<Node>),
}

/// An item of a list or map literal. An optional one is left out if it is empty.
pub struct Item {
    pub value: Node,
    pub optional: bool,
}

/// An operator that evaluates both of its operands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

pub const OPERATORS: [(&str, Operator); 12] = [
    ("_==_", Operator::Equal),
    ("_!=_", Operator::NotEqual),
    ("_<_", Operator::Less),
    ("_<=_", Operator::LessOrEqual),
    ("_>_", Operator::Greater),
    ("_>=_", Operator::GreaterOrEqual),
    ("@in", Operator::In),
    ("_+_", Operator::Add),
    ("_-_", Operator::Subtract),
    ("_*_", Operator::Multiply),
    ("_/_", Operator::Divide),
    ("_%_", Operator::Remainder),
];

/// A call of a function, or of a method with its receiver as the first argument.
pub struct Call {
    pub name: Box<str>,
    /// The functions of this name that the types allow, to be tried in order.
    pub candidates: Vec<Run>,
    pub arguments: Vec<Node>,
    /// The pattern, if the function takes one and it is a literal.
    pub regex: Option<Regex>,
}

/// A macro that gives one value a name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Binding {
    /// `cel.bind`
    Plain,
    /// `optMap`
    Mapped,
    /// `optFlatMap`
    FlatMapped,
}

/// A comprehension, such as `all` or `map`.
pub struct Loop {
    pub fold: Fold,
    pub range: Node,
    /// The first of its locals. With two, they are the index or key and the value.
    pub local: usize,
    pub two_variables: bool,
    pub filter: Option<Node>,
    pub body: Node,
}

/// How a comprehension combines the values of its body.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fold {
    All,
    Exists,
    ExistsOne,
    /// The values of the body, as a list.
    List,
    /// The values of the body, under the keys of the range.
    Map,
    /// The entries of each map that the body gives.
    Entries,
    /// The items of the range, ordered by the values of the body.
    Sorted,
}
