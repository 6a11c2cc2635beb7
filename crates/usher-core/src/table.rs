//! A few fields of every object of a resource, for a reader that needs very many objects.
//!
//! A row is a list: the namespace, the name, and then the value of each column. Nothing else of an
//! object is kept, and nulls at the end of a row are left out.

use std::sync::Arc;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::json::{Arena, Json};

/// A resource, and the fields to keep of each of its objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Table<'n> {
    /// Empty for the core group.
    pub group: &'n str,
    /// Such as `v1`.
    pub version: &'n str,
    /// Such as `configmaps`.
    pub resource: &'n str,
    /// Such as `ConfigMap`.
    pub kind: &'n str,
    /// The fields to keep besides namespace and name.
    pub columns: &'n Columns,
}

/// Label and field selectors, as a URL spells them. An empty one selects all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selection<'n> {
    /// Such as `tier=gold,!legacy`.
    pub labels: &'n str,
    /// Such as `type!=Opaque`.
    pub fields: &'n str,
}

/// The chain of keys that leads to each field.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Columns(Arc<[Vec<String>]>);

/// One object as a list: its namespace, its name, and then its columns.
#[derive(Clone, Copy)]
pub struct Row<'a>(pub Json<'a>);

impl Table<'_> {
    /// The path and query that list the selected objects of all namespaces.
    pub fn address(&self, selection: Selection<'_>) -> String {
        let root = if self.group.is_empty() { "/api" } else { "/apis/" };
        let [labels, fields] = [selection.labels, selection.fields]
            .map(|selector| utf8_percent_encode(selector, NON_ALPHANUMERIC));
        let Self { group, version, resource, .. } = self;
        format!("{root}{group}/{version}/{resource}?labelSelector={labels}&fieldSelector={fields}")
    }
}

impl Columns {
    /// One column for each chain of keys, in that order.
    pub fn new<'k, P: AsRef<[&'k str]>>(paths: impl IntoIterator<Item = P>) -> Self {
        let owned = |path: P| path.as_ref().iter().map(ToString::to_string).collect();
        Self(paths.into_iter().map(owned).collect())
    }

    /// Whether the API server need send no more than the metadata of each object.
    pub fn are_metadata(&self) -> bool {
        self.0.iter().all(|path| path.first().is_some_and(|key| key == "metadata"))
    }

    /// The [`Row`] of `object`. Nulls at its end are left out.
    pub fn row<'a>(&self, arena: &'a Arena, object: Json<'a>) -> Json<'a> {
        let metadata = object.at("metadata");
        let mut cells = Vec::with_capacity(2 + self.0.len());
        cells.extend([metadata.at("namespace"), metadata.at("name")]);
        cells.extend(self.0.iter().map(|path| path.iter().fold(object, |json, key| json.at(key))));
        cells.truncate(cells.iter().rposition(|cell| !cell.is_null()).map_or(0, |last| last + 1));
        Json::array(arena, &cells)
    }

    /// A list with the [`Row`] of each object.
    pub fn rows<'a>(&self, arena: &'a Arena, objects: &[Json<'a>]) -> Json<'a> {
        let rows: Vec<_> = objects.iter().map(|object| self.row(arena, *object)).collect();
        Json::array(arena, &rows)
    }
}

impl<'a> Row<'a> {
    /// Empty for a cluster-scoped object.
    pub fn namespace(self) -> &'a str {
        self.cell(0).text()
    }

    /// The object's `metadata.name`.
    pub fn name(self) -> &'a str {
        self.cell(1).text()
    }

    /// The value in the column at `index`. Null if the object lacks that field.
    pub fn column(self, index: usize) -> Json<'a> {
        self.cell(2 + index)
    }

    fn cell(self, index: usize) -> Json<'a> {
        self.0.items().get(index).copied().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn a_row_keeps_its_columns_alone() {
        let arena = Arena::new();
        let columns = Columns::new([["spec", "a"], ["spec", "b"], ["spec", "c"]]);
        let object = yaml(&arena, "{metadata: {name: x, uid: u}, spec: {b: 1}, data: secret}");
        let row = Row(columns.row(&arena, object));
        assert_eq!(row.0.to_string(), r#"[null,"x",null,1]"#);
        assert_eq!((row.name(), row.column(1), row.column(2)), ("x", Json::Int(1), Json::Null));
        assert!(!columns.are_metadata() && Columns::new([["metadata", "uid"]]).are_metadata());
    }
}
