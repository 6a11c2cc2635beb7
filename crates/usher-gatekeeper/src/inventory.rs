//! What Rego sees as `data.inventory`.

use std::collections::BTreeMap;

use usher_core::json::{Arena, Json, OwnedJson};
use usher_core::manifest::Document;

/// Each object at `cluster[apiVersion][kind][name]` or `namespace[NAMESPACE][apiVersion][kind][name]`. Of two
/// with one name, the later counts.
pub fn inventory<'a>(objects: impl IntoIterator<Item = Json<'a>>) -> OwnedJson {
    let placed = objects.into_iter().map(|object| {
        let document = Document::unplaced(object);
        let scope: &[&str] = match document.namespace() {
            "" => &["cluster"],
            namespace => &["namespace", namespace],
        };
        ([scope, &[document.api_version(), document.kind(), document.name()]].concat(), object)
    });
    let sorted = Vec::from_iter(BTreeMap::from_iter(placed));
    OwnedJson::new(nested(&Arena::new(), &sorted, 0))
}

/// The paths of `objects` are sorted, and the same up to `depth`.
fn nested<'a>(arena: &'a Arena, objects: &[(Vec<&'a str>, Json<'a>)], depth: usize) -> Json<'a> {
    if let [(path, object)] = objects
        && path.len() == depth
    {
        return *object;
    }
    let groups = objects.chunk_by(|a, b| a.0.get(depth) == b.0.get(depth));
    let members = groups
        .filter_map(|group| Some((*group.first()?.0.get(depth)?, nested(arena, group, depth + 1))));
    Json::object(arena, &Vec::from_iter(members))
}
