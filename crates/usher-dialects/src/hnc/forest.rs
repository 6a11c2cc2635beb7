//! The namespaces that HNC manages and the parent of each, from the watches of Namespaces and
//! HierarchyConfigurations.

use foldhash::HashMap;
use usher_core::json::Json;
use usher_core::lookup::LookupQuery;
use usher_core::program::Context;
use usher_core::table::{Columns, Row, Selection, Table};
use usher_expr::names;
use usher_expr::regex::Matcher;

use super::status::Stop;
use super::{GROUP, HncSettings, VERSION, hierarchy, read};

/// The steps of placing one namespace.
const STEPS: usize = 20;

/// Which namespaces are managed, and what is read of them.
pub struct Namespaces {
    excluded: Vec<String>,
    /// The pattern and its compiled form.
    included: (String, Matcher),
    of_namespaces: Columns,
    of_hierarchies: Columns,
}

/// One managed namespace.
#[derive(Clone, Copy, Default)]
pub struct ManagedNamespace<'a> {
    pub labels: Json<'a>,
    /// The other system that manages it, which makes it a root.
    pub external_manager: Option<&'a str>,
    /// The namespace whose anchor made it.
    pub owner: Option<&'a str>,
    /// `spec.parent` of its HierarchyConfiguration.
    pub configured: Option<&'a str>,
    /// False for a parent that is only named.
    pub exists: bool,
}

/// A managed namespace with its children.
pub struct Node<'a> {
    pub name: &'a str,
    pub place: ManagedNamespace<'a>,
    /// Positions in the forest, in the order of their names.
    pub children: Vec<usize>,
}

/// The members of a cycle, and all below them, are reached from no root.
pub struct Forest<'a> {
    pub nodes: Vec<Node<'a>>,
    /// In the order of their names.
    pub roots: Vec<usize>,
}

impl Namespaces {
    pub fn new(settings: &HncSettings) -> Result<Self, String> {
        let pattern = settings.included_namespaces.clone();
        let matcher = Matcher::new(&pattern).map_err(|error| error.to_string())?;
        Ok(Self {
            excluded: settings.excluded_namespaces.clone(),
            included: (pattern, matcher),
            of_namespaces: Columns::new([
                &["metadata", "labels"][..],
                &["metadata", "annotations", "hnc.x-k8s.io/subnamespace-of"],
                &["metadata", "annotations", "hnc.x-k8s.io/managed-by"],
                &["metadata", "deletionTimestamp"],
            ]),
            of_hierarchies: Columns::new([["spec", "parent"]]),
        })
    }

    /// In upstream's words. Nothing for a managed namespace.
    pub fn why_unmanaged(&self, name: &str) -> Option<String> {
        let (pattern, matcher) = &self.included;
        if self.excluded.iter().any(|excluded| excluded == name) {
            return Some("excluded by the HNC administrator".to_owned());
        }
        (!matcher.is_match(name))
            .then(|| format!("does not match the regex set by the HNC administrator: `{pattern}`"))
    }

    fn manages(&self, name: &str) -> bool {
        self.why_unmanaged(name).is_none()
    }

    fn tables(&self) -> [Table<'_>; 2] {
        [
            Table {
                group: "",
                version: "v1",
                resource: "namespaces",
                kind: "Namespace",
                columns: &self.of_namespaces,
            },
            Table {
                group: GROUP,
                version: VERSION,
                resource: hierarchy::RESOURCE,
                kind: hierarchy::KIND,
                columns: &self.of_hierarchies,
            },
        ]
    }

