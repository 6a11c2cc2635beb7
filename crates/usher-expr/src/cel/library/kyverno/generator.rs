//! Hands objects to a GeneratingPolicy. It writes nothing itself.

use crate::cel::library::Function;
use crate::cel::site::CallSite;
use crate::cel::{Error, Evaluated, Value};

/// The names of the function that only a GeneratingPolicy has.
pub const OF_GENERATING_POLICIES: [&str; 2] = ["generator.Apply", "generator.apply"];

pub const FUNCTIONS: &[Function] =
    &[Function::new("generator.Apply", &["string list<dyn> -> bool", "list<dyn> -> bool"], apply)
        .also("generator.apply")];

/// Only a namespaced policy may leave the namespace out.
fn apply<'a>(site: &CallSite<'_, 'a>, arguments: &[Value<'a>]) -> Evaluated<'a> {
    let (namespace, objects) = match (arguments, site.activation.confined_to()) {
        ([Value::String(namespace), objects], _) => (*namespace, *objects),
        ([objects], Some(own)) => (own, *objects),
        _ => return Err(Error::NoOverload),
    };
    let objects @ usher_core::json::Json::Array(_) = site.json(objects)? else {
        return Err(Error::NoOverload);
    };
    site.activation.generate(namespace, objects.items()).map(|()| Value::Bool(true))
}
