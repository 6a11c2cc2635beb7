//! The resources that the kinds of a rule stand for, and the resource rules that match them.

use serde_json::{Value as Json, json};
use usher_core::built_in_types;
use usher_core::json::Json as Document;
use usher_core::kinds::{Kinds, Scope, plural, split_api_version};
use usher_core::request::{Operation, Operations};
use usher_expr::wildcard::{has_wildcard, matches};

use super::Note;
use super::types::Type;
use crate::kinds::KindSelector;
use crate::selection::CONNECTED;

/// The subresources whose requests hold the object itself.
const OF_OBJECT: [&str; 4] = ["", "ephemeralcontainers", "resize", "status"];

/// One resource or subresource that a rule is for.
#[derive(Clone, PartialEq)]
pub struct Resource {
    /// This and the next three may be `*`.
    pub group: String,
    pub version: String,
    pub kind: String,
    pub name: String,
    pub subresource: String,
    pub is_namespaced: bool,
    /// The name of a built-in type.
    built_in: Option<&'static str>,
    /// The keys of the Pod template, if the rule is for Pods and this is one of their controllers.
    pub template: &'static [&'static str],
}

impl Resource {
    pub fn operations(&self) -> Operations {
        let is_connected = CONNECTED.contains(&&*self.subresource);
        Operations::ALL.filter(|it| match it {
            _ if has_wildcard(&self.subresource) => true,
            Operation::Connect => is_connected,
            Operation::Delete => self.subresource.is_empty(),
            _ => !is_connected,
        })
    }

    /// That of the body of its requests.
    pub fn object_type(&self) -> Type {
        let built_in = self.built_in.filter(|_| OF_OBJECT.contains(&&*self.subresource));
        built_in.map_or(Type::Unknown, |it| Type::of_shape(it, ""))
    }

    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version).trim_start_matches('/').to_owned()
    }

    fn with_subresource(&self) -> String {
        format!("{}/{}", self.name, self.subresource).trim_end_matches('/').to_owned()
    }
}

/// The type of the objects of a resource, by its name in a URL.
pub fn type_of_resource(api_version: &str, resource: &str) -> Type {
    let mut kinds = built_in_types::kinds()
        .filter(|(own, kind)| *own == api_version && plural(kind) == resource);
    let built_in = kinds.find_map(|(api_version, kind)| built_in_types::of_kind(api_version, kind));
    built_in.map_or(Type::Unknown, |it| Type::of_shape(it, ""))
}

pub fn resolve(
    selector: &KindSelector,
    definitions: &[Document<'_>],
    notes: &mut Vec<Note>,
) -> Vec<Resource> {
    let KindSelector { group, version, kind, subresource } = selector;
    let or_any = |text: &str| if has_wildcard(text) { "*".to_owned() } else { text.to_owned() };
    let written = Resource {
        group: or_any(group),
        version: or_any(version),
        kind: kind.to_string(),
        name: if has_wildcard(kind) { "*".to_owned() } else { plural(kind) },
        subresource: or_any(subresource),
        is_namespaced: !has_wildcard(kind),
        built_in: None,
        template: &[],
    };
    let mut built_in = Vec::from_iter(
        built_in_types::kinds()
            .filter(|(own, name)| *name == &**kind && matches(group, split_api_version(own).0)),
    );
    built_in.sort_unstable();
    let mut found = Vec::new();
    for versions in built_in.chunk_by(|a, b| split_api_version(a.0).0 == split_api_version(b.0).0) {
        let named = versions.iter().rfind(|(own, _)| matches(version, split_api_version(own).1));
        let Some((api_version, _)) = named.or(versions.last()) else { continue };
        let (group, only) = split_api_version(api_version);
        found.push(Resource {
            group: group.to_owned(),
            version: if has_wildcard(version)
                && has_wildcard(&selector.group)
                && versions.len() == 1
            {
                only.to_owned()
            } else {
                written.version.clone()
            },
            is_namespaced: Kinds::default().resource(group, kind).1 == Scope::Namespaced,
            built_in: built_in_types::of_kind(api_version, kind),
            ..written.clone()
        });
    }
    let is_it = |spec: &Document<'_>| {
        spec.at_path(&["names", "kind"]).text() == &**kind
            && matches(group, spec.at("group").text())
    };
    found.extend(definitions.iter().map(|it| it.at("spec")).filter(is_it).map(|spec| Resource {
        group: spec.at("group").text().to_owned(),
        name: spec.at_path(&["names", "plural"]).text().to_owned(),
        is_namespaced: spec.at("scope").text() != "Cluster",
        ..written.clone()
    }));
    notes.extend((has_wildcard(group) && !found.is_empty()).then_some(Note::Groups));
    if found.is_empty() {
        notes.extend(
            (!has_wildcard(kind)).then(|| Note::Custom(kind.to_string(), written.name.clone())),
        );
        found.push(written);
    }
    found.dedup();
    found
}

/// Whatever selects Pods in a rule also selects their ephemeral containers.
pub fn with_ephemeral_containers(resource: Resource) -> Vec<Resource> {
    let is_for_pods = matches(&resource.kind, "Pod")
        && matches(&resource.group, "")
        && resource.subresource.is_empty();
    let ephemeral = Resource {
        name: "pods".to_owned(),
        subresource: "ephemeralcontainers".to_owned(),
        ..resource.clone()
    };
    [resource].into_iter().chain(is_for_pods.then_some(ephemeral)).collect()
}

/// One rule for each group, version and set of operations.
pub fn resource_rules(resources: &[(Resource, Operations)]) -> Vec<Json> {
    let mut rules = Vec::<((&str, &str, Vec<&str>), Vec<String>)>::new();
    for (resource, wanted) in resources {
        // Naming an operation that a subresource never has does no harm, and saves a rule.
        let own = if OF_OBJECT.contains(&&*resource.subresource) {
            Operations::ALL.filter(|it| it != Operation::Connect)
        } else {
            resource.operations()
        };
        let operations = Vec::from_iter(
            Operation::ALL
                .into_iter()
                .filter(|it| wanted.contains(*it) && own.contains(*it))
                .map(Operation::as_str),
        );
        let is_sent = if resource.subresource == "ephemeralcontainers" {
            operations.contains(&"UPDATE")
        } else {
            !operations.is_empty()
        };
        let key = (&*resource.group, &*resource.version, operations);
        let name = resource.with_subresource();
        match rules.iter_mut().find(|(own, _)| *own == key) {
            _ if !is_sent => {}
            Some((_, names)) => names.extend((!names.contains(&name)).then_some(name)),
            None => rules.push((key, vec![name])),
        }
    }
    let rule = |((group, version, operations), mut names): (_, Vec<String>)| {
        names.sort();
        if names.iter().any(|it| it == "*") {
            names.retain(|it| it == "*" || it.contains('/'));
        }
        json!({"apiGroups": [group], "apiVersions": [version], "operations": operations, "resources": names})
    };
    rules.into_iter().map(rule).collect()
}
