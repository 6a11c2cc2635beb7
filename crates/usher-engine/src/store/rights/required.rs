//! The rights with which a user could do what a namespaced policy can do.

use std::sync::Arc;

use serde::Serialize;
use usher_core::access::{Access, MAX_ACCESSES, ObjectAccess, TOO_MANY_ACCESSES, Usage};
use usher_core::budget::Halt;
use usher_core::kinds::{Scope, plural};
use usher_core::lookup::Lookup;
use usher_core::policy::Policy;
use usher_core::program::Name;
use usher_core::request::Operation;

use super::resources::{Resource, Unresolved, resolve};
use crate::store::Registry;
use usher_core::permission::Permission;

const RBAC: &str = "rbac.authorization.k8s.io";
/// The operations that a mutation can change, and the verb of each.
const MUTATED: [(Operation, &str); 3] =
    [(Operation::Create, "create"), (Operation::Connect, "create"), (Operation::Update, "update")];
/// A GET of these shows no more than the object does, is not served, or is never made by usher.
const NOTHING_TO_READ: [&str; 11] = [
    "attach",
    "binding",
    "ephemeralcontainers",
    "eviction",
    "exec",
    "portforward",
    "proxy",
    "resize",
    "scale",
    "status",
    "token",
];

/// One thing that a policy can do, and the first field that asks for it.
#[derive(Clone, Serialize)]
pub struct Requirement {
    /// The field of the policy that asks for it.
    pub path: String,
    /// What the policy can do there.
    #[serde(flatten)]
    pub capability: Capability,
    /// Whether only a variable can lead there.
    #[serde(rename = "byVariable")]
    pub is_widened: bool,
}

/// What a [`Requirement`] is for.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Capability {
    Permission(Permission),
    /// Calling the URLs that start like this. Empty is any.
    Service(String),
    /// All that usher may do. The text completes "the policy ...".
    Anything(&'static str),
}

impl Requirement {
    /// Each field with what it can do, such as `get, list secrets in the namespace shop`. The verbs
    /// for the same objects go together.
    pub fn describe_all(all: &[Self]) -> impl Iterator<Item = (&Self, String)> {
        let objects = |it: &Self| match &it.capability {
            Capability::Permission(permission) => Some((permission.objects(), it.is_widened)),
            _ => None,
        };
        let is_alike = move |a: &Self, b: &Self| {
            a.path == b.path && objects(a).is_some() && objects(a) == objects(b)
        };
        all.chunk_by(is_alike).filter_map(|run| Some((run.first()?, describe(run)?)))
    }
}

fn describe(run: &[Requirement]) -> Option<String> {
    let verbs = run.iter().filter_map(|it| match &it.capability {
        Capability::Permission(permission) => Some(permission.verb),
        _ => None,
    });
    Some(match &run.first()?.capability {
        Capability::Permission(permission) => {
            format!("{} {}", Vec::from_iter(verbs).join(", "), permission.objects())
        }
        Capability::Service(url) if url.is_empty() => "call any service".to_owned(),
        Capability::Service(url) => format!("call {url}"),
        Capability::Anything(cause) => format!("use any right of usher's, since it {cause}"),
    })
}

