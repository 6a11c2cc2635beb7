//! Resolves a call when it is compiled, and checks its arguments when it runs.
//!
//! Each file below has the functions of one family and a table that declares them. A function
//! gets arguments of the declared types, and one pass over each string has been paid for.

mod arithmetic;
mod collections;
mod encoding;
mod network;
mod ordering;
mod patterns;
mod strings;
mod time;

use std::cell::Cell;
use std::fmt::Display;

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::spec::nearest;
use usher_core::text::REDACTED;

use super::eval::{Evaluator, Scope};
use super::tree::Node;
use super::value::{as_number, failure_showing};
use super::{Env, Error, ErrorKind};
use crate::regex::{self, Regex};

const FAMILIES: [&[Function]; 8] = [
    arithmetic::FUNCTIONS,
    collections::FUNCTIONS,
    encoding::FUNCTIONS,
    network::FUNCTIONS,
    ordering::FUNCTIONS,
    patterns::FUNCTIONS,
    strings::FUNCTIONS,
    time::FUNCTIONS,
];

fn all() -> impl Iterator<Item = &'static Function> {
    FAMILIES.into_iter().flatten()
}

type Outcome<'a> = Result<Json<'a>, Error>;
type Body = for<'a, 'c> fn(&Arguments<'a, 'c>) -> Outcome<'a>;

/// The types that one parameter allows.
type Parameter = &'static [Type];

const ANY: Parameter = &[Type::Any];
const ARRAY: Parameter = &[Type::Array];
const NUMBER: Parameter = &[Type::Number];
const OBJECT: Parameter = &[Type::Object];
const REFERENCE: Parameter = &[Type::Reference];
const SCALAR: Parameter = &[Type::String, Type::Number];
const STRING: Parameter = &[Type::String];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Type {
    Any,
    Array,
    Number,
    Numbers,
    Object,
    Reference,
    String,
    Strings,
}

impl Type {
    fn name(self) -> &'static str {
        match self {
            Self::Any => "any",
            Self::Array => "array",
            Self::Number => "number",
            Self::Numbers => "array[number]",
            Self::Object => "object",
            Self::Reference => "expref",
            Self::String => "string",
            Self::Strings => "array[string]",
        }
    }

    fn allows(self, value: Json<'_>) -> bool {
        match (self, value) {
            (Self::Any, _)
            | (Self::Array, Json::Array(_))
            | (Self::Number, Json::Int(_) | Json::Float(_))
            | (Self::Object, Json::Object(_))
            | (Self::String, Json::String(_)) => true,
            (Self::Numbers, Json::Array(items)) => items.iter().all(|n| Self::Number.allows(*n)),
            (Self::Strings, Json::Array(items)) => items.iter().all(|s| Self::String.allows(*s)),
            _ => false,
        }
    }
}

#[derive(Debug)]
struct Function {
    name: &'static str,
    parameters: &'static [Parameter],
    /// The last parameter may repeat. With no parameters, any arguments are ignored.
    variadic: bool,
    body: Body,
}

const fn function(name: &'static str, parameters: &'static [Parameter], body: Body) -> Function {
    Function { name, parameters, variadic: parameters.is_empty(), body }
}

/// A call in an expression, with its function already looked up.
#[derive(Debug)]
pub struct Call {
    /// Or the name that no function has.
    function: Result<&'static Function, Box<str>>,
    pub arguments: Vec<Node>,
    /// The first argument, if it is a literal that the function takes for a regular expression.
    regex: Option<Result<Regex, regex::Error>>,
}

impl Call {
    /// A regular expression is compiled now if `allowance` has the steps for it.
    pub fn new(name: &str, arguments: Vec<Node>, allowance: &Cell<usize>) -> Self {
        let charge = |steps| {
            let left = allowance.get().checked_sub(steps);
            left.map(|left| allowance.set(left)).ok_or(Halt::Limit("compiling ahead"))
        };
        let regex = match arguments.first() {
            Some(Node::Text(pattern)) if name.starts_with("regex_") => {
                Regex::new(pattern, &charge).ok()
            }
            _ => None,
        };
        let function = all().find(|function| function.name == name).ok_or_else(|| name.into());
        Self { function, arguments, regex }
    }

    pub fn name(&self) -> &str {
        self.function.as_ref().map_or_else(|unknown| &**unknown, |function| function.name)
    }

