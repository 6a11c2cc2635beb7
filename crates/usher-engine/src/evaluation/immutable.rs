//! Takes back the parts of a mutation that would do harm whichever policy made them.
//!
//! An update that changes an immutable field is rejected, so a Pod or a Job that is older than a
//! policy could never be updated again, not even to lose its finalizer. And a Deployment knows its
//! ReplicaSet by the template: if that differs, it makes another, without end.

use std::hash::{Hash, Hasher};

use foldhash::{HashMap, HashSet};
use usher_core::json::{Arena, Json, MemberIndex};
use usher_core::request::{Operation, Request};

const TEMPLATE: [&str; 2] = ["spec", "template"];
const APP_ARMOR: &str = "container.apparmor.security.beta.kubernetes.io/";

/// `mutated`, less what must stay as it was sent.
pub fn protect<'a>(arena: &'a Arena, request: &Request<'a>, mutated: Json<'a>) -> Json<'a> {
    let sent = request.object;
    let old = request.old_object;
    if std::ptr::eq(sent.members(), mutated.members()) {
        return mutated;
    }
    let pinned =
        |path: &[&'a str]| pin(arena, sent.at_path(path), mutated.at_path(path), old.at_path(path));
    let put = |object: Json<'a>, path: &[&'a str], value| {
        if object.at_path(path) == value { object } else { object.with_path(arena, path, value) }
    };
    match (request.kind.group, request.kind.name, request.operation) {
        ("", "Pod", Operation::Update) => {
            let spec = with_mutable_fields(arena, pinned(&["spec"]), mutated.at("spec"));
            let spec = with_valid_lists(arena, spec, sent.at("spec"), old.at("spec"));
            let path = ["metadata", "annotations"];
            let before = sent.at_path(&path);
            let annotations = mutated.at_path(&path);
            let is_fixed = |key: &str| key.starts_with(APP_ARMOR);
            let annotations =
                pin_members(arena, [before, annotations, old.at_path(&path)], is_fixed);
            let object = put(mutated, &["spec"], spec);
            if before.is_null()
                && annotations.members().is_empty()
                && annotations != mutated.at_path(&path)
            {
                let metadata = object.at("metadata").without(arena, "annotations");
                return put(object, &["metadata"], metadata);
            }
            put(object, &path, annotations)
        }
        ("batch", "Job", Operation::Update) => put(mutated, &TEMPLATE, pinned(&TEMPLATE)),
        ("apps", "ReplicaSet", _) if belongs_to_a_deployment(sent) => {
            put(mutated, &TEMPLATE, sent.at_path(&TEMPLATE))
        }
        _ => mutated,
    }
}

fn belongs_to_a_deployment(object: Json<'_>) -> bool {
    let owners = object.at_path(&["metadata", "ownerReferences"]).items();
    owners.iter().any(|owner| {
        owner.at("kind").text() == "Deployment" && owner.at("controller") == Json::Bool(true)
    })
}

fn set<'a>(arena: &'a Arena, object: Json<'a>, key: &'a str, value: Json<'a>) -> Json<'a> {
    match value {
        _ if object.at(key) == value => object,
        Json::Null => object.without(arena, key),
        _ => object.with(arena, key, value),
    }
}

/// What was sent wherever the update leaves the old value. Elsewhere the mutation stands: it may
/// be putting back what it added when the object was created.
fn pin<'a>(arena: &'a Arena, sent: Json<'a>, mutated: Json<'a>, old: Json<'a>) -> Json<'a> {
    match (sent, mutated, old) {
        _ if sent == old || sent == mutated => sent,
        (Json::Object(_), Json::Object(_), Json::Object(_)) => {
            pin_members(arena, [sent, mutated, old], |_| true)
        }
        (Json::Array(items), Json::Array(changed), Json::Array(before))
            if items.len() == changed.len() =>
        {
            let item = |(index, (sent, mutated)): (usize, (&Json<'a>, &Json<'a>))| {
                before.get(index).map_or(*mutated, |old| pin(arena, *sent, *mutated, *old))
            };
            Json::Array(
                arena.alloc_slice_fill_iter(items.iter().zip(changed).enumerate().map(item)),
            )
        }
        (Json::Array(items), _, Json::Array(before)) if items.len() == before.len() => sent,
        _ => mutated,
    }
}

/// The mutated map, with [`pin`] applied below each key that `is_fixed`.
fn pin_members<'a>(
    arena: &'a Arena,
    versions @ [sent, mutated, _]: [Json<'a>; 3],
    is_fixed: fn(&str) -> bool,
) -> Json<'a> {
    let indexes = versions.map(|version| MemberIndex::new(version.members()));
    let mut members = Vec::new();
    let mut seen = HashSet::default();
    let mut changed = false;
    for (key, _) in mutated.members().iter().chain(sent.members()) {
        if !seen.insert(*key) {
            continue;
        }
        let [sent, mutated, old] = indexes.each_ref().map(|index| index.get(key));
        let value = mutated.unwrap_or_default();
        let kept = if is_fixed(key) {
            pin(arena, sent.unwrap_or_default(), value, old.unwrap_or_default())
        } else {
            value
        };
        let differs = kept != value;
        changed |= differs;
        let member = if differs { Some(kept).filter(|kept| !kept.is_null()) } else { mutated };
        members.extend(member.map(|value| (*key, value)));
    }
    if changed { Json::object(arena, &members) } else { mutated }
}

