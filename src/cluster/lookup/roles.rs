//! RoleBindings or ClusterRoleBindings by subject, so that a user's roles cost a few lookups in a
//! table however many bindings there are.

use std::collections::BTreeSet;

use foldhash::HashMap;
use usher_core::json::{Arena, Json};

/// An index of the roles that each user and each group is bound to.
#[derive(Default)]
pub struct Bindings {
    /// A ServiceAccount is here under its username.
    users: HashMap<Box<str>, Vec<Grant>>,
    groups: HashMap<Box<str>, Vec<Grant>>,
}

#[derive(Clone)]
enum Grant {
    /// `namespace:name`.
    Role(Box<str>),
    /// It counts only for requests in `namespace`, unless that is empty.
    ClusterRole { name: Box<str>, namespace: Box<str> },
}

/// The Roles and ClusterRoles of one user, sorted and without repeats.
#[derive(Default)]
pub struct Roles<'a> {
    roles: BTreeSet<&'a str>,
    cluster_roles: BTreeSet<&'a str>,
}

impl Bindings {
    /// All that [`Self::new`] reads of a binding.
    pub fn essentials<'a>(arena: &'a Arena, binding: Json<'a>) -> Json<'a> {
        let path = ["metadata", "namespace"];
        let members = ["subjects", "roleRef"].map(|key| (key, binding.at(key)));
        Json::object(arena, &members).with_path(arena, &path, binding.at_path(&path))
    }

    pub fn new<'a>(bindings: impl Iterator<Item = Json<'a>>) -> Self {
        let mut index = Self::default();
        for binding in bindings {
            let namespace = binding.at_path(&["metadata", "namespace"]).text();
            let [kind, name] = ["kind", "name"].map(|key| binding.at("roleRef").at(key).text());
            let grant = match kind {
                "Role" if !namespace.is_empty() => {
                    Grant::Role(format!("{namespace}:{name}").into())
                }
                "ClusterRole" => {
                    Grant::ClusterRole { name: name.into(), namespace: namespace.into() }
                }
                _ => continue,
            };
            for subject in binding.at("subjects").items() {
                let [kind, name, own] =
                    ["kind", "name", "namespace"].map(|key| subject.at(key).text());
                let home = if own.is_empty() { namespace } else { own };
                let entry = match kind {
                    "User" => index.users.entry(name.into()),
                    "Group" => index.groups.entry(name.into()),
                    "ServiceAccount" if !home.is_empty() => {
                        index.users.entry(format!("system:serviceaccount:{home}:{name}").into())
                    }
                    _ => continue,
                };
                entry.or_default().push(grant.clone());
            }
        }
        index
    }

    /// Adds what a user has for a request in `namespace`.
    pub fn collect<'a>(
        &'a self,
        username: &str,
        groups: &[&str],
        namespace: &str,
        found: &mut Roles<'a>,
    ) {
        let of_groups = groups.iter().filter_map(|group| self.groups.get(*group));
        for grant in of_groups.chain(self.users.get(username)).flatten() {
            match grant {
                Grant::Role(name) => found.roles.insert(name),
                Grant::ClusterRole { name, namespace: only } => {
                    (only.is_empty() || **only == *namespace) && found.cluster_roles.insert(name)
                }
            };
        }
    }
}

impl<'a> Roles<'a> {
    /// From the form that [`Self::into_json`] gives.
    pub fn from_json(json: Json<'a>) -> Self {
        let names = |key| json.at(key).items().iter().map(|name| name.text()).collect();
        Self { roles: names("roles"), cluster_roles: names("clusterRoles") }
    }

    pub fn into_json(self, arena: &'a Arena) -> Json<'a> {
        let list = |names: BTreeSet<&'a str>| {
            Json::Array(arena.alloc_slice_fill_iter(names.into_iter().map(Json::String)))
        };
        let members = [("roles", list(self.roles)), ("clusterRoles", list(self.cluster_roles))];
        Json::object(arena, &members)
    }
}

#[cfg(test)]
mod tests {
    use usher_core::testing::yaml;

    use super::*;

    #[test]
    fn a_cluster_role_from_a_role_binding_counts_in_its_namespace_only() {
        let arena = Arena::new();
        let text = "
- {metadata: {namespace: a}, roleRef: {kind: Role, name: r}, subjects: [{kind: ServiceAccount, name: ci}]}
- {metadata: {namespace: a}, roleRef: {kind: ClusterRole, name: edit}, subjects: [{kind: Group, name: g}]}
- {roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: User, name: g}, {kind: Group, name: g}]}";
        let all = yaml(&arena, text).items().iter();
        let bindings = Bindings::new(all.map(|binding| Bindings::essentials(&arena, *binding)));
        for (username, groups, namespace, expected) in [
            ("system:serviceaccount:a:ci", &[][..], "b", "{roles: ['a:r'], clusterRoles: []}"),
            ("system:serviceaccount:b:ci", &[], "b", "{roles: [], clusterRoles: []}"),
            ("u", &["g"], "a", "{roles: [], clusterRoles: [edit, view]}"),
            ("u", &["g"], "", "{roles: [], clusterRoles: [view]}"),
            ("g", &[], "a", "{roles: [], clusterRoles: [view]}"),
        ] {
            let mut found = Roles::default();
            bindings.collect(username, groups, namespace, &mut found);
            assert_eq!(found.into_json(&arena), yaml(&arena, expected), "{username}");
        }
    }
}
