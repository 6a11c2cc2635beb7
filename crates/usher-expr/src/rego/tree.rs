//! A module as rules over one kind of node. Nodes live in an arena, so freeing one never recurses.

use super::built_in::Signature;

/// What a [`Node`] is, which also decides what its children mean.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    String(&'a str),
    /// Before names are resolved.
    Name(&'a str),
    /// A position in the names of its rule.
    Variable(usize),
    Input,
    /// The root of the documents, for a reference that names no single rule.
    Data,
    /// Any value, in what is never evaluated.
    Unknown,
    /// The value of the rules at this position among the module's documents.
    Rule(usize),
    /// Holds the head, and then each key.
    Reference,
    /// Holds the callee, and then the arguments. An operator is a call of its built-in function.
    Call,
    /// A resolved callee.
    Function(Function<'a>),
    Array,
    Set,
    /// Holds keys and values in turn.
    Object,
    /// Holds an array, a set or an object of one item, and then a body.
    Comprehension,
    Body,
    Not,
    Unify,
    Assign,
    /// `some a, b`.
    Some,
    /// Holds the domain, and then one pattern or two.
    SomeIn,
    /// Holds the domain, a body, and then one variable or two.
    Every,
    /// Holds a statement, and then targets and values in turn. Once resolved, each pair is one of the next two.
    With,
    /// Holds the value for this path, which starts with `input` or `data`.
    ReplaceDocument(&'a [&'a str]),
    /// Holds the value or the function that takes the place of this one.
    ReplaceFunction(Function<'a>),
}

/// What a call resolves to.
#[derive(Clone, Copy, PartialEq)]
pub enum Function<'a> {
    BuiltIn(&'a str, &'static Signature),
    Defined { name: &'a str, document: usize, arity: usize },
    Print,
}

impl Function<'_> {
    /// A call with one argument more than this binds that one to the result.
    pub fn arity(self) -> usize {
        match self {
            Self::BuiltIn(_, signature) => signature.parameters.len(),
            Self::Defined { arity, .. } => arity,
            Self::Print => usize::MAX,
        }
    }
}

/// A term, an expression or a body.
#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub kind: Kind<'a>,
    pub line: u32,
    /// Of the tree below it.
    pub height: u32,
    pub children: &'a [Node<'a>],
}

/// The keys of a reference. One that is no string is absent.
pub type Path<'a> = Vec<Option<&'a str>>;

impl<'a> Node<'a> {
    pub fn leaf(kind: Kind<'a>, line: u32) -> Self {
        Self { kind, line, height: 0, children: &[] }
    }

    /// The name that a reference starts with, and its keys.
    pub fn named(&self) -> Option<(&'a str, &'a [Node<'a>])> {
        match (self.kind, self.children) {
            (Kind::Name(name), _) => Some((name, &[])),
            (Kind::Reference, [Node { kind: Kind::Name(name), .. }, keys @ ..]) => {
                Some((name, keys))
            }
            _ => None,
        }
    }

    pub fn string(&self) -> Option<&'a str> {
        if let Kind::String(text) = self.kind { Some(text) } else { None }
    }

    /// The words of a reference such as `a.b["c"]`.
    pub fn words(&self) -> Option<Vec<&'a str>> {
        let (name, keys) = self.named()?;
        [Some(name)].into_iter().chain(keys.iter().map(Node::string)).collect()
    }

    /// Visits the leaves that unifying this node with a value would bind or compare.
    pub fn each_in_pattern(&self, visit: &mut impl FnMut(&Node<'a>)) {
        match self.kind {
            Kind::Array => self.children.iter().for_each(|item| item.each_in_pattern(visit)),
            Kind::Object => {
                self.children.iter().skip(1).step_by(2).for_each(|item| item.each_in_pattern(visit))
            }
            _ => visit(self),
        }
    }
}

/// What a rule defines: one value, a set, or a function of so many arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Value,
    Set,
    Function(usize),
}

/// When a rule counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Plain,
    /// Only if the rule before it gives nothing.
    Else,
    /// Only if no other rule of its document gives anything.
    Default,
}

/// One head with one body. Each `else` and each further body is a rule of its own.
#[derive(Clone, Copy)]
pub struct Rule<'a> {
    pub line: u32,
    pub name: &'a str,
    pub keys: &'a [Node<'a>],
    pub shape: Shape,
    pub role: Role,
    pub parameters: &'a [Node<'a>],
    /// The value, or the member of a set.
    pub value: Node<'a>,
    pub body: &'a [Node<'a>],
}

/// One parsed Rego file.
#[derive(Default)]
pub struct Module<'a> {
    pub package: Vec<&'a str>,
    /// The alias and the path of each import of `data` or `input`.
    pub imports: Vec<(&'a str, Vec<&'a str>)>,
    pub rules: Vec<Rule<'a>>,
    /// Whether it is of version 1, or imports `rego.v1`.
    pub strict: bool,
}