/// Each once, and none for a cluster-wide policy. `others` are the policies that it may refer to.
/// The inner error is why discovery has failed.
pub fn requirements(
    dialects: &Registry,
    policy: &Policy,
    others: &[Arc<Policy>],
    lookup: &dyn Lookup,
) -> Result<Result<Vec<Requirement>, String>, Halt> {
    if policy.id.namespace.is_empty() {
        return Ok(Ok(Vec::new()));
    }
    let reach = dialects.reach(policy, others);
    let confined_to = reach.is_confined.then_some(&*policy.id.namespace);
    let mut seen = foldhash::HashSet::default();
    let mut known = foldhash::HashSet::default();
    let mut requirements = Vec::new();
    for it in reach.accesses.iter().filter(|it| !is_harmless(&it.access)) {
        if !seen.insert(&it.access) {
            continue;
        }
        let capabilities = match &it.access {
            _ if seen.len() > MAX_ACCESSES => vec![Capability::Anything(TOO_MANY_ACCESSES)],
            Access::Objects(objects) => match of_objects(dialects, objects, confined_to, lookup) {
                Ok(capabilities) => capabilities,
                Err(Unresolved::Halt(halt)) => return Err(halt),
                Err(Unresolved::Discovery(cause)) => return Ok(Err(cause)),
            },
            Access::Service { url } => vec![Capability::Service(url.clone())],
            // Anyone may read a registry, and a dialect has said whose Secret it is.
            Access::Registry | Access::OwnSecret { .. } => Vec::new(),
            Access::GlobalEntry(_) => vec![Capability::Anything("reads a GlobalContextEntry")],
            Access::Anything(cause) => vec![Capability::Anything(cause)],
        };
        let is_widened = it.access.objects().is_some_and(|objects| objects.is_widened);
        for capability in capabilities.into_iter().filter(|it| known.insert(it.clone())) {
            requirements.push(Requirement { path: it.field.clone(), capability, is_widened });
        }
    }
    Ok(Ok(requirements))
}

/// Those of [`requirements`] that are calls to services. They take no discovery.
pub fn service_calls(
    dialects: &Registry,
    policy: &Policy,
    others: &[Arc<Policy>],
) -> Vec<Requirement> {
    let calls = dialects.reach(policy, others).accesses.into_iter().filter_map(|it| {
        let Access::Service { url } = it.access else { return None };
        Some(Requirement {
            path: it.field,
            capability: Capability::Service(url),
            is_widened: false,
        })
    });
    calls.collect()
}

/// Judging objects takes no right, unless they may be Secrets.
fn is_harmless(access: &Access) -> bool {
    access.objects().is_some_and(|objects| {
        let may_be_secrets = objects.group.admits("")
            && objects.subresource.admits("")
            && matches!(objects.object_type.name(), None | Some("Secret" | "secrets"));
        objects.usage == Usage::Match && !may_be_secrets
    })
}

fn of_objects(
    dialects: &Registry,
    objects: &ObjectAccess,
    confined_to: Option<&str>,
    lookup: &dyn Lookup,
) -> Result<Vec<Capability>, Unresolved> {
    let namespace = confined_to.unwrap_or(&objects.namespace);
    if objects.usage == Usage::Match {
        return Ok(vec![Capability::Permission(Permission::new("get", "", "secrets", namespace))]);
    }
    let mut capabilities = Vec::new();
    for resource in resolve(objects, lookup)? {
        let is_own_namespace = objects.usage == Usage::Get && resource.covers("", "namespaces");
        let namespace = match confined_to {
            _ if !resource.is_cluster_scoped && objects.usage != Usage::Review => namespace,
            Some(own) if is_own_namespace => own,
            // The call is never made.
            Some(_) if objects.usage != Usage::Review => continue,
            _ => "",
        };
        let permissions = permissions(objects, &resource, namespace);
        let writes = permissions.iter().any(|it| !matches!(it.verb, "get" | "list" | "delete"));
        capabilities.extend(permissions.into_iter().map(Capability::Permission));
        if writes {
            let granting = for_granting(objects, &resource, namespace);
            capabilities.extend(granting.into_iter().map(Capability::Permission));
        }
        // Such a policy would be checked against usher's rights, or those of another user.
        if writes && holds_policies(dialects, &resource) {
            capabilities.push(Capability::Anything("can write policies"));
        }
    }
    Ok(capabilities)
}

/// Those on the main resource, whichever subresource is used.
fn main_verbs(objects: &ObjectAccess) -> &'static [&'static str] {
    let is_named = !objects.name.is_empty();
    match objects.usage {
        // With an empty name, the path is that of the list.
        Usage::Get if objects.is_widened && !is_named => &["list"],
        Usage::Get | Usage::Post | Usage::Review | Usage::Mutate(_) => &[],
        Usage::Watch | Usage::Clone | Usage::Update if is_named => &["get"],
        Usage::Watch | Usage::Clone | Usage::Update | Usage::List => &["list"],
        Usage::Delete => &["list", "delete"],
        Usage::Generate { synchronized: true, .. } => &["create", "update", "delete"],
        Usage::Generate { rewritten: true, .. } => &["create", "update"],
        Usage::Generate { .. } => &["create"],
        Usage::Trigger { for_existing: true } => &["get", "list"],
        Usage::Trigger { for_existing: false } | Usage::Match => &["get"],
    }
}

