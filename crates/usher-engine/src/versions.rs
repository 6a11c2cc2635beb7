//! Gives each program the version of an object that it would get if it were alone.
//!
//! The API server calls a webhook once, with the object in one version. Where the policies of a
//! class want several, the class has one more webhook for each version that needs a conversion.

use usher_core::program::{HookClass, Name, Program};
use usher_core::request::Request;

/// A resource that a webhook of its own converts to `version` for the programs of `class`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Conversion {
    /// The class of the programs that need it.
    pub class: HookClass,
    /// The API group of the resource.
    pub group: String,
    /// The plural name of the resource.
    pub resource: String,
    /// The version that the API server converts the object to.
    pub version: String,
}

/// The versions that `program` names for the object of `request`. None if it takes `version`.
pub fn versions_other_than<'p>(
    program: &'p Program,
    version: &str,
    request: &Request<'_>,
) -> Vec<&'p str> {
    let targets = program.targets.iter().filter(|target| target.admits(request));
    let named = targets.map(|target| match &target.version {
        Name::Is(named) if **named != *version => Some(&**named),
        _ => None,
    });
    named.collect::<Option<_>>().unwrap_or_default()
}

/// Whether, of the calls that `class` gets for one write, `request` is the one for `program`.
/// `conversions` are sorted.
pub fn takes_version(
    program: &Program,
    request: &Request<'_>,
    class: HookClass,
    conversions: &[Conversion],
) -> bool {
    let resource = request.resource;
    let written = request.json.at("requestResource");
    let is_its = |it: &&Conversion| {
        it.class == class && it.resource == resource.name && it.group == resource.group
    };
    let mut converted = conversions.iter().filter(is_its).map(|it| &*it.version).peekable();
    if converted.peek().is_none() || written.at("group").text() != resource.group {
        return true;
    }
    let written = written.at("version").as_str().unwrap_or(resource.version);
    let named = versions_other_than(program, written, request);
    converted.find(|version| named.contains(version)).unwrap_or(written) == resource.version
}
