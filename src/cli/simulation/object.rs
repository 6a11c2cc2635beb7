//! A manifest as an API server would pass it on, and as a report may show it.

use base64::Engine;
use foldhash::HashMap;
use usher_core::json::{Arena, Json, MemberIndex};
use usher_core::kinds::{Kinds, Scope};
use usher_core::manifest::Document;
use usher_core::redact::Redactor;
use usher_engine::local_objects::as_stored;

/// A copy with only the members that `keep` accepts, at every depth, judged from the leaves up.
fn pruned<'a>(arena: &'a Arena, json: Json<'a>, keep: fn(Json<'_>) -> bool) -> Json<'a> {
    match json {
        Json::Array(items) => Json::Array(
            arena.alloc_slice_fill_iter(items.iter().map(|item| pruned(arena, *item, keep))),
        ),
        Json::Object(members) => {
            let members = members.iter().map(|(key, value)| (*key, pruned(arena, *value, keep)));
            Json::object(arena, &members.filter(|(_, value)| keep(*value)).collect::<Vec<_>>())
        }
        scalar => scalar,
    }
}

/// Without the fields that are null, an empty map or an empty list, which tools add and drop freely.
pub fn without_empty<'a>(arena: &'a Arena, json: Json<'a>) -> Json<'a> {
    pruned(arena, json, |value| !matches!(value, Json::Null | Json::Array([]) | Json::Object([])))
}

/// The keys that lead to the metadata and the spec of the Pods of a kind.
pub fn template_path(kind: &str) -> Option<&'static [&'static str]> {
    match kind {
        "Pod" => Some(&[]),
        "CronJob" => Some(&["spec", "jobTemplate", "spec", "template"]),
        "DaemonSet"
        | "Deployment"
        | "Job"
        | "ReplicaSet"
        | "ReplicationController"
        | "StatefulSet" => Some(&["spec", "template"]),
        _ => None,
    }
}

fn is_secret(object: Json<'_>) -> bool {
    (object.at("apiVersion").text(), object.at("kind").text()) == ("v1", "Secret")
}

/// A manifest as Kyverno's CLI shows it to policies: without its null fields, and [`completed`].
pub fn as_written<'a>(
    arena: &'a Arena,
    kinds: &Kinds,
    manifest: Json<'a>,
    namespace: &'a str,
) -> Json<'a> {
    let mut object = pruned(arena, manifest, |value| !value.is_null());
    // A role has no way to leave its rules out.
    if Document::unplaced(object).group_and_version().0 == "rbac.authorization.k8s.io"
        && manifest.get("rules") == Some(Json::Null)
    {
        object = object.with(arena, "rules", Json::Null);
    }
    completed(arena, kinds, object, namespace)
}

/// `object` with the namespace that the scope of its kind asks for, and a Secret's `stringData` as `data`.
pub fn completed<'a>(
    arena: &'a Arena,
    kinds: &Kinds,
    mut object: Json<'a>,
    namespace: &'a str,
) -> Json<'a> {
    let document = Document::unplaced(object);
    let scope = kinds.resource(document.group_and_version().0, document.kind()).1;
    if scope == Scope::Cluster && !document.namespace().is_empty() {
        object = object.with(arena, "metadata", object.at("metadata").without(arena, "namespace"));
    }
    if let Some(plain) = object.get("stringData").filter(|_| is_secret(object)) {
        let replaced = MemberIndex::new(plain.members());
        let mut data = object.at("data").members().to_vec();
        data.retain(|(key, _)| replaced.get(key).is_none());
        for (key, value) in plain.members() {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let encoded = arena.alloc_str(&base64::engine::general_purpose::STANDARD.encode(text));
            data.push((key, Json::String(encoded)));
        }
        object = object.without(arena, "stringData");
        if !data.is_empty() {
            object = object.with(arena, "data", Json::object(arena, &data));
        }
    }
    as_stored(arena, kinds, object, namespace)
}

/// `json` with the keys that `model` also has in its order, so that only real changes differ.
fn ordered_like<'a>(arena: &'a Arena, json: Json<'a>, model: Json<'a>) -> Json<'a> {
    match json {
        Json::Array(items) => Json::Array(arena.alloc_slice_fill_iter(
            items.iter().enumerate().map(|(index, item)| {
                ordered_like(arena, *item, model.items().get(index).copied().unwrap_or_default())
            }),
        )),
        Json::Object(members) => {
            let models = model.members().iter().enumerate();
            let models: HashMap<_, _> =
                models.map(|(at, (key, value))| (*key, (at, *value))).collect();
            let model_of = |key: &str| models.get(key).copied().unwrap_or((usize::MAX, Json::Null));
            let ordered = members
                .iter()
                .map(|(key, value)| (*key, ordered_like(arena, *value, model_of(key).1)));
            let ordered = arena.alloc_slice_fill_iter(ordered);
            ordered.sort_by_cached_key(|(key, _)| model_of(key).0);
            Json::Object(ordered)
        }
        scalar => scalar,
    }
}

/// A unified diff of the two as YAML, without Secret data.
pub fn diff_as_yaml<'a>(
    arena: &'a Arena,
    redactor: &Redactor,
    versions: [Json<'a>; 2],
) -> anyhow::Result<String> {
    let [before, after] = redactor.versions(arena, versions);
    let after = serde_saphyr::to_string(&ordered_like(arena, after, before))?;
    let before = serde_saphyr::to_string(&before)?;
    Ok(similar::udiff::unified_diff(similar::Algorithm::Myers, &before, &after, 3, None))
}