/// Lets through the changes to a Pod's spec that the API server accepts.
fn with_mutable_fields<'a>(arena: &'a Arena, mut spec: Json<'a>, mutated: Json<'a>) -> Json<'a> {
    for list in ["containers", "initContainers"] {
        // Of several with one name, the one in the same place counts, or else the first.
        let named = mutated.at(list).items().iter().rev();
        let images: HashMap<_, _> =
            named.map(|other| (other.at("name").as_str(), other.get("image"))).collect();
        let with_image = |(index, container): (usize, &Json<'a>)| {
            let name = container.at("name");
            let in_place = mutated.at(list).items().get(index).filter(|it| it.at("name") == name);
            let by_name = || images.get(&name.as_str()).copied().flatten();
            let image = in_place.map_or_else(by_name, |other| other.get("image"));
            image.map_or(*container, |image| set(arena, *container, "image", image))
        };
        if let Json::Array(containers) = spec.at(list) {
            spec = set(
                arena,
                spec,
                list,
                Json::Array(
                    arena.alloc_slice_fill_iter(containers.iter().enumerate().map(with_image)),
                ),
            );
        }
    }
    for key in ["tolerations", "schedulingGates", "activeDeadlineSeconds"] {
        let accepted = match (key, spec.at(key), mutated.at(key)) {
            ("tolerations", before, after) => holds_all(after, before),
            ("schedulingGates", before, after) => holds_all(before, after),
            (_, Json::Int(before), Json::Int(after)) => after <= before,
            (_, before, _) => before.is_null(),
        };
        if accepted {
            spec = set(arena, spec, key, mutated.at(key));
        }
    }
    spec
}

/// An update may only add tolerations and remove scheduling gates. Where it does so and the
/// mutation does not, the list stays as it was sent.
fn with_valid_lists<'a>(
    arena: &'a Arena,
    mut spec: Json<'a>,
    sent: Json<'a>,
    old: Json<'a>,
) -> Json<'a> {
    for (key, grows) in [("tolerations", true), ("schedulingGates", false)] {
        let is_valid =
            |list| if grows { holds_all(list, old.at(key)) } else { holds_all(old.at(key), list) };
        if is_valid(sent.at(key)) && !is_valid(spec.at(key)) {
            spec = set(arena, spec, key, sent.at(key));
        }
    }
    spec
}

fn holds_all(all: Json<'_>, some: Json<'_>) -> bool {
    let all: HashSet<_> = all.items().iter().copied().map(Item).collect();
    some.items().iter().all(|item| all.contains(&Item(*item)))
}

/// A toleration or a scheduling gate: a map of plain values.
#[derive(PartialEq)]
struct Item<'a>(Json<'a>);

impl Eq for Item<'_> {}

impl Hash for Item<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for key in ["key", "operator", "value", "effect", "name"] {
            self.0.at(key).text().hash(state);
        }
        // `1` equals `1.0`.
        match self.0.at("tolerationSeconds") {
            Json::Int(seconds) => (seconds as f64 as i64).hash(state),
            Json::Float(seconds) => (seconds as i64).hash(state),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use usher_core::json::parse;
    use usher_core::request::Draft;

    use super::*;

    /// Nothing charges for this work, and a search of each list for each item would take hours.
    #[test]
    fn a_pod_with_very_long_lists_and_maps_is_protected() {
        let many = |item: fn(usize) -> String| (0..100_000).map(item).collect::<Vec<_>>().join(",");
        let text = format!(
            r#"{{"apiVersion": "v1", "kind": "Pod",
                "spec": {{"containers": [{}], "tolerations": [{}], "nodeSelector": {{{}}}}}}}"#,
            many(|n| format!(r#"{{"name": "c{n}", "image": "a"}}"#)),
            many(|n| format!(r#"{{"key": "a", "tolerationSeconds": {n}}}"#)),
            many(|n| format!(r#""k{n}": "a""#)),
        );
        let arena = Arena::new();
        let old_object = parse(&arena, &text).unwrap();
        let [sent_key, added_key] = ["sent", "added"].map(|key| ["spec", "nodeSelector", key]);
        let object = old_object.with_path(&arena, &sent_key, Json::String("a"));
        let mutated = object.with_path(&arena, &added_key, Json::String("a"));
        let operation = Operation::Update;
        let user_info = Json::Null;
        let draft = Draft { operation, resource: "pods", user_info, object, old_object };
        assert!(protect(&arena, &draft.into_request(&arena).unwrap(), mutated) == object);
    }
}
