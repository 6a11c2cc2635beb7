//! The functions that an expression can call, one file to each library.
//!
//! A function is a name, its signatures for the checker, and one Rust function that matches on its
//! arguments. Several libraries may define one name.
//!
//! Known differences from upstream:
//! - A timestamp does not keep the offset that it was written with, so `string` and `time.toCron`
//!   give it in UTC.
//! - A sum of quantities that needs more than 36 digits is an error.
//! - `double` reads no hexadecimal, and `format` takes no precision above 1100.
//! - Of a malformed IPv6 address, the error does not say which part is wrong.
//! - `statusCode` is 200 for every success of `http`, and a failure has no body.
//! - `x509.decode` has all the fields of JMESPath's `x509_decode`, such as `Subject`.

mod aggregates;
mod arguments;
mod authorizer;
mod conversions;
mod formats;
mod interpolation;
mod kyverno;
mod lists;
mod math;
mod network;
mod optional;
mod quantity;
mod regex;
mod semver;
mod sets;
mod standard;
mod strings;
mod time;
mod url;

use std::sync::LazyLock;

pub use authorizer::{AUTHORIZER, RESOURCE_CHECK};
pub use interpolation::check_template;
pub use kyverno::generator::OF_GENERATING_POLICIES;
pub use kyverno::image::{ImageCall, OF_IMAGE_POLICIES};

use super::site::CallSite;
use super::types::Signature;
use super::{Evaluated, Flavor, Value};

/// Returns [`super::Error::NoOverload`] for arguments that are not its own.
pub type Run = for<'a> fn(&CallSite<'_, 'a>, &[Value<'a>]) -> Evaluated<'a>;

/// A function's declaration and its implementation.
pub struct Function {
    name: &'static str,
    alias: Option<&'static str>,
    /// As [`Signature::read`] takes them.
    signatures: &'static [&'static str],
    /// Absent for what the evaluator does itself.
    pub run: Option<Run>,
    pub check: Option<Check>,
}

/// What is done with a literal argument when the call is compiled.
#[derive(Clone, Copy)]
pub enum Check {
    /// The argument at this position, counting the receiver, is a regular expression.
    Pattern(usize),
    /// The same, but a bad one is an error only when the call is made.
    UncheckedPattern(usize),
    /// The call is replaced by its result, and refused if it has none.
    Conversion(conversions::Convert),
}

impl Function {
    const fn new(name: &'static str, signatures: &'static [&'static str], run: Run) -> Self {
        Self { name, alias: None, signatures, run: Some(run), check: None }
    }

    const fn intrinsic(name: &'static str, signatures: &'static [&'static str]) -> Self {
        Self { name, alias: None, signatures, run: None, check: None }
    }

    const fn also(self, alias: &'static str) -> Self {
        Self { alias: Some(alias), ..self }
    }

    const fn checking(self, check: Check) -> Self {
        Self { check: Some(check), ..self }
    }
}

/// Each library, and the only flavor that has it, if not both do.
static LIBRARIES: &[(&[Function], Option<Flavor>)] = &[
    (aggregates::FUNCTIONS, None),
    (authorizer::FUNCTIONS, None),
    (conversions::FUNCTIONS, None),
    (formats::FUNCTIONS, None),
    (interpolation::FUNCTIONS, None),
    (lists::FUNCTIONS, None),
    (network::FUNCTIONS, None),
    (optional::FUNCTIONS, None),
    (quantity::FUNCTIONS, None),
    (regex::FUNCTIONS, None),
    (semver::FUNCTIONS, None),
    (sets::FUNCTIONS, None),
    (standard::FUNCTIONS, None),
    (strings::FUNCTIONS, None),
    (time::FUNCTIONS, None),
    (url::FUNCTIONS, None),
    (math::FUNCTIONS, Some(Flavor::Kyverno)),
    (regex::EXTENSION, Some(Flavor::Kyverno)),
    (kyverno::encoding::FUNCTIONS, Some(Flavor::Kyverno)),
    (kyverno::generator::FUNCTIONS, Some(Flavor::Kyverno)),
    (kyverno::http::FUNCTIONS, Some(Flavor::Kyverno)),
    (kyverno::image::FUNCTIONS, Some(Flavor::Kyverno)),
    (kyverno::resource::FUNCTIONS, Some(Flavor::Kyverno)),
    (kyverno::values::FUNCTIONS, Some(Flavor::Kyverno)),
];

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
    "net.CIDR",
    "net.IP",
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
            for name in function.alias.into_iter().chain([function.name]) {
                let signatures =
                    function.signatures.iter().map(|text| Signature::read(text)).collect();
                by_name.entry(name).or_default().push((function, *only, signatures));
            }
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
