//! Answers each kind of lookup from the local documents, from a cache, or from a call.

use std::time::Duration;

use usher_core::budget::Halt;
use usher_core::discovery::Discovery;
use usher_core::json::{Arena, Json};
use usher_core::kinds::split_api_version;
use usher_core::lookup::{Found, Lookup, LookupQuery, Shared, not_asked};
use usher_core::synced::SyncedQuery;
use usher_core::table::{Selection, Table};
use usher_engine::local_objects::LocalObjects;

use super::Lookups;
use super::call::Outgoing;
use super::request::{Fetch, RequestLookups};
use super::roles::Roles;
use super::source::{RBAC, Resource, Source, View, key};
use crate::cluster::list_watch::without_managed_fields;

const DEFINITION_AGE: Duration = Duration::from_secs(60);

/// Answers the lookups of one round of evaluation, or suspends it until they are fetched.
pub struct Resolver<'l> {
    pub request_lookups: &'l RequestLookups,
    pub lookups: &'l Lookups,
    pub local_objects: &'l LocalObjects,
    pub arena: &'l Arena,
}

/// Why a lookup has no value in this round.
enum Miss {
    Halted(Halt),
    Failed(String),
}

impl Lookup for Resolver<'_> {
    fn get<'a>(&'a self, query: &LookupQuery<'_>) -> Result<Found<'a>, Halt> {
        match self.answer(query) {
            Ok(value) => Ok(Ok(value)),
            Err(Miss::Failed(cause)) => Ok(Err(self.arena.alloc_str(&cause))),
            Err(Miss::Halted(halt)) => Err(halt),
        }
    }
}

impl<'l> Resolver<'l> {
    fn answer(&self, query: &LookupQuery<'_>) -> Result<Json<'l>, Miss> {
        let arena = self.arena;
        let given = self.local_objects.answer(self.arena, query);
        // That the documents hold none of a list says nothing about the cluster.
        let settles = |found: &Json<'_>| !self.has_cluster() || !is_empty_list(*found);
        match (*query, given.filter(settles)) {
            (LookupQuery::Roles { username, groups, namespace }, _) => {
                self.roles(given.unwrap_or_default(), username, groups, namespace)
            }
            (_, Some(found)) => Ok(found),
            (LookupQuery::NamespaceLabels(name), _) => self.namespace_labels(name),
            (LookupQuery::Exemption { namespace, label }, _) if self.has_cluster() => {
                match self.namespace_labels(namespace) {
                    Err(Miss::Failed(_)) => Ok(Json::Bool(false)),
                    labels => Ok(Json::Bool(labels?.get(label).is_some())),
                }
            }
            (LookupQuery::Exemption { .. }, _) => Ok(Json::Bool(false)),
            (LookupQuery::ConfigMap { namespace, name, templated }, _) => {
                self.config_map(namespace, name, templated)
            }
            (LookupQuery::KindOf { group, version, resource }, _) => Ok(self
                .discovered(&checked(group, version, resource, "")?, |entry| {
                    entry.at("name").text() == resource
                })?
                .at("kind")),
            (LookupQuery::Provider(query), _) if !self.lookups.providers.has(query.provider) => {
                Err(Miss::Failed(not_asked(&query)))
            }
            (LookupQuery::Provider(query), _) => {
                let answer =
                    self.request_lookups.provided(self.lookups, &query, self.local_objects);
                Ok(answer.map_err(Miss::Halted)?.map_err(Miss::Failed)?.get())
            }
            // Without a cluster, the documents are all that there is.
            (
                LookupQuery::ResourceOf { .. }
                | LookupQuery::Object { .. }
                | LookupQuery::Served { .. }
                | LookupQuery::Resources { .. }
                | LookupQuery::Listed(..)
                | LookupQuery::Watched(_)
                | LookupQuery::Synced(_)
                | LookupQuery::WatchedRow { .. },
                _,
            ) if !self.has_cluster() => {
                let offline = &*arena.alloc(self.local_objects.offline(arena));
                offline
                    .get(query)
                    .map_err(Miss::Halted)?
                    .map_err(|cause| Miss::Failed(cause.to_owned()))
            }
            (LookupQuery::ResourceOf { group, version, kind }, _) => {
                let holds_kind = |entry: Json<'_>| {
                    entry.at("kind").text() == kind && !entry.at("name").text().contains('/')
                };
                self.discovered(&checked(group, version, "any", "")?, holds_kind)
            }
            (LookupQuery::Object { group, version, resource, namespace, name }, _) => {
                self.object(checked(group, version, resource, namespace)?, name)
            }
            (LookupQuery::Served { group, resource }, _) => self.served(group, resource),
            (LookupQuery::Resources { fresh }, _) => Ok(match self.cached(&Source::Served) {
                Some(View::Served(known)) if !fresh => known.json(self.arena, true),
                _ => self.discover()?.json(self.arena, true),
            }),
            (LookupQuery::Listed(table, selection), _) => {
                checked(table.group, table.version, table.resource, "")?;
                Ok(self.listed(table, selection, None)?.json(arena))
            }
            (LookupQuery::Watched(table), _) => Ok(self.watched(table)?.json(arena)),
            (LookupQuery::WatchedRow { table, namespace, name }, _) => {
                Ok(self.watched(table)?.object(&key(namespace, name)).unwrap_or_default())
            }
            (LookupQuery::Synced(query), _) => self.synced(&query),
            (LookupQuery::Call(call), _) => {
                Ok(self.fetched(Outgoing::new(&call), None)?.json(arena))
            }
            (LookupQuery::Shared { source: Shared::Call { call, refresh }, .. }, _) => {
                let call = Outgoing::new(&call);
                Ok(self.whole(Source::Call(call.clone(), refresh), || call)?.json(arena))
            }
            (
                LookupQuery::Shared {
                    source: Shared::Objects { group, version, resource, namespace },
                    ..
                },
                _,
            ) => {
                let resource = checked(group, version, resource, namespace)?;
                Ok(self.whole(Source::Objects(resource.clone()), || resource.list())?.json(arena))
            }
        }
    }

