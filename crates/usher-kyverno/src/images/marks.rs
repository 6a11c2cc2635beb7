//! The annotations in which Kyverno notes what it has verified.
//!
//! usher writes them for tools that read them, and so that Kyverno can take over again. Those of the
//! object in a request decide nothing, since the requester can write them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use usher_core::json::{Arena, Json};
use usher_core::policy::PolicyId;

const FLAT: &str = "kyverno.io/verify-images";
const SCOPED: &str = "kyverno.io/verify-images-scoped";

/// What a rule has made of an image, from the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    Skip,
    Pass,
    Fail,
}

/// By the reference of each image.
pub type Marks = BTreeMap<String, Mark>;

/// The marks by policy and by rule.
#[derive(Default, Serialize, Deserialize)]
struct Scoped {
    version: u32,
    policies: BTreeMap<String, BTreeMap<String, Marks>>,
}

impl Scoped {
    fn of(object: Json<'_>) -> Self {
        let text = object.at_path(&["metadata", "annotations", SCOPED]).as_str();
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

fn key(policy: &PolicyId) -> String {
    format!("{}/{}", policy.namespace, policy.name)
}

/// Those of one rule on a stored object.
pub fn read(object: Json<'_>, policy: &PolicyId, rule: &str) -> Marks {
    Scoped::of(object)
        .policies
        .remove(&key(policy))
        .and_then(|mut rules| rules.remove(rule))
        .unwrap_or_default()
}

/// `object` with `marks` in place of all that it has for the rule.
pub fn write<'a>(
    arena: &'a Arena,
    object: Json<'a>,
    policy: &PolicyId,
    rule: &str,
    marks: Marks,
) -> Json<'a> {
    let mut scoped = Scoped { version: 1, ..Scoped::of(object) };
    scoped.policies.entry(key(policy)).or_default().insert(rule.to_owned(), marks);
    let mut flat = BTreeMap::<&str, Mark>::new();
    for (image, mark) in scoped.policies.values().flat_map(BTreeMap::values).flatten() {
        flat.entry(image).and_modify(|worst| *worst = (*worst).max(*mark)).or_insert(*mark);
    }
    let texts = [(FLAT, serde_json::to_string(&flat)), (SCOPED, serde_json::to_string(&scoped))];
    texts.into_iter().fold(object, |object, (name, text)| {
        let text = Json::String(arena.alloc_str(&text.unwrap_or_default()));
        object.with_path(arena, &["metadata", "annotations", name], text)
    })
}
