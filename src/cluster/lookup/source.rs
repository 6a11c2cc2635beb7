//! What a cache follows, and the form in which it or a call answers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use usher_core::discovery::Discovery;
use usher_core::json::{Arena, Json, OwnedJson};
use usher_core::kinds::{plural, split_api_version};
use usher_core::table::{Columns, Row};
use usher_core::text::qualified;

use super::call::Outgoing;
use super::roles::Bindings;
use super::synced::SyncedView;
use crate::cluster::list_watch::without_managed_fields;
use crate::cluster::objects::segment;
use crate::fair::Flow;

/// What one cache holds. It is also the key of that cache.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Source {
    Namespaces,
    RoleBindings,
    ClusterRoleBindings,
    ConfigMap {
        namespace: String,
        name: String,
    },
    Objects(Resource),
    /// A row for each object.
    Table {
        resource: Resource,
        kind: String,
        columns: Columns,
    },
    /// Whole objects, with indexes.
    Synced {
        api_version: String,
        kind: String,
    },
    /// The resources of all groups.
    Served,
    /// The resources of one version of a group.
    Discovery(Outgoing),
    Call(Outgoing, Duration),
}

/// The address of a collection in the API server, in one namespace or in all.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Resource {
    pub group: String,
    pub version: String,
    pub plural: String,
    /// Empty for all.
    pub namespace: String,
}

/// Cached objects by `namespace/name`, or by name alone. That is the order of a list.
pub type Objects = BTreeMap<Arc<str>, Arc<OwnedJson>>;

pub fn key(namespace: &str, name: &str) -> String {
    qualified(namespace, name).to_string()
}

/// What a cache holds or a call has answered, in the form in which lookups read it.
pub enum View {
    Value(OwnedJson),
    Objects(Objects),
    Bindings(Bindings),
    Served(Discovery),
    /// Lists of rows.
    Pages(Vec<OwnedJson>),
    Synced(SyncedView),
    /// Why a cache that no call stands in for has no objects.
    Failed(String),
}

pub const RBAC: &str = "rbac.authorization.k8s.io";

impl Resource {
    pub fn new(group: &str, version: &str, plural: &str, namespace: &str) -> Self {
        let [group, version, plural, namespace] =
            [group, version, plural, namespace].map(str::to_owned);
        Self { group, version, plural, namespace }
    }

    /// For a kind whose plural is regular, as that of every policy is.
    pub fn of_kind(api_version: &str, kind: &str, namespace: &str) -> Self {
        let (group, version) = split_api_version(api_version);
        Self::new(group, version, &plural(kind), namespace)
    }

    pub fn discovery(&self) -> Outgoing {
        Outgoing::get(self.root())
    }

    pub fn list(&self) -> Outgoing {
        Outgoing::get(self.path())
    }

    pub fn get(&self, name: &str) -> Outgoing {
        Outgoing::get(format!("{}/{name}", self.path()))
    }

    fn root(&self) -> String {
        match &*self.group {
            "" => format!("/api/{}", self.version),
            group => format!("/apis/{group}/{}", self.version),
        }
    }

    pub fn path(&self) -> String {
        match &*self.namespace {
            "" => format!("{}/{}", self.root(), self.plural),
            namespace => {
                format!("{}/namespaces/{}/{}", self.root(), segment(namespace), self.plural)
            }
        }
    }
}

/// The kind of a resource, from the answer to [`Resource::discovery`].
pub fn kind_in<'a>(discovery: Json<'a>, plural: &str) -> Option<Json<'a>> {
    let mut resources = discovery.at("resources").items().iter();
    Some(resources.find(|resource| resource.at("name").text() == plural)?.at("kind"))
}

impl Source {
    /// Whether the cache holds all that the call in its place would answer. Such a call is costly,
    /// so a request rather waits a little for the cache.
    pub fn is_whole(&self) -> bool {
        !matches!(
            self,
            Self::Namespaces | Self::ConfigMap { .. } | Self::Discovery(_) | Self::Served
        )
    }

    /// Whether policies can ask for any number of these.
    pub fn is_one_of_many(&self) -> bool {
        matches!(
            self,
            Self::ConfigMap { .. } | Self::Objects(_) | Self::Discovery(_) | Self::Call(..)
        )
    }

    /// The namespace that the cache is within. Absent for one that is for the whole cluster.
    pub fn flow(&self) -> Option<Flow> {
        let (Self::ConfigMap { namespace, .. } | Self::Objects(Resource { namespace, .. })) = self
        else {
            return None;
        };
        (!namespace.is_empty()).then(|| Flow::new(namespace, ""))
    }

    /// As much of a watched object as is ever read.
    pub fn essentials<'a>(&self, arena: &'a Arena, object: Json<'a>) -> Json<'a> {
        match self {
            Self::Namespaces => object.at_path(&["metadata", "labels"]),
            Self::RoleBindings | Self::ClusterRoleBindings => Bindings::essentials(arena, object),
            Self::Table { columns, .. } => columns.row(arena, object),
            _ => object,
        }
    }

    /// The view of watched objects.
    pub fn view(&self, objects: &Objects) -> View {
        match self {
            Self::RoleBindings | Self::ClusterRoleBindings => {
                View::Bindings(Bindings::new(objects.values().map(|binding| binding.get())))
            }
            _ => View::Objects(objects.clone()),
        }
    }

    /// What turns the answer to the call that stands in for this cache into a view.
    pub fn reader(&self) -> fn(Json<'_>) -> View {
        match self {
            Self::RoleBindings | Self::ClusterRoleBindings => {
                |list| View::Bindings(Bindings::new(list.at("items").items().iter().copied()))
            }
            Self::Objects(_) => as_watched,
            _ => View::of,
        }
    }
}

/// The items of a list as a watch gives them: with their type, and without managed fields.
fn as_watched(list: Json<'_>) -> View {
    let arena = Arena::new();
    let kind = list.at("kind").text();
    let kind = Json::String(kind.strip_suffix("List").unwrap_or(kind));
    let items = list.at("items").items().iter().map(|item| {
        let typed = item.with(&arena, "apiVersion", list.at("apiVersion"));
        without_managed_fields(&arena, typed.with(&arena, "kind", item.get("kind").unwrap_or(kind)))
    });
    View::of(Json::array(&arena, &items.collect::<Vec<_>>()))
}

impl View {
    pub fn of(value: Json<'_>) -> Self {
        Self::Value(OwnedJson::new(value))
    }

    /// The rows of a paged list, as a watch would keep them.
    pub fn keyed(pages: &[OwnedJson]) -> Self {
        let rows = pages.iter().flat_map(|page| page.get().items()).map(|row| {
            (key(Row(*row).namespace(), Row(*row).name()).into(), Arc::new(OwnedJson::new(*row)))
        });
        Self::Objects(rows.collect())
    }

    /// The value, or the objects as a list.
    pub fn json<'a>(&'a self, arena: &'a Arena) -> Json<'a> {
        match self {
            Self::Value(value) => value.get(),
            Self::Objects(objects) => {
                Json::Array(arena.alloc_slice_fill_iter(objects.values().map(|one| one.get())))
            }
            Self::Pages(pages) => {
                let rows: Vec<_> = pages.iter().map(|page| page.get().items()).collect();
                Json::array(arena, &rows.concat())
            }
            Self::Bindings(_) | Self::Served(_) | Self::Synced(_) | Self::Failed(_) => Json::Null,
        }
    }

    pub fn object(&self, key: &str) -> Option<Json<'_>> {
        match self {
            Self::Objects(objects) => Some(objects.get(key)?.get()),
            _ => None,
        }
    }
}
