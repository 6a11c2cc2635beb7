//! The kinds and operations that the changed policies are for.

use usher_core::kinds::{Scope, plural, split_api_version};
use usher_core::program::{Name, Target};
use usher_core::request::Operation;

use super::side::Side;
use usher_core::built_in_types as types;

/// These stand for a wildcard. A witness is moved to the first kind where it can be, so Pod comes first.
const USUAL: [&str; 5] = ["Pod", "Deployment", "ConfigMap", "Service", "Namespace"];

/// The kinds of the bodies of a CONNECT to a Pod, and their subresources.
const CONNECTIONS: [(&str, &str); 2] = [("PodExecOptions", "exec"), ("PodAttachOptions", "attach")];

/// The subresource of Pods whose requests have this kind.
pub fn connection(kind: &str) -> Option<&'static str> {
    CONNECTIONS.iter().find(|(own, _)| *own == kind).map(|(_, subresource)| *subresource)
}

/// One kind of object that the search makes.
pub struct TriedKind {
    pub api_version: String,
    pub kind: String,
    pub is_namespaced: bool,
    /// That of its objects, unless the search gives them another.
    pub namespace: String,
    pub operations: Vec<Operation>,
    /// Whether a policy reads the user, who in a cluster always has a name.
    pub needs_user: bool,
}

fn is_for(target: &Target, api_version: &str, kind: &str) -> bool {
    target.group.admits(split_api_version(api_version).0)
        && target.kind.admits(kind)
        && target.resource.admits(&plural(kind))
}

/// The `apiVersion` and kind of a target that is not built in. The `others` may spell what it leaves open.
fn custom(target: &Target, others: &[&Target]) -> Option<(String, String)> {
    let resource =
        |it: &Target| it.resource.only().map(str::to_owned).or(it.kind.only().map(plural));
    let own = resource(target)?;
    let alike = Vec::from_iter(
        [&target].into_iter().chain(others).filter(|it| resource(it).as_ref() == Some(&own)),
    );
    let spelt = |part: fn(&Target) -> &Name| alike.iter().find_map(|it| part(it).only());
    let guessed = || {
        let stems = [
            own.strip_suffix("ies").map(|it| format!("{it}y")),
            own.strip_suffix('s').map(str::to_owned),
            own.strip_suffix("es").map(str::to_owned),
        ];
        let stem = stems.into_iter().flatten().find(|it| plural(it) == own)?;
        let (first, rest) = stem.split_at_checked(1)?;
        Some(first.to_uppercase() + rest)
    };
    let group = spelt(|it| &it.group).unwrap_or("example.com");
    let api_version = format!("{group}/{}", spelt(|it| &it.version).unwrap_or("v1"));
    // No API server has such a kind in a group of its own.
    group
        .contains('.')
        .then_some((api_version, spelt(|it| &it.kind).map(str::to_owned).or_else(guessed)?))
}

pub fn kinds_to_try(sides: &[Side<'_>; 2]) -> Vec<TriedKind> {
    let programs = sides.iter().flat_map(Side::changed_programs);
    let targets = programs.flat_map(|program| {
        program.targets.iter().map(move |it| (it, program.namespace.as_deref()))
    });
    let targets = Vec::from_iter(targets.filter(|(it, _)| {
        it.subresource.admits("") || it.subresource.only() == Some("ephemeralcontainers")
    }));
    let all = Vec::from_iter(targets.iter().map(|(it, _)| *it));
    let needs_user =
        sides.iter().flat_map(|it| &it.documents).any(|it| it.to_string().contains("userInfo"));
    let mut tried = Vec::<TriedKind>::new();
    for (target, namespace) in targets {
        let is_wildcard = target.kind.only().or(target.resource.only()).is_none();
        let built_in =
            types::kinds().filter(|(api_version, kind)| is_for(target, api_version, kind));
        let mut found = Vec::from_iter(
            built_in.map(|(api_version, kind)| (api_version.to_owned(), kind.to_owned())),
        );
        if is_wildcard && found.iter().any(|(_, kind)| USUAL.contains(&&**kind)) {
            found.retain(|(_, kind)| USUAL.contains(&&**kind));
        }
        found.extend(custom(target, &all).filter(|_| found.is_empty()));
        for (api_version, kind) in found {
            if tried.iter().all(|it| (&it.api_version, &it.kind) != (&api_version, &kind)) {
                let group = split_api_version(&api_version).0;
                let is_namespaced = sides.iter().all(|it| {
                    it.simulation.snapshot.local_objects.kinds().resource(group, &kind).1
                        == Scope::Namespaced
                });
                let operations =
                    [Operation::Create, Operation::Update, Operation::Delete].into_iter();
                let operations = operations
                    .filter(|it| all.iter().any(|target| target.operations.contains(*it)))
                    .collect();
                let namespace = namespace.unwrap_or("default").to_owned();
                tried.push(TriedKind {
                    api_version,
                    kind,
                    is_namespaced,
                    namespace,
                    operations,
                    needs_user,
                });
            }
        }
    }
    for (kind, subresource) in CONNECTIONS {
        let mut targets =
            sides.iter().flat_map(Side::changed_programs).flat_map(|it| it.targets.iter());
        if targets.any(|it| {
            it.subresource.only() == Some(subresource) && it.operations.contains(Operation::Connect)
        }) {
            let [api_version, kind, namespace] = ["v1", kind, "default"].map(str::to_owned);
            tried.push(TriedKind {
                api_version,
                kind,
                is_namespaced: true,
                namespace,
                operations: vec![Operation::Connect],
                needs_user,
            });
        }
    }
    tried.sort_by_cached_key(|it| {
        (
            USUAL.iter().take_while(|usual| **usual != it.kind).count(),
            it.kind.clone(),
            it.api_version.clone(),
        )
    });
    tried
}