    fn resolve(&self) -> Result<&'static Function, Error> {
        let unknown =
            |name| Error::Failed(ErrorKind::UnknownFunction, format!("unknown function: {name}"));
        let function = self.function.as_ref().map_err(unknown)?;
        let given = self.arguments.len();
        let wanted = function.parameters.len();
        if given == wanted || function.variadic && given > wanted {
            return Ok(function);
        }
        let message = if function.variadic { "Invalid arity." } else { "incorrect number of args" };
        Err(Error::Failed(ErrorKind::InvalidArity, message.to_owned()))
    }

    pub fn problem(&self) -> Option<String> {
        let given = self.arguments.len();
        match (&self.function, self.resolve(), &self.regex) {
            (Err(name), Err(problem), _) => Some(match nearest(name, all().map(|f| f.name)) {
                Some(near) => format!("{problem}; did you mean {near}?"),
                None => problem.to_string(),
            }),
            (Ok(Function { name, parameters, variadic, .. }), Err(_), _) => Some(format!(
                "incorrect number of args: {name} takes {}{}, found {given}",
                if *variadic { "at least " } else { "" },
                parameters.len(),
            )),
            (Ok(function), _, Some(Err(error))) => Some(format!("{}: {error}", function.name)),
            _ => None,
        }
    }

    pub fn run<'a>(&self, evaluator: &Evaluator<'a, '_>, scope: Scope<'a>) -> Outcome<'a> {
        let env = evaluator.env;
        let mut few = [Json::Null; 4];
        let values = match few.get_mut(..self.arguments.len()) {
            Some(values) => values,
            None => {
                let mut many = env.room(self.arguments.len())?;
                many.resize(self.arguments.len(), Json::Null);
                many.into_bump_slice_mut()
            }
        };
        // A compiled pattern is not read again.
        let compiled = usize::from(self.regex.is_some());
        values.iter_mut().take(compiled).for_each(|pattern| *pattern = Json::String(""));
        for (value, node) in values.iter_mut().zip(&self.arguments).skip(compiled) {
            if !matches!(node, Node::Reference(_)) {
                *value = evaluator.lenient(node, scope)?;
            }
        }
        let function = self.resolve()?;
        let parameters =
            function.parameters.iter().chain(function.parameters.last().into_iter().cycle());
        for ((value, node), allowed) in values.iter().zip(&self.arguments).zip(parameters) {
            let scans = allowed.iter().any(|kind| matches!(kind, Type::Numbers | Type::Strings));
            env.budget
                .charge(value.text().len() / 8 + if scans { value.items().len() } else { 0 })?;
            let fits = match node {
                Node::Reference(_) => *allowed == REFERENCE,
                _ => allowed.iter().any(|kind| kind.allows(*value)),
            };
            if !fits {
                return Err(wrong_type(env, *value, allowed));
            }
        }
        let arguments = Arguments { env, name: function.name, values, call: self, evaluator };
        if env.redactor.is_active() {
            return arguments.run_tracked(function.body);
        }
        (function.body)(&arguments)
    }
}

#[cold]
fn wrong_type<'a>(env: &Env<'a>, value: Json<'a>, allowed: Parameter) -> Error {
    let names: Vec<_> = allowed.iter().map(|kind| format!("{:?}", kind.name())).collect();
    let expected = format!(", expected: []jmespath.JpType{{{}}}", names.join(", "));
    let value = env.redactor.computed(env.arena, value).unwrap_or(value);
    let value = as_number(value).map_or(value, Json::Float);
    failure_showing(env, ErrorKind::InvalidType, "Invalid type for: ", value, &expected)
}

struct Arguments<'a, 'c> {
    env: &'c Env<'a>,
    name: &'static str,
    values: &'c [Json<'a>],
    call: &'c Call,
    evaluator: &'c Evaluator<'a, 'c>,
}

impl<'a> Arguments<'a, '_> {
    /// Tells the redactor what the function makes of Secret data, and keeps that out of its error.
    #[cold]
    fn run_tracked(&self, body: Body) -> Outcome<'a> {
        let redactor = self.env.redactor;
        match body(self) {
            Ok(value) => {
                if self.computes_from_contents() {
                    redactor.derive(self.values, value);
                }
                Ok(value)
            }
            Err(Error::Failed(kind, _)) if redactor.is_any_secret(self.values) => {
                Err(self.error_of(kind, format_args!("failed on {REDACTED}")))
            }
            Err(error) => Err(error),
        }
    }

    /// False for a function that only counts, selects or rearranges the items of its arguments.
    fn computes_from_contents(&self) -> bool {
        match self.name {
            "length" => self.value(0).as_str().is_some(),
            "items" | "keys" | "lookup" | "map" | "merge" | "not_null" | "type" | "values" => false,
            _ => true,
        }
    }

    fn value(&self, index: usize) -> Json<'a> {
        self.values.get(index).copied().unwrap_or_default()
    }

    fn text(&self, index: usize) -> &'a str {
        self.value(index).text()
    }

    fn number(&self, index: usize) -> f64 {
        as_number(self.value(index)).unwrap_or_default()
    }

    fn items(&self, index: usize) -> &'a [Json<'a>] {
        self.value(index).items()
    }

    /// A string, a number or a boolean as text. Upstream writes numbers with 32-bit precision.
    fn stringify(&self, value: Json<'a>) -> Result<Option<&'a str>, Error> {
        Ok(match (value, as_number(value)) {
            (Json::String(text), _) => Some(text),
            (Json::Bool(value), _) => Some(if value { "true" } else { "false" }),
            (_, Some(number)) => Some(self.env.display(number as f32)?),
            _ => None,
        })
    }

    /// Runs the reference at `index` on `item`.
    fn apply(&self, index: usize, item: Json<'a>) -> Outcome<'a> {
        match self.call.arguments.get(index) {
            Some(Node::Reference(node)) => self.evaluator.lenient(node, Some(item)),
            _ => Ok(Json::Null),
        }
    }

    /// Says that the result may be deeper than the arguments, or repeat parts of them.
    fn inflate(&self) {
        self.evaluator.inflated.set(true);
    }

    fn string(&self, value: impl Display) -> Outcome<'a> {
        Ok(Json::String(self.env.display(value)?))
    }

    fn error(&self, message: impl Display) -> Error {
        self.error_of(ErrorKind::InvalidValue, message)
    }

    fn error_of(&self, kind: ErrorKind, message: impl Display) -> Error {
        Error::Failed(kind, format!("JMESPath function '{}': {message}", self.name))
    }

    fn not_of_type(&self, position: usize, name: &str) -> Error {
        self.error_of(
            ErrorKind::InvalidType,
            format_args!("argument #{position} is not of type {name}"),
        )
    }
}
