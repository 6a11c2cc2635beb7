//! The roles that RoleBindings and ClusterRoleBindings give a user.

use std::collections::BTreeSet;

use usher_core::json::{Arena, Json};

use super::{LocalObjects, key};

/// `{roles, clusterRoles}`, if any binding names the user. A RoleBinding to a ClusterRole counts
/// only for a request in its own namespace.
pub fn of_user<'a>(
    local_objects: &LocalObjects,
    arena: &'a Arena,
    username: &str,
    groups: &[&str],
    request_namespace: &str,
) -> Option<Json<'a>> {
    let account = username.strip_prefix("system:serviceaccount:").and_then(|id| id.split_once(':'));
    let mut roles = BTreeSet::new();
    let mut cluster_roles = BTreeSet::new();
    let mut named = false;
    for binding in
        local_objects.of_kind("RoleBinding").chain(local_objects.of_kind("ClusterRoleBinding"))
    {
        let (kind, namespace, _) = key(binding);
        let is_user = |subject: &Json<'_>| {
            let name = subject.at("name").text();
            let own = Some(subject.at("namespace").text()).filter(|own| !own.is_empty());
            match subject.at("kind").text() {
                "User" => name == username,
                "Group" => groups.contains(&name),
                "ServiceAccount" => account == Some((own.unwrap_or(namespace), name)),
                _ => false,
            }
        };
        if !binding.at("subjects").items().iter().any(is_user) {
            continue;
        }
        named = true;
        let role = binding.at("roleRef");
        let name = role.at("name").text();
        match (kind, role.at("kind").text()) {
            ("RoleBinding", "Role") => roles.insert(format!("{namespace}:{name}")),
            ("RoleBinding", _) if namespace != request_namespace => false,
            (_, "ClusterRole") => cluster_roles.insert(name.to_owned()),
            _ => false,
        };
    }
    let list = |names: BTreeSet<String>| {
        let names = names.iter().map(|name| Json::String(arena.alloc_str(name)));
        Json::array(arena, &names.collect::<Vec<_>>())
    };
    named.then(|| {
        Json::object(arena, &[("roles", list(roles)), ("clusterRoles", list(cluster_roles))])
    })
}
