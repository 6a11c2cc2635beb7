//! The source objects of a type, and where each would be propagated.

use foldhash::HashMap;
use usher_core::budget::{Budget, Halt};
use usher_core::json::Json;
use usher_core::lookup::LookupQuery;
use usher_core::program::Context;
use usher_core::table::{Columns, Row, Selection, Table};

use super::modes::{Mode, Type};
use super::selector::Selector;
use super::status::Stop;
use super::{GROUP, HncSettings, read};

/// Leaves out the copies that HNC has made.
const SOURCES: &str = "!hnc.x-k8s.io/inherited-from";
/// The first columns. The labels that exclude an object follow.
const ANNOTATIONS: [&str; 5] = [
    "propagate.hnc.x-k8s.io/select",
    "propagate.hnc.x-k8s.io/treeSelect",
    "propagate.hnc.x-k8s.io/none",
    "propagate.hnc.x-k8s.io/all",
    "openshift.io/description",
];
/// The manager sets it on a source before it looks at the labels.
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const EXCLUDED_CONFIG_MAPS: [&str; 2] = ["kube-root-ca.crt", "istio-ca-root-cert"];
/// The steps of placing one object.
const STEPS: usize = 10;

/// The settings of HNC's manager that decide whether an object is propagated.
pub struct Propagation {
    columns: Columns,
    /// Which of [`ANNOTATIONS`] the manager does not strip before it looks.
    heeded: [bool; ANNOTATIONS.len()],
    /// For each column of a label, the value that excludes an object.
    excluding_values: Vec<String>,
    excludes_all: bool,
}

/// The rows of a type.
pub struct List<'a> {
    eligible: &'a [Json<'a>],
    /// Helm's Secrets, which are never propagated and can still be overwritten.
    excluded: &'a [Json<'a>],
}

/// An object that is no copy, and so may be propagated or overwritten.
pub struct Source<'a> {
    pub name: &'a str,
    /// The position of the selector of the namespaces that get a copy, if any do.
    pub reach: Option<usize>,
}

/// The source objects of one type in all namespaces.
pub struct Sources<'a> {
    /// Each list is in the order of its names.
    pub by_namespace: HashMap<&'a str, Vec<Source<'a>>>,
    /// Objects with the same annotations share one.
    pub selectors: Vec<Selector>,
}

impl Propagation {
    pub fn new(settings: &HncSettings) -> Self {
        let (fixed, mut labels): (Vec<_>, Vec<_>) =
            settings.no_propagation_labels.iter().partition(|(key, _)| key == MANAGED_BY);
        labels.retain(|(key, _)| !settings.unpropagated_labels.contains(key));
        let of_annotations = ANNOTATIONS.map(|key| ["metadata", "annotations", key]);
        let of_labels = labels.iter().map(|(key, _)| ["metadata", "labels", key]);
        Self {
            columns: Columns::new(of_annotations.into_iter().chain(of_labels)),
            heeded: ANNOTATIONS
                .map(|key| !settings.unpropagated_annotations.iter().any(|one| one == key)),
            excluding_values: labels.iter().map(|(_, value)| value.clone()).collect(),
            excludes_all: fixed.iter().any(|(_, value)| value == GROUP),
        }
    }

    pub fn list<'a>(&self, cx: &Context<'a>, of: Type<'_>) -> Result<List<'a>, Stop> {
        let Type { group, version, resource, kind } = of;
        let table = Table { group, version, resource, kind, columns: &self.columns };
        let list = |fields| {
            read(cx, resource, &LookupQuery::Listed(table, Selection { labels: SOURCES, fields }))
                .map(Json::items)
        };
        if !of.is_core("Secret") {
            return Ok(List { eligible: list("")?, excluded: &[] });
        }
        // The type of a Secret is no metadata, but the API server can select by it.
        let [eligible, excluded] =
            ["type!=helm.sh/release.v1", "type=helm.sh/release.v1"].map(list);
        Ok(List { eligible: eligible?, excluded: excluded? })
    }

    pub fn sources<'a>(
        &self,
        budget: &Budget<'_>,
        of: Type<'_>,
        mode: Mode,
        list: List<'a>,
    ) -> Result<Sources<'a>, Halt> {
        let mut sources = Sources { by_namespace: HashMap::default(), selectors: Vec::new() };
        let mut reaches = HashMap::default();
        for (rows, eligible) in [(list.eligible, true), (list.excluded, false)] {
            budget.charge(STEPS * rows.len())?;
            for row in rows.iter().copied().map(Row) {
                let mut reach = None;
                if eligible && !self.excludes(of, row) {
                    let texts = [0, 1, 2, 3].map(|index| self.annotation(row, index).text());
                    budget.charge(texts.iter().map(|text| text.len()).sum())?;
                    reach = *reaches.entry(texts).or_insert_with(|| {
                        sources.selectors.push(selector(texts, mode)?);
                        Some(sources.selectors.len() - 1)
                    });
                }
                sources
                    .by_namespace
                    .entry(row.namespace())
                    .or_default()
                    .push(Source { name: row.name(), reach });
            }
        }
        for list in sources.by_namespace.values_mut() {
            list.sort_by_key(|source| source.name);
            // A Secret that was made anew with another type can be in both lists.
            list.dedup_by_key(|source| source.name);
        }
        Ok(sources)
    }

    fn annotation<'a>(&self, row: Row<'a>, index: usize) -> Json<'a> {
        if self.heeded.get(index) == Some(&true) { row.column(index) } else { Json::Null }
    }

    fn excludes(&self, of: Type<'_>, row: Row<'_>) -> bool {
        let mut labels = self.excluding_values.iter().zip(ANNOTATIONS.len()..);
        self.excludes_all
            || of.is_core("ConfigMap") && EXCLUDED_CONFIG_MAPS.contains(&row.name())
            || !self.annotation(row, 4).is_null()
            || labels.any(|(value, column)| row.column(column).as_str() == Some(value))
    }
}

/// The namespaces that get a copy. An annotation that does not parse keeps the object at home.
fn selector([select, tree, none, all]: [&str; 4], mode: Mode) -> Option<Selector> {
    let selector = Selector::parse(select, tree)?;
    let asked_for = boolean(all)? || !selector.is_empty();
    (!boolean(none)? && (asked_for || mode == Mode::Propagate)).then_some(selector)
}

/// As Go reads one. An empty annotation is absent.
fn boolean(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "" | "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}
