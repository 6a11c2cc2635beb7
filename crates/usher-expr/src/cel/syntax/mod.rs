//! CEL's syntax. Macros stay calls here; the compiler gives them their meaning.

mod lexer;
mod parser;

pub use parser::parse;

/// A mistake, and the offset in bytes of what it is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Issue {
    pub at: usize,
    pub message: String,
}

/// A constant, with its escapes decoded.
#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(Box<str>),
    Bytes(Box<[u8]>),
}

/// A parsed subexpression and its place in the source.
#[derive(Debug)]
pub struct Expr<'s> {
    pub at: usize,
    /// As it is written.
    pub text: &'s str,
    pub kind: Kind<'s>,
    /// The height of the tree, which the parser bounds for all that recurse over it.
    height: usize,
}

/// The form of an [`Expr`].
#[derive(Debug)]
pub enum Kind<'s> {
    Literal(Literal),
    /// With a leading dot, which looks past the variables of comprehensions, if it has one.
    Name(&'s str),
    Select {
        operand: Box<Expr<'s>>,
        field: &'s str,
        optional: bool,
    },
    /// Operators are calls of names such as `_+_` and `_[?_]`. `&&` and `||` take any number.
    Call {
        target: Option<Box<Expr<'s>>>,
        name: &'s str,
        arguments: Vec<Expr<'s>>,
    },
    List(Vec<Entry<'s, ()>>),
    Map(Vec<Entry<'s, Expr<'s>>>),
    Struct {
        name: String,
        fields: Vec<Entry<'s, &'s str>>,
    },
}

/// An item of a list, map or struct literal.
#[derive(Debug)]
pub struct Entry<'s, K> {
    pub key: K,
    pub value: Expr<'s>,
    /// Written with `?`: the value is an optional, and the entry is left out if that is empty.
    pub optional: bool,
}

impl Expr<'_> {
    /// `a.b.c`, if this is nothing but such a chain.
    pub fn qualified_name(&self) -> Option<String> {
        match &self.kind {
            Kind::Name(name) => Some((*name).to_owned()),
            Kind::Select { operand, field, optional: false } => {
                Some(operand.qualified_name()? + "." + field)
            }
            _ => None,
        }
    }
}
