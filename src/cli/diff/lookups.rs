//! Notes the lookups of a request that have no answer.

use std::cell::{Cell, RefCell};

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::lookup::{Call, Destination, Found, Lookup, LookupQuery};

/// The lookups of one request that have failed.
#[derive(Default)]
pub struct Failures {
    /// As `NAMESPACE/NAME`.
    pub config_maps: RefCell<Vec<String>>,
    /// Whether one has failed that a cluster would answer.
    pub has_outside: Cell<bool>,
}

/// Passes each lookup on, and notes those that fail.
pub struct Recording<'r> {
    pub lookup: &'r dyn Lookup,
    pub failures: &'r Failures,
}

/// The namespace and the name of the ConfigMap that `query` asks for.
fn config_map<'q>(query: &LookupQuery<'q>) -> Option<[&'q str; 2]> {
    match *query {
        LookupQuery::ConfigMap { namespace, name, .. }
        | LookupQuery::Object { resource: "configmaps", namespace, name, .. } => {
            Some([namespace, name])
        }
        LookupQuery::Call(Call { destination: Destination::ApiServer(path), body: None }) => {
            path.strip_prefix("/api/v1/namespaces/")?.split_once("/configmaps/").map(Into::into)
        }
        _ => None,
    }
}

impl Lookup for Recording<'_> {
    fn get<'a>(&'a self, query: &LookupQuery<'_>) -> Result<Found<'a>, Halt> {
        let found = self.lookup.get(query).inspect_err(|_| self.failures.has_outside.set(true))?;
        match (config_map(query), found) {
            (Some([namespace, name]), Err(_) | Ok(Json::Null)) => {
                self.failures.config_maps.borrow_mut().push(format!("{namespace}/{name}"));
            }
            (None, Err(_)) => self.failures.has_outside.set(true),
            _ => {}
        }
        Ok(found)
    }
}