    /// One namespace as the watches know it, at a cost that does not grow with the forest.
    pub fn place<'a>(&self, cx: &Context<'a>, name: &str) -> Result<ManagedNamespace<'a>, Stop> {
        cx.budget.charge(STEPS + self.included.1.cost(name))?;
        if !self.manages(name) {
            return Ok(ManagedNamespace::default());
        }
        let row = |table: Table<'_>, namespace, name| {
            read(cx, table.resource, &LookupQuery::WatchedRow { table, namespace, name })
        };
        let [namespaces, hierarchies] = self.tables();
        let namespace = row(namespaces, "", name);
        let hierarchy = row(hierarchies, name, hierarchy::NAME);
        Ok(ManagedNamespace::default()
            .with_namespace(Row(namespace?))
            .with_hierarchy(Row(hierarchy?)))
    }

    /// The same, but the API server is asked about one that is too new for the watches.
    pub fn place_now<'a>(
        &self,
        cx: &Context<'a>,
        name: &str,
    ) -> Result<ManagedNamespace<'a>, Stop> {
        let place = self.place(cx, name)?;
        if place.exists || !names::label(name).is_empty() {
            return Ok(place);
        }
        let ([table, _], fields) = (self.tables(), &format!("metadata.name={name}"));
        let rows = read(
            cx,
            table.resource,
            &LookupQuery::Listed(table, Selection { labels: "", fields }),
        )?;
        Ok(rows.items().first().map_or(place, |row| place.with_namespace(Row(*row))))
    }
}

fn named(json: Json<'_>) -> Option<&str> {
    json.as_str().filter(|text| !text.is_empty())
}

impl<'a> ManagedNamespace<'a> {
    fn with_namespace(self, row: Row<'a>) -> Self {
        let external_manager = named(row.column(2)).filter(|manager| *manager != GROUP);
        let terminating = !row.column(3).is_null();
        Self {
            labels: row.column(0),
            external_manager,
            owner: named(row.column(1)).filter(|_| !terminating && external_manager.is_none()),
            exists: self.exists || !row.0.is_null(),
            ..self
        }
    }

    /// A namespace that holds an object exists, whether or not its own watch has told of it.
    fn with_hierarchy(self, row: Row<'a>) -> Self {
        Self { configured: named(row.column(0)), exists: self.exists || !row.0.is_null(), ..self }
    }

    pub fn parent(&self) -> Option<&'a str> {
        self.owner.or(self.configured).filter(|_| self.external_manager.is_none())
    }
}

impl<'a> Forest<'a> {
    pub fn read(namespaces: &Namespaces, cx: &Context<'a>) -> Result<Self, Stop> {
        let [of_namespaces, of_hierarchies] =
            namespaces.tables().map(|table| read(cx, table.resource, &LookupQuery::Watched(table)));
        let of_namespaces = of_namespaces?.items();
        let of_hierarchies = of_hierarchies?.items();
        cx.budget.charge(STEPS * (of_namespaces.len() + of_hierarchies.len()))?;

        let mut places = HashMap::<&str, ManagedNamespace<'a>>::default();
        for row in of_namespaces.iter().copied().map(Row) {
            places.insert(row.name(), ManagedNamespace::default().with_namespace(row));
        }
        for row in
            of_hierarchies.iter().copied().map(Row).filter(|row| row.name() == hierarchy::NAME)
        {
            let place = places.entry(row.namespace()).or_default();
            *place = place.with_hierarchy(row);
        }
        for parent in places.values().filter_map(ManagedNamespace::parent).collect::<Vec<_>>() {
            places.entry(parent).or_default();
        }
        // The children of an unmanaged namespace become roots: it gives no object and no label.
        let managed = places.into_iter().filter(|(name, _)| namespaces.manages(name));
        Ok(Self::new(managed.collect()))
    }

    pub fn new(mut places: Vec<(&'a str, ManagedNamespace<'a>)>) -> Self {
        places.sort_unstable_by_key(|(name, _)| *name);
        let positions: HashMap<&str, usize> =
            places.iter().map(|(name, _)| *name).zip(0..).collect();
        let nodes = places.iter().map(|&(name, place)| Node { name, place, children: Vec::new() });
        let mut nodes = Vec::from_iter(nodes);
        let mut roots = Vec::new();
        for (position, (_, place)) in places.iter().enumerate() {
            match place.parent().and_then(|parent| nodes.get_mut(*positions.get(parent)?)) {
                Some(parent) => parent.children.push(position),
                None => roots.push(position),
            }
        }
        Self { nodes, roots }
    }
}
