//! What Rego sees as `data.inventory`: each object at `cluster[apiVersion][kind][name]` or at
//! `namespace[NAMESPACE][apiVersion][kind][name]`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use usher_core::budget::Halt;
use usher_core::json::{Arena, Json};
use usher_core::lookup::{Found, Lookup, LookupQuery};
use usher_core::manifest::Document;
use usher_core::program::Context;
use usher_core::synced::{Index, SyncedObjects, SyncedQuery};

use crate::config::ObjectType;
use crate::matching::fits;
use crate::rego::RegoCode;

/// For putting one object into its place.
const STEPS_PER_OBJECT: usize = 32;

/// The objects that a command has at hand. Of two with one name, the later counts.
#[derive(Clone, Default)]
pub struct GivenObjects(BTreeMap<ObjectType, SyncedObjects>);

impl<'a> FromIterator<Json<'a>> for GivenObjects {
    fn from_iter<I: IntoIterator<Item = Json<'a>>>(objects: I) -> Self {
        let mut all = Self::default();
        for object in objects {
            let of_type = ["apiVersion", "kind"].map(|key| object.at(key).text().into());
            all.0.entry(of_type).or_default().insert(object);
        }
        all
    }
}

impl GivenObjects {
    /// Files the objects in each way that `code` searches them.
    pub fn add_indexes(&mut self, code: &RegoCode) {
        for ([_, kind], objects) in &mut self.0 {
            code.searches_of(kind).flatten().for_each(|index| _ = objects.add_index(index));
        }
    }
}

/// Where the objects come from.
pub enum Inventory {
    Given(GivenObjects),
    /// The caches of a cluster.
    Synced {
        types: BTreeSet<ObjectType>,
        /// Patterns of the namespaces whose objects are left out.
        excluded: Vec<Box<str>>,
    },
}

/// The keys that lead to an object. The first of a cluster-scoped one is empty.
type Path<'a> = [&'a str; 5];

impl Inventory {
    /// Asks for each kind that `code` can read, and for each of its indexes.
    pub fn warm_up(&self, code: &RegoCode, lookup: &dyn Lookup) -> Result<(), Halt> {
        let Self::Synced { types, .. } = self else { return Ok(()) };
        let searches = types
            .iter()
            .flat_map(|it @ [_, kind]| code.searches_of(kind).map(move |index| (it, index)));
        let asked = searches.map(|([api_version, kind], index)| {
            let search = index.map(|index| (index, &[][..]));
            lookup.get(&LookupQuery::Synced(SyncedQuery {
                api_version,
                kind,
                namespace: Some(""),
                name: Some(""),
                search,
            }))
        });
        // One round asks for all.
        Vec::from_iter(asked).into_iter().try_for_each(|found| found.map(drop))
    }

    /// The part that starts with `keys`, of which an absent one is any.
    pub fn select<'a>(
        &'a self,
        cx: &Context<'a>,
        keys: &[Option<&str>],
        search: Option<(&Arc<Index>, &[u64])>,
    ) -> Result<Found<'a>, Halt> {
        let (namespace, below) = match keys {
            [Some("cluster"), below @ ..] => (Some(""), below),
            [Some("namespace"), namespace, below @ ..] => (*namespace, below),
            _ => (None, &[][..]),
        };
        let [api_version, kind, name] =
            std::array::from_fn(|position| below.get(position).copied().flatten());
        let query = |[own_version, own_kind]: &'a ObjectType| {
            let is_selected = api_version.is_none_or(|it| *it == **own_version)
                && kind.is_none_or(|it| *it == **own_kind);
            is_selected.then_some(SyncedQuery {
                api_version: own_version,
                kind: own_kind,
                namespace,
                name,
                search,
            })
        };
        let mut objects = Vec::new();
        match self {
            Self::Given(GivenObjects(all)) => {
                let selected = all
                    .iter()
                    .filter_map(|(of_type, objects)| Some(objects.select(&query(of_type)?)));
                objects.extend(selected.flatten());
            }
            Self::Synced { types, excluded } => {
                // All are asked for before any can suspend, so that one round fetches them.
                let asked = types
                    .iter()
                    .filter_map(query)
                    .map(|it| (it, cx.lookup.get(&LookupQuery::Synced(it))));
                for (SyncedQuery { api_version, kind, .. }, found) in Vec::from_iter(asked) {
                    match found? {
                        Ok(list) => objects
                            .extend(list.items().iter().filter(|it| !is_excluded(**it, excluded))),
                        Err(cause) => {
                            return cx
                                .format(format_args!(
                                    "data.inventory lacks {api_version} {kind}: {cause}"
                                ))
                                .map(Err);
                        }
                    }
                }
            }
        }
        cx.budget.charge(STEPS_PER_OBJECT * objects.len())?;
        let mut placed =
            Vec::from_iter(objects.into_iter().map(|object| (path_of(object), object)));
        placed.sort_by_key(|(path, _)| *path);
        Ok(Ok(nested(cx.arena, &placed, 0)))
    }
}

fn is_excluded(object: Json<'_>, patterns: &[Box<str>]) -> bool {
    patterns.iter().any(|pattern| match path_of(object) {
        ["", _, "v1", "Namespace", name] => fits(pattern, name),
        ["", ..] => fits(pattern, ""),
        [_, namespace, ..] => fits(pattern, namespace),
    })
}

fn path_of(object: Json<'_>) -> Path<'_> {
    let document = Document::unplaced(object);
    let [first, second] = match document.namespace() {
        "" => ["", "cluster"],
        namespace => ["namespace", namespace],
    };
    [first, second, document.api_version(), document.kind(), document.name()]
}

/// The paths of `objects` are sorted, and the same up to `depth`.
fn nested<'a>(arena: &'a Arena, objects: &[(Path<'a>, Json<'a>)], depth: usize) -> Json<'a> {
    if let [.., (path, object)] = objects
        && path.len() == depth
    {
        return *object;
    }
    let groups = objects.chunk_by(|a, b| a.0.get(depth) == b.0.get(depth));
    let members = groups.filter_map(|group| {
        let (path, _) = group.first()?;
        let depth = if depth == 0 && path.first() == Some(&"") { 1 } else { depth };
        Some((*path.get(depth)?, nested(arena, group, depth + 1)))
    });
    Json::object(arena, &Vec::from_iter(members))
}
