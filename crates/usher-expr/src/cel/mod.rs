//! The Common Expression Language, as Kubernetes and Kyverno enable it.
//!
//! An expression is parsed, checked and lowered once, to a tree whose functions, variables and
//! regular expressions are resolved. Evaluating it reads the request in place and counts a cost.

mod access;
mod compile;
mod comprehension;
#[cfg(test)]
mod conformance;
mod deciding;
mod eval;
mod explain;
mod generated;
mod library;
mod meter;
mod node;
mod operators;
mod reach;
mod reads;
mod redaction;
mod site;
mod syntax;
#[cfg(test)]
mod tests;
mod types;
mod value;

use std::fmt;

pub use deciding::DecidingItem;
pub use eval::{Activation, visit};
pub(crate) use explain::{Marked, with_result};
pub use generated::ObjectTypes;
pub(crate) use library::RESOURCE_CHECK;
pub use library::{AUTHORIZER, ImageCall};
pub(crate) use library::{OF_GENERATING_POLICIES, OF_IMAGE_POLICIES};
pub use types::{Record, Type};
use usher_core::budget::Halt;
use usher_core::compile_budget;
pub use value::Value;

use self::node::Node;

/// What the tokens and the two trees take at most for a character of the source.
const BYTES_PER_CHARACTER: usize = 128;

/// The functions and rules that an expression is compiled with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// As the API server has it for admission policies.
    Kubernetes,
    /// With the extensions and libraries of Kyverno's own kinds.
    Kyverno,
}

/// What an expression may refer to when it is compiled.
#[derive(Clone)]
pub struct Environment {
    /// Whose functions are available.
    pub flavor: Flavor,
    /// An [`Activation`] gives the value of each by its position here. A name may hold dots, as
    /// `variables.replicas` does. An absent type keeps the position of one that is not declared.
    pub variables: Vec<(Box<str>, Option<Type>)>,
    /// Whether `Object{}` and `JSONPatch{}` can be written.
    pub mutation: bool,
    /// Whether the items of a literal list or map must have one type.
    pub homogeneous: bool,
}

/// A compiled and type-checked expression.
pub struct Program {
    root: Node,
    /// How many variables of comprehensions are alive at once.
    locals: usize,
    pub(crate) result: Type,
}

impl Program {
    /// Parses `source`, checks its types, and resolves its names in `environment`.
    pub fn compile(source: &str, environment: &Environment) -> Result<Self, CompileError> {
        let charged = compile_budget::charge(BYTES_PER_CHARACTER * source.len());
        charged.map_err(|exhausted| CompileError(exhausted.to_string()))?;
        let expr = syntax::parse(source).map_err(|issue| CompileError(show(source, &issue)))?;
        compile::compile(&expr, environment, false).map_err(|issues| {
            CompileError(Vec::from_iter(issues.iter().map(|issue| show(source, issue))).join("\n"))
        })
    }
}

/// Why an expression does not compile. The text has each mistake as cel-go shows it, with a caret
/// under the place.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CompileError(String);

fn show(source: &str, issue: &syntax::Issue) -> String {
    let before = source.get(..issue.at).unwrap_or(source);
    let line = before.matches('\n').count();
    let start = before.rsplit('\n').next().unwrap_or_default();
    let text = source.split('\n').nth(line).unwrap_or_default().replace('\t', " ");
    let column = start.chars().count();
    format!(
        "ERROR: <input>:{}:{}: {}\n | {text}\n | {}^",
        line + 1,
        column + 1,
        issue.message,
        ".".repeat(column)
    )
}

/// Why an expression has no value.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u64)] // For speed, as with `Json`.
pub enum Error<'a> {
    /// A map lacks this key.
    NoSuchKey(&'a str),
    /// The types do not fit. A function returns this to let the next of its name try.
    NoOverload,
    /// Any other error, with cel-go's message.
    Failed(&'a str),
    /// Nothing in an expression can absorb this or the next.
    TooCostly,
    /// The evaluation as a whole must stop.
    Halt(Halt),
}

impl Error<'_> {
    /// Whether `||`, `&&`, `all` and `exists` may pass over it.
    fn is_ordinary(self) -> bool {
        !matches!(self, Self::TooCostly | Self::Halt(_))
    }
}

impl From<Halt> for Error<'_> {
    fn from(halt: Halt) -> Self {
        Self::Halt(halt)
    }
}

impl fmt::Display for Error<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSuchKey(key) => write!(f, "no such key: {key}"),
            Self::NoOverload => f.write_str("no such overload"),
            Self::Failed(message) => f.write_str(message),
            Self::TooCostly => f.write_str("operation cancelled: actual cost limit exceeded"),
            Self::Halt(halt) => halt.fmt(f),
        }
    }
}

/// The value of an expression, or why it has none.
pub type Evaluated<'a> = Result<Value<'a>, Error<'a>>;
