//! JMESPath as Kyverno evaluates it: its fork of go-jmespath, with its own functions added.
//!
//! An expression is parsed once and runs on a document without copying it. All work that grows
//! with the input is charged to the budget, and a value that an expression builds has been paid
//! for at its full size and is at most 512 levels deep, so a caller may walk it.
//!
//! Unlike the standard, reading a key that an object lacks is [`Error::NotFound`]. Only a path,
//! and the right side of `&&`, pass that error on; everything else takes it for null.
//!
//! Known differences from Kyverno 1.19:
//! - Every number is a number. Upstream's operators and functions do not recognise the result of
//!   `compare`, nor integers that reached it other than through JSON.
//! - Where upstream panics, such as `contains` with two maps or `sort_by` on the result of `items`,
//!   the function works or gives an error. `sort_by` leaves its argument as it was.
//! - `keys`, `values` and `*` go in document order; upstream's order is random.
//! - `2m` is a duration beside a duration, and `semver_compare` fails on text that is no version.
//! - Text is always UTF-8: `base64_decode` puts U+FFFD for other bytes.
//! - `is_external_url` judges addresses and `localhost`, and fails on any other host name.
//! - The local time zone is UTC.
//! - Malformed JSON, YAML, URLs, certificates and version ranges are described in other words.

#[cfg(test)]
mod conformance;
mod eval;
mod functions;
mod lexer;
mod parser;
mod reads;
mod shape;
#[cfg(test)]
mod tests;
pub mod tree;
mod value;

use std::cell::Cell;
use std::time::SystemTime;

use eval::Evaluator;
use tree::{Node, Step};
use usher_core::budget::{Budget, Halt};
use usher_core::compile_budget;
use usher_core::json::{Arena, Json};
use usher_core::redact::Redactor;

/// What the tokens and the tree take at most for a character of the text.
const BYTES_PER_CHARACTER: usize = 128;

/// A parsed expression, which can run any number of times.
#[derive(Debug)]
pub struct Expression(Node);

/// The top-level variables, which are loaded only when an expression reads them.
pub trait Root<'a> {
    /// The value of the variable `name`. Nothing if there is no such variable.
    fn get(&self, name: &str) -> Result<Option<Json<'a>>, Error>;
    /// The same, for a reader that will only go down `path_steps` in it.
    fn get_for(&self, name: &str, _path_steps: PathSteps<'_>) -> Result<Option<Json<'a>>, Error> {
        self.get(name)
    }
    /// All of them as one object, for `@` and `*`.
    fn whole(&self) -> Result<Json<'a>, Error>;
}

/// The steps that a path takes from a variable.
#[derive(Clone, Copy, Default)]
pub struct PathSteps<'w>(&'w [Step]);

impl<'w> PathSteps<'w> {
    /// They lead to all that the reader gets.
    pub fn keys(self) -> impl Iterator<Item = &'w str> {
        self.0.iter().map_while(|step| if let Step::Key(key) = step { Some(&**key) } else { None })
    }
}

/// What an evaluation needs besides its data.
#[derive(Clone, Copy)]
pub struct Env<'a> {
    /// Holds the values that the expression builds.
    pub arena: &'a Arena,
    /// All work is charged to it.
    pub budget: &'a Budget<'a>,
    /// What `time_now` gives.
    pub now: SystemTime,
    /// Secret, and fixed for a request, so that `random` repeats itself if the request is run again.
    pub seed: &'a [u8; 32],
    /// How much `random` has drawn from the seed.
    pub draws: &'a Cell<u64>,
    /// Learns which results are computed from Secret data.
    pub redactor: &'a Redactor,
    /// The registry that `image_normalize` assumes for an image without one.
    pub default_registry: &'a str,
    /// Whether `image_normalize` writes that registry into its result.
    pub registry_mutation: bool,
}

/// Why an expression has no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Holds the key.
    #[error("Unknown key \"{0}\" in path")]
    NotFound(String),
    /// A call or a slice failed. Holds the message, in Kyverno's words.
    #[error("{1}")]
    Failed(ErrorKind, String),
    /// A variable could not be loaded. Nothing in an expression absorbs it.
    #[error("{0}")]
    Load(String),
    /// Nothing in an expression absorbs it.
    #[error(transparent)]
    Halt(#[from] Halt),
}

/// The class of an [`Error::Failed`], as the JMESPath specification names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// No function has that name.
    UnknownFunction,
    /// A function got too many or too few arguments.
    InvalidArity,
    /// An argument has a type that the function does not take.
    InvalidType,
    /// A value has the right type and cannot be used, such as a step of 0 or malformed base64.
    InvalidValue,
}

impl Error {
    fn invalid_type(message: impl std::fmt::Display) -> Self {
        Self::Failed(ErrorKind::InvalidType, message.to_string())
    }

    /// An [`ErrorKind::InvalidValue`] with this message.
    pub fn invalid_value(message: impl std::fmt::Display) -> Self {
        Self::Failed(ErrorKind::InvalidValue, message.to_string())
    }
}

/// Why a text is not an expression, in Kyverno's words.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SyntaxError(String);

impl SyntaxError {
    fn new(message: impl std::fmt::Display) -> Self {
        Self(format!("SyntaxError: {message}"))
    }
}

impl Expression {
    /// Parses `text`. A call that cannot work is no error yet: see [`Self::problems`].
    pub fn compile(text: &str) -> Result<Self, SyntaxError> {
        compile_budget::charge(BYTES_PER_CHARACTER * text.len()).map_err(SyntaxError::new)?;
        parser::parse(text).map(Self)
    }

    /// Its parsed form.
    pub fn tree(&self) -> &Node {
        &self.0
    }

    /// Runs it on variables, and loads only those that it reads.
    pub fn evaluate<'a>(&self, env: &Env<'a>, root: &dyn Root<'a>) -> Result<Json<'a>, Error> {
        Evaluator::new(env, root).run(&self.0, None)
    }

    /// Runs it with `data` as `@`.
    pub fn search<'a>(&self, env: &Env<'a>, data: Json<'a>) -> Result<Json<'a>, Error> {
        Evaluator::new(env, &Document(data)).run(&self.0, Some(data))
    }

    /// The top-level names that it reads, each once. `@` and `*` name none.
    pub fn root_names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        self.0.visit(true, &mut |node, at_root| {
            if let Node::Path(steps) = node
                && let Some(Step::Key(name)) = steps.first().filter(|_| at_root)
            {
                names.push(&**name);
            }
        });
        names.sort_unstable();
        names.dedup();
        names
    }

    /// The calls that fail on any data. Upstream finds them only when it reaches them.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        self.0.visit(true, &mut |node, _| {
            if let Node::Call(call) = node {
                problems.extend(call.problem());
            }
        });
        problems
    }
}

struct Document<'a>(Json<'a>);

impl<'a> Root<'a> for Document<'a> {
    fn get(&self, name: &str) -> Result<Option<Json<'a>>, Error> {
        Ok(self.0.get(name))
    }

    fn whole(&self) -> Result<Json<'a>, Error> {
        Ok(self.0)
    }
}
