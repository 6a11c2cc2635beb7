//! Policy documents, and the two languages that exist only inside Kyverno's: variables and patterns.

use std::sync::LazyLock;

use usher_core::json::{Arena, Json, OwnedJson};
use usher_core::manifest::{self, Document};
use usher_engine::local_objects::as_stored;
use usher_engine::store;

use super::world;
use crate::dialects::UNCONFIGURED;

/// Stands for the input in the rules of a fixture.
const HOLE: &str = "INPUT";
/// Each object meets every policy, so the time for an input would grow with its square.
const MAX_OBJECTS: usize = 4;

static WITH_VARIABLES: LazyLock<OwnedJson> =
    LazyLock::new(|| template(include_str!("../../fuzz/fixtures/variables.yaml")));
static WITH_PATTERNS: LazyLock<OwnedJson> =
    LazyLock::new(|| template(include_str!("../../fuzz/fixtures/patterns.yaml")));

fn template(text: &str) -> OwnedJson {
    OwnedJson::new(world::fixture(&Arena::new(), text))
}

/// The input is a file of manifests. Its policies are checked, and then meet the Pod and the
/// first of its other documents.
pub fn policies(input: &[u8]) -> String {
    let arena = Arena::new();
    let text = String::from_utf8_lossy(input);
    let documents = match manifest::parse(&arena, "input", &text) {
        Ok(documents) => documents,
        Err(error) => return error.to_string(),
    };
    let snapshot = world::link(&documents);
    let lookup = snapshot.local_objects.offline(&arena);
    let mut objects = vec![world::pod()];
    let mut findings = 0;
    for document in &documents {
        match UNCONFIGURED.check(document, store::MemoryLeft::OfPolicy, &[], &arena, &lookup) {
            Ok(Some(policy)) => {
                findings += UNCONFIGURED.diagnose(&policy, &snapshot.policies).len()
            }
            _ => objects.push(as_stored(
                &arena,
                snapshot.local_objects.kinds(),
                document.json,
                "default",
            )),
        }
    }
    let requests = objects.iter().filter_map(|object| world::creation(&arena, *object));
    let verdicts: Vec<_> = requests
        .take(MAX_OBJECTS)
        .map(|request| world::admit(&snapshot, &snapshot.local_objects, &request, |_| {}))
        .collect();
    format!("{findings} findings; {}", verdicts.join("; "))
}

/// The input is a string of a policy. It stands in each kind of place that takes variables.
pub fn variables(input: &[u8]) -> String {
    let text = String::from_utf8_lossy(input);
    each_rule(WITH_VARIABLES.get(), Json::String(&text), world::pod())
}

/// The input is YAML: a pattern, and after `---` what to lay over the Pod. It is tried as a
/// pattern, a strategic merge, conditions and a JSON patch.
pub fn patterns(input: &[u8]) -> String {
    let arena = Arena::new();
    let text = String::from_utf8_lossy(input);
    let documents = manifest::parse(&arena, "input", &text).unwrap_or_default();
    let Some((pattern, overlays)) = documents.split_first() else { return "unreadable".to_owned() };
    let object = overlays.iter().fold(world::pod(), |pod, more| pod.overlaid(&arena, more.json));
    each_rule(WITH_PATTERNS.get(), pattern.json, object)
}

/// Each rule runs as a policy of its own, so that one that does not compile hides no other.
fn each_rule(policy: Json<'_>, input: Json<'_>, object: Json<'_>) -> String {
    let arena = Arena::new();
    let Some(request) = world::creation(&arena, object) else { return "no object".to_owned() };
    let outcome = |rule: &Json<'_>| {
        let rules = Json::array(&arena, &[fill(&arena, *rule, input)]);
        let policy = policy.with_path(&arena, &["spec", "rules"], rules);
        let snapshot = world::link(&[Document::unplaced(policy)]);
        let verdict = world::admit(&snapshot, &world::LOCAL_OBJECTS, &request, |_| {});
        let name = rule.at("name").text();
        (verdict != "allowed, allowed").then(|| format!("{name}: {verdict}"))
    };
    let rules = policy.at_path(&["spec", "rules"]).items();
    rules.iter().filter_map(outcome).collect::<Vec<_>>().join("; ")
}

fn fill<'a>(arena: &'a Arena, template: Json<'a>, input: Json<'a>) -> Json<'a> {
    let as_text = || input.as_str().unwrap_or_else(|| arena.alloc_str(&input.to_string()));
    match template {
        Json::String(HOLE) => input,
        Json::String(text) if text.contains(HOLE) => {
            Json::String(arena.alloc_str(&text.replace(HOLE, as_text())))
        }
        Json::Array(items) => Json::Array(
            arena.alloc_slice_fill_iter(items.iter().map(|item| fill(arena, *item, input))),
        ),
        Json::Object(members) => {
            Json::Object(arena.alloc_slice_fill_iter(members.iter().map(|(key, value)| {
                (if *key == HOLE { as_text() } else { *key }, fill(arena, *value, input))
            })))
        }
        other => other,
    }
}
