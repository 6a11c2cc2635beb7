//! The resources that a cluster serves, as its aggregated discovery lists them.

use std::collections::{BTreeMap, BTreeSet};

use super::json::{Arena, Json};
use super::kinds::Scope;
use super::program::{Name, Target};

/// The media type that makes `/api` and `/apis` list every resource.
pub const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// One resource in one version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Served {
    /// Empty for the core group.
    pub group: String,
    /// Such as `v1`.
    pub version: String,
    /// Its name in URLs and RBAC rules, such as `deployments`.
    pub plural: String,
    /// Such as `deployment`.
    pub singular: String,
    /// The kind of its objects, such as `Deployment`.
    pub kind: String,
    /// Whether its objects live in namespaces.
    pub scope: Scope,
    /// Whether it has the verbs `list` and `watch`.
    pub is_watchable: bool,
    /// The name of each, and the kind of its body.
    pub subresources: Vec<(String, String)>,
}

/// Every resource that a cluster served when it was asked.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Discovery {
    /// In the server's order: the core group first, and in each group the preferred version.
    pub resources: Vec<Served>,
    /// The groups whose server does not answer, so that their resources may be missing.
    pub stale_groups: Vec<String>,
}

/// `plural.group`, as kubectl takes it.
impl std::fmt::Display for Served {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        write!(f, "{}{dot}{}", self.plural, self.group)
    }
}

impl Served {
    fn json<'d>(&'d self, arena: &'d Arena) -> Json<'d> {
        let mut members = vec![
            ("group", Json::String(&self.group)),
            ("version", Json::String(&self.version)),
            ("resource", Json::String(&self.plural)),
            ("kind", Json::String(&self.kind)),
            ("namespaced", Json::Bool(self.scope == Scope::Namespaced)),
        ];
        let names = Vec::from_iter(self.subresources.iter().map(|(name, _)| Json::String(name)));
        members.extend((!names.is_empty()).then(|| ("subresources", Json::array(arena, &names))));
        Json::object(arena, &members)
    }

    /// Whether `target` names it by group, kind and resource.
    pub fn is_among(&self, target: &Target) -> bool {
        target.group.admits(&self.group)
            && target.kind.admits(&self.kind)
            && target.resource.admits(&self.plural)
    }
}

/// The resource that a name stands for.
#[derive(Clone, Copy)]
pub struct Resolved<'d> {
    /// Its entry in the discovery.
    pub served: &'d Served,
    discovery: &'d Discovery,
}

impl<'d> Resolved<'d> {
    /// The answer to [`super::lookup::LookupQuery::Served`].
    pub fn json(self, arena: &'d Arena) -> Json<'d> {
        let served = self.served;
        let namesakes = self.discovery.resources.iter().filter(|other| {
            (other.kind == served.kind || other.plural == served.plural)
                && other.group != served.group
        });
        let namesakes = namesakes.map(|other| {
            let names =
                [("group", &other.group), ("resource", &other.plural), ("kind", &other.kind)];
            Json::object(arena, &names.map(|(key, name)| (key, Json::String(name))))
        });
        match Vec::from_iter(namesakes) {
            none if none.is_empty() => served.json(arena),
            namesakes => {
                served.json(arena).with(arena, "namesakes", Json::array(arena, &namesakes))
            }
        }
    }
}

impl Discovery {
    /// The answer to [`super::lookup::LookupQuery::Resources`].
    pub fn json<'d>(&'d self, arena: &'d Arena, is_of_cluster: bool) -> Json<'d> {
        let resources = Vec::from_iter(self.resources.iter().map(|served| served.json(arena)));
        let is_complete = is_of_cluster && self.stale_groups.is_empty();
        Json::object(
            arena,
            &[("complete", Json::Bool(is_complete)), ("resources", Json::array(arena, &resources))],
        )
    }

    /// The first resource with this plural or singular name, in any case, whose group starts with
    /// `group`. That is how client-go reads a resource that a user has named.
    pub fn resolve(&self, group: &str, resource: &str) -> Option<Resolved<'_>> {
        let served = self.resources.iter().find(|served| {
            let singular = if served.singular.is_empty() { &served.kind } else { &served.singular };
            served.group.starts_with(group)
                && [&served.plural, singular].iter().any(|name| name.eq_ignore_ascii_case(resource))
        })?;
        Some(Resolved { served, discovery: self })
    }

    /// Each resource that a target is for, once: in the first version that one names, else in the
    /// preferred one.
    pub fn matched<'t>(&self, targets: impl Iterator<Item = &'t Target>) -> Vec<&Served> {
        let targets: foldhash::HashSet<_> =
            targets.filter(|it| it.subresource.admits("")).collect();
        let mut chosen = BTreeMap::new();
        for served in &self.resources {
            let versions = targets.iter().filter(|it| served.is_among(it)).map(|it| &it.version);
            if let Some(is_named) = versions.map(|it| *it == Name::new(&served.version)).max() {
                let known =
                    chosen.entry((&served.group, &served.plural)).or_insert((is_named, served));
                if is_named && !known.0 {
                    *known = (true, served);
                }
            }
        }
        chosen.into_values().map(|(_, served)| served).collect()
    }

    /// The stale groups in which a target may have objects.
    pub fn stale_among<'t>(&self, targets: impl Iterator<Item = &'t Target>) -> BTreeSet<&str> {
        let groups = foldhash::HashSet::from_iter(targets.map(|target| &target.group));
        let stale = self.stale_groups.iter().map(String::as_str);
        stale.filter(|stale| groups.iter().any(|group| group.admits(stale))).collect()
    }

    /// Adds the answer of `/api` or `/apis`.
    pub fn add(&mut self, list: Json<'_>) -> Result<(), &'static str> {
        if list.at("kind").text() != "APIGroupDiscoveryList" {
            return Err("the API server has no aggregated discovery, which needs Kubernetes 1.30");
        }
        let text = |json: Json<'_>, path: &[&str]| json.at_path(path).text().to_owned();
        for item in list.at("items").items() {
            let group = text(*item, &["metadata", "name"]);
            for version in item.at("versions").items() {
                if version.at("freshness").text() == "Stale" {
                    self.stale_groups.push(group.clone());
                }
                for &resource in version.at("resources").items() {
                    let subresources = resource.at("subresources").items().iter().map(|sub| {
                        (text(*sub, &["subresource"]), text(*sub, &["responseKind", "kind"]))
                    });
                    self.resources.push(Served {
                        group: group.clone(),
                        version: text(*version, &["version"]),
                        plural: text(resource, &["resource"]),
                        singular: text(resource, &["singularResource"]),
                        kind: text(resource, &["responseKind", "kind"]),
                        scope: match resource.at("scope").text() {
                            "Cluster" => Scope::Cluster,
                            _ => Scope::Namespaced,
                        },
                        is_watchable: ["list", "watch"]
                            .map(Json::String)
                            .iter()
                            .all(|verb| resource.at("verbs").items().contains(verb)),
                        subresources: subresources.collect(),
                    });
                }
            }
        }
        Ok(())
    }
}