/// Those on each subresource that is used, or else on the main resource.
fn subresource_verbs(usage: Usage) -> Vec<&'static str> {
    match usage {
        Usage::Get => vec!["get"],
        Usage::Post | Usage::Review => vec!["create"],
        Usage::Update => vec!["update"],
        Usage::Mutate(operations) => {
            let changed = MUTATED.into_iter().filter(|(it, _)| operations.contains(*it));
            changed.map(|(_, verb)| verb).collect()
        }
        Usage::List
        | Usage::Watch
        | Usage::Generate { .. }
        | Usage::Clone
        | Usage::Delete
        | Usage::Trigger { .. }
        | Usage::Match => Vec::new(),
    }
}

fn permissions(objects: &ObjectAccess, resource: &Resource, namespace: &str) -> Vec<Permission> {
    let permission = |verb, subresource: &str| {
        // RBAC has no name for these requests.
        let is_nameless = verb == "list" || verb == "create" && subresource.is_empty();
        Permission {
            subresource: subresource.to_owned(),
            name: if is_nameless { String::new() } else { objects.name.clone() },
            ..Permission::new(verb, &resource.group, &resource.name, namespace)
        }
    };
    let mut permissions: Vec<_> =
        main_verbs(objects).iter().map(|verb| permission(*verb, "")).collect();
    for subresource in subresources(objects, resource) {
        permissions.extend(
            subresource_verbs(objects.usage).into_iter().map(|verb| permission(verb, subresource)),
        );
    }
    permissions
}

/// The empty one is the main resource.
fn subresources<'r>(objects: &'r ObjectAccess, resource: &'r Resource) -> Vec<&'r str> {
    if let Name::Is(subresource) = &objects.subresource {
        return vec![subresource];
    }
    // In RBAC, the resource `*` has all subresources.
    if resource.name == "*" {
        return vec![""];
    }
    let mut all = Vec::from_iter(objects.subresource.admits("").then_some(""));
    match &resource.subresources {
        Some(served) => all.extend(served.iter().map(String::as_str)),
        None => all.push("*"),
    }
    all.retain(|name| objects.usage != Usage::Get || !NOTHING_TO_READ.contains(name));
    all
}

/// The API server holds the content of a role or a binding against the rights of whoever sends it,
/// who is not the policy's author.
fn for_granting(objects: &ObjectAccess, resource: &Resource, namespace: &str) -> Vec<Permission> {
    let named = |verb, roles, name: &str| Permission {
        name: name.to_owned(),
        ..Permission::new(verb, RBAC, roles, namespace)
    };
    let mut permissions = Vec::new();
    for roles in ["roles", "clusterroles"] {
        let is_written = resource.covers(RBAC, roles) && (roles == "roles" || namespace.is_empty());
        permissions.extend(is_written.then(|| named("escalate", roles, &objects.name)));
    }
    if resource.covers(RBAC, "rolebindings") || resource.covers(RBAC, "clusterrolebindings") {
        let bound: &[&str] = match &*objects.role.kind {
            "Role" => &["roles"],
            "ClusterRole" => &["clusterroles"],
            _ => &["roles", "clusterroles"],
        };
        permissions.extend(bound.iter().map(|roles| named("bind", roles, &objects.role.name)));
    }
    permissions
}

fn holds_policies(dialects: &Registry, resource: &Resource) -> bool {
    let mut namespaced = dialects.kinds().filter(|it| it.scope == Scope::Namespaced);
    namespaced.any(|it| !it.versions.is_empty() && resource.covers(it.group, &plural(&it.kind)))
}
