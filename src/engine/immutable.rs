//! Takes back the parts of a mutation that would do harm whichever policy made them.
//!
//! An update that changes an immutable field is rejected, so a Pod or a Job that is older than a
//! policy could never be updated again, not even to lose its finalizer. And a Deployment knows its
//! ReplicaSet by the template: if that differs, it makes another, without end.

use crate::model::json::{Arena, Json};
use crate::model::request::{Operation, Request};

const TEMPLATE: [&str; 2] = ["spec", "template"];
const APP_ARMOR: &str = "container.apparmor.security.beta.kubernetes.io/";

/// `mutated`, less what must stay as it was sent.
pub fn protect<'a>(arena: &'a Arena, request: &Request<'a>, mutated: Json<'a>) -> Json<'a> {
    let (sent, old) = (request.object, request.old_object);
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
            let (before, mut annotations) = (sent.at_path(&path), mutated.at_path(&path));
            for (key, _) in before
                .members()
                .iter()
                .chain(annotations.members())
                .filter(|(key, _)| key.starts_with(APP_ARMOR))
            {
                let kept =
                    pin(arena, before.at(key), annotations.at(key), old.at_path(&path).at(key));
                annotations = set(arena, annotations, key, kept);
            }
            let annotations = if annotations.members().is_empty() && before.is_null() {
                before
            } else {
                annotations
            };
            put(put(mutated, &["spec"], spec), &path, annotations)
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
        (Json::Object(members), Json::Object(changed), Json::Object(_)) => {
            members.iter().chain(changed).fold(mutated, |object, (key, _)| {
                set(arena, object, key, pin(arena, sent.at(key), mutated.at(key), old.at(key)))
            })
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

/// Lets through the changes to a Pod's spec that the API server accepts.
fn with_mutable_fields<'a>(arena: &'a Arena, mut spec: Json<'a>, mutated: Json<'a>) -> Json<'a> {
    for list in ["containers", "initContainers"] {
        let with_image = |container: &Json<'a>| {
            let namesake = mutated
                .at(list)
                .items()
                .iter()
                .find(|other| other.at("name") == container.at("name"));
            namesake
                .and_then(|other| other.get("image"))
                .map_or(*container, |image| set(arena, *container, "image", image))
        };
        if let Json::Array(containers) = spec.at(list) {
            spec = set(
                arena,
                spec,
                list,
                Json::Array(arena.alloc_slice_fill_iter(containers.iter().map(with_image))),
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
    some.items().iter().all(|item| all.items().contains(item))
}
