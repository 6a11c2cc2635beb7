//! A compiled program: its variables are slots, its calls are resolved, and its statements are in an
//! order in which each reads only what is bound.
//!
//! A [`Term`] has one value or none. Whatever has several, such as `items[_]`, is a [`Step`] before it.

mod documents;
mod statements;
mod terms;

pub(super) use self::documents::program;
use super::FirstLines;
use super::library::BuiltIn;
use super::value::Number;
use crate::regex::Regex;

/// Modules that are ready to be evaluated.
pub struct Program {
    /// The first is `data`.
    pub(super) documents: Vec<Document>,
    pub(super) first_lines: FirstLines,
    /// The package of each module.
    pub packages: Vec<Vec<Box<str>>>,
    /// Where the rules read `data` other than by the name of one rule.
    pub data_reads: Vec<DataRead>,
}

/// One reference that starts with `data`.
pub struct DataRead {
    /// Its first key, if that is a constant.
    pub key: Option<Box<str>>,
    /// The position of its module.
    pub module: usize,
    /// In that module, from 1.
    pub line: u32,
}

/// One package or rule of a [`Program`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DocumentId(pub(super) usize);

impl Program {
    /// The package or the rule at this path below `data`.
    pub fn document(&self, path: &[&str]) -> Option<DocumentId> {
        path.iter().try_fold(DocumentId(0), |parent, key| {
            self.documents.get(parent.0)?.children.get(*key).copied()
        })
    }
}

/// A place below `data` that the heads of rules name.
#[derive(Default)]
pub struct Document {
    pub path: Vec<Box<str>>,
    pub form: Form,
    pub children: std::collections::BTreeMap<Box<str>, DocumentId>,
    /// Each rule, followed by its `else` branches.
    pub rules: Vec<Vec<Rule>>,
    pub default: Option<Rule>,
    /// Whether every rule gives one and the same constant, so that the first to hold decides.
    pub has_one_result: bool,
}

/// What the rules of a document make.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Form {
    /// A package, or the object of rules whose heads have further keys.
    #[default]
    Object,
    Value,
    Set,
    Function,
}

/// One head with one body.
pub struct Rule {
    pub line: u32,
    pub slots: usize,
    pub parameters: Vec<Pattern>,
    pub body: Vec<Step>,
    /// Those below its document.
    pub keys: Vec<Term>,
    pub value: Term,
    /// Whether the value is a member of a set.
    pub is_member: bool,
}

/// One statement, or a part of one. It succeeds any number of times.
pub enum Step {
    /// Once, unless the term is undefined or false.
    Test(Term),
    Match(Pattern, Term),
    /// For each entry of a collection.
    Iterate(Box<Iteration>),
    Not(Vec<Step>),
    /// Once, if the steps succeed for each entry.
    Every(Box<Iteration>, Vec<Step>),
    With(Vec<Replacement>, Vec<Step>),
}

/// A collection, and what its entries are matched with.
pub struct Iteration {
    pub domain: Term,
    pub key: Pattern,
    pub value: Pattern,
}

/// What a value is matched with.
pub enum Pattern {
    Anything,
    Bind(usize),
    Equal(Term),
    Array(Vec<Pattern>),
    Object(Vec<(Term, Pattern)>),
}

/// An expression whose variables are bound.
pub enum Term {
    Null,
    Bool(bool),
    Number(Number),
    String(Box<str>),
    Slot(usize),
    Input,
    /// `data` without the rules.
    BaseData,
    Document(DocumentId),
    /// A value, and keys that lead into it.
    Path(Box<Term>, Vec<Term>),
    Array(Vec<Term>),
    Set(Vec<Term>),
    /// Keys and values in turn.
    Object(Vec<Term>),
    /// An array, a set or an object of one item, for each solution of the steps. The number is its line.
    Comprehension(Box<Term>, Vec<Step>, u32),
    Call(Box<Call>),
}

/// A function with its arguments.
pub struct Call {
    pub callee: Callee,
    pub arguments: Vec<Term>,
    /// Compiled from an argument that is a constant.
    pub regex: Option<Regex>,
}

/// A function.
#[derive(Clone, Copy)]
pub enum Callee {
    BuiltIn(&'static BuiltIn),
    Defined(DocumentId),
}

impl PartialEq for Callee {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::BuiltIn(a), Self::BuiltIn(b)) => a.name == b.name,
            (Self::Defined(a), Self::Defined(b)) => a == b,
            _ => false,
        }
    }
}

/// One `with`.
pub enum Replacement {
    Input(Vec<Box<str>>, Term),
    /// With the document that is at that path, if any is.
    Data(Vec<Box<str>>, Option<DocumentId>, Term),
    FunctionByValue(Callee, Term),
    FunctionByFunction(Callee, Callee),
}
