//! The resources that a type in a policy stands for, as discovery tells.

use usher_core::access::{ObjectAccess, ObjectType};
use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::kinds::plural;
use usher_core::lookup::{Lookup, LookupQuery};

/// A resource as a review names it. Its group and its name may each be `*`.
pub struct Resource {
    pub group: String,
    pub name: String,
    pub is_cluster_scoped: bool,
    /// Absent for one that is not served.
    pub subresources: Option<Vec<String>>,
}

/// Why it is not known what a policy can reach.
#[derive(Debug)]
pub enum Unresolved {
    Halt(Halt),
    Discovery(String),
}

impl Resource {
    fn unserved(group: &str, name: String) -> Self {
        Self { group: group.to_owned(), name, is_cluster_scoped: false, subresources: None }
    }

    fn of(served: Json<'_>) -> Self {
        let subresources = served.at("subresources").items().iter();
        Self {
            group: served.at("group").text().to_owned(),
            name: served.at("resource").text().to_owned(),
            is_cluster_scoped: served.at("namespaced") == Json::Bool(false),
            subresources: Some(subresources.map(|name| name.text().to_owned()).collect()),
        }
    }

    /// Whether this is that resource, or a wildcard for it.
    pub fn covers(&self, group: &str, name: &str) -> bool {
        [group, "*"].contains(&&*self.group) && [name, "*"].contains(&&*self.name)
    }
}

/// A type without a group is that of each group that serves it. One that is not served has the
/// name that it is likely to get.
pub fn resolve(objects: &ObjectAccess, lookup: &dyn Lookup) -> Result<Vec<Resource>, Unresolved> {
    let (name, likely) = match &objects.object_type {
        ObjectType::Any => return Ok(vec![Resource::unserved(objects.group.spelt(), "*".into())]),
        ObjectType::Kind(kind) => (kind, plural(kind)),
        ObjectType::Resource(resource) => (resource, resource.clone()),
    };
    let find = |group: &str| {
        let found =
            lookup.get(&LookupQuery::Served { group, resource: name }).map_err(Unresolved::Halt)?;
        found.map_err(|cause| Unresolved::Discovery(cause.to_owned()))
    };
    // Discovery also answers for a singular name, and for a group that only starts alike.
    let key = if matches!(objects.object_type, ObjectType::Kind(_)) { "kind" } else { "resource" };
    let is_it = |served: Json<'_>| served.at(key).text() == name && !served.is_null();
    let in_group = |group: &str| {
        let served = find(group)?;
        if is_it(served) && served.at("group").text() == group {
            return Ok(Resource::of(served));
        }
        Ok(Resource::unserved(group, likely.clone()))
    };
    if let Some(group) = objects.group.only() {
        return Ok(vec![in_group(group)?]);
    }
    let first = find("")?;
    if !is_it(first) {
        return Ok(vec![Resource::unserved("*", likely)]);
    }
    let namesakes = first.at("namesakes").items().iter().filter(|other| is_it(**other));
    let others = namesakes.map(|other| in_group(other.at("group").text()));
    [Ok(Resource::of(first))].into_iter().chain(others).collect()
}
