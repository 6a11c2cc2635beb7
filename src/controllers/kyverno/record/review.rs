//! The part of an admission request that is put on record.

use usher_core::json::{Arena, Json};
use usher_core::manifest::LAST_APPLIED;
use usher_core::request::Request;
use usher_kyverno::background::BackgroundRule;

/// What is kept of an object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    All,
    /// Of a Secret, all but its data.
    Annotations,
    /// Not its annotations either, which may repeat the data.
    Labels,
    /// Only what tells which object it is.
    Identity,
}

/// As much of the request as the rules may need beside the stored trigger.
pub fn review(request: &Request<'_>, rules: &[&BackgroundRule], once: bool, keep: Keep) -> String {
    let arena = Arena::new();
    let stripped = |object| strip(&arena, object, keep);
    let members = request.json.members().iter().filter_map(|&(key, value)| match key {
        "object" if once => Some((key, stripped(value))),
        "oldObject" if once || rules.iter().any(|rule| rule.reads.old_object) => {
            Some((key, stripped(value)))
        }
        "uid" | "options" | "dryRun" => Some((key, value)),
        "object" | "oldObject" | "userInfo" => None,
        _ => once.then_some((key, value)),
    });
    Json::Object(&Vec::from_iter(members)).to_string()
}

fn strip<'a>(arena: &'a Arena, object: Json<'a>, keep: Keep) -> Json<'a> {
    let Some(metadata) = object.get("metadata") else { return object };
    let mut metadata = metadata.without(arena, "managedFields");
    match keep {
        Keep::All => return object.with(arena, "metadata", metadata),
        Keep::Identity => {
            let only = |object: Json<'a>, keys: &[&str]| {
                let kept = object.members().iter().copied().filter(|(key, _)| keys.contains(key));
                Json::object(arena, &Vec::from_iter(kept))
            };
            let metadata = only(metadata, &["namespace", "name", "uid"]);
            return only(object, &["apiVersion", "kind"]).with(arena, "metadata", metadata);
        }
        Keep::Annotations => {}
        Keep::Labels => metadata = metadata.without(arena, "annotations"),
    }
    if let Some(annotations) = metadata.get("annotations") {
        let rest = annotations.without(arena, LAST_APPLIED);
        metadata = metadata.with(arena, "annotations", rest);
    }
    object.with(arena, "metadata", metadata).without(arena, "data").without(arena, "stringData")
}