    fn namespace_labels(&self, name: &str) -> Result<Json<'l>, Miss> {
        if let Some(labels) = self.cached(&Source::Namespaces).and_then(|view| view.object(name)) {
            return Ok(labels);
        }
        let call = Resource::new("", "v1", "namespaces", "").get(segment(name)?);
        let namespace = self.fetched(call, Some(Source::Namespaces))?.json(self.arena);
        Ok(namespace.at_path(&["metadata", "labels"]))
    }

    fn config_map(&self, namespace: &str, name: &str, templated: bool) -> Result<Json<'l>, Miss> {
        let source = (!templated)
            .then(|| Source::ConfigMap { namespace: namespace.into(), name: name.into() });
        let view = source.as_ref().and_then(|source| self.cached(source));
        if let Some(map) = view.and_then(|view| view.object(&format!("{namespace}/{name}"))) {
            return Ok(map);
        }
        let call = Resource::new("", "v1", "configmaps", segment(namespace)?).get(segment(name)?);
        Ok(without_managed_fields(self.arena, self.fetched(call, source)?.json(self.arena)))
    }

    /// From a watch of all that the resource has in the namespace, so that absence is known too.
    fn object(&self, resource: Resource, name: &str) -> Result<Json<'l>, Miss> {
        // Definitions are large, and few of them are ever read.
        if resource.plural == "customresourcedefinitions" {
            let call = resource.get(segment(name)?);
            return Ok(self
                .whole(Source::Call(call.clone(), DEFINITION_AGE), || call)?
                .json(self.arena));
        }
        let view = self.whole(Source::Objects(resource.clone()), || resource.list())?;
        let found = match (view, &*resource.namespace) {
            (View::Value(list), _) => list
                .get()
                .items()
                .iter()
                .copied()
                .find(|one| one.at_path(&["metadata", "name"]).text() == name),
            (_, namespace) => view.object(&key(namespace, name)),
        };
        match found {
            // A request can arrive in a new namespace before the watch reports it.
            None if resource.plural == "namespaces" => {
                Ok(self.fetched(resource.get(segment(name)?), None)?.json(self.arena))
            }
            found => Ok(found.unwrap_or_default()),
        }
    }

    /// The first entry that is `wanted` among the resources in the version of a group.
    fn discovered(
        &self,
        resource: &Resource,
        wanted: impl Fn(Json<'_>) -> bool,
    ) -> Result<Json<'l>, Miss> {
        let source = Source::Discovery(resource.discovery());
        let find = |view: &'l View| {
            view.json(self.arena)
                .at("resources")
                .items()
                .iter()
                .copied()
                .find(|entry| wanted(*entry))
        };
        match self.cached(&source).and_then(find) {
            Some(entry) => Ok(entry),
            None => find(self.fetched(resource.discovery(), Some(source))?)
                .ok_or_else(|| Miss::Failed("the cluster does not serve it".to_owned())),
        }
    }

    /// A name that the cache lacks may be that of a new definition, so discovery is read again.
    fn discover(&self) -> Result<&'l Discovery, Miss> {
        match self.fetched(Outgoing::get("/apis".to_owned()), Some(Source::Served))? {
            View::Served(fresh) => Ok(fresh),
            _ => Err(Miss::Failed("the answer is no discovery".to_owned())),
        }
    }

    fn served(&self, group: &str, resource: &str) -> Result<Json<'l>, Miss> {
        if let Some(View::Served(known)) = self.cached(&Source::Served)
            && let Some(served) = known.resolve(group, resource)
        {
            return Ok(served.json(self.arena));
        }
        let fresh = self.discover()?;
        let stale =
            fresh.stale_groups.iter().find(|stale| !group.is_empty() && stale.starts_with(group));
        match (fresh.resolve(group, resource), stale) {
            (Some(served), _) => Ok(served.json(self.arena)),
            (None, Some(stale)) => {
                Err(Miss::Failed(format!("the server of the group {stale} does not answer")))
            }
            (None, None) => Ok(Json::Null),
        }
    }

    fn watched(&self, table: Table<'_>) -> Result<&'l View, Miss> {
        let source = Source::Table {
            resource: checked(table.group, table.version, table.resource, "")?,
            kind: table.kind.to_owned(),
            columns: table.columns.clone(),
        };
        self.cached(&source)
            .map_or_else(|| self.listed(table, Selection::default(), Some(source)), Ok)
    }

    fn synced(&self, query: &SyncedQuery<'_>) -> Result<Json<'l>, Miss> {
        let (group, version) = split_api_version(query.api_version);
        let resource = checked(group, version, "any", "")?;
        let source =
            Source::Synced { api_version: query.api_version.into(), kind: query.kind.into() };
        match self.whole(source, || resource.discovery())? {
            View::Synced(view) => Ok(Json::array(self.arena, &view.select(query))),
            View::Failed(cause) => Err(Miss::Failed(cause.clone())),
            _ => Err(Miss::Failed("the answer is no list".to_owned())),
        }
    }

    fn listed(
        &self,
        table: Table<'_>,
        selection: Selection<'_>,
        cache: Option<Source>,
    ) -> Result<&'l View, Miss> {
        let call = Outgoing::get(table.address(selection));
        self.wanted(Fetch { call, cache, columns: Some(table.columns.clone()) })
    }

    /// What the documents have `given`, and what the cluster's bindings add.
    fn roles(
        &self,
        given: Json<'l>,
        username: &str,
        groups: &[&str],
        namespace: &str,
    ) -> Result<Json<'l>, Miss> {
        let mut roles = Roles::from_json(given);
        if self.has_cluster() {
            // Both are asked for before either can suspend, so that one round fetches them.
            let views = [
                (Source::RoleBindings, "rolebindings"),
                (Source::ClusterRoleBindings, "clusterrolebindings"),
            ]
            .map(|(source, plural)| {
                self.whole(source, || Resource::new(RBAC, "v1", plural, "").list())
            });
            for view in views {
                if let View::Bindings(bindings) = view? {
                    bindings.collect(username, groups, namespace, &mut roles);
                }
            }
        }
        Ok(roles.into_json(self.arena))
    }

    fn has_cluster(&self) -> bool {
        self.lookups.caller.cluster.is_some()
    }

    fn cached(&self, source: &Source) -> Option<&'l View> {
        self.request_lookups.cached(self.lookups, source)
    }

    fn fetched(&self, call: Outgoing, cache: Option<Source>) -> Result<&'l View, Miss> {
        self.wanted(Fetch { call, cache, columns: None })
    }

    fn wanted(&self, wanted: Fetch) -> Result<&'l View, Miss> {
        self.request_lookups
            .fetched(self.lookups, wanted)
            .map_err(Miss::Halted)?
            .map_err(Miss::Failed)
    }

    /// From a cache that has all of the answer, or else from the call.
    fn whole(&self, source: Source, call: impl FnOnce() -> Outgoing) -> Result<&'l View, Miss> {
        self.cached(&source).map_or_else(|| self.fetched(call(), Some(source)), Ok)
    }
}

fn is_empty_list(found: Json<'_>) -> bool {
    let is_list = found.at("kind").text().ends_with("List");
    matches!(if is_list { found.at("items") } else { found }, Json::Array([]))
}

/// `name`, if it is safe in a path and in a field selector. It may come from a request.
fn segment(name: &str) -> Result<&str, Miss> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    if plain && name.len() <= 253 && !matches!(name, "" | "." | "..") {
        Ok(name)
    } else {
        Err(Miss::Failed("that is no valid name".to_owned()))
    }
}

fn checked(group: &str, version: &str, plural: &str, namespace: &str) -> Result<Resource, Miss> {
    for optional in [group, namespace].into_iter().filter(|part| !part.is_empty()) {
        segment(optional)?;
    }
    Ok(Resource::new(group, segment(version)?, segment(plural)?, namespace))
}
