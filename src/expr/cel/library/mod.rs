//! The functions that an expression can call, one file to each library.
//!
//! A function is a name, its signatures for the checker, and one Rust function that matches on its
//! arguments. Several libraries may define one name.

mod standard;

use std::sync::LazyLock;

use super::eval::Site;
use super::types::Signature;
use super::{Evaluated, Flavor, Value};

/// Returns [`super::Error::NoOverload`] for arguments that are not its own.
pub type Run = for<'a> fn(&Site<'_, 'a>, &[Value<'a>]) -> Evaluated<'a>;

pub struct Function {
    name: &'static str,
    /// As [`Signature::read`] takes them.
    signatures: &'static [&'static str],
    /// Absent for what the machine does itself.
    pub run: Option<Run>,
    pub check: Option<Check>,
}

/// What is done with a literal argument when the call is compiled.
#[derive(Clone, Copy)]
pub enum Check {
    /// The argument at this position, counting the receiver, is a regular expression.
    Pattern(usize),
    /// The only argument must be text that this accepts.
    Text(fn(&str) -> bool),
}

impl Function {
    const fn new(name: &'static str, signatures: &'static [&'static str], run: Run) -> Self {
        Self { name, signatures, run: Some(run), check: None }
    }

    const fn intrinsic(name: &'static str, signatures: &'static [&'static str]) -> Self {
        Self { name, signatures, run: None, check: None }
    }

    const fn checking(self, check: Check) -> Self {
        Self { check: Some(check), ..self }
    }
}

/// Each library, and the only flavor that has it, if not both do.
static LIBRARIES: &[(&[Function], Option<Flavor>)] = &[(standard::FUNCTIONS, None)];

/// The names that stand for a type.
pub const TYPE_NAMES: &[&str] = &[
    "bool",
    "bytes",
    "double",
    "google.protobuf.Duration",
    "google.protobuf.Timestamp",
    "int",
    "list",
    "map",
    "null_type",
    "optional_type",
    "string",
    "type",
    "uint",
];

type Declared = (&'static Function, Option<Flavor>, Vec<Signature>);

static BY_NAME: LazyLock<foldhash::HashMap<&str, Vec<Declared>>> = LazyLock::new(|| {
    let mut by_name = foldhash::HashMap::<_, Vec<_>>::default();
    for (functions, only) in LIBRARIES {
        for function in *functions {
            let signatures = function.signatures.iter().map(|text| Signature::read(text)).collect();
            by_name.entry(function.name).or_default().push((function, *only, signatures));
        }
    }
    by_name
});

pub fn overloads(
    flavor: Flavor,
    name: &str,
) -> impl Iterator<Item = (&'static Function, &'static [Signature])> + use<> {
    let declared = BY_NAME.get(name).into_iter().flatten();
    declared
        .filter(move |(_, only, _)| only.is_none_or(|only| only == flavor))
        .map(|(function, _, signatures)| (*function, signatures.as_slice()))
}
