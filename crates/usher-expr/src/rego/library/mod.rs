//! The built-in functions that usher evaluates. Each is undefined where OPA's has an error.

mod collections;
mod encoding;
mod network;
mod numbers;
mod objects;
mod paths;
mod patterns;
mod sprintf;
mod strings;
mod time;
mod tokens;
mod types;

use std::time::SystemTime;

use usher_core::redact::Redactor;

pub use self::objects::deep_union;
use super::Host;
use super::value::{Evaluated, OrUndefined, Value, Workspace};
use crate::regex::Regex;

/// No built-in function takes more.
pub const MAX_ARGUMENTS: usize = 4;

/// Those that a function does not take are null.
type Arguments<'a> = [Value<'a>; MAX_ARGUMENTS];
type Run = for<'a> fn(&Site<'a>, Arguments<'a>) -> Evaluated<Value<'a>>;

/// One function. Its types are in `built_in.txt`.
pub struct BuiltIn {
    pub name: &'static str,
    pub run: Run,
    /// The position of an argument that is a regular expression.
    pub pattern: Option<usize>,
}

/// Those that the [`Host`] answers.
const OF_HOST: &[BuiltIn] = &[
    function("http.send", |site, [request, ..]| {
        site.host.or_undefined()?.http_send(site.json(request)?)?.map(Value::from).or_undefined()
    }),
    function("external_data", |site, [request, ..]| {
        site.host
            .or_undefined()?
            .external_data(site.json(request)?)?
            .map(Value::from)
            .or_undefined()
    }),
];

impl BuiltIn {
    pub fn is_of_host(&self) -> bool {
        OF_HOST.iter().any(|it| it.name == self.name)
    }

    /// Whether its result is secret if an argument is. `sprintf` tells the redactor itself, piece by piece.
    pub fn derives_result(&self, arguments: &[Value<'_>]) -> bool {
        let counts_items = self.name == "count" && !matches!(arguments, [Value::String(_), ..]);
        !counts_items && self.name != "sprintf"
    }
}

const fn function(name: &'static str, run: Run) -> BuiltIn {
    BuiltIn { name, run, pattern: None }
}

/// What one call has besides its arguments.
pub struct Site<'a> {
    pub work: Workspace<'a>,
    /// The argument at [`BuiltIn::pattern`], if that is a constant.
    pub regex: Option<&'a Regex>,
    pub host: Option<&'a dyn Host>,
    pub redactor: &'a Redactor,
    pub now: SystemTime,
}

impl<'a> std::ops::Deref for Site<'a> {
    type Target = Workspace<'a>;

    fn deref(&self) -> &Self::Target {
        &self.work
    }
}

pub fn all() -> impl Iterator<Item = &'static BuiltIn> {
    let groups = [
        types::FUNCTIONS,
        numbers::FUNCTIONS,
        collections::FUNCTIONS,
        objects::FUNCTIONS,
        strings::FUNCTIONS,
        patterns::FUNCTIONS,
        encoding::FUNCTIONS,
        network::FUNCTIONS,
        time::FUNCTIONS,
        paths::FUNCTIONS,
        tokens::FUNCTIONS,
        OF_HOST,
    ];
    groups.into_iter().flatten()
}

pub fn find(name: &str) -> Option<&'static BuiltIn> {
    all().find(|it| it.name == name)
}
